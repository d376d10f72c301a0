"""Duckietown's single-file YAML maps."""

import functools
import logging
import re
from pathlib import Path
from typing import Any

import yaml

from jaxrl_envs.errors import UsageError
from jaxrl_envs.lane.maps import Map, place, require_rectangle

MAX_BYTES = 2**19
_EARLY_TILE_SIZE = "0.61"  # of maps from before the key was required

# Our letter for each of the orientations E, N, W and S.
_ROADS = {"straight": "-|-|", "curve_left": "J7rL", "curve_right": "7rLJ"}
_NO_ROAD = {"asphalt": ".", "grass": ".", "floor": ".", "calibration_tile": ".", "empty": " "}


def read(path: Path) -> Map:
    try:
        if path.is_dir():
            raise UsageError("it is a folder, and only single-file maps are read")
        with path.open("rb") as file:
            return _parse(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read the map {path}: {error.strerror}.") from None
    except RecursionError:
        raise UsageError(f"Cannot use the map {path}: it is nested too deeply.") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise UsageError(f"Cannot use the map {path}: {line}{error.problem}.") from None
    except yaml.YAMLError:
        raise UsageError(f"Cannot use the map {path}: it is not UTF-8 text.") from None
    except ValueError as error:
        raise UsageError(f"Cannot use the map {path}: {error}.") from None


@functools.lru_cache(maxsize=256)  # which also keeps the note on objects from being repeated
def _parse(content: bytes, name: str) -> Map:
    if len(content) > MAX_BYTES:
        raise UsageError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
    text = content.decode("utf-8-sig", "replace").replace("\t", " ")
    document = yaml.load(text, yaml.BaseLoader)  # it makes only strings, lists and dicts
    entries = document.items() if isinstance(document, dict) else ()
    keys = {key.strip().lower(): value for key, value in entries}
    rows, size = keys.get("tiles"), keys.get("tile_size", _EARLY_TILE_SIZE)
    if not isinstance(rows, list) or not rows or not all(isinstance(row, list) for row in rows):
        raise UsageError("it needs tiles, a list of rows that are each a list")
    if not isinstance(size, str) or not re.fullmatch(r"(\d++\.?\d*+|\.\d++)([eE][-+]?\d+)?", size):
        raise UsageError("tile_size must be a number of metres")
    require_rectangle([len(row) for row in rows])
    letters = [
        [_letter(cell, place(i, j)) for j, cell in enumerate(row)] for i, row in enumerate(rows)
    ]
    found = Map(tuple(map("".join, letters)), float(size)).checked()
    if isinstance(keys.get("objects"), list | dict) and keys["objects"]:
        logging.getLogger(__name__).warning("The objects in %s are ignored.", name)
    return found


def _letter(cell: Any, where: str) -> str:
    if not isinstance(cell, str):
        raise UsageError(f"{where}: a tile must be text, such as straight/N")
    kind, _, heading = (part.strip() for part in cell.lower().partition("/"))
    if kind.startswith("3way") or "4" in kind:
        raise UsageError(
            f"{where}: {cell[:30]!r} is a junction, and only straights and curves are supported"
        )
    if kind in _NO_ROAD:
        return _NO_ROAD[kind]
    if kind not in _ROADS or heading not in ("", *"enws"):
        raise UsageError(
            f"{where}: {cell[:30]!r} is not one of {', '.join(_ROADS | _NO_ROAD)}, "
            "with /N, /E, /S or /W"
        )
    return _ROADS[kind]["enws".index(heading)]

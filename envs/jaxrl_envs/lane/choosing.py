"""From what a user gives as `map` to maps."""

import functools
import re
from pathlib import Path

from jaxrl_envs.errors import UsageError, unknown
from jaxrl_envs.lane import map_files, tracks
from jaxrl_envs.lane.maps import LOOPS, Map, is_spelled_out


def resolved(text: str) -> str:
    """A built-in name as it is, and any other map spelled out."""
    name, path = text.strip().lower(), Path(text).expanduser()
    if name in ("loops", *LOOPS) or re.fullmatch(r"random(:\d{1,9})?", name):
        return name
    if is_spelled_out(text):
        try:
            return str(Map.from_text(text))
        except UsageError as error:
            raise UsageError(f"Cannot use the map: {error}.") from None
    if re.fullmatch(r"[\w:]{0,100}", text) and not (text and path.exists()):
        raise unknown("map", text, ("random", "loops", *LOOPS))
    return str(map_files.read(path))


@functools.lru_cache(maxsize=16)
def maps_of(texts: tuple[str, ...]) -> tuple[Map, ...]:
    maps: list[Map] = []
    for text in texts:
        if text.startswith("random"):
            maps += tracks.random_tracks(int(text.partition(":")[2] or 0))
        else:
            maps += map(
                Map.from_text, LOOPS.values() if text == "loops" else [LOOPS.get(text, text)]
            )
    return tuple(maps)

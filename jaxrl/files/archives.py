"""Named arrays and a JSON description, as an .npz file that holds no pickle."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl import files

_ABOUT = "_about"


def write(path: Path, about: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """Not by `savez`, whose keywords differ between releases and can clash with an array's name."""
    with files.replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {_ABOUT: json.dumps(about), **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, np.asarray(array), allow_pickle=False)


def about(path: Path) -> dict[str, Any]:
    with files.reading(path), np.load(path, allow_pickle=False) as file:
        return dict(json.loads(str(file[_ABOUT])))


def read(path: Path, row: int | list[int] | None = None) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The description, and each array or only those rows of it."""
    with np.load(path, allow_pickle=False) as file:
        names = [name for name in file if name != _ABOUT]
        # Before NumPy 2.2, `savez` stored this option as if it were an array.
        if "allow_pickle" in names and file["allow_pickle"].ndim == 0:
            names.remove("allow_pickle")
        arrays = {name: file[name] if row is None else file[name][row].copy() for name in names}
        return json.loads(str(file[_ABOUT])), arrays

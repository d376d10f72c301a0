"""A wave's checkpoints: which is the latest, and replacing it safely."""

import shutil
from pathlib import Path
from typing import Any

from jaxrl.engine import hosts
from jaxrl.runs import files, trees
from jaxrl.runs.wave import Wave


def latest(folder: Path) -> Path | None:
    """A checkpoint is named by its step count, and takes that name only when it is whole."""
    whole = [path for path in folder.glob("[0-9]*") if path.name.isdecimal()]
    return max(whole, key=lambda path: int(path.name), default=None)


def save(folder: Path, wave: Wave, state: Any) -> None:
    """Write a checkpoint, and only then remove the one before."""
    from jaxrl.runs import stored_arrays  # Orbax is slow to import, and a policy does not need it

    partial = folder.absolute() / "partial"
    try:
        stored_arrays.write(partial, trees.flatten(state))
        if hosts.is_primary():
            wave.write(partial)
            partial.rename(folder / str(wave.env_steps))
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        shutil.rmtree(partial, ignore_errors=True)
        cause = str(error).partition(" [source locations")[0]
        raise OSError(f"Cannot save a checkpoint in {folder}: {cause}") from None
    prune(folder)
    hosts.wait_for_all()


def restore(checkpoint: Path, like: Any, rows: int) -> Any:
    """The state, placed as `like` says. Of its leading axis, the first `rows` are real members."""
    from jaxrl.runs import stored_arrays

    with files.reading(checkpoint):
        arrays = stored_arrays.read(checkpoint.absolute(), trees.flatten(like), rows)
    return trees.unflatten(like, arrays, f"The checkpoint {checkpoint}")


def prune(folder: Path) -> None:
    """Remove all but the latest checkpoint: older ones, and what a crash left half written."""
    if hosts.is_primary() and folder.exists():
        for path in set(folder.iterdir()) - {latest(folder)}:
            shutil.rmtree(path, ignore_errors=True)


def discard(folder: Path) -> None:
    if hosts.is_primary() and folder.exists():
        # Renamed first, so that a half-deleted checkpoint is never taken for a whole one.
        doomed = folder.with_name(f".{folder.name}.discarded")
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(folder.rename(doomed))

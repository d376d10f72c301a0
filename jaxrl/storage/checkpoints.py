"""A wave's checkpoints: which is the latest, and writing, reading and removing one."""

import itertools
import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import files
from jaxrl.agents.agent import Agent
from jaxrl.agents.alphazero import SelfPlay
from jaxrl.engine import hosts
from jaxrl.engine.member import State
from jaxrl.files import archives, trees
from jaxrl.storage import migration
from jaxrl.storage.progress import Progress, write_progress

Shapes = Mapping[str, jax.ShapeDtypeStruct]

_FORMAT_FILE = "format"  # which a checkpoint of format 1 lacks
# Orbax takes longer over a small state than a round of halving takes to train it.
_ARCHIVE, _MOST_ARCHIVED_BYTES = "state.npz", 2**26


def latest(folder: Path) -> Path | None:
    """A checkpoint is named by its step count, and takes that name only when it is whole."""
    whole = [path for path in folder.glob("[0-9]*") if path.name.isdecimal()]
    return max(whole, key=lambda path: int(path.name), default=None)


def save(folder: Path, progress: Progress, state: Any, between_rounds: bool = False) -> None:
    """Write a checkpoint, as part of a transaction."""
    checkpoint = folder.absolute() / str(progress.env_steps)
    try:
        arrays = {name: _plain(x) for name, x in _by_stored_name(state).items() if x.size}
        if not between_rounds or sum(x.nbytes for x in arrays.values()) > _MOST_ARCHIVED_BYTES:
            _orbax().write(checkpoint, arrays)
        elif (on_host := hosts.to_host(arrays)) and hosts.is_primary():
            archives.write(checkpoint / _ARCHIVE, {}, on_host)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        number = re.search(r"os_error_code='(\d+)'", str(error))
        cause = os.strerror(int(number[1])) if number else str(error).partition(" [source loc")[0]
        raise OSError(f"Cannot save a checkpoint in {folder}: {cause}") from None
    if hosts.is_primary():
        write_progress(checkpoint, progress)
        files.write_text(checkpoint / _FORMAT_FILE, "2\n")


def restore(checkpoint: Path, agent: Agent, like: State, rows: int) -> State:
    """The state, placed as `like` says. Of its leading axis, the first `rows` are real members."""

    def read(shapes: Any) -> Any:
        with files.reading(checkpoint):
            return _filled(shapes, lambda x: _orbax().read(checkpoint.absolute(), x, rows))

    if (checkpoint / _ARCHIVE).exists():
        return repack([(checkpoint, row) for row in range(rows)], like)
    if (checkpoint / _FORMAT_FILE).exists():
        return read(like)
    return migration.state(agent, like, read)


def repack(rows: Sequence[tuple[Path, int]], like: State) -> State:
    """One state from some rows of several checkpoints. Copies of the last fill any spare places."""

    def read(wanted: Shapes) -> dict[str, Any]:
        groups, arrays = itertools.groupby(rows, lambda each: each[0]), {}
        parts = [_rows_of(path, wanted, [row for _, row in group]) for path, group in groups]
        for name, shape in wanted.items():
            joined = np.concatenate([part.pop(name) for part in parts]).view(shape.dtype)
            places = np.minimum(np.arange(shape.shape[0]), len(joined) - 1)
            arrays[name] = jax.make_array_from_callback(
                shape.shape, shape.sharding, joined[places].__getitem__
            )
        return arrays

    return _filled(like, read)


def _rows_of(checkpoint: Path, wanted: Shapes, rows: list[int]) -> dict[str, np.ndarray]:
    with files.reading(checkpoint):
        if (checkpoint / _ARCHIVE).exists():
            arrays = archives.read(checkpoint / _ARCHIVE, rows)[1]
        else:
            arrays = _orbax().read_rows(checkpoint.absolute(), wanted, rows)
    found, needed = ({name: x.shape[1:] for name, x in side.items()} for side in (arrays, wanted))
    trees.require_same_shapes(found, needed, f"The checkpoint {checkpoint}")
    return arrays


def _orbax() -> Any:
    from jaxrl.storage import stored_arrays  # slow to import, and a policy does not need it

    return stored_arrays


def _filled(like: Any, read: Callable[[Shapes], dict[str, Any]]) -> Any:
    wanted = _by_stored_name(like)
    arrays = read({name: _plain_shape(x) for name, x in wanted.items() if x.size})
    for name, shape in wanted.items():
        if not shape.size:
            arrays[name] = jnp.zeros(shape.shape, shape.dtype, device=shape.sharding)
        elif _is_key(shape):
            arrays[name] = jax.random.wrap_key_data(arrays[name], dtype=shape.dtype)
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in wanted])


def _by_stored_name(state: State) -> dict[str, Any]:
    """The format fixes the names of arrays, and a few differ from those of the fields."""
    prefixes = {r"envs\.env_state\b": "slots.state", r"envs\b": "slots"}
    if isinstance(state.agent, SelfPlay):
        prefixes[r"agent\.net\b"] = "agent.guide"
    arrays = trees.flatten(state)
    for ours, stored in prefixes.items():
        arrays = {re.sub(f"^{ours}", stored, name): x for name, x in arrays.items()}
    return arrays


def prune(folder: Path, env_steps: int) -> None:
    """Remove the checkpoints from before `env_steps`, and what a crash left of any."""
    if not hosts.is_primary() or not folder.exists():
        return
    doomed = folder / "partial"
    shutil.rmtree(doomed, ignore_errors=True)
    for path in list(folder.iterdir()):
        if path.name.isdecimal() and int(path.name) < env_steps:
            # Renamed first, so that a half-deleted checkpoint is never taken for a whole one.
            shutil.rmtree(path.rename(doomed))
    if not any(folder.iterdir()):
        folder.rmdir()


def _is_key(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _plain(array: jax.Array) -> jax.Array:
    """A random key as its words."""
    return jax.random.key_data(array) if _is_key(array) else array


def _plain_shape(shape: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    if not _is_key(shape):
        return shape
    return jax.eval_shape(jax.random.key_data, shape).update(sharding=shape.sharding)

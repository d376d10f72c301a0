"""Named arrays on disk, through Orbax, in little more memory than they already take.

Orbax holds a second copy of whatever it is writing or reading. So `state/` has the small arrays,
and a large one is cut along its second axis into checkpoints named `NAME@START/`.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from jaxrl.engine.allocator import giving_memory_back
from jaxrl.files import trees
from jaxrl.storage.quiet_orbax import quietly

_PIECE_BYTES = 12 * 2**20  # at least; a large state gets pieces of a fixed share
_MOST_PIECES = 96


def write(folder: Path, arrays: Mapping[str, jax.Array]) -> None:
    limit = max(_PIECE_BYTES, sum(array.nbytes for array in arrays.values()) // _MOST_PIECES)
    large = {name: x for name, x in arrays.items() if x.nbytes > limit and x.ndim > 1}
    with _checkpointer() as checkpointer:
        checkpointer.save(folder / "state", {k: x for k, x in arrays.items() if k not in large})
        for name, array in large.items():
            length = array.shape[1]
            size = max(length * limit // array.nbytes, 1)
            for start in range(0, length, size):
                piece = _cut(array, start, min(size, length - start))
                with giving_memory_back():
                    checkpointer.save(folder / f"{name}@{start}", {"piece": piece})


def read(folder: Path, wanted: Mapping[str, jax.ShapeDtypeStruct], rows: int) -> dict[str, Any]:
    """The arrays, placed as `wanted` says.

    Only the first `rows` must match, as other devices may pad the leading axis otherwise.
    """
    with _checkpointer() as checkpointer:

        def shapes(path: Path) -> Any:
            return checkpointer.metadata(path).item_metadata.tree

        def restore(path: Path, like: Mapping[str, jax.ShapeDtypeStruct]) -> Any:
            placing = {
                name: ocp.ArrayRestoreArgs(sharding=x.sharding, global_shape=x.shape, strict=False)
                for name, x in like.items()
            }
            return checkpointer.restore(path, args=ocp.args.PyTreeRestore(like, placing))

        small = shapes(folder / "state")
        found = {name: tuple(array.shape) for name, array in small.items()}
        pieces = {path: shapes(path)["piece"].shape for path in sorted(folder.glob("*@*"))}
        for path, shape in pieces.items():
            name = path.name.rpartition("@")[0]
            found[name] = (shape[0], found.get(name, (0, 0))[1] + shape[1], *shape[2:])
        trees.require_same_shapes(
            {name: (min(shape[0], rows), *shape[1:]) for name, shape in found.items()},
            {name: (rows, *x.shape[1:]) for name, x in wanted.items()},
            f"The checkpoint {folder}",
        )

        arrays: dict[str, Any] = restore(folder / "state", {name: wanted[name] for name in small})
        for path, shape in pieces.items():
            name, _, start = path.name.rpartition("@")
            whole = wanted[name]
            if name not in arrays:
                arrays[name] = jnp.zeros(whole.shape, whole.dtype, device=whole.sharding)
            with giving_memory_back():
                piece = restore(path, {"piece": whole.update(shape=(whole.shape[0], *shape[1:]))})
            arrays[name] = _paste(arrays[name], piece["piece"], int(start)).block_until_ready()
    return arrays


def read_rows(folder: Path, wanted: Iterable[str], rows: Sequence[int]) -> dict[str, np.ndarray]:
    """Some rows of each array, on the host. Only one piece is ever held whole."""
    on_host = ocp.RestoreArgs(restore_type=np.ndarray)
    with _checkpointer() as checkpointer:

        def restore(path: Path, names: Iterable[str]) -> dict[str, np.ndarray]:
            asked = ocp.args.PyTreeRestore(restore_args=dict.fromkeys(names, on_host))
            return {k: x[list(rows)] for k, x in checkpointer.restore(path, args=asked).items()}

        pieces: dict[str, list[np.ndarray]] = {}
        for path in sorted(folder.glob("*@*"), key=lambda x: int(x.name.rpartition("@")[2])):
            piece = restore(path, ["piece"])["piece"]
            pieces.setdefault(path.name.rpartition("@")[0], []).append(piece)
        arrays = restore(folder / "state", set(wanted) - set(pieces))
    return arrays | {name: np.concatenate(pieces.pop(name), axis=1) for name in list(pieces)}


@jax.jit(static_argnums=2)
def _cut(array: jax.Array, start: int, size: int) -> jax.Array:
    return jax.lax.dynamic_slice_in_dim(array, start, size, axis=1)


@jax.jit(donate_argnums=0)
def _paste(array: jax.Array, piece: jax.Array, start: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(array, piece, start, axis=1)


@contextlib.contextmanager
def _checkpointer() -> Iterator[Any]:
    """Synchronous and uncompressed: an asynchronous save would hold a second copy of the state."""
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=False, use_zarr3=True, use_compression=False)
    with quietly(), giving_memory_back(), ocp.Checkpointer(handler) as checkpointer:
        yield checkpointer

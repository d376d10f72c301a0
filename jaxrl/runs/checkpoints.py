"""A wave's whole state on disk, through Orbax."""

import contextlib
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxrl.engine import devices, hosts
from jaxrl.runs import files, trees
from jaxrl.runs.wave import Wave

_CHUNK_BYTES = 2**22


def latest(folder: Path) -> Path | None:
    """A checkpoint is named by its step count, and takes that name only when it is whole."""
    whole = [path for path in folder.glob("[0-9]*") if path.name.isdecimal()]
    return max(whole, key=lambda path: int(path.name), default=None)


def save(folder: Path, wave: Wave, state: Any) -> None:
    """Write a checkpoint, and only then remove the one before."""
    import orbax.checkpoint as ocp

    partial, whole = folder / "partial", folder / str(wave.env_steps)
    if whole.exists():
        return
    arrays = trees.flatten(state)
    chunks = {name: ocp.SaveArgs(chunk_byte_size=_chunk_bytes(x)) for name, x in arrays.items()}
    prune(folder)
    hosts.wait_for_all()
    try:
        with _checkpointer() as checkpointer:
            save_args = ocp.args.PyTreeSave(arrays, save_args=chunks)
            checkpointer.save((partial / "state").absolute(), args=save_args)
        files.sync(path for path in partial.rglob("*") if path.is_file())
        hosts.wait_for_all()
        if hosts.is_primary():
            wave.write(partial)
            partial.rename(whole)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        shutil.rmtree(partial, ignore_errors=True)
        cause = str(error).partition(" [source locations")[0]
        raise OSError(f"Cannot save a checkpoint in {folder}: {cause}") from None
    prune(folder)
    hosts.wait_for_all()


def prune(folder: Path) -> None:
    """Remove all but the latest checkpoint: older ones, and what a crash left half written."""
    if hosts.is_primary() and folder.exists():
        for path in set(folder.iterdir()) - {latest(folder)}:
            shutil.rmtree(path, ignore_errors=True)


def restore(checkpoint: Path, like: Any, rows: int) -> Any:
    """The state, placed as `like` says. Of its leading axis, the first `rows` are real members."""
    import orbax.checkpoint as ocp

    def restore_args(shape: jax.ShapeDtypeStruct) -> Any:
        # Another number of devices may pad the population to another size.
        return ocp.ArrayRestoreArgs(sharding=shape.sharding, global_shape=shape.shape, strict=False)

    def real(arrays: dict[str, Any]) -> dict[str, Any]:
        return {
            name: jax.ShapeDtypeStruct((min(x.shape[0], rows), *x.shape[1:]), x.dtype)
            for name, x in arrays.items()
        }

    path, wanted = (checkpoint / "state").absolute(), trees.flatten(like)
    with files.reading(checkpoint), _checkpointer() as checkpointer:
        stored = checkpointer.metadata(path).item_metadata.tree
        trees.unflatten(real(wanted), real(stored), f"The checkpoint {checkpoint}")
        arrays: dict[str, Any] = {}
        for names in _portions(wanted):
            part = {name: wanted[name] for name in names}
            placing = {name: restore_args(shape) for name, shape in part.items()}
            asked = ocp.args.PyTreeRestore(part, placing, partial_restore=True)
            arrays |= jax.block_until_ready(checkpointer.restore(path, args=asked))
    return trees.unflatten(like, arrays, f"The checkpoint {checkpoint}")


def discard(folder: Path) -> None:
    if hosts.is_primary() and folder.exists():
        # Renamed first, so that a half-deleted checkpoint is never taken for a whole one.
        doomed = folder.with_name(f".{folder.name}.discarded")
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(folder.rename(doomed))


@contextlib.contextmanager
def _checkpointer() -> Iterator[Any]:
    """Synchronous and uncompressed: an asynchronous save would hold a second copy of the state."""
    import orbax.checkpoint as ocp
    import tensorstore

    def is_an_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    class Unsynced(ocp.type_handlers.ArrayHandler):  # type: ignore[misc]
        """While TensorStore waits on the disk for each file, copies of the next pile up."""

        async def serialize(self, values: Any, infos: Any, args: Any = None) -> Any:
            context = tensorstore.Context({"file_io_sync": False})
            return await super().serialize(
                values, [i.replace(ts_context=context) for i in infos], args
            )

    handler = ocp.PyTreeCheckpointHandler(
        use_ocdbt=False,
        use_zarr3=True,
        use_compression=False,
        type_handler_registry=ocp.type_handlers.create_type_handler_registry(
            (jax.Array, Unsynced())
        ),
    )
    chatter = logging.getLogger("absl")  # Orbax warns on every save that OCDBT is not in use
    chatter.addFilter(is_an_error)
    try:
        with ocp.Checkpointer(handler) as checkpointer:
            yield checkpointer
    finally:
        chatter.removeFilter(is_an_error)
        devices.release_freed_memory()


def _portions(shapes: dict[str, Any]) -> list[list[str]]:
    """Reading an array holds it twice, so large ones are read one at a time, the largest first."""
    sizes = {name: shape.size * shape.dtype.itemsize for name, shape in shapes.items()}
    large = sorted((name for name in sizes if sizes[name] > _CHUNK_BYTES), key=sizes.__getitem__)
    small = [name for name in sizes if name not in large]
    return [*([name] for name in reversed(large)), small]


def _chunk_bytes(array: jax.Array) -> int:
    """Orbax's chunks divide an axis evenly, so a large prime factor would get a file per row."""
    length = factor = max(array.shape)
    divisor = 2
    while divisor * divisor <= factor:
        factor, divisor = (
            (factor, divisor + 1) if factor % divisor else (factor // divisor, divisor)
        )
    return max(_CHUNK_BYTES, array.nbytes // length * factor)

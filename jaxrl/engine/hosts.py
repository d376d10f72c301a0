"""Several processes that run one program. With a single process all of this is free."""

from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils


def is_primary() -> bool:
    """Whether this is the process that writes the outputs."""
    return jax.process_index() == 0


def gather(*values: float) -> np.ndarray:
    """[hosts, values]: what each process says, so that all can come to the same decision."""
    mine = np.array(values, np.float64)
    if jax.process_count() == 1:
        return mine[None]
    words = multihost_utils.process_allgather(mine.view(np.uint32))  # JAX would round a float64
    return np.asarray(words).view(np.float64)


def least(value: int) -> int:
    return int(gather(value).min())


def wait_for_all() -> None:
    gather(0)


def to_host(tree: Any) -> Any:
    """Whole NumPy arrays on every host."""
    if jax.process_count() == 1:
        return jax.device_get(tree)
    return multihost_utils.process_allgather(tree, tiled=True)


def several() -> bool:
    return jax.process_count() > 1

"""Compiling for an NVIDIA GPU on a machine that has none.

XLA's CUDA plugin carries a description of each card, which is all that its compiler needs. What it
gives can be inspected, but not run.
"""

import contextlib
import functools
import importlib.util
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from jaxrl.engine import devices
from jaxrl.engine.program import program_for
from jaxrl_envs import UsageError


class Card(NamedTuple):
    name: str  # as the plugin has it
    memory: int  # bytes, of which JAX takes three quarters


H100 = Card("NVIDIA H100 80GB HBM3", 84_942_979_072)


def is_available() -> bool:
    return jax.__version_info__ >= (0, 12) and _plugin() is not None


@contextlib.contextmanager
def compiling_for(card: Card = H100) -> Iterator[None]:
    """Inside, runs are sized, planned and compiled as if that card were the only device."""
    if not is_available():
        raise UsageError(
            "Compiling for a GPU without one needs Python 3.12 and the offline-gpu extra: "
            'pip install ".[offline-gpu]"'
        )
    program_for.cache_clear()
    try:
        with devices.standing_in(_device(card.name), card.memory * 3 // 4):
            yield
    finally:
        program_for.cache_clear()


def _plugin() -> Path | None:
    found = importlib.util.find_spec("jax_plugins") and importlib.util.find_spec(
        "jax_plugins.xla_cuda13"
    )
    return Path(found.origin).with_name("xla_cuda_plugin.so") if found and found.origin else None


@functools.cache
def _device(name: str) -> Any:
    with Path(str(_plugin())).open("rb") as file:
        binary = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with binary:
        inside = binary.find(f'device_description_str: "{name}"'.encode())
        if inside < 0:
            raise UsageError(f"This CUDA plugin has no description of the {name}.")
        start, stop = binary.rfind(b"gpu_device_info {", 0, inside), binary.find(b"\0", inside)
        description = binary[start:stop].decode()
    one_card = topologies.get_topology_desc(
        "gpu", "cuda", target_config=description, topology="1x1x1"
    )
    return one_card.devices[0]

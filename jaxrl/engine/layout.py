"""How many members train at once, and on which devices."""

import math
from typing import NamedTuple

import jax
import numpy as np
from rich.filesize import decimal

from jaxrl.engine import devices, hosts
from jaxrl.engine.footprint import Footprint

_USABLE_MEMORY = 0.85
CPU_CACHE_BYTES = 2**22  # members on a core get slower once their working memory exceeds this
_CPU_WIDTH = 32


class Layout(NamedTuple):
    """A wave of members on a mesh of `member_devices` × `shard_devices`."""

    width: int  # members on one device; under `vmap` it changes rounding
    member_devices: int
    shards: int  # parts of one member, with their gradients averaged
    shard_devices: int

    @property
    def members(self) -> int:
        return self.width * self.member_devices

    @property
    def devices(self) -> int:
        return self.member_devices * self.shard_devices

    def mesh(self) -> jax.sharding.Mesh:
        grid = np.array(devices.available()[: self.devices]).reshape(self.member_devices, -1)
        return jax.sharding.Mesh(grid, ("members", "shards"))


def usable_memory() -> int:
    """On each accelerator, or on the host that all CPU devices share."""
    return hosts.least(int(devices.free_memory() * _USABLE_MEMORY))


def choose(
    members: int, footprint: Footprint, *, width: int = 0, shards: int = 1, at_once: bool = False
) -> Layout:
    """A layout for waves that cover `members`, or with `at_once` for a single wave.

    A `width` other than 0 is kept, unless the members must run at once and then do not fit.
    """
    # Every host must hold a part of every array, so across hosts no device is left out.
    spread = hosts.several()
    shard_devices = math.gcd(shards, devices.count())
    groups = devices.count() // shard_devices
    member_bytes = footprint.bytes * shards // shard_devices  # on each of its devices
    free = usable_memory()

    def room(groups: int) -> int:
        """How many members fit on a device."""
        sharing = min(groups * shard_devices, jax.local_device_count()) if devices.on_cpu() else 1
        return free // sharing // member_bytes

    while not spread and groups > 1 and room(groups) < max(width, 1):
        groups -= 1
    if shards > 1:
        width = 1
    elif at_once:
        width = max(width, math.ceil(members / groups))
    elif not width and footprint.loops_on_data:
        width = 1
    elif not width:
        cached = min(CPU_CACHE_BYTES // footprint.working_bytes, _CPU_WIDTH)
        widest = max(1, min(room(groups), cached if devices.on_cpu() else members))
        width = math.ceil(members / (groups * math.ceil(members / (groups * widest))))
    if not spread:
        groups = min(groups, math.ceil(members / width))
    if room(groups) < width:
        state, working = (decimal(size * shards) for size in footprint[2:4])
        shared = f", and {width} must share a device" if width > 1 else ""
        raise devices.OutOfMemory(
            f"The run does not fit in memory: {decimal(free)} can be used, but a member needs "
            f"{state} for its state and about {working} to work in{shared}. Lower "
            "replay_capacity, num_envs, batch_size, updates or hidden."
        )
    return Layout(width, groups, shards, shard_devices)

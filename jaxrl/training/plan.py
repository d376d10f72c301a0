"""Everything that can be settled, or refused, before compiling: which waves remain, and how."""

import shutil
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from rich.filesize import decimal

from jaxrl.config import Population, Wave
from jaxrl.engine import devices, footprint, hosts, layout
from jaxrl.engine.layout import Layout
from jaxrl.engine.member import Member
from jaxrl.engine.program import Program, program_for
from jaxrl.files import trees
from jaxrl.storage import Folder, Progress, Run, checkpoints
from jaxrl.training.timetable import Timetable, stops_learning
from jaxrl_envs import UsageError
from jaxrl_envs.conformance import check_shapes
from jaxrl_envs.errors import require_extra

# Beyond both of these, saving every finished wave would be a large part of a run's time.
_MOST_KEPT_BYTES, _MOST_KEPT_BYTES_PER_STEP = 10**9, 2
_SURELY_FITS = 8  # times an estimate of memory, which no compiler's plan has come near


class PlannedWave(NamedTuple):
    """A wave that has training left to do."""

    progress: Progress
    layout: Layout
    footprint: footprint.Footprint
    timetable: Timetable
    initial_policies: list[Any] | None

    @property
    def members(self) -> Wave:
        return self.progress.wave

    @property
    def checkpoint_bytes(self) -> int:
        return self.footprint.state_bytes * self.layout.members * self.layout.shards

    def program(self, population: Population) -> Program:
        return _program(population, self.members.start, self.layout)

    def as_arrays(self, population: Population) -> list[Member]:
        return [population.member(member).as_arrays() for member in self.members]


def plan(
    population: Population, folder: Folder, saved: list[Progress], fresh: Layout | None = None
) -> list[PlannedWave]:
    """Saved waves keep their members. The rest are laid out as `fresh`, or as suits the devices."""
    if population.base.run.tensorboard:
        require_extra("tensorboard", "tensorboard")
    if not saved:
        require_learning(population)
    # Without its checkpoint, a wave that has not ended starts again.
    kept = {
        each.first: each
        for each in saved
        if each.returns is not None or checkpoints.latest(folder.checkpoints(each.wave))
    }
    return [
        wave
        for group in population.groups()
        for wave in _waves(population, group, folder, kept, fresh)
    ]


def require_learning(population: Population) -> None:
    configs = map(population.config, range(0, len(population), population.base.run.seeds))
    if any(stops_learning(config.run, config.agent) for config in configs):
        raise UsageError(
            "The learning rate would be zero from schedule_steps to total_steps, which learns "
            "nothing and can ruin the policy. Set lr_end_fraction above 0, or schedule_steps=0."
        )


def require_fusing(population: Population) -> None:
    """Of a new run. One that was begun elsewhere goes on along the plain path."""
    if obstacle := population.obstacle_to_fusing():
        raise UsageError(f"fused=true cannot run here: {obstacle}. Set fused=false.")


def _waves(
    population: Population,
    group: range,
    folder: Folder,
    kept: dict[int, Progress],
    fresh: Layout | None,
) -> Iterator[PlannedWave]:
    config, first = population.config(group.start), group.start
    run, timetable = config.run, Timetable(config.run, config.agent)
    needs = check(population, group)
    while first < group.stop:
        progress = kept.get(first)
        if progress is None:
            left = group.stop - first
            fresh = fresh or _layout(population, first, left, run.members_per_device)
            progress = Progress(first=first, size=min(fresh.members, left))
            policies = _initial_policies(population, progress.wave, needs.policy)
            yield PlannedWave(progress, fresh, needs, timetable, policies)
        elif not progress.ended(run.total_steps):
            if not checkpoints.latest(folder.checkpoints(progress.wave)):
                raise UsageError(
                    f"{folder.path} kept no checkpoint, so it cannot be extended. A new run can "
                    f"start from its policies with init_from={folder.path}."
                )
            width = progress.members_per_device
            shape = _layout(population, first, progress.size, width, at_once=True)
            yield PlannedWave(progress, shape, needs, timetable, None)
        first += progress.size


def _program(population: Population, first: int, shape: Layout) -> Program:
    signature, run = population.member(first).signature(), population.config(first).run
    return program_for(signature, shape, run.eval_episodes, run.deterministic_gpu)


def _layout(
    population: Population, first: int, members: int, width: int, at_once: bool = False
) -> Layout:
    """Tracing only estimates memory. Where an accelerator's is short, the compiler decides."""
    signature, run = population.member(first).signature(), population.config(first).run
    needs = footprint.measure(signature, run.eval_episodes)
    while True:
        shape = layout.choose(members, needs, width=width, shards=run.shards, at_once=at_once)
        sharing, usable = shape.width * shape.shards // shape.shard_devices, layout.usable_memory()
        if devices.on_cpu() or _SURELY_FITS * sharing * needs.bytes < usable:
            return shape
        if (needed := _program(population, first, shape).needed_bytes()) <= usable:
            return shape
        # The next choice is narrower, or it is refused.
        needs = needs._replace(working_bytes=-(-needed // sharing) - needs.state_bytes)


def checkpoints_to_keep(asked: str, folder: Folder, waves: list[PlannedWave]) -> str:
    """What `checkpoints=auto` comes to. It refuses what the disk could not hold."""
    sizes = [wave.checkpoint_bytes for wave in waves]
    if asked == "auto":
        steps = sum(wave.timetable.last_step * len(wave.members) for wave in waves)
        is_cheap = sum(sizes) <= max(_MOST_KEPT_BYTES, _MOST_KEPT_BYTES_PER_STEP * steps)
        asked = "keep" if len(waves) == 1 or is_cheap else "while_running"
    needed = {"keep": sum(sizes), "while_running": max(sizes), "off": 0}[asked]
    place = folder.path.absolute()
    disk = shutil.disk_usage(next(p for p in (place, *place.parents) if p.exists()))
    if needed > (free := hosts.least(disk.free)):
        raise UsageError(
            f"The run is too large: its checkpoints would take {decimal(needed)}, and the disk has "
            f"{decimal(free)} free. Lower replay_capacity or seeds, or set checkpoints to "
            "while_running or off."
        )
    return asked


def check(population: Population, group: range) -> footprint.Footprint:
    """Refuse members whose parts do not fit each other, or give what one of them needs."""
    member, run = population.member(group.start), population.config(group.start).run
    try:
        hash(signature := member.signature())
    except TypeError as error:
        raise UsageError(
            f"Fixed settings must be hashable: use tuples, not lists ({error})."
        ) from None
    if member.env.on_host and hosts.several():
        raise UsageError(
            "Simulators on the host train on one machine, since the others would not hear of a "
            "failure. Give each machine seeds of its own."
        )
    check_shapes(member.env)
    for first in group[:: run.seeds]:
        config = population.config(first)
        config.agent.check(config.env)
    return footprint.measure(signature, run.eval_episodes)


def _initial_policies(population: Population, wave: Wave, like: Any) -> list[Any] | None:
    """Each seed starts from the source's member of the same place, cycling if it has fewer."""
    if not (run := population.config(wave.start).run).init_from:
        return None
    source, _ = Run(run.init_from, population.base.code).choose(None)
    wanted = [member % run.seeds % len(source.population) for member in wave]
    loaded = {}
    for member in set(wanted):
        if member in source.progress_of(member).diverged_at:
            raise UsageError(
                f"Member {member} of {source.path} diverged, so none can start from it."
            )
        arrays = trees.flatten(jax.device_get(source.policy(member).parameters))
        loaded[member] = trees.unflatten(like, arrays, f"The policy in {source.path}")
    return [loaded[member] for member in wanted]

"""Everything that can be settled, or refused, before compiling: which waves remain, and how."""

import functools
import math
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import jax
from rich.filesize import decimal

from jaxrl.config import Config, Population, Wave
from jaxrl.engine import devices, footprint, hosts, layout
from jaxrl.engine.layout import Layout
from jaxrl.engine.member import Member
from jaxrl.engine.program import Program, program_for
from jaxrl.files import trees
from jaxrl.storage import Folder, Progress, Run, checkpoints
from jaxrl.storage.progress import by_member
from jaxrl.training.timetable import Timetable, stops_learning
from jaxrl_envs import UsageError
from jaxrl_envs.conformance import check_shapes
from jaxrl_envs.errors import require_extra, unknown

# Beyond both of these, saving every finished wave would be a large part of a run's time.
_MOST_KEPT_BYTES, _MOST_KEPT_BYTES_PER_STEP = 10**9, 2
# Up to a wave of this size, spare places cost less than compiling for fewer would.
_MOST_SHARED_PLACES = 64
_CPU_FULL_WIDTH = 4  # members on a core, beyond which it gets no faster
_SURELY_FITS = 8  # times an estimate of memory, which no compiler's plan has come near


class Scope(NamedTuple):
    """What a sweep has trained next. A plain run trains every member to the end."""

    members: Collection[int] | None = None
    rounds: Sequence[Fraction] = ()  # the shares of the training after which all are evaluated
    until: Fraction = Fraction(1)  # the share to train now, and of members that reach the end
    in_one_wave: bool = False
    like: Progress | None = None  # a wave whose compiled program may serve again


class PlannedWave(NamedTuple):
    """A wave that has training left to do."""

    progress: Progress
    layout: Layout
    footprint: footprint.Footprint
    timetable: Timetable
    stop: int  # the iteration at which it ends, or waits for a sweep's verdict
    initial_policies: list[Any] | None = None
    sources: Sequence[Progress] = ()  # each member's wave until now, if it is packed from others

    @property
    def members(self) -> Wave:
        return self.progress.wave

    @property
    def checkpoint_bytes(self) -> int:
        return self.footprint.state_bytes * self.layout.members * self.layout.shards

    def program(self, population: Population) -> Program:
        return _program(population, self.members[0], self.layout)

    def as_arrays(self, population: Population, env_steps: int = 0) -> list[Member]:
        return [population.member(member, env_steps).as_arrays() for member in self.members]


def plan(
    population: Population, folder: Folder, saved: list[Progress], scope: Scope | None = None
) -> list[PlannedWave]:
    """A saved wave keeps its members if all of them go on. The rest are packed into new ones."""
    scope = scope or Scope()
    if population.base.run.tensorboard:
        require_extra("tensorboard", "tensorboard")
    if not saved:
        require_learning(population)
    # Without its checkpoint, a wave that has not ended starts again.
    kept = by_member(
        each
        for each in saved
        if each.returns is not None or checkpoints.latest(folder.checkpoints(each.wave))
    )
    groups = (
        [member for member in group if scope.members is None or member in scope.members]
        for group in population.groups()
    )
    return [
        wave
        for group in filter(None, groups)
        for wave in _waves(population, group, folder, kept, scope)
    ]


def require_learning(population: Population) -> None:
    if any(stops_learning(config.run, config.agent) for config in population.configs()):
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
    group: Sequence[int],
    folder: Folder,
    kept: Mapping[int, Progress],
    scope: Scope,
) -> Iterator[PlannedWave]:
    config, first = population.config(group[0]), group[0]
    run, timetable = config.run, Timetable(config.run, config.agent, scope.rounds)
    needs, stop = check(population, group), timetable.after_share(scope.until)
    planned = functools.partial(PlannedWave, footprint=needs, timetable=timetable, stop=stop)
    going_on: dict[int, list[int]] = {}  # by the identity of their record
    for member in group:
        progress = kept.get(member)
        if not progress or not (progress.ended(run.total_steps) or progress.iteration >= stop):
            going_on.setdefault(id(progress), []).append(member)

    loose: dict[int, list[int]] = {}  # by the iteration that they have reached
    for members in going_on.values():
        progress = kept.get(members[0])
        if not progress or len(members) < progress.size:
            loose.setdefault(progress.iteration if progress else 0, []).extend(members)
        elif checkpoints.latest(folder.checkpoints(progress.wave)):
            size = progress.places if scope.rounds else progress.size
            shape = _layout(population, first, size, progress.members_per_device, at_once=True)
            yield planned(progress, shape)
        else:
            raise UsageError(
                f"{folder.path} kept no checkpoint, so it cannot be extended. A new run can "
                f"start from its policies with init_from={folder.path}."
            )

    for iteration, members in loose.items():
        # It suits the whole group, so that a resumed run rounds as an unbroken one would.
        size, width = len(group), run.members_per_device
        if scope.until < 1 and devices.on_cpu():  # where a spare place costs as much as a member
            survivors = math.ceil(size * scope.until)
            size = min(size, max(survivors, _CPU_FULL_WIDTH * devices.count()))
        like = kept[members[0]] if iteration else scope.like
        if like and 0 < like.places <= _MOST_SHARED_PLACES:
            size, width = like.places, like.members_per_device
        shape = _layout(population, first, size, width, scope.in_one_wave)
        if scope.in_one_wave and shape.members < len(group):
            raise UsageError(
                f"All {len(group):,} members must train at once, but with shards = {run.shards} "
                f"the devices hold {shape.members:,}. Set shards=1."
            )
        members.sort()
        for start in range(0, len(members), shape.members):
            wave = members[start : start + shape.members]
            if iteration:
                sources = [kept[member] for member in wave]
                yield planned(_continuation(wave, sources), shape, sources=sources)
            else:
                policies = _initial_policies(population, wave, needs.policy)
                yield planned(Progress.of(wave), shape, initial_policies=policies)


def _continuation(members: Wave, sources: Sequence[Progress]) -> Progress:
    """Of a wave that goes on from others, which have all come equally far."""
    shared = {"iteration", "env_steps", "updates", "row_start", "new_episodes_at"}
    seconds = max(each.earlier_seconds + each.train_seconds for each in sources)
    return Progress.of(members, earlier_seconds=seconds, **sources[0].model_dump(include=shared))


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


def check(population: Population, group: Sequence[int]) -> footprint.Footprint:
    """Refuse members whose parts do not fit each other, or give what one of them needs."""
    member, run = population.member(group[0]), population.config(group[0]).run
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
    for config in map(population.config, {population.trial(m): m for m in group}.values()):
        config.agent.check(config.env)
        _check_schedule(config)
    return footprint.measure(signature, run.eval_episodes)


def _check_schedule(config: Config) -> None:
    for steps, name, _ in config.run.setting_schedule:
        if name not in (numbers := config.agent.number_names()):
            raise UsageError(f"setting_schedule: {unknown('number of the agent', name, numbers)}")
        try:
            config.at(steps).agent.check(config.env)
        except UsageError as error:
            raise UsageError(f"setting_schedule, at step {steps:,}: {error}") from None


def _initial_policies(population: Population, wave: Wave, like: Any) -> list[Any] | None:
    """Each seed starts from the source's member of the same place, cycling if it has fewer."""
    if not (run := population.config(wave[0]).run).init_from:
        return None
    source, _ = Run(run.init_from, population.base.code).choose(None)
    wanted = [(population.seed(member) - run.seed) % len(source.population) for member in wave]
    loaded = {}
    for member in set(wanted):
        if member in source.progress_of(member).diverged_at:
            raise UsageError(
                f"Member {member} of {source.path} diverged, so none can start from it."
            )
        arrays = trees.flatten(jax.device_get(source.policy(member).parameters))
        loaded[member] = trees.unflatten(like, arrays, f"The policy in {source.path}")
    return [loaded[member] for member in wanted]

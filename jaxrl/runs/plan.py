"""Everything that can be settled, or refused, before compiling: which waves remain, and how."""

import shutil
from typing import Any, NamedTuple

import jax
from rich.filesize import decimal

from jaxrl.engine import footprint, layout
from jaxrl.engine.layout import Layout
from jaxrl.runs import checkpoints, trees
from jaxrl.runs.folder import Folder
from jaxrl.runs.population import Population
from jaxrl.runs.run import Run
from jaxrl.runs.timetable import Timetable
from jaxrl.runs.wave import Wave
from jaxrl_envs import UsageError
from jaxrl_envs.conformance import check_shapes
from jaxrl_envs.errors import require_extra


class Task(NamedTuple):
    """A wave that has training left to do."""

    wave: Wave
    layout: Layout
    footprint: footprint.Footprint
    timetable: Timetable
    initial_policies: list[Any] | None


def plan(population: Population, folder: Folder, saved: list[Wave]) -> list[Task]:
    """Saved waves keep their members. The rest are laid out for the devices present."""
    if population.base.run.tensorboard:
        require_extra("tensorboard", "tensorboard")
    tasks, by_first = [], {wave.first: wave for wave in saved}
    for group in population.groups():
        config, first = population.config(group.start), group.start
        run, timetable = config.run, Timetable(config.run, config.agent)
        needs = _check(population, group)
        fresh_layout = None
        while first < group.stop:
            if wave := by_first.get(first):
                first += wave.size
                if wave.ended(run.total_steps):
                    continue
                if checkpoints.latest(folder.checkpoints(wave)):
                    width = run.members_per_device or wave.members_per_device
                    shape = layout.choose(
                        wave.size, needs, width=width, shards=run.shards, at_once=True
                    )
                    tasks.append(Task(wave, shape, needs, timetable, None))
                    continue
                if wave.returns is not None:
                    raise UsageError(
                        f"{folder.path} kept no checkpoint, so it cannot be extended. A new run "
                        f"can start from its policies with init_from={folder.path}."
                    )
                first -= wave.size
            fresh_layout = fresh_layout or layout.choose(
                group.stop - first, needs, width=run.members_per_device, shards=run.shards
            )
            wave = Wave(first=first, size=min(fresh_layout.members, group.stop - first))
            policies = _initial_policies(population, wave, needs.policy) if run.init_from else None
            tasks.append(Task(wave, fresh_layout, needs, timetable, policies))
            first += wave.size
    return tasks


def check_disk(population: Population, folder: Folder, tasks: list[Task]) -> None:
    kept = population.base.run.checkpoints
    if kept == "off" or not tasks:
        return
    sizes = [t.footprint.state_bytes * t.layout.members * t.layout.shards for t in tasks]
    needed = sum(sizes) if kept == "keep" else max(sizes)
    place = folder.path.absolute()
    free = shutil.disk_usage(next(p for p in (place, *place.parents) if p.exists())).free
    if needed > free:
        raise UsageError(
            f"The run is too large: its checkpoints would take {decimal(needed)}, and the disk has "
            f"{decimal(free)} free. Lower replay_capacity or seeds, or set checkpoints to "
            "while_running or off."
        )


def _check(population: Population, group: range) -> footprint.Footprint:
    member, run = population.member(group.start), population.config(group.start).run
    try:
        hash(signature := member.signature())
    except TypeError as error:
        raise UsageError(
            f"Fixed settings must be hashable: use tuples, not lists ({error})."
        ) from None
    check_shapes(member.env)
    for first in group[:: run.seeds]:
        config = population.config(first)
        config.agent.check(config.env)
    return footprint.measure(signature, run.eval_episodes)


def _initial_policies(population: Population, wave: Wave, like: Any) -> list[Any]:
    """Each seed starts from the source's member of the same place, cycling if it has fewer."""
    run = population.config(wave.first).run
    source = Run(run.init_from, population.base.code)
    wanted = [member % run.seeds % len(source.population) for member in wave.members]
    loaded = {}
    for member in set(wanted):
        if member in source.wave_of(member).diverged_at:
            raise UsageError(
                f"Member {member} of {source.path} diverged, so none can start from it."
            )
        arrays = trees.flatten(jax.device_get(source.policy(member).parameters))
        loaded[member] = trees.unflatten(like, arrays, f"The policy in {source.path}")
    return [loaded[member] for member in wanted]

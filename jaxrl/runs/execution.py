"""Carrying out a plan: wave after wave, and then the summary and the curve."""

import contextlib
import shlex
from collections.abc import Iterator

from jaxrl.engine import devices, hosts
from jaxrl.runs import checkpoints, files, metrics
from jaxrl.runs.display import Display
from jaxrl.runs.folder import Folder
from jaxrl.runs.interrupts import Interrupts
from jaxrl.runs.plan import Task
from jaxrl.runs.population import Population
from jaxrl.runs.recorder import Callback, Recorder
from jaxrl.runs.summary import summarise
from jaxrl.runs.trainer import Trainer


@contextlib.contextmanager
def writing(folder: Folder) -> Iterator[None]:
    """The sole right to write to a folder, which the primary host holds for all."""
    with folder.locked() if hosts.is_primary() else contextlib.nullcontext():
        yield


def execute(
    population: Population,
    folder: Folder,
    tasks: list[Task],
    display: Display,
    callback: Callback | None = None,
) -> None:
    """After Ctrl-C or SIGTERM this saves, and then lets the signal through."""
    planned = {member for task in tasks for member in task.wave.members}
    waves = [wave for wave in folder.waves() if wave.first not in planned]
    waves += [task.wave for task in tasks]
    for wave in waves:
        checkpoints.prune(folder.checkpoints(wave))
    recorder = Recorder(folder, waves, population.base.run.tensorboard, callback)

    def write_summary() -> None:
        if hosts.is_primary():
            files.write_json(folder.summary, summarise(population, waves))

    write_summary()
    with Interrupts() as interrupts, display:
        display.expect(
            sum(task.wave.env_steps * task.wave.size for task in tasks),
            sum(t.timetable.end * t.timetable.steps_per_iteration * t.wave.size for t in tasks),
        )
        for task in tasks:
            if hosts.is_primary():
                folder.forget_overlapping(task.wave)
            Trainer(task, population, folder, recorder, display).train(interrupts)
            if interrupts.received:
                display.say(f"Stopped. Continue with: {resume_command(folder)}")
                break
        write_summary()
    hosts.wait_for_all()


def draw_curve(population: Population, folder: Folder) -> None:
    if hosts.is_primary():
        from jaxrl.runs import curve

        columns = metrics.as_columns(metrics.read_rows(folder.metrics))
        curve.draw(folder.curve, columns, population.title)


def describe(population: Population, tasks: list[Task]) -> str:
    """What trains, and on which device."""
    hardware, members = devices.hardware(), len(population)
    used = max(task.layout.devices for task in tasks)
    waves = f" in {len(tasks):,} waves" if len(tasks) > 1 else ""
    return (
        f"{population.title}: {members:,} member{'s' * (members > 1)}{waves}, on {used} of "
        f"{hardware['devices']} {hardware['platform'].upper()} devices ({hardware['device']})"
    )


def resume_command(folder: Folder) -> str:
    return f"jaxrl resume {shlex.quote(str(folder.path))}"

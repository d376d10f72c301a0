"""Starting a run in a new folder, and carrying on with one that exists."""

import contextlib
import dataclasses
import math
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrl.engine import devices, hosts
from jaxrl.engine.layout import Layout
from jaxrl.runs import code_versions, encoders, extension, files, products, transactions
from jaxrl.runs.config import Config
from jaxrl.runs.display import Display
from jaxrl.runs.folder import Folder
from jaxrl.runs.interrupts import Interrupts
from jaxrl.runs.plan import Task, checkpoints_to_keep, plan
from jaxrl.runs.population import Population
from jaxrl.runs.recorder import Callback, Recorder
from jaxrl.runs.run import Run
from jaxrl.runs.summary import summarise
from jaxrl.runs.trainer import Trainer
from jaxrl.runs.wave import Wave


@dataclasses.dataclass(frozen=True)
class Launch:
    folder: Folder
    display: Display
    callback: Callback | None = None
    temporary: bool = False  # nobody will see the folder
    part_of: Folder | None = None  # the sweep to resume in its place
    extends: Folder | None = None  # the run that it replaces once it has finished

    def start(self, config: Config, layout: Layout | None = None) -> None:
        """Everything is checked before the folder is made."""
        with hosts.together():
            self.folder.require_unused()
        config = with_shards_resolved(config)
        tasks = plan(Population(config), self.folder, [], layout)
        kept = checkpoints_to_keep(config.run.checkpoints, self.folder, tasks)
        if (config.run.checkpoints, kept) == ("auto", "while_running"):
            self.display.say(
                "A finished wave will drop its checkpoint, as all of them would be large. To be "
                "able to extend the run, set checkpoints=keep."
            )
        config = config.changed({"members_per_device": tasks[0].layout.width, "checkpoints": kept})
        with self.creating(config, {}):
            self.execute(Population(config), tasks)

    @contextlib.contextmanager
    def creating(self, config: Config, texts: Mapping[str, str]) -> Iterator[None]:
        """Write a new folder's first files, all or none."""
        with self.writing():
            with transactions.changing(self.folder.path) as path:
                if hosts.is_primary():
                    self.folder.require_unused()
                    staged = Folder(path)
                    if config.run.encoder:
                        encoders.write(staged.encoder, encoders.read(Path(config.run.encoder)))
                    for name, text in texts.items():
                        files.write_text(path / name, text)
                    _write_records(staged, Population(config, staged.read_trials()), [], {})
            yield

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """The sole right to write to the folder, which the primary host holds for all."""
        with contextlib.ExitStack() as stack:
            with hosts.together():
                if hosts.is_primary():
                    stack.enter_context(self.folder.locked())
            yield
            hosts.wait_for_all()

    def write(self, path: Path, text: str) -> None:
        """Replace a file, on the primary host, once no host can still be reading it."""
        hosts.wait_for_all()
        with hosts.together():
            if hosts.is_primary():
                files.write_text(path, text)

    def reconfigure(self, population: Population, waves: list[Wave]) -> None:
        """Replace the settings of a run, where that costs it no result."""
        kept = self._kept(population, trains=False)
        with transactions.changing(self.folder.path) as path:
            if hosts.is_primary():
                _write_records(Folder(path), population, waves, kept)

    def branch(self, population: Population, tasks: list[Task]) -> None:
        """Make the extension's folder. The run stays as it is until that has finished."""
        folder, waves = self.folder, self._waves_after(tasks)
        before = summarise(Run(folder.path, population.base.code).population, waves)
        earlier = extension.earlier_results(before | self._kept(population, trains=True))
        with transactions.changing(folder.path) as path:
            if hosts.is_primary():
                folder.forget_all_but(waves)
                staged = Folder(path).extension
                extension.branch(folder, staged, [wave for wave in waves if wave.iteration])
                _write_records(staged, population, waves, {"earlier": earlier})

    def execute(self, population: Population, tasks: list[Task]) -> None:
        """Train wave after wave. On Ctrl-C or SIGTERM it saves, then lets the signal through."""
        folder, display, waves = self.folder, self.display, self._waves_after(tasks)
        trains = bool(tasks) or folder.sweep.exists()  # a sweep has its winner yet to train
        if trains:
            code_versions.require_unchanged(folder, population)
        kept = self._kept(population, trains)
        hosts.wait_for_all()
        with hosts.together():
            if hosts.is_primary():
                folder.forget_all_but(waves)
            recorder = Recorder(folder, waves, population.base.run.tensorboard, self.callback)
        resume = f"jaxrl resume {shlex.quote(str((self.part_of or self.extends or folder).path))}"
        resume += "".join(f" --trust {shlex.quote(name)}" for name in population.code_names())
        if tasks:
            self.write(folder.summary, files.json_text(summarise(population, waves, kept)))
            display.say(describe(population, tasks))
            if not self.temporary and not self.part_of:
                # Said now, because JAX ends the survivor of a lost host without a word from us.
                display.say(f"If it stops, continue with: {resume}")
        with Interrupts() as interrupts, display if tasks else contextlib.nullcontext():
            display.expect(
                sum(task.wave.env_steps * task.wave.size for task in tasks),
                sum(task.timetable.last_step * task.wave.size for task in tasks),
            )
            for task in tasks:
                Trainer(task, population, folder, recorder, display).train(interrupts)
                if number := hosts.gather(interrupts.received).max():
                    interrupts.received = int(number)
                    break
            summary = summarise(population, waves, kept)
            self._conclude(population, summary, min(waves, key=lambda wave: wave.first))
            if interrupts.received and (not summary["finished"] or self._is_in_sweep):
                display.say("Stopped." if self.temporary else f"Stopped. Continue with: {resume}")

    def finish(self, population: Population, tasks: list[Task]) -> None:
        """Do whatever a stopped run has left to do, which may be only its summary or curve."""
        folder = self.folder
        whole = (
            folder.curve.exists() and folder.summary.exists() and folder.read_summary()["finished"]
        )
        if not hosts.least(whole and not tasks and not self.extends):
            self.execute(population, tasks)

    def _conclude(self, population: Population, summary: dict[str, Any], first: Wave) -> None:
        """A run is said to have finished in the same step that gives it its curve and encoder."""
        folder = self.folder
        with transactions.changing(folder.path) as path:
            if hosts.is_primary():
                files.write_text((staged := Folder(path)).summary, files.json_text(summary))
                if summary["finished"] and not folder.sweep.exists():
                    products.write(staged, folder, population, first, not self.temporary)
        if summary["finished"] and self.extends:
            transactions.commit(folder.path, self.extends.path)
            if hosts.is_primary():
                self.extends.settle()

    @property
    def _is_in_sweep(self) -> bool:
        return bool(self.part_of) or self.folder.sweep.exists()

    def _waves_after(self, tasks: list[Task]) -> list[Wave]:
        planned = {member for task in tasks for member in task.wave.members}
        done = [wave for wave in self.folder.waves() if wave.first not in planned]
        return done + [task.wave for task in tasks]

    def _kept(self, population: Population, trains: bool) -> dict[str, Any]:
        """What a new summary takes over from the last."""
        if not self.folder.summary.exists():
            return {}
        last = self.folder.read_summary()
        kept = {"earlier": last["earlier"]} if "earlier" in last else {}
        if not trains and self.folder.waves():
            kept["code_versions"] = code_versions.recorded(last, population)
        return kept


def _write_records(
    folder: Folder, population: Population, waves: list[Wave], kept: Mapping[str, Any]
) -> None:
    files.write_text(folder.config, population.base.as_toml(folder))
    files.write_text(folder.summary, files.json_text(summarise(population, waves, kept)))


def with_shards_resolved(config: Config) -> Config:
    """`shards=0` takes as many devices as the agent's sizes can be divided among."""
    if config.run.shards:
        return config
    agent = config.unbound_agent
    common = math.gcd(*(getattr(agent, name) for name in agent.sharded_settings))
    return config.changed({"shards": math.gcd(common, devices.count())})


def describe(population: Population, tasks: list[Task]) -> str:
    """What trains, and on which device."""
    hardware, members = devices.hardware(), sum(task.wave.size for task in tasks)
    used = max(task.layout.devices for task in tasks)
    waves = f" in {len(tasks):,} waves" if len(tasks) > 1 else ""
    spread = f" of {hardware['hosts']} hosts" if hosts.several() else ""
    return (
        f"{population.title}: {members:,} member{'s' * (members > 1)}{waves}, on {used} of "
        f"{hardware['devices']} {hardware['platform'].upper()} devices{spread} "
        f"({hardware['device']})"
    )

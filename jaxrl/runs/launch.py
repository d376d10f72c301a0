"""Starting a run in a new folder, and carrying on with one that exists."""

import contextlib
import dataclasses
import math
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from jaxrl.engine import devices, hosts
from jaxrl.engine.layout import Layout
from jaxrl.runs import checkpoints, encoders, files, products
from jaxrl.runs.config import Config
from jaxrl.runs.display import Display
from jaxrl.runs.folder import Folder
from jaxrl.runs.interrupts import Interrupts
from jaxrl.runs.plan import Task, checkpoints_to_keep, plan
from jaxrl.runs.population import Population
from jaxrl.runs.recorder import Callback, Recorder
from jaxrl.runs.summary import summarise
from jaxrl.runs.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class Launch:
    folder: Folder
    display: Display
    callback: Callback | None = None
    temporary: bool = False  # nobody will see the folder
    part_of: Folder | None = None  # the sweep to resume in its place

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
            self.write_products(Population(config))

    @contextlib.contextmanager
    def creating(self, config: Config, texts: Mapping[str, str]) -> Iterator[None]:
        """Write a new folder's first files. It is a run once it has config.toml, which is last."""
        with self.writing():
            with hosts.together():
                if hosts.is_primary():
                    self.folder.require_unused()
                    if config.run.encoder:
                        encoders.write(self.folder.encoder, encoders.read(Path(config.run.encoder)))
                    for name, text in texts.items():
                        files.write_text(self.folder.path / name, text)
                    files.write_text(self.folder.config, config.as_toml(self.folder))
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

    def execute(self, population: Population, tasks: list[Task]) -> None:
        """Train wave after wave. On Ctrl-C or SIGTERM it saves, then lets the signal through."""
        folder, display = self.folder, self.display
        planned = {member for task in tasks for member in task.wave.members}
        waves = [wave for wave in folder.waves() if wave.first not in planned]
        waves += [task.wave for task in tasks]
        hosts.wait_for_all()
        if hosts.is_primary():
            folder.forget_all_but(waves)
            for wave in waves:
                checkpoints.prune(folder.checkpoints(wave))
        with hosts.together():
            recorder = Recorder(folder, waves, population.base.run.tensorboard, self.callback)

        def write_summary() -> None:
            self.write(folder.summary, files.json_text(summarise(population, waves)))

        write_summary()
        if not tasks:
            return
        display.say(describe(population, tasks))
        resume = f"jaxrl resume {shlex.quote(str((self.part_of or folder).path))}"
        resume += "".join(f" --trust {shlex.quote(name)}" for name in population.code_names())
        if not self.temporary and not self.part_of:
            # Said now, because JAX ends the survivor of a lost host without a word from us.
            display.say(f"If it stops, continue with: {resume}")
        with Interrupts() as interrupts, display:
            display.expect(
                sum(task.wave.env_steps * task.wave.size for task in tasks),
                sum(task.timetable.last_step * task.wave.size for task in tasks),
            )
            for task in tasks:
                Trainer(task, population, folder, recorder, display).train(interrupts)
                if interrupts.received:
                    display.say(
                        "Stopped." if self.temporary else f"Stopped. Continue with: {resume}"
                    )
                    break
            write_summary()

    def write_products(self, population: Population) -> None:
        if hosts.is_primary():
            products.write(self.folder, population, with_curve=not self.temporary)

    def finish(self, population: Population, tasks: list[Task]) -> None:
        """Do whatever a stopped run has left to do, which may be only its summary or curve."""
        folder = self.folder
        whole = (
            folder.curve.exists() and folder.summary.exists() and folder.read_summary()["finished"]
        )
        if hosts.least(whole and not tasks):
            return
        self.execute(population, tasks)
        self.write_products(population)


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

"""Training in a folder, wave after wave, and recording what came of it."""

import contextlib
import dataclasses
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl import files
from jaxrl.agents.abilities import LearnsFromGames
from jaxrl.config import Config, Population, encoders
from jaxrl.engine import devices, hosts
from jaxrl.files import transactions
from jaxrl.storage import Folder, Progress, checkpoints, code_versions, trained
from jaxrl.storage.commands import Command
from jaxrl.storage.summary import summarise
from jaxrl.training.display import Display
from jaxrl.training.interrupts import Interrupts
from jaxrl.training.plan import PlannedWave, Scope, checkpoints_to_keep, plan, require_fusing
from jaxrl.training.recorder import Callback, Recorder, StopTraining
from jaxrl.training.trainer import Selection, Trainer
from jaxrl_envs import UsageError
from jaxrl_envs.host import SimulatorError

# Given a run that has just finished and its folder, it writes more files into the staged one.
Finisher = Callable[[Population, Folder, Folder], None]


@dataclasses.dataclass(frozen=True)
class Launch:
    folder: Folder
    display: Display
    callback: Callback | None = None
    finishers: Sequence[Finisher] = ()
    temporary: bool = False  # nobody will see the folder
    has_sequel: bool = False  # the caller has more to train in this folder, as a sweep has
    part_of: Folder | None = None  # the sweep to resume in its place
    extends: Folder | None = None  # the run that it replaces once it has finished
    command: Command = dataclasses.field(default_factory=Command)

    def start(self, config: Config, like: Progress | None = None) -> None:
        """Everything is checked before the folder is made. It may be laid out `like` a wave."""
        with hosts.together():
            self.folder.require_unused()
        config = with_shards_resolved(config)
        if not self.part_of:
            require_fusing(Population(config))
        waves = plan(Population(config), self.folder, [], Scope(like=like))
        kept = checkpoints_to_keep(config.run.checkpoints, self.folder, waves)
        if (config.run.checkpoints, kept) == ("auto", "while_running"):
            self.display.say(
                "A finished wave will drop its checkpoint, as all of them would be large. To be "
                "able to extend the run, set checkpoints=keep."
            )
        config = config.changed({"members_per_device": waves[0].layout.width, "checkpoints": kept})
        with self.creating(Population(config), {}):
            self.execute(Population(config), waves)

    def going_on(self) -> "Launch":
        """For a sweep's later batches, which need not say again how to resume it."""
        return dataclasses.replace(self, part_of=self.part_of or self.folder)

    @contextlib.contextmanager
    def creating(self, population: Population, texts: Mapping[str, str]) -> Iterator[None]:
        """Write a new folder's first files, all or none."""
        with self.writing():
            with transactions.changing(self.folder.path) as path:
                if hosts.is_primary():
                    self.folder.require_unused()
                    staged = Folder(path)
                    if encoder := population.base.run.encoder:
                        encoders.write(staged.encoder, encoders.read(Path(encoder)))
                    if isinstance(population.base.unbound_agent, LearnsFromGames):
                        agent: Any = population.base.agent
                        self.display.say(agent.keep_games(population.base.env, staged.games))
                    for name, text in texts.items():
                        files.write_text(path / name, text)
                    write_records(staged, population, [], {})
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

    def execute(
        self, population: Population, waves: list[PlannedWave], select: Selection | None = None
    ) -> None:
        """Train wave after wave. It saves before it lets a signal or `StopTraining` through."""
        folder, display, progress = self.folder, self.display, self.progress_after(waves)
        trains = bool(waves) or self.has_sequel
        if trains:
            code_versions.require_unchanged(folder, population)
        if trains and not self.temporary:
            trained.remember(self.extends or folder, population.base.code)
            self.command.record(folder, population, after=self.extends)
        kept = self.kept(population, trains)
        hosts.wait_for_all()
        with hosts.together():
            if hosts.is_primary():
                folder.forget_all_but(progress)
            recorder = Recorder(folder, population, progress, self.callback)
        resume = f"jaxrl resume {shlex.quote(str((self.part_of or self.extends or folder).path))}"
        resume += "".join(f" --trust {shlex.quote(name)}" for name in population.code_names())
        if waves:
            self.write(folder.summary, files.json_text(summarise(population, progress, kept)))
            display.say(describe(population, waves))
            if not self.temporary and not self.part_of:
                # Said now, because JAX ends the survivor of a lost host without a word from us.
                display.say(f"If it stops, continue with: {resume}")
        with Interrupts() as interrupts, display if waves else contextlib.nullcontext():
            display.expect(
                sum(wave.progress.env_steps * len(wave.members) for wave in waves),
                sum(w.stop * w.timetable.steps_per_iteration * len(w.members) for w in waves),
            )
            is_cut_short = False
            for wave in waves:
                with self._saying_what_is_saved(wave, resume):
                    Trainer(wave, population, folder, recorder, display, select).train(interrupts)
                number, asked = hosts.all_gather(interrupts.received, recorder.asked_to_stop).max(0)
                interrupts.received = int(number) or interrupts.received
                if is_cut_short := bool(number or asked):
                    break
            summary = summarise(population, progress, kept)
            self._conclude(population, summary)
            is_cut_short &= bool(not summary["finished"] or self.has_sequel or self.part_of)
            if is_cut_short:
                display.say("Stopped." if self.temporary else f"Stopped. Continue with: {resume}")
        if is_cut_short:
            raise StopTraining

    @contextlib.contextmanager
    def _saying_what_is_saved(self, wave: PlannedWave, resume: str) -> Iterator[None]:
        try:
            yield
        except SimulatorError as error:
            if saved := checkpoints.latest(self.folder.checkpoints(wave.members)):
                error.args = (
                    f"{error} Step {int(saved.name):,} is saved. Continue with: {resume}",
                )
            raise

    def finish(self, population: Population, waves: list[PlannedWave]) -> None:
        """Do whatever a stopped run has left to do, which may be only its summary or curve."""
        folder = self.folder
        whole = (
            folder.curve.exists() and folder.summary.exists() and folder.read_summary()["finished"]
        )
        if not hosts.least(whole and not waves and not self.extends):
            self.execute(population, waves)

    def _conclude(self, population: Population, summary: dict[str, Any]) -> None:
        """A run is said to have finished in the same step that gives it its curve and encoder."""
        folder = self.folder
        with transactions.changing(folder.path) as path:
            if hosts.is_primary():
                files.write_text((staged := Folder(path)).summary, files.json_text(summary))
                for finisher in self.finishers if summary["finished"] else ():
                    finisher(population, folder, staged)
        if summary["finished"] and self.extends:
            transactions.commit(folder.path, self.extends.path)
            if hosts.is_primary():
                self.extends.settle()
            trained.remember(self.extends, population.base.code)

    def progress_after(self, waves: list[PlannedWave]) -> list[Progress]:
        """That of the waves, after the saved records that they do not replace."""
        own = {wave.members for wave in waves}
        anew = {member for wave in waves if not wave.progress.iteration for member in wave.members}
        saved = self.folder.progress()
        done = [each for each in saved if each.wave not in own and not anew.issuperset(each.wave)]
        return done + [wave.progress for wave in waves]

    def kept(self, population: Population, trains: bool) -> dict[str, Any]:
        """What a new summary takes over from the last."""
        if not self.folder.summary.exists():
            return {}
        last = self.folder.read_summary()
        kept = {"earlier": last["earlier"]} if "earlier" in last else {}
        if not trains and self.folder.progress():
            kept["code_versions"] = code_versions.recorded(last, population)
        return kept


def write_records(
    folder: Folder, population: Population, progress: list[Progress], kept: Mapping[str, Any]
) -> None:
    files.write_text(folder.config, population.base.as_toml(stored=True))
    if folder.sweep.exists():
        folder.write_trials(population)
    files.write_text(folder.summary, files.json_text(summarise(population, progress, kept)))


def with_shards_resolved(config: Config) -> Config:
    """`shards=0` takes as many devices as the agent's sizes can be divided among."""
    if config.run.shards:
        return config
    agent, available = config.unbound_agent, devices.count()
    for shards in (n for n in range(available, 1, -1) if available % n == 0):
        with contextlib.suppress(UsageError):
            agent.shard(shards)
            return config.changed({"shards": shards})
    return config.changed({"shards": 1})


def describe(population: Population, waves: list[PlannedWave]) -> str:
    """What trains, and on which device."""
    hardware, members = devices.hardware(), sum(len(wave.members) for wave in waves)
    used = max(wave.layout.devices for wave in waves)
    turns = f" in {len(waves):,} waves" if len(waves) > 1 else ""
    spread = f" of {hardware['hosts']} hosts" if hosts.several() else ""
    plain = (why := population.obstacle_to_fusing()) and f". It is not fused: {why}."
    return (
        f"{population.title}: {members:,} member{'s' * (members > 1)}{turns}, on {used} of "
        f"{hardware['devices']} {hardware['platform'].upper()} devices{spread} "
        f"({hardware['device']}){plain}"
    )

"""The host's side of training one wave: it logs a chunk while the devices run the next."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import jax
import numpy as np

from jaxrl.config import Population
from jaxrl.engine import devices, hosts
from jaxrl.engine.member import Chunk, Report, State
from jaxrl.evaluation.scores import logged_scores
from jaxrl.files import transactions
from jaxrl.learning.episodes import Episodes
from jaxrl.storage import Folder, checkpoints
from jaxrl.storage.metrics import Row, measures_in
from jaxrl.storage.policy import write_policies
from jaxrl.storage.progress import write_progress
from jaxrl.training.display import Display
from jaxrl.training.fallback import Fallback
from jaxrl.training.interrupts import Interrupts
from jaxrl.training.plan import PlannedWave
from jaxrl.training.recorder import Recorder
from jaxrl.training.stopwatch import Stopwatch
from jaxrl_envs import UsageError, host
from jaxrl_envs.faults import Fault, worst

_CHUNK_SECONDS = 0.25  # the progress bar waits for one chunk, and a signal for two at most
_CHECKPOINT_SECONDS = 30
_TRAINING_PER_SAVE = 40  # times as long as a save takes, which holds saving under 3%
_BYTES_SAVED_PER_SECOND = 3e8  # a guess, until the first save has been timed


# From the rows at a round's end: the members that are to become copies of others, each with its
# source, and the population with their new settings.
Selection = Callable[[Population, Sequence[Row]], tuple[Mapping[int, int], Population]]


class Enqueued(NamedTuple):
    """A chunk that the devices have been given, and what it will yield."""

    start: int
    stop: int
    report: Report
    played: Episodes | None  # if an evaluation follows it
    seconds: Future[float]


class Trainer:
    def __init__(
        self,
        wave: PlannedWave,
        population: Population,
        folder: Folder,
        recorder: Recorder,
        display: Display,
        select: Selection | None = None,
    ) -> None:
        self._wave, self._progress, self._timetable = wave, wave.progress, wave.timetable
        self._population, self._folder = population, folder
        self._recorder, self._display, self._select = recorder, display, select
        self._config = population.config(wave.members[0])
        self._program = wave.program(population)
        self._rows: list[Row] = []  # the latest
        self._take_numbers(wave.progress.iteration)
        self._fallback = Fallback(wave.checkpoint_bytes)

    def train(self, interrupts: Interrupts) -> None:
        """Until the wave's stop, until every member has diverged, or until it is interrupted."""
        try:
            with host.session(self._config.env.on_host) as simulators:
                self._train(interrupts, simulators)
        except host.SimulatorError:
            if sound := self._fallback.sound:
                self._progress = sound.progress
                self._save(sound.state, sound.report)
            raise

    def _train(self, interrupts: Interrupts, simulators: host.Session | None) -> None:
        progress, timetable = self._progress, self._timetable
        state, length = self._start(), 1
        save_at = _next_save(self._wave.checkpoint_bytes / _BYTES_SAVED_PER_SECOND)
        may_be_stopped = hosts.all_gather(self._recorder.has_callback).any()
        with Stopwatch() as stopwatch:
            state, chunk = self._enqueue(state, progress.iteration, length, stopwatch)
            signal = save_is_late = False
            while True:
                # The next chunk consumes the state, so whatever needs that must be foreseen.
                last = signal or chunk.stop == self._wave.stop
                saving = last or save_is_late or timetable.checkpoint.due(chunk.stop)
                selecting = self._select and chunk.stop in timetable.round_ends - {timetable.end}
                asking = may_be_stopped and timetable.has_row(chunk.stop)
                if runs_ahead := not (saving or selecting or asking or simulators):
                    state, following = self._enqueue(state, chunk.stop, length, stopwatch)
                if simulators:
                    simulators.check(after=(chunk.report, chunk.played))
                seconds, report = self._read(chunk), chunk.report
                if selecting and not progress.all_diverged:
                    state, report = self._selected(state, report)
                if asking and hosts.all_gather(self._recorder.asked_to_stop).any():
                    last = saving = True
                if saving or progress.all_diverged:
                    began = time.monotonic()
                    self._save(state, report)
                    save_at = _next_save(time.monotonic() - began)
                elif simulators and self._config.run.checkpoints != "off":
                    self._fallback.offer(state, report, progress)

                is_late = not self._config.run.checkpoint_every and time.monotonic() > save_at
                on_each_host = hosts.all_gather(seconds, interrupts.received, is_late)
                seconds, number, is_late = on_each_host.max(axis=0)
                if number:
                    interrupts.received = int(number)
                signal, save_is_late = bool(number), bool(is_late)
                if progress.returns is not None or last or (saving and signal):
                    return
                fitting = (chunk.stop - chunk.start) * _CHUNK_SECONDS / max(seconds, 1e-6)
                length = max(1, min(8 * length, int(fitting)))
                if not runs_ahead:
                    state, following = self._enqueue(state, chunk.stop, length, stopwatch)
                chunk = following

    def _enqueue(
        self, state: State, start: int, length: int, stopwatch: Stopwatch
    ) -> tuple[State, Enqueued]:
        """Start a chunk and any evaluation after it, and wait for neither."""
        progress, timetable, program = self._progress, self._timetable, self._program
        stop = min(timetable.next_stop(start), start + length)
        if start in timetable.turns:
            self._take_numbers(start)
        is_read = start == progress.iteration  # the chunk before this one
        begins_row = start == progress.row_start if is_read else timetable.has_row(start)
        chunk = Chunk(start, stop, timetable.stage(start).schedule, begins_row)
        began = time.perf_counter()
        state, report = program.advance(self._members, state, chunk, start < timetable.warmup)
        seconds, played = stopwatch.time(report, began), None
        if timetable.has_evaluation(stop):
            played = program.evaluate(self._members, report.policy, stop)
            stopwatch.time(played, began)  # so that the next chunk is not charged for it
        return state, Enqueued(start, stop, report, played, seconds)

    def _read(self, chunk: Enqueued) -> float:
        """Wait for a chunk, record it, and give the seconds that it took."""
        progress, timetable, seconds = self._progress, self._timetable, chunk.seconds.result()
        progress.train_seconds += seconds
        progress.iteration = chunk.stop
        progress.env_steps = chunk.stop * timetable.steps_per_iteration
        progress.updates, progress.returns = timetable.updates(chunk.stop), None
        means = self._log(chunk) if timetable.has_row(chunk.stop) else {}
        steps = (chunk.stop - chunk.start) * timetable.steps_per_iteration * progress.size
        self._display.advance(steps, seconds, means)
        if timetable.snapshot.due(chunk.stop):
            self._write_policies(self._folder, chunk.report, snapshot=progress.env_steps)
        return seconds

    def _take_numbers(self, iteration: int) -> None:
        env_steps = iteration * self._timetable.steps_per_iteration
        self._members = self._program.place(self._wave.as_arrays(self._population, env_steps))

    def _selected(self, state: State, report: Report) -> tuple[State, Report]:
        assert self._select
        progress = self._progress
        sources, self._population = self._select(self._population, self._rows)
        if not sources:
            return state, report
        for member in sources:
            progress.diverged_at.pop(member, None)
            progress.causes.pop(member, None)
        self._take_numbers(progress.iteration)
        places = {progress.row(member): progress.row(each) for member, each in sources.items()}
        return self._program.copy((state, report), places)

    def _restored(self) -> State | None:
        progress, program, like = self._progress, self._program, self._program.state_shapes
        if self._wave.sources:
            rows = [
                (self._folder.checkpoints(source.wave) / str(source.env_steps), row)
                for member, source in zip(progress.wave, self._wave.sources, strict=True)
                for row in program.rows([source.row(member)])
            ]
            return checkpoints.repack(rows, like)
        if saved := checkpoints.latest(self._folder.checkpoints(progress.wave)):
            agent = self._population.member(progress.first).agent
            return checkpoints.restore(saved, agent, like, progress.size * program.layout.shards)
        return None

    def _start(self) -> State:
        progress, program, policies = self._progress, self._program, self._wave.initial_policies
        parts = ["learn", "evaluate"] + ["warm_up"] * (progress.iteration < self._timetable.warmup)
        if not (restored := self._restored()):
            parts.append("init_from" if policies else "init")
        self._note_layout()
        program.compile(parts)
        progress.compile_seconds += program.claim_compile_seconds()
        if restored and self._config.env.on_host:
            self._display.say("A simulator's state cannot be saved, so new episodes begin here.")
            progress.new_episodes_at = [*progress.new_episodes_at, progress.env_steps]
            return program.with_new_episodes(self._members, restored, progress.iteration)
        if restored:
            return restored
        began = time.perf_counter()
        state = program.init(self._members, policies and program.place(policies))
        jax.block_until_ready(state)
        progress.train_seconds += time.perf_counter() - began
        return state

    def _note_layout(self) -> None:
        progress, layout = self._progress, self._wave.layout
        here = f"{devices.hardware()['device']} under JAX {jax.__version__}"
        if layout.shards > 1:
            here += f", over {layout.shard_devices} devices"
        width, there = progress.members_per_device, progress.trained_on
        if there and (width, there) != (layout.width, here):
            self._display.say(
                f"This run had {width} members per device on {there}, and now has {layout.width} "
                f"on {here}. Rounding differs, so it will not match an unbroken run bit for bit."
            )
        progress.members_per_device, progress.trained_on = layout.width, here
        progress.places = layout.members

    def _log(self, chunk: Enqueued) -> dict[str, float]:
        """Write a row for each member, and give their mean return and measures."""
        progress, timetable = self._progress, self._timetable
        report: Report = self._program.fetch(chunk.report._replace(policy=None))
        self._mark_faults(report.fault)
        self._mark_diverged(report.finite)
        returns, scores = np.full(progress.size, math.nan), {}
        if chunk.played is not None and not progress.all_diverged:
            played = self._program.fetch_episodes(chunk.played)
            if played.faults is not None:
                self._mark_faults(worst(played.faults))
            scores = logged_scores(self._config.env, played)
            returns = scores["eval_return"]
            self._mark_diverged(np.isfinite(returns))
        self._rows = rows = [
            self._row(member, report, scores)
            for member in progress.wave
            if progress.diverged_at.get(member, progress.env_steps) == progress.env_steps
        ]
        progress.row_start, measures = progress.iteration, measures_in(scores)
        if progress.iteration == timetable.end or progress.all_diverged:
            progress.returns = [
                None if member in progress.diverged_at else float(returns[progress.row(member)])
                for member in progress.wave
            ]
            progress.measures = {
                name: [
                    float(f"{x:.7g}") if np.isfinite(x) else None
                    for x in scores[column][: progress.size]
                ]
                for name, column in measures.items()
            }
        self._recorder.record(rows)
        # In self-play, training's return only shows which side is favoured.
        is_plain = not self._config.env.competitive and any("train_return" in row for row in rows)
        shown = {"return": "train_return" if is_plain else "eval_return"} | measures
        seen = {
            name: [row[column] for row in rows if math.isfinite(row.get(column, math.nan))]
            for name, column in shown.items()
        }
        return {name: sum(values) / len(values) for name, values in seen.items() if values}

    def _mark_faults(self, faults: np.ndarray) -> None:
        """Stop the members whose environment gave what nothing can be learned from."""
        progress, space = self._progress, self._config.env.observation_space
        for member, fault in zip(progress.wave, map(Fault, faults), strict=False):
            if not fault or member in progress.diverged_at:
                continue
            name = self._config.document["environment"]
            cause = f"The environment, {name}, gave {fault.describe(space)}."
            if fault is Fault.OBSERVATION_OUTSIDE_SPACE:
                raise UsageError(cause)
            progress.diverged_at[member], progress.causes[member] = progress.env_steps, cause
            self._display.say(f"Member {member} stopped by step {progress.env_steps:,}. {cause}")

    def _mark_diverged(self, finite: np.ndarray) -> None:
        progress = self._progress
        for member, is_finite in zip(progress.wave, finite, strict=False):
            if not is_finite and member not in progress.diverged_at:
                progress.diverged_at[member] = progress.env_steps
                self._display.say(f"Member {member} diverged by step {progress.env_steps:,}.")

    def _row(self, member: int, report: Report, scores: dict[str, np.ndarray]) -> Row:
        progress, index = self._progress, self._progress.row(member)
        episodes = int(report.finished_episodes[index])
        row: Row = {
            "member": member,
            "seed": self._population.seed(member),
            "env_steps": progress.env_steps,
            "updates": progress.updates,
            "seconds": round(progress.earlier_seconds + progress.train_seconds, 4),
            "episodes": episodes,
        }
        means = {}
        if episodes:
            means["train_return"] = report.finished_score[index] / episodes
        if member not in progress.diverged_at:
            means |= {name: each[index] for name, each in scores.items()}
        if learned := self._timetable.learning_iterations(progress.row_start, progress.iteration):
            means |= {name: sums[index] / learned for name, sums in report.metric_sums.items()}
        return row | {name: float(f"{mean:.7g}") for name, mean in means.items()}

    def _write_policies(self, folder: Folder, report: Report, snapshot: int | None = None) -> None:
        progress, path = self._progress, folder.policy(self._progress.wave, snapshot)
        policies = jax.tree.map(lambda x: x[: progress.size], self._program.fetch(report.policy))
        if hosts.is_primary():
            write_policies(path, self._config.agent, policies, progress.env_steps)

    def _save(self, state: State, report: Report) -> None:
        """The policies, the checkpoint and the record of progress change together."""
        progress, kept = self._progress, self._config.run.checkpoints
        wanted = progress.returns is None if kept == "while_running" else kept != "off"
        wanted &= not progress.all_diverged  # nothing can go on from it
        with transactions.changing(self._folder.path) as path:
            staged = Folder(path)
            if wanted:
                waits = progress.iteration == self._wave.stop < self._timetable.end
                checkpoints.save(staged.checkpoints(progress.wave), progress, state, waits)
            self._write_policies(staged, report)
            self._recorder.sync()
            if hosts.is_primary():
                write_progress(staged.policies(progress.wave), progress)
                if self._select:
                    staged.write_trials(self._population)
        checkpoints.prune(self._folder.checkpoints(progress.wave), progress.env_steps)
        self._fallback.sound = None


def _next_save(seconds_to_save: float) -> float:
    return time.monotonic() + max(_CHECKPOINT_SECONDS, _TRAINING_PER_SAVE * seconds_to_save)

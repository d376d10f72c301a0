"""The host's side of training one wave: it logs a chunk while the devices run the next."""

import math
import time
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxrl.agents.episodes import Episodes
from jaxrl.engine import devices, hosts
from jaxrl.engine.member import Chunk, Report, State
from jaxrl.runs import checkpoints, transactions
from jaxrl.runs.display import Display
from jaxrl.runs.folder import Folder
from jaxrl.runs.interrupts import Interrupts
from jaxrl.runs.metrics import Row
from jaxrl.runs.plan import Task
from jaxrl.runs.policy import write_policies
from jaxrl.runs.population import Population
from jaxrl.runs.recorder import Recorder
from jaxrl.runs.scores import logged_scores
from jaxrl.runs.stopwatch import Stopwatch
from jaxrl_envs import UsageError
from jaxrl_envs.faults import Fault, worst

_CHUNK_SECONDS = 0.25  # the progress bar waits for one chunk, and a signal for two at most
_CHECKPOINT_SECONDS = 30
_TRAINING_PER_SAVE = 40  # times as long as a save takes, which holds saving under 3%
_BYTES_SAVED_PER_SECOND = 3e8  # a guess, until the first save has been timed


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
        task: Task,
        population: Population,
        folder: Folder,
        recorder: Recorder,
        display: Display,
    ) -> None:
        self._task, self._wave, self._timetable = task, task.wave, task.timetable
        self._population, self._folder = population, folder
        self._recorder, self._display = recorder, display
        self._config = population.config(task.wave.first)
        self._program = task.program(population)
        self._members = self._program.place(task.members(population))

    def train(self, interrupts: Interrupts) -> None:
        """Until the end, until every member has diverged, or until a signal."""
        wave, timetable = self._wave, self._timetable
        state, length = self._start(), 1
        layout, footprint = self._task.layout, self._task.footprint
        save_at = _next_save(
            footprint.state_bytes * layout.members * layout.shards / _BYTES_SAVED_PER_SECOND
        )
        with Stopwatch() as stopwatch:
            state, chunk = self._enqueue(state, wave.iteration, length, stopwatch)
            signal = save_is_late = False
            while True:
                # The next chunk consumes the state, so a save must be foreseen.
                last = signal or chunk.stop == timetable.end
                saving = last or save_is_late or timetable.checkpoint.due(chunk.stop)
                if not saving:
                    state, following = self._enqueue(state, chunk.stop, length, stopwatch)
                seconds = self._read(chunk)
                if saving or wave.all_diverged:
                    began = time.monotonic()
                    self._save(state, chunk.report)
                    save_at = _next_save(time.monotonic() - began)

                is_late = not self._config.run.checkpoint_every and time.monotonic() > save_at
                on_each_host = hosts.gather(seconds, interrupts.received, is_late)
                seconds, number, is_late = on_each_host.max(axis=0)
                if number:
                    interrupts.received = int(number)
                signal, save_is_late = bool(number), bool(is_late)
                if wave.returns is not None or (saving and signal):
                    return
                fitting = (chunk.stop - chunk.start) * _CHUNK_SECONDS / max(seconds, 1e-6)
                length = max(1, min(8 * length, int(fitting)))
                if saving:
                    state, following = self._enqueue(state, chunk.stop, length, stopwatch)
                chunk = following

    def _enqueue(
        self, state: State, start: int, length: int, stopwatch: Stopwatch
    ) -> tuple[State, Enqueued]:
        """Start a chunk and any evaluation after it, and wait for neither."""
        wave, timetable, program = self._wave, self._timetable, self._program
        stop = min(timetable.next_stop(start), start + length)
        is_read = start == wave.iteration  # the chunk before this one
        begins_row = start == wave.row_start if is_read else timetable.has_row(start)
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
        wave, timetable, seconds = self._wave, self._timetable, chunk.seconds.result()
        wave.train_seconds += seconds
        wave.iteration, wave.env_steps = chunk.stop, chunk.stop * timetable.steps_per_iteration
        wave.updates, wave.returns = timetable.updates(chunk.stop), None
        mean_return = self._log(chunk) if timetable.has_row(chunk.stop) else None
        steps = (chunk.stop - chunk.start) * timetable.steps_per_iteration * wave.size
        self._display.advance(steps, seconds, mean_return)
        if timetable.snapshot.due(chunk.stop):
            self._write_policies(self._folder.policy(wave, wave.env_steps), chunk.report)
        return seconds

    def _start(self) -> State:
        wave, program, policies = self._wave, self._program, self._task.initial_policies
        checkpoint = checkpoints.latest(self._folder.checkpoints(wave))
        parts = ["learn", "evaluate"] + ["warm_up"] * (wave.iteration < self._timetable.warmup)
        if checkpoint:
            agent, rows = (
                self._population.member(wave.first).agent,
                wave.size * program.layout.shards,
            )
            restored = checkpoints.restore(checkpoint, agent, program.state_shapes, rows)
        else:
            parts.append("init_from" if policies else "init")
        self._note_layout()
        program.compile(parts)
        wave.compile_seconds += program.claim_compile_seconds()
        if checkpoint:
            return restored
        began = time.perf_counter()
        state = program.init(self._members, policies and program.place(policies))
        jax.block_until_ready(state)
        wave.train_seconds += time.perf_counter() - began
        return state

    def _note_layout(self) -> None:
        wave, layout = self._wave, self._task.layout
        here = f"{devices.hardware()['device']} under JAX {jax.__version__}"
        if layout.shards > 1:
            here += f", over {layout.shard_devices} devices"
        if wave.iteration and (wave.members_per_device, wave.trained_on) != (layout.width, here):
            self._display.say(
                f"This run had {wave.members_per_device} members per device on {wave.trained_on}, "
                f"and now has {layout.width} on {here}. Rounding differs, so it will not match an "
                "unbroken run bit for bit."
            )
        wave.members_per_device, wave.trained_on = layout.width, here

    def _log(self, chunk: Enqueued) -> float | None:
        """Write a row for each member, and give their mean return."""
        wave, timetable = self._wave, self._timetable
        report: Report = self._program.fetch(chunk.report._replace(policy=None))
        self._mark_faults(report.fault)
        self._mark_diverged(report.finite)
        returns, scores = np.full(wave.size, math.nan), {}
        if chunk.played is not None and not wave.all_diverged:
            played = self._program.fetch_episodes(chunk.played)
            if played.faults is not None:
                self._mark_faults(worst(played.faults))
            scores = logged_scores(self._config.env, played)
            returns = scores["eval_return"]
            self._mark_diverged(np.isfinite(returns))
        rows = [
            self._row(member, report, scores)
            for member in wave.members
            if wave.diverged_at.get(member, wave.env_steps) == wave.env_steps
        ]
        wave.row_start = wave.iteration
        if wave.iteration == timetable.end or wave.all_diverged:
            wave.returns = [
                None if member in wave.diverged_at else float(returns[member - wave.first])
                for member in wave.members
            ]
        self._recorder.record(rows)
        # In self-play, training's return only shows which side is favoured.
        is_plain = not self._config.env.competitive and any("train_return" in row for row in rows)
        shown = "train_return" if is_plain else "eval_return"
        seen = [row[shown] for row in rows if math.isfinite(row.get(shown, math.nan))]
        return sum(seen) / len(seen) if seen else None

    def _mark_faults(self, faults: np.ndarray) -> None:
        """Stop the members whose environment gave what nothing can be learned from."""
        wave, space = self._wave, self._config.env.observation_space
        for member, fault in zip(wave.members, map(Fault, faults), strict=False):
            if not fault or member in wave.diverged_at:
                continue
            name = self._config.document["environment"]
            cause = f"The environment, {name}, gave {fault.describe(space)}."
            if fault is Fault.OBSERVATION_OUTSIDE_SPACE:
                raise UsageError(cause)
            wave.diverged_at[member], wave.causes[member] = wave.env_steps, cause
            self._display.say(f"Member {member} stopped by step {wave.env_steps:,}. {cause}")

    def _mark_diverged(self, finite: np.ndarray) -> None:
        wave = self._wave
        for member, is_finite in zip(wave.members, finite, strict=False):
            if not is_finite and member not in wave.diverged_at:
                wave.diverged_at[member] = wave.env_steps
                self._display.say(f"Member {member} diverged by step {wave.env_steps:,}.")

    def _row(self, member: int, report: Report, scores: dict[str, np.ndarray]) -> Row:
        wave, index = self._wave, member - self._wave.first
        episodes = int(report.finished_episodes[index])
        row: Row = {
            "member": member,
            "seed": self._population.seed(member),
            "env_steps": wave.env_steps,
            "updates": wave.updates,
            "seconds": round(wave.train_seconds, 4),
            "episodes": episodes,
        }
        means = {}
        if episodes:
            means["train_return"] = report.finished_score[index] / episodes
        if member not in wave.diverged_at:
            means |= {name: each[index] for name, each in scores.items()}
        if learned := self._timetable.learning_iterations(wave.row_start, wave.iteration):
            means |= {name: sums[index] / learned for name, sums in report.metric_sums.items()}
        return row | {name: float(f"{mean:.7g}") for name, mean in means.items()}

    def _write_policies(self, path: Path, report: Report) -> None:
        wave = self._wave
        policies = jax.tree.map(lambda x: x[: wave.size], self._program.fetch(report.policy))
        if hosts.is_primary():
            write_policies(path, self._config.agent, policies, wave.env_steps)

    def _save(self, state: State, report: Report) -> None:
        """The policies, the checkpoint and the record of progress change together."""
        wave, kept = self._wave, self._config.run.checkpoints
        wanted = wave.returns is None if kept == "while_running" else kept != "off"
        wanted &= not wave.all_diverged  # nothing can go on from it, and `state` may be further on
        with transactions.changing(self._folder.path) as path:
            staged = Folder(path)
            if wanted:
                checkpoints.save(staged.checkpoints(wave), wave, state)
            self._write_policies(staged.policy(wave), report)
            self._recorder.sync()
            if hosts.is_primary():
                wave.write(staged.policies(wave))
        checkpoints.prune(self._folder.checkpoints(wave), wave.env_steps)


def _next_save(seconds_to_save: float) -> float:
    return time.monotonic() + max(_CHECKPOINT_SECONDS, _TRAINING_PER_SAVE * seconds_to_save)

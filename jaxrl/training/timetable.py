"""At which iterations a run logs, evaluates, saves and ends."""

import bisect
import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from jaxrl.agents.agent import Agent
from jaxrl.config.settings import RunSettings
from jaxrl_envs import UsageError
from jaxrl_envs.settings import INT32_MAX

_EVALUATIONS = 10
_LONG_RUN_UPDATES = 30_000  # in a shorter one, 100 stops for rows would slow training


class Period(NamedTuple):
    """Due at the first iteration that reaches each multiple, so that rounding never adds up."""

    iterations: Fraction

    def after(self, iteration: int) -> int:
        return math.ceil((iteration // self.iterations + 1) * self.iterations)

    def due(self, iteration: int) -> bool:
        return self.after(iteration - 1) == iteration


class Stage(NamedTuple):
    """A run has one stage, and another for each time that it was given a new length."""

    end: int
    schedule: float  # its length in iterations, counted from the run's start
    log: Period
    evaluation: Period


class Timetable:
    """Counts in Python integers. The device counts only iterations, so steps cannot overflow.

    `rounds` are the shares of the learning after which a sweep compares its trials.
    """

    def __init__(self, run: RunSettings, agent: Agent, rounds: Iterable[Fraction] = ()) -> None:
        self.steps_per_iteration = size = agent.steps_per_iteration
        self.end = -(-run.total_steps // size)
        self.last_step = self.end * size
        self.warmup = agent.warmup_iterations
        self._updates_per_iteration = agent.updates_per_iteration
        if self.end > INT32_MAX:
            raise UsageError(
                f"total_steps = {run.total_steps:,} takes {self.end:,} iterations; the limit is "
                f"{INT32_MAX:,}. Raise num_envs or rollout_steps."
            )
        if self.warmup >= self.end:
            raise UsageError(
                f"warmup_steps takes all of total_steps = {run.total_steps:,}, so nothing would "
                "be learned."
            )

        def every(steps: int, otherwise: Fraction | int = INT32_MAX + 1) -> Period:
            return Period(Fraction(steps, size) or Fraction(otherwise))

        def stage(end: int, schedule_steps: int) -> Stage:
            rows = 20 if self.updates(end) < _LONG_RUN_UPDATES else 100
            log = every(run.log_every, Fraction(end, rows))
            evaluation = every(run.eval_every, Fraction(end, _EVALUATIONS))
            return Stage(end, schedule_steps / size, log, evaluation)

        earlier = ((-(-steps // size), length) for steps, length in run.earlier_schedules)
        self._stages = [stage(end, length) for end, length in earlier if end < self.end]
        self._stages.append(stage(self.end, run.schedule_steps or run.total_steps))
        self.snapshot = every(run.snapshot_every)
        self.checkpoint = every(run.checkpoint_every)
        self.round_ends = set(map(self.after_share, rounds))
        self.turns = {-(-steps // size) for steps, *_ in run.setting_schedule}
        self._marks = sorted({self.warmup, self.end, *self.round_ends, *self.turns})

    def after_share(self, share: Fraction) -> int:
        """The iteration that ends this share of those that learn."""
        return self.warmup + math.ceil(share * (self.end - self.warmup))

    def stage(self, iteration: int) -> Stage:
        """That in which an iteration runs, counting from 0."""
        return next(stage for stage in self._stages if iteration < stage.end)

    def next_stop(self, iteration: int) -> int:
        stage = self.stage(iteration)
        periods = (stage.log, stage.evaluation, self.snapshot, self.checkpoint)
        mark = self._marks[bisect.bisect_right(self._marks, iteration)]
        return min(mark, stage.end, *(period.after(iteration) for period in periods))

    def has_evaluation(self, iteration: int) -> bool:
        stage = self.stage(iteration - 1)
        is_an_end = iteration == stage.end or iteration in self.round_ends
        return is_an_end or stage.evaluation.due(iteration)

    def has_row(self, iteration: int) -> bool:
        return self.has_evaluation(iteration) or self.stage(iteration - 1).log.due(iteration)

    def learning_iterations(self, start: int, stop: int) -> int:
        return max(stop - max(start, self.warmup), 0)

    def updates(self, iteration: int) -> int:
        return self.learning_iterations(0, iteration) * self._updates_per_iteration


def stops_learning(run: RunSettings, agent: Agent) -> bool:
    """Whether the weights would stand still while the normaliser of their inputs moves on."""
    return 0 < run.schedule_steps < run.total_steps and agent.final_learning_rate == 0

"""What a sweep ranks its trials by."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

import jaxrl_envs
from jaxrl.config import Population
from jaxrl.evaluation import statistics
from jaxrl.evaluation.scores import logged_scores
from jaxrl.training.plan import PlannedWave
from jaxrl_envs.errors import unknown

Columns = Mapping[str, np.ndarray]

_ALWAYS_LOGGED = ("eval_return", "train_return", "episodes")


class Metric(NamedTuple):
    name: str  # a column of metrics.csv, which may leave out eval_
    is_area: bool
    sign: int  # that makes a higher value the better

    @classmethod
    def of(cls, text: str, direction: str) -> "Metric":
        """From NAME, auc or auc:NAME."""
        first, _, rest = text.partition(":")
        is_area = first.lower() == "auc"
        name = (rest or "return") if is_area else text
        return cls(name, is_area, 1 if direction == "maximize" else -1)

    @property
    def is_final_return(self) -> bool:
        return not self.is_area and self.column(_ALWAYS_LOGGED) == "eval_return"

    def column(self, among: Collection[str]) -> str | None:
        spelling = {name.lower(): name for name in among}
        return spelling.get(self.name.lower()) or spelling.get(f"eval_{self.name.lower()}")

    def values(self, columns: Columns) -> np.ndarray:
        """Of every row."""
        name = self.column(columns)
        return columns[name] if name else np.full(len(columns["member"]), np.nan)

    def scores(self, columns: Columns, members: int) -> np.ndarray:
        """Each member's last value, or the area under its curve over its steps; NaN for none."""
        rows = np.flatnonzero(np.isfinite(values := self.values(columns)))
        rows = rows[np.lexsort((columns["env_steps"][rows], columns["member"][rows]))]
        owner, steps = columns["member"][rows].astype(int), columns["env_steps"][rows]
        if self.is_area:  # a value stands for the steps since the one before it
            weights = np.where(np.diff(owner, prepend=-1), steps, np.diff(steps, prepend=0))
        else:
            weights = np.diff(owner, append=members) > 0
        with np.errstate(invalid="ignore"):
            totals = np.bincount(owner, weights * values[rows], members)
            return totals / np.bincount(owner, weights, members)

    def worst(self, values: np.ndarray) -> float:
        """What a seed that diverged counts as."""
        return self.sign * statistics.lowest_seen(self.sign * values)

    def require_logged(self, population: Population, waves: Sequence[PlannedWave]) -> None:
        if self.column(_ALWAYS_LOGGED):
            return
        of_agents = (name for wave in waves for name in wave.footprint.state.metric_sums)
        logged = [*_ALWAYS_LOGGED, *dict.fromkeys(of_agents), *_evaluated(population, waves[0])]
        if not self.column(logged):
            raise unknown("metric", self.name, ["auc", *dict.fromkeys(logged)])


def _evaluated(population: Population, wave: PlannedWave) -> list[str]:
    """The columns of an evaluation, found by tracing one."""
    agent, env, _ = population.member(wave.members[0])
    played = jax.eval_shape(
        lambda policy: agent.play_episodes(jaxrl_envs.key(0), policy, env.for_evaluation(), 1),
        wave.footprint.policy,
    )
    return list(logged_scores(env, jax.tree.map(lambda x: np.zeros((1, *x.shape)), played)))

"""Claims, their verdicts, and the page that states them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from experiments.lab import Lab
from jaxrl.evaluation import statistics

FEWEST_SEEDS = 5  # in each arm, for a verdict


class Interval(NamedTuple):
    """A value and its 95% interval, which is NaN where the seeds cannot give one."""

    value: float
    low: float
    high: float
    seeds: float = math.inf  # of the smallest arm; an exact value needs none

    def __format__(self, spec: str) -> str:
        if not self.high > self.low:
            return f"{self.value:{spec}}"
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def exactly(value: float) -> Interval:
    return Interval(value, value, value)


def mean(scores: ArrayLike) -> Interval:
    """Over seeds."""
    return Interval(*statistics.mean_estimate(np.asarray(scores, float)), np.size(scores))


def difference(scores: ArrayLike, others: ArrayLike) -> Interval:
    """Between two means over seeds."""
    seeds = min(np.size(scores), np.size(others))
    return Interval(*statistics.difference_estimate(scores, others), seeds)


class Claim(NamedTuple):
    """It holds if the whole interval lies between `above` and `below`."""

    statement: str
    published: str
    quantity: str
    measured: Interval
    above: float = -math.inf
    below: float = math.inf
    undertrained: bool = False
    spec: str = ".3g"

    @property
    def verdict(self) -> str:
        _, low, high, seeds = self.measured
        if self.undertrained:
            return "inconclusive (undertrained)"
        if seeds < FEWEST_SEEDS:
            return "inconclusive"
        if self.above < low and high < self.below:
            return "holds"
        if high < self.above or low > self.below:
            return "doesn't hold"
        return "inconclusive"

    @property
    def test(self) -> str:
        bounds = (("above", self.above), ("below", self.below))
        return " and ".join(f"{side} {bound:g}" for side, bound in bounds if math.isfinite(bound))


class Findings(NamedTuple):
    claims: list[Claim]
    scores: list[Sequence[str]]  # a table, headings first
    figure: Figure


def markdown(name: str, about: str, findings: Findings, lab: Lab) -> str:
    claims = [
        (
            claim.statement,
            claim.published,
            f"{claim.quantity}, {claim.test}",
            f"{claim.measured:{claim.spec}}",
            "inconclusive (undertrained)" if lab.size == "quick" else f"**{claim.verdict}**",
        )
        for claim in findings.claims
    ]
    summaries = [run.summary for run in lab.runs]
    seconds = sum(each["train_seconds"] + each["compile_seconds"] for each in summaries)
    hardware, versions = summaries[-1]["hardware"], summaries[-1]["versions"]
    title, _, set_up = about.partition("\n")
    parts = (
        f"# {title.rstrip('.')}",
        _table([("Claim", "Published", "Test", "Measured (95% interval)", "Verdict"), *claims]),
        "![The results](figure.png)",
        _table(findings.scores),
        f"## Set-up\n\n{set_up.strip()}",
        f"`python -m experiments {name}{f' --{lab.size}' * (lab.size != 'default')}` compiled and "
        f"trained for {seconds / 60:.1f} minutes on {hardware['devices']} × {hardware['device']}"
        f"{' core' * (hardware['platform'] == 'cpu')}, with JAX {versions['jax']}.",
    )
    return "\n\n".join(parts) + "\n"


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])

"""A stored sweep: its trials, ranked, and the winner's run on fresh seeds."""

import functools
from typing import Any, NamedTuple

import numpy as np

from jaxrl.runs import metrics, toml
from jaxrl.runs.run import Run


class Trial(NamedTuple):
    number: int
    settings: dict[str, Any]  # those that the search chose
    members: range
    status: str  # finished, diverged (on any seed) or unfinished
    return_mean: float  # over the seeds that finished; NaN if none did
    return_std: float
    curve_mean: float  # of all its evaluations, which is higher if it learned sooner


class Sweep(Run):
    """A run whose member `trial * seeds + k` is a trial's kth seed."""

    @functools.cached_property
    def trials(self) -> list[Trial]:
        """Best first: by mean final return, then by `curve_mean`. Diverged ones come last."""
        population, seeds = self.population, self.population.base.run.seeds
        missing = len(population) - len(self.summary["members"])  # proposed, but not yet begun
        statuses = [member["status"] for member in self.summary["members"]] + [
            "unfinished"
        ] * missing
        returns = np.pad(self.returns, (0, missing), constant_values=np.nan)
        evaluated = np.isfinite(self.metrics["eval_return"])
        owner = self.metrics["member"][evaluated].astype(int) // seeds
        sums, counts = (
            np.bincount(owner, weights, len(population.trials))
            for weights in (self.metrics["eval_return"][evaluated], None)
        )
        trials = []
        for number, settings in enumerate(population.trials):
            members = range(number * seeds, (number + 1) * seeds)
            scores = [
                score for score in returns[members.start : members.stop] if not np.isnan(score)
            ]
            status = max(statuses[members.start : members.stop], key=_STATUSES.index)
            trials.append(
                Trial(
                    number,
                    dict(settings),
                    members,
                    status,
                    float(np.mean(scores)) if scores else np.nan,
                    float(np.std(scores, ddof=1)) if len(scores) > 1 else np.nan,
                    float(sums[number] / counts[number]) if counts[number] else np.nan,
                )
            )
        return sorted(trials, key=_rank)

    @functools.cached_property
    def best(self) -> Run | None:
        """The winner, trained again on fresh seeds. None until then, or if there is none."""
        folder = self.folder.winner
        if not folder.summary.exists() or not folder.read_summary()["finished"]:
            return None
        return Run(folder.path, self.population.base.code, parent=self)

    def tidy_csv(self) -> str:
        """A row for each member, and a column for each setting that the search chose."""
        names, members = list(self.population.trials[0]), self.summary["members"]
        header = ["rank", "trial", "member", "seed", *names, "status", "return_mean"]
        rows = [
            [
                *(rank, trial.number, member, members[member]["seed"]),
                *(spelled(trial.settings[name]) for name in names),
                *(members[member]["status"], members[member]["return_mean"]),
            ]
            for rank, trial in enumerate(self.trials, 1)
            for member in trial.members
        ]
        return metrics.csv_text([header, *rows])


def spelled(value: Any) -> Any:
    """Numbers and words as they are; lists and booleans as in TOML."""
    return toml.spelled(value) if isinstance(value, list | tuple | bool) else value


_STATUSES = ("finished", "unfinished", "diverged")


def _rank(trial: Trial) -> tuple[float, ...]:
    scores = np.nan_to_num([trial.return_mean, trial.curve_mean], nan=-np.inf)
    return _STATUSES.index(trial.status), *(-scores)

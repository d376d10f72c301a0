"""A stored sweep: its trials, ranked within each task, and the winners' runs on fresh seeds."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl.config import Code, toml
from jaxrl.evaluation import statistics
from jaxrl.storage import Folder, Policy, Run, metrics
from jaxrl.sweeps import tasks
from jaxrl.sweeps.spec import SCHEDULE, SweepSettings, split
from jaxrl_envs import UsageError


class Trial(NamedTuple):
    """One choice of settings in a sweep, with its results over its seeds."""

    number: int  # its place in the search, from 0
    settings: dict[str, Any]  # the settings that the search chose for it
    members: Sequence[int]  # the members that are its seeds
    status: str  # one of finished, diverged (on any seed), stopped (by halving) and unfinished
    return_mean: float  # the mean final return of the seeds that ended; NaN if none finished
    return_std: float  # the standard deviation of those returns
    curve_mean: float  # the mean of all its evaluations, which is higher if it learned sooner
    task: dict[str, Any]  # those of its settings that change the task
    rank: int  # its place within its task, from 1
    score: float  # the mean over its seeds of the sweep's metric, as far as it was trained
    schedule: list[list[Any]]  # PBT's changes to its settings, as in `setting_schedule`


class Winner(NamedTuple):
    """A task's best trial, and its run on fresh seeds."""

    trial: Trial  # the best trial of a task
    folder: Folder  # where it is trained again on fresh seeds; `open_run(folder.path)` opens that


class Sweep(Run):
    """A stored sweep. It is a `Run` whose members are its trials' seeds."""

    @functools.cached_property
    def settings(self) -> SweepSettings:
        """The settings of the search itself, such as `method` and `final_seeds`."""
        return SweepSettings(**split(self.folder.read_settings(self.folder.sweep, "search"))[1])

    @functools.cached_property
    def rankings(self) -> list[list[Trial]]:
        """Each task's trials: by `score`, then by `curve_mean`; the stopped and diverged last."""
        by_task: dict[str, list[int]] = {}
        for number, settings in enumerate(self.population.trials):
            by_task.setdefault(repr(self._task(settings)), []).append(number)
        found = [self._ranked(numbers) for numbers in by_task.values()]
        return sorted(found, key=lambda trials: not tasks.is_the_usual(trials[0].task, self.config))

    @property
    def trials(self) -> list[Trial]:
        """Every trial, the best first, one task after another."""
        return [trial for ranking in self.rankings for trial in ranking]

    @functools.cached_property
    def winners(self) -> list[Winner]:
        """The best trial of each task that had a choice, once the search has ended.

        That of the only task, or of the usual one, is the sweep's own, and is kept in best/.
        """
        searched = len(self.summary["members"]) // self.population.base.run.seeds
        if not (self.summary["finished"] and searched >= self.settings.trials):
            return []
        if self.summary.get("best") and "winners" not in self.summary:  # ranked across its tasks
            won = self.summary["best"]["trial"]
            return [Winner(each, self.folder.winner) for each in self.trials if each.number == won]
        winners = []
        for best, *others in self.rankings if self.settings.final_seeds else ():
            is_own = len(self.rankings) == 1 or tasks.is_the_usual(best.task, self.config)
            if best.status == "finished" and (is_own or others):
                folder = self.folder.winner if is_own else Folder(self.path / f"best-{best.number}")
                winners.append(Winner(best, folder))
        return winners

    def choose(self, member: int | None) -> tuple[Run, int]:
        """Until the winner has been trained again, its own trial stands in for it."""
        if member is not None or self.best or not self.winners:
            return super().choose(member)
        trial, folder = self.winners[0]
        if folder.path == self.folder.winner.path:
            return self, trial.members[0]
        listed = "; ".join(
            f"{w.folder.path} for {tasks.in_words(w.trial.task)}" for w in self.winners
        )
        raise UsageError(
            f"The sweep has a winner for each task. Name a member, or one of: {listed}."
        )

    def policy(self, member: int | None = None, snapshot: int | None = None) -> Policy:
        """A member's policy. By default it is the winner's, as in `load`."""
        run, member = self.choose(member)
        return Run.policy(run, member, snapshot)

    def snapshots(self, member: int | None = None) -> list[int]:
        return Run.snapshots(*self.choose(member))

    def lowest_return(self, task: dict[str, Any]) -> float:
        """The lowest return of any evaluation in a task."""
        own = (trial for trial in self.trials if trial.task == task)
        return statistics.lowest_seen(*(self._evaluations[trial.number] for trial in own))

    def tidy_csv(self) -> str:
        """A row for each member, and a column for each setting that the search chose."""
        trials, members = self.population.trials, self.summary["members"]
        names = list(dict.fromkeys(name for trial in trials for name in trial))
        has_scores = self.settings.has_own_score
        header = ["rank", "trial", "member", "seed", *names, "status", "return_mean"]
        rows = [
            [
                *(trial.rank, trial.number, member, members[member]["seed"]),
                *(spelled(trials[trial.number].get(name, "")) for name in names),
                *(members[member]["status"], members[member]["return_mean"]),
                *["" if np.isnan(score := self._scores[member]) else score] * has_scores,
            ]
            for trial in self.trials
            for member in trial.members
        ]
        return metrics.csv_text([header + ["score"] * has_scores, *rows])

    def _task(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return tasks.task_of(settings, self.config, self.settings.rank_across)

    @functools.cached_property
    def _evaluations(self) -> list[np.ndarray]:
        """For each trial, the returns of all its seeds' evaluations."""
        evaluated = np.isfinite(self.metrics["eval_return"])
        trial_of = np.array([*map(self.population.trial, range(len(self.population)))])
        owner = trial_of[self.metrics["member"][evaluated].astype(int)]
        counts = np.bincount(owner, minlength=len(self.population.trials))
        in_order = self.metrics["eval_return"][evaluated][np.argsort(owner, kind="stable")]
        return np.split(in_order, np.cumsum(counts)[:-1])

    @functools.cached_property
    def _scores(self) -> np.ndarray:
        """By member, and NaN for one that diverged."""
        scores = self.settings.ranking.scores(self.metrics, len(self.population))
        for member, record in enumerate(self.summary["members"]):
            if record["status"] == "diverged":
                scores[member] = np.nan
            elif record["status"] == "finished" and self.settings.ranking.is_final_return:
                scores[member] = record["return_mean"]  # which has more digits
        return scores

    def _ranked(self, numbers: list[int]) -> list[Trial]:
        metric, passed = self.settings.ranking, self.population.history.rounds_passed
        floor = statistics.lowest_seen(*(self._evaluations[number] for number in numbers))
        members = [member for number in numbers for member in self.population.members(number)]
        worst = floor if metric.is_final_return else metric.worst(self._scores[members])

        def place(trial: Trial) -> tuple[float, ...]:
            scores = np.nan_to_num([metric.sign * trial.score, trial.curve_mean], nan=-np.inf)
            return _STATUSES.index(trial.status), -passed.get(trial.number, 0), *(-scores)

        trials = sorted((self._trial(number, floor, worst) for number in numbers), key=place)
        return [trial._replace(rank=rank) for rank, trial in enumerate(trials, 1)]

    def _trial(self, number: int, floor: float, worst: float) -> Trial:
        settings, members = dict(self.population.trials[number]), self.population.members(number)
        schedule, curve, summarised = (
            settings.pop(SCHEDULE, []),
            self._evaluations[number],
            self.summary["members"],
        )
        records = [summarised[m] for m in members if m < len(summarised)]  # none until it has begun
        statuses = [record["status"] for record in records]
        returns = [record["return_mean"] for record in records if record["status"] == "finished"]
        returns += [floor] * statuses.count("diverged") if returns else []
        scores = [score for score in self._scores[list(members)] if not np.isnan(score)]
        scores += [worst] * statuses.count("diverged") if scores else []
        return Trial(
            number,
            settings,
            members,
            max(statuses, key=_STATUSES.index, default="unfinished"),
            float(np.mean(returns)) if returns else np.nan,
            float(np.std(returns, ddof=1)) if len(returns) > 1 else np.nan,
            float(curve.mean()) if curve.size else np.nan,
            self._task(settings),
            rank=0,
            score=float(np.mean(scores)) if scores else np.nan,
            schedule=schedule,
        )


def open_folder(path: Path | str, code: Code) -> Run:
    return (Sweep if Folder(path).sweep.exists() else Run)(path, code)


def spelled(value: Any) -> Any:
    """Numbers and words as they are; lists, tables and booleans as in TOML."""
    return toml.spelled(value) if isinstance(value, list | tuple | dict | bool) else value


_STATUSES = ("finished", "unfinished", "stopped", "diverged")

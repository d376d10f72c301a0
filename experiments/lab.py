"""Where an experiment trains. What has been trained is not trained again, so it resumes."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxrl
from jaxrl.evaluation import statistics

FIRST_SEED = 100  # settings were chosen on lower seeds


class Arm(NamedTuple):
    """The seeds that trained under one condition."""

    run: jaxrl.Run
    members: range

    def curves(self, column: str = "eval_return") -> tuple[np.ndarray, np.ndarray]:
        """The steps of the evaluations, and [seeds, evaluations] of a column of metrics.

        From where a seed diverged, it has the lowest value that any member of the run had, or NaN
        if there was none.
        """
        metrics = self.run.metrics
        found = metrics.get(column, np.full(len(metrics["member"]), np.nan))
        logged = np.isfinite(found)
        steps = np.unique(metrics["env_steps"][logged])
        if np.isnan(self.run.returns).all():  # none came to the last evaluation
            steps = np.append(steps, self.run.config["total_steps"])
        values = np.full((len(self.members), len(steps)), statistics.lowest_seen(found))
        for row, member in zip(values, self.members, strict=True):
            own = logged & (metrics["member"] == member)
            row[np.searchsorted(steps, metrics["env_steps"][own])] = found[own]
        return steps, values

    def scores(self, column: str = "eval_return") -> np.ndarray:
        """Each seed's last policy, on fresh episodes."""
        return self.curves(column)[1][:, -1]

    def evaluate(self, key: str, **settings: Any) -> np.ndarray:
        """One of `jaxrl.evaluate`'s results, for each seed; NaN for one that diverged."""
        results = np.full(len(self.members), np.nan)
        for place, member in enumerate(self.members):
            if not np.isnan(self.run.returns[member]):
                results[place] = jaxrl.evaluate(self.run, member, seed=FIRST_SEED, **settings)[key]
        return results


@dataclasses.dataclass
class Lab:
    folder: Path
    size: str
    runs: list[jaxrl.Run] = dataclasses.field(default_factory=list)

    def pick(self, quick: Any, default: Any, full: Any) -> Any:
        return {"quick": quick, "default": default, "full": full}[self.size]

    def sweep(
        self, name: str, algorithm: str, environment: str, search: dict[str, Any], **settings: Any
    ) -> dict[Any, Arm]:
        """An arm for each point of the grid, under its value, or its values as a tuple."""
        settings = {"search": search, "seed": FIRST_SEED, "final_seeds": 0, **settings}
        out = self._place(name, algorithm, environment, settings)
        sweep = jaxrl.sweep(algorithm, environment, out=out, **settings)
        self.runs.append(sweep)
        arms = {}
        for trial in sorted(sweep.trials, key=lambda trial: trial.number):
            point = tuple(trial.settings[setting] for setting in search)
            arms[point if len(point) > 1 else point[0]] = Arm(sweep, trial.members)
        return arms

    def train(self, name: str, algorithm: str, environment: str, **settings: Any) -> Arm:
        settings = {"seed": FIRST_SEED, "checkpoints": "while_running", **settings}
        out = self._place(name, algorithm, environment, settings)
        if (out / "config.toml").exists():
            run = jaxrl.resume(out, trust=[environment])
        else:
            run = jaxrl.train(algorithm, environment, out=out, **settings)
        self.runs.append(run)
        return Arm(run, range(len(run.returns)))

    @property
    def compared(self) -> list[jaxrl.Run]:
        """The runs of agents, without those that pretrained an encoder."""
        return [run for run in self.runs if "eval_loss" not in run.metrics]

    def _place(self, name: str, *request: Any) -> Path:
        """Named after what is asked, so that an edited script never meets an outdated run."""
        text = json.dumps(request, sort_keys=True, default=lambda run: run.path.name)
        return self.folder / f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"

"""A run or a sweep as a notebook shows it: in HTML, as a figure, and as a table for pandas."""

import importlib.resources
import shlex
import textwrap
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from jaxrl.storage import Run
from jaxrl.sweeps.results import Sweep, spelled
from jaxrl.sweeps.tasks import in_words
from jaxrl_envs import UsageError
from jaxrl_envs.errors import require_extra, unknown

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_MOST_ROWS, _MOST_MEASURES, _MOST_LINES, _LABEL_LENGTH = 12, 4, 6, 95


def table(run: Run) -> "pandas.DataFrame":
    """The prefix keeps a setting such as `learning_rate` apart from the metric of that name."""
    require_extra("pandas", "pandas")
    import pandas

    rows = pandas.DataFrame(run.metrics)
    if not isinstance(run, Sweep):
        return rows
    settings = pandas.DataFrame(
        {f"search.{name}": _hashable(value) for name, value in trial.items()}
        for trial in run.population.trials
    )
    rows.insert(0, "trial", rows["member"].map(run.population.trial))
    return rows.join(settings, on="trial")


def figure(run: Run, metric: str | None) -> "Figure":
    from jaxrl.reports import curve  # Matplotlib is slow to import

    metrics, title = run.metrics, run.population.title
    if not len(metrics["member"]):
        raise UsageError(f"{run.path} has logged nothing yet.")
    if metric is not None and metric not in metrics:
        raise unknown("metric", metric, metrics)
    if not isinstance(run, Sweep) and metric is None:
        return curve.of_run(metrics, title)
    groups = {"": metrics}
    if isinstance(run, Sweep):
        best, groups = sorted(run.trials, key=lambda trial: trial.rank)[:_MOST_LINES], {}
        for trial in best:
            label = f"trial {trial.number}: {in_words(trial.settings)}"
            own = np.isin(metrics["member"], trial.members)
            groups[textwrap.shorten(label, _LABEL_LENGTH)] = {k: x[own] for k, x in metrics.items()}
        if len(best) < len(run.trials):
            title += f", the best {len(best)} of {len(run.trials):,} trials"
    if (seeds := run.population.base.run.seeds) > 1:
        title += f": median and middle 90% of {seeds:,} seeds"
    return curve.of_groups(groups, metric, title)


def html(run: Run) -> str:
    """It imports none of the code that the run names."""
    summary, records, is_sweep = run.summary, run.provenance, isinstance(run, Sweep)
    header, rows = _trials(run) if isinstance(run, Sweep) else _members(run)
    source = importlib.resources.files("jaxrl.reports").joinpath("notebook.html").read_text("utf-8")
    return jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        run=run,
        summary=summary,
        kind="Sweep" if is_sweep else "Run",
        header=header,
        rows=[[_cell(value) for value in row] for row in rows[:_MOST_ROWS]],
        more=len(rows[_MOST_ROWS:]),
        winners=summary.get("winners") or [*filter(None, [summary.get("best")])],
        cell=_cell,
        settings=(run.folder.sweep if is_sweep else run.folder.config).read_text("utf-8-sig"),
        commands=[(shlex.join(each["command"]), each["repositories"]) for each in records],
    )


def _members(run: Run) -> tuple[list[str], list[list[Any]]]:
    members = run.summary["members"]
    names = list(max((each.get("measures", {}) for each in members), key=len))[:_MOST_MEASURES]
    rows = [
        [place, each["seed"], each["status"], each["return_mean"]]
        + [each.get("measures", {}).get(name) for name in names]
        for place, each in enumerate(members)
    ]
    return ["member", "seed", "status", "return", *names], rows


def _trials(sweep: Sweep) -> tuple[list[str], list[list[Any]]]:
    names, scores = list(sweep.trials[0].settings), ["score"] * sweep.settings.has_own_score
    rows = [
        [trial.rank, trial.number, trial.status, trial.return_mean, trial.return_std]
        + [trial.score for _ in scores]
        + [trial.settings.get(name) for name in names]
        for trial in sorted(sweep.trials, key=lambda trial: trial.rank)
    ]
    return ["rank", "trial", "status", "return", "std", *scores, *names], rows


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.5g}"
    return "" if value is None else str(spelled(value))


def _hashable(value: Any) -> Any:
    return value if isinstance(value, bool) else spelled(value)

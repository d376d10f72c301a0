"""Filling in the report's template."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any

import jinja2
import numpy as np

from jaxrl.evaluation import statistics
from jaxrl.reports import charts
from jaxrl.reports.comparisons import Comparison, Seed, Variant, comparisons
from jaxrl.storage import Run
from jaxrl.sweeps.results import Sweep
from jaxrl_envs import UsageError

_MOST_EFFECTS = _MOST_MEASURES = 12


def html(runs: Sequence[Run], animate: Callable[[Seed], bytes]) -> str:
    found = comparisons(runs)
    firsts = {
        comparison.environment: comparison for comparison in reversed(found)
    }  # each animation compiles
    return filled(
        "report.html",
        title=", ".join(dict.fromkeys(run.population.title for run in runs)),
        sections=[
            _section(comparison)
            | (
                _animation(comparison, animate)
                if comparison is firsts[comparison.environment]
                else {}
            )
            for comparison in found
        ],
        sources=[_source(run) for run in runs],
    )


def filled(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("jaxrl.reports", "")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.filters["text"] = charts.text
    return pages.get_template(template).render(colours=charts.COLOURS, **values)


def _leader(comparison: Comparison) -> Variant:
    """A trial's own score helped to choose it, so it does not lead if it was tried again."""
    unbiased = (
        c for c in comparison.variants if not isinstance(next(iter(c.seeds.values())).run, Sweep)
    )
    return next(unbiased, comparison.variants[0])


def _animation(comparison: Comparison, animate: Callable[[Seed], bytes]) -> dict[str, Any]:
    seed = max(
        _leader(comparison).seeds.values(), key=lambda s: np.nan_to_num(s.score, nan=-np.inf)
    )
    try:
        return {"best_seed": seed, "animation": charts.data_url("image/gif", animate(seed))}
    except UsageError as error:
        return {"no_animation": str(error)}


def _section(comparison: Comparison) -> dict[str, Any]:
    retrials = [each for each in comparison.variants if each.is_retrial]
    searched = [each for each in comparison.variants if not each.is_retrial]
    shown = (retrials + searched)[: len(charts.COLOURS)]
    effects = [charts.effect(setting, searched) for setting in comparison.varied[:_MOST_EFFECTS]]
    names = (name for each in shown for seed in each.seeds.values() for name in seed.measures)
    return {
        "measures": {
            name: charts.curves([each.measured(name) for each in shown], "steps", name)
            for name in list(dict.fromkeys(names))[:_MOST_MEASURES]
        },
        "comparison": comparison,
        "leader": _leader(comparison),
        "shown": shown,
        "curves": {against: charts.curves(shown, against) for against in ("steps", "seconds")},
        "intervals": charts.intervals(shown),
        "chances": [
            [
                None if a is b else statistics.probability_of_improvement(a.scores, b.scores)
                for b in shown
            ]
            for a in shown
            if comparison.is_ranked
        ],
        "effects": sorted(effects, key=lambda effect: -np.nan_to_num(effect.share)),
        "diverged": sum(each.diverged for each in comparison.variants),
    }


def _source(run: Run) -> dict[str, Any]:
    if isinstance(run, Sweep):
        file, command = run.folder.sweep, ["jaxrl", "sweep", str(run.folder.sweep)]
    else:
        file, names = run.folder.config, [run.config["algorithm"], run.config["environment"]]
        command = ["jaxrl", "train", *names, "--config", str(file)]
    command += [word for name in run.population.code_names() for word in ("--trust", name)]
    return {
        "name": run.path.resolve().name,
        "summary": run.summary,
        "command": shlex.join(command),
        "file_name": file.name,
        "file_text": file.read_text("utf-8-sig"),
    }

"""Filling in the report's template."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any

import jinja2
import numpy as np

from jaxrl import statistics
from jaxrl.reports import charts
from jaxrl.reports.contenders import Field, Seed, fields
from jaxrl.runs.run import Run
from jaxrl.sweeps.results import Sweep
from jaxrl_envs import UsageError

_MOST_EFFECTS = 12


def html(runs: Sequence[Run], animate: Callable[[Seed], bytes]) -> str:
    found = fields(runs)
    for field in (field for field in found if not field.contenders):
        raise UsageError(f"No member has finished on {field.environment}. Run jaxrl resume first.")
    return filled(
        "report.html",
        title=", ".join(dict.fromkeys(run.population.title for run in runs)),
        sections=[_section(field, animate) for field in found],
        sources=[_source(run) for run in runs],
        resamples=statistics.RESAMPLES,
    )


def filled(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("jaxrl.reports", "")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.filters["text"] = charts.text
    return pages.get_template(template).render(colours=charts.COLOURS, **values)


def _section(field: Field, animate: Callable[[Seed], bytes]) -> dict[str, Any]:
    retrials = [each for each in field.contenders if each.is_retrial]
    searched = [each for each in field.contenders if not each.is_retrial]
    shown = (retrials + searched)[: len(charts.COLOURS)]
    # A trial's own score helped to choose it, so it does not lead the page if it was tried again.
    unbiased = (
        c for c in field.contenders if not isinstance(next(iter(c.seeds.values())).run, Sweep)
    )
    leader = next(unbiased, field.contenders[0])
    effects = [charts.effect(setting, searched) for setting in field.varied[:_MOST_EFFECTS]]
    best_seed = max(leader.seeds.values(), key=lambda seed: np.nan_to_num(seed.score, nan=-np.inf))
    try:
        animation, no_animation = charts.data_url("image/gif", animate(best_seed)), ""
    except UsageError as error:
        animation, no_animation = "", str(error)
    return {
        "field": field,
        "leader": leader,
        "shown": shown,
        "curves": {against: charts.curves(shown, against) for against in ("steps", "seconds")},
        "intervals": charts.intervals(shown),
        "chances": [
            [
                None if a is b else statistics.probability_of_improvement(a.scores, b.scores)
                for b in shown
            ]
            for a in shown
        ],
        "effects": sorted(effects, key=lambda effect: -np.nan_to_num(effect.share)),
        "diverged": sum(each.diverged for each in field.contenders),
        "best_seed": best_seed,
        "animation": animation,
        "no_animation": no_animation,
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

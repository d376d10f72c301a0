"""Filling in the report's template."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any

import jinja2
import numpy as np

from jaxrl.evaluation import aggregates, statistics
from jaxrl.reports import charts, plots, sources, words
from jaxrl.reports.comparisons import Seed, TaskComparison, Variant, comparisons, grouped
from jaxrl.reports.standings import Standings, standings
from jaxrl.storage import Folder, Run
from jaxrl.sweeps.comparison import Comparison
from jaxrl.sweeps.pairs import Reference, code_names
from jaxrl.sweeps.results import Sweep
from jaxrl_envs import UsageError

_MOST_EFFECTS = _MOST_MEASURES = 12


def html(runs: Sequence[Run], animate: Callable[[Seed], bytes], reference: Reference) -> str:
    found = comparisons(runs)
    firsts = {each.environment: each for each in reversed(found)}  # each animation compiles
    table = standings(found, reference)
    colours = plots.assigned(table, charts.COLOURS)
    parents = sources.parents_of(runs).values()
    return filled(
        "report.html",
        title=_title(found),
        standings=table,
        across=_across(table, colours) if table.scales else None,
        sections=[
            _section(each, colours)
            | (_animation(each, animate) if each is firsts[each.environment] else {})
            for each in found
        ],
        parents=[_parent(each) for each in parents],
        sources=[_source(run) for run in runs],
    )


def filled(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("jaxrl.reports", "")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.filters |= {
        "text": words.text,
        "settings": words.settings,
        "with_interval": words.with_interval,
    }
    return pages.get_template(template).render(colours=charts.COLOURS, **values)


def _leader(comparison: TaskComparison) -> Variant:
    """A trial's own score helped to choose it, so it does not lead if it was tried again."""
    unbiased = (
        c for c in comparison.variants if not isinstance(next(iter(c.seeds.values())).run, Sweep)
    )
    return next(unbiased, comparison.variants[0])


def _animation(comparison: TaskComparison, animate: Callable[[Seed], bytes]) -> dict[str, Any]:
    seed = max(
        _leader(comparison).seeds.values(), key=lambda s: np.nan_to_num(s.score, nan=-np.inf)
    )
    try:
        return {"best_seed": seed, "animation": charts.data_url("image/gif", animate(seed))}
    except UsageError as error:
        return {"no_animation": str(error)}


def _title(found: Sequence[TaskComparison]) -> str:
    variants = sorted((v for each in found for v in each.variants), key=lambda each: each.order)
    algorithms = list(dict.fromkeys(each.algorithm for each in variants))
    environments = list(dict.fromkeys(each.environment for each in variants))
    return f"{words.listed(algorithms)} on {words.listed(environments)}"


def _across(table: Standings, colours: dict[str, str]) -> dict[str, Any]:
    return charts.across_tasks(table, colours) | {
        "colours": colours,
        "measures": {measure: table.estimates(measure) for measure in aggregates.MEASURES},
        "chances": [[None if a == b else table.chance(a, b) for b in colours] for a in colours],
    }


def _section(comparison: TaskComparison, across: dict[str, str]) -> dict[str, Any]:
    """An algorithm keeps the colour that it has across tasks."""
    searched = [each for each in comparison.variants if not each.is_retrial]
    shown = plots.leading(comparison.variants, len(charts.COLOURS))
    own = [across.get(each.entrant) if comparison.is_ranked else None for each in shown]
    spare = (colour for colour in charts.COLOURS if colour not in own)
    colours = [colour or next(spare) for colour in own]
    varying = _varying(comparison, searched)
    effects = [charts.effect(*each) for each in list(varying.items())[:_MOST_EFFECTS]]
    names = (name for each in shown for seed in each.seeds.values() for name in seed.measures)
    return {
        "measures": {
            name: charts.curves([each.measured(name) for each in shown], "steps", name, colours)
            for name in list(dict.fromkeys(names))[:_MOST_MEASURES]
        },
        "comparison": comparison,
        "leader": _leader(comparison),
        "shown": shown,
        "colours": colours,
        "curves": {x: charts.curves(shown, x, colours=colours) for x in ("steps", "seconds")},
        "intervals": charts.intervals(shown, colours),
        "chances": [
            [
                None if a is b else statistics.probability_of_improvement(a.scores, b.scores)
                for b in shown
            ]
            for a in shown
            if comparison.is_ranked
        ],
        "effects": sorted(effects, key=lambda effect: -np.nan_to_num(effect.share)),
        "varying": len(varying),
        "diverged": sum(each.diverged for each in comparison.variants),
    }


def _varying(comparison: TaskComparison, searched: list[Variant]) -> dict[str, list[Variant]]:
    """For each setting, the variants of those algorithms in which it varies.

    Where it differs only between algorithms, its effect cannot be told from theirs. Nor has it one
    where PBT changed it on the way.
    """
    algorithms = [
        same
        for same in grouped(searched, lambda each: each.algorithm)
        if not any(each.has_schedule for each in same)
    ]
    found = {
        name: [
            each
            for same in algorithms
            if len({each.settings.get(name) for each in same}) > 1
            for each in same
        ]
        for name in comparison.varied
    }
    return {name: variants for name, variants in found.items() if variants}


def _parent(comparison: Comparison) -> dict[str, Any]:
    file = Folder(comparison.path).comparison
    trust = [word for name in code_names(comparison.pairs) for word in ("--trust", name)]
    return {
        "name": comparison.path.name,
        "command": shlex.join(["jaxrl", "sweep", str(file), *trust]),
        "file_text": file.read_text("utf-8-sig"),
        "unfinished": [str(pair) for pair in comparison.unfinished],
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

"""Results, as text on standard output."""

import inspect
import itertools
import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from rich.filesize import decimal

from jaxrl.agents import ALGORITHMS
from jaxrl.config import presets, toml
from jaxrl.engine import hosts
from jaxrl.evaluation import statistics
from jaxrl.reports import tables, words
from jaxrl.reports.comparisons import comparisons
from jaxrl.reports.standings import losses, standings
from jaxrl.storage import Folder, Run
from jaxrl.sweeps import comparing
from jaxrl.sweeps.comparison import Comparison
from jaxrl.sweeps.results import Sweep, Trial
from jaxrl.sweeps.sweeping import Forecast
from jaxrl.sweeps.tasks import in_words
from jaxrl.training.launch import describe
from jaxrl.training.plan import PlannedWave
from jaxrl_envs import ENVIRONMENTS
from jaxrl_envs.registry import LIBRARIES, find

_MEMBERS_LISTED, _TRIALS_LISTED, _MEASURES_LISTED = 32, 20, 3


def table(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def catalogue() -> None:
    for title, registry in (("Algorithms", ALGORITHMS), ("Environments", ENVIRONMENTS)):
        docs = {name: inspect.getdoc(find(title, name, registry)) or "" for name in registry}
        summaries = [(name, doc.partition("\n")[0]) for name, doc in docs.items()]
        print(title, table(summaries, "  "), "", sep="\n")
    print(f"Also {', '.join(f'{name}:ID' for name in LIBRARIES)} and your own module:factory.")
    print("On the host: gymnasium:ID and atari:GAME.\n")
    rows = [
        (algorithm, environment, ", ".join(names))
        for algorithm in ALGORITHMS
        for environment, names in (presets.tables(algorithm) | presets.on_host(algorithm)).items()
    ]
    print("Presets", table(rows, "  "), sep="\n")


def results(run: Run | Comparison, as_json: bool) -> None:
    if not hosts.is_primary():
        return
    if isinstance(run, Comparison):
        _standings(run, as_json)
        return
    summary, returns = run.summary, run.returns
    if as_json:
        print(json.dumps(summary | {"path": str(run.path)}, indent=2))
        return
    if isinstance(run, Sweep):
        _ranking(run)
        return
    measured = [member.get("measures", {}) for member in summary["members"]]
    names = list(max(measured, key=len))[:_MEASURES_LISTED]
    rows = [
        (
            index,
            member["seed"],
            member["status"],
            *map(_number, (value, *map(measured[index].get, names))),
        )
        for index, (member, value) in enumerate(zip(summary["members"], returns, strict=True))
    ]
    if len(rows) <= _MEMBERS_LISTED:
        print(table([("member", "seed", "status", "return", *names), *rows]))
    diverged = np.isnan(returns)
    floor = statistics.lowest_seen(returns, run.metrics["eval_return"])
    if len(returns) > 1 and not diverged.all():
        scores = np.where(diverged, floor, returns)
        print(
            f"Return over {len(scores):,} members: {_score(scores)}, mean {scores.mean():.5g}, "
            f"median {np.median(scores):.5g}, lowest {scores.min():.5g}"
        )
    if diverged.any():
        counted = "" if diverged.all() else f" Each counts as {floor:.5g}, the lowest return seen."
        print(f"{diverged.sum():,} of {len(returns):,} members diverged.{counted}")
        for cause in sorted({each["cause"] for each in summary["members"] if "cause" in each}):
            print(cause)
    print(
        f"{summary['env_steps']:,} steps and {summary['updates']:,} updates per member in "
        f"{summary['train_seconds']:.2f} s, after {summary['compile_seconds']:.1f} s of compilation"
    )
    print(f"Saved in {run.path}")


def _ranking(sweep: Sweep) -> None:
    trials, tasks, floors = sweep.trials, len(sweep.rankings), _floors(sweep)
    has_scores = sweep.settings.has_own_score
    figures = [*["score"] * has_scores, "iqm", "mean", "std", "curve"]
    header = ("rank", "trial", "members", *figures, "status", *trials[0].settings)
    listed = [trial for trial in trials if trial.rank <= max(_TRIALS_LISTED // tasks, 1)]
    rows = [
        (
            *(trial.rank, trial.number, _span(trial.members)),
            *[_number(trial.score)] * has_scores,
            _number(_trials_iqm(trial, sweep, floors.get(trial.number, np.nan))),
            *map(_number, (trial.return_mean, trial.return_std, trial.curve_mean)),
            trial.status,
            *map(toml.spelled, trial.settings.values()),
        )
        for trial in listed[:_TRIALS_LISTED]
    ]
    print(table([header, *rows]))
    if has_scores:
        print(f"A score is a trial's mean {sweep.settings.metric}, as far as it was trained.")
    if sweep.settings.method == "pbt":
        print("The settings are those that each trial's schedule begins with.")
    if tasks > 1:
        print(f"Ranks are within each of {tasks:,} tasks, set by {', '.join(trials[0].task)}.")
    diverged = sum(trial.status == "diverged" for trial in trials)
    stopped = sum(trial.status == "stopped" for trial in trials)
    fates = f"{stopped:,} stopped early, " * bool(stopped) + f"{diverged:,} diverged"
    print(f"All {len(trials):,} trials ({fates}) are in {sweep.path / 'results.csv'}")
    if diverged == len(trials):
        print("Every trial diverged, so there is no winner.")
    for record in sweep.summary.get("winners") or filter(None, [sweep.summary["best"]]):
        _winner(record, sweep, floors.get(record["trial"], np.nan))


def _winner(record: Mapping[str, Any], sweep: Sweep, floor: float) -> None:
    folder, diverged = sweep.path / record.get("folder", "best"), record["diverged"]
    run = sweep.finished_run(Folder(folder))
    score = "no score"
    if run and not np.isnan(run.returns).all():
        score = _score(np.nan_to_num(run.returns, nan=floor))
    task = f" with {in_words(record['task'])}," if record.get("task") else ""
    lost = f", of which {diverged} diverged and count as the lowest return seen" * bool(diverged)
    print(f"Trial {record['trial']}{task} on {len(record['seeds'])} fresh seeds{lost}: {score}")
    if record.get("score_mean") is not None:
        ends = record["score_interval"]
        interval = " (95% interval {:.5g} to {:.5g})".format(*ends) if ends else ""
        print(f"Its mean {sweep.settings.metric} on them: {record['score_mean']:.5g}{interval}")
    for steps, changes in itertools.groupby(record.get("schedule", ()), lambda change: change[0]):
        print(f"From step {steps:,}: {in_words({name: value for _, name, value in changes})}")
    print(f"Its settings, for train --config: {folder}.toml")


def _score(returns: np.ndarray) -> str:
    """As a report gives it."""
    value, low, high = statistics.estimate(returns)
    interval = "" if np.isnan(low) else f" (95% interval {low:.5g} to {high:.5g})"
    return f"interquartile mean {value:.5g}{interval}"


def _trials_iqm(trial: Trial, sweep: Sweep, floor: float) -> float:
    members = [sweep.summary["members"][member] for member in trial.members]
    scores = [each["return_mean"] for each in members if each["status"] == "finished"]
    diverged = sum(each["status"] == "diverged" for each in members)
    return statistics.estimate(scores + [floor] * diverged).value if scores else np.nan


def _floors(sweep: Sweep) -> dict[int, float]:
    """By trial, what a report counts a diverged seed as. It is empty if none diverged."""
    runs = [sweep, *filter(None, (sweep.finished_run(each.folder) for each in sweep.winners))]
    if all(member["status"] != "diverged" for run in runs for member in run.summary["members"]):
        return {}
    tasks = {trial.number: repr(trial.task) for trial in sweep.trials}
    floors = {
        tasks[sweep.population.trial(seed.member)]: variant.floor
        for comparison in comparisons([sweep])
        for variant in comparison.variants
        for seed in variant.seeds.values()
        if seed.run is sweep
    }
    return {number: floors.get(task, np.nan) for number, task in tasks.items()}


def _standings(comparison: Comparison, as_json: bool) -> None:
    found = comparisons(list(comparison.runs.values()))
    result = standings(found, comparison.reference)
    notes = losses(found) + result.notes
    if as_json:
        records = tables.records(found, result) | {"notes": notes, "path": str(comparison.path)}
        print(json.dumps(records, indent=2))
        return
    print("Interquartile mean return over seeds (95% interval)")
    print(
        table(
            [words.with_interval(x) if isinstance(x, statistics.Estimate) else x for x in row]
            for row in tables.by_task(result)
        )
    )
    for note in notes:
        print(note)
    print(f"Saved in {comparison.path}. For more: jaxrl report {shlex.quote(str(comparison.path))}")


def _pairs(planned: comparing.Forecast, as_json: bool) -> None:
    pairs: list[dict[str, Any]] = [
        {
            "algorithm": each.pair.algorithm,
            "environment": each.pair.environment,
            "status": each.status,
            "trials": each.spec.settings.trials if each.spec else 1,
            "members": each.members,
            "total_steps": each.config.run.total_steps,
            "peak_bytes": max(map(_bytes, each.waves), default=0),
            "folder": each.pair.name,
        }
        for each in planned.pairs
    ]
    members, peak = sum(x.members for x in planned.pairs), max(x["peak_bytes"] for x in pairs)
    if as_json:
        totals = {"members": members, "programs": planned.programs, "peak_bytes": peak}
        print(json.dumps(totals | {"pairs": pairs}, indent=2))
        return
    header = ("algorithm", "environment", "status", "trials", "members", "steps", "memory")
    rows = [
        (
            *list(x.values())[:5],
            f"{x['total_steps']:,}",
            decimal(x["peak_bytes"]) * bool(x["peak_bytes"]),
        )
        for x in pairs
    ]
    print(table([header, *rows]))
    print(
        f"{len(pairs):,} pairs, {members:,} members; programs of the new pairs: "
        f"{planned.programs:,}; peak memory: {decimal(peak)}"
    )


def _bytes(wave: PlannedWave) -> int:
    return wave.footprint.bytes * wave.layout.members * wave.layout.shards


def forecast(planned: Forecast | comparing.Forecast, as_json: bool) -> None:
    if not hosts.is_primary():
        return
    if isinstance(planned, comparing.Forecast):
        _pairs(planned, as_json)
        return
    spec, population, waves = planned
    seeds, groups = spec.base.run.seeds, list[dict[str, Any]]()
    for group in population.groups():
        own = [wave for wave in waves if wave.members[0] in group]
        trials = population.trials[group.start // seeds : group.stop // seeds]
        shared = {k: v for k, v in trials[0].items() if all(t[k] == v for t in trials)}
        memory = _bytes(own[0])
        groups.append(
            {"members": len(group), "waves": len(own), "wave_bytes": memory, "settings": shared}
        )
    totals: dict[str, Any] = {
        "method": spec.settings.method,
        "trials": spec.settings.trials,
        "members": spec.settings.trials * seeds,
        "programs": planned.programs,
        "peak_bytes": max(group["wave_bytes"] for group in groups),
    }
    if as_json:
        print(json.dumps(totals | {"groups": groups}, indent=2))
        return
    rows = [
        (g["members"], g["waves"], decimal(g["wave_bytes"]), in_words(g["settings"]))
        for g in groups
    ]
    print(
        describe(population, waves) + " (the first batch)" * (len(population) < totals["members"])
    )
    print(table([("members", "waves", "memory", "in common"), *rows]))
    print(
        f"{totals['method']} search: {totals['trials']:,} trials × {seeds} seeds = "
        f"{totals['members']:,} members; programs: {totals['programs']:,}; "
        f"peak memory: {decimal(totals['peak_bytes'])}"
    )


def _span(members: Sequence[int]) -> str:
    """A trial's members are consecutive until its sweep gains seeds."""
    parts = itertools.groupby(enumerate(members), lambda each: each[1] - each[0])
    spans = ([member for _, member in part] for _, part in parts)
    return ",".join(f"{x[0]}-{x[-1]}" if len(x) > 1 else str(x[0]) for x in spans)


def _number(value: float | None) -> str:
    return "" if value is None or np.isnan(value) else f"{value:.5g}"


def scores(result: Mapping[str, Any], as_json: bool) -> None:
    rows = [(key, _in_words(value)) for key, value in result.items()]
    print(json.dumps(result, indent=2) if as_json else table(rows))


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_in_words(each)}" for name, each in value.items())
    if isinstance(value, list):
        return " to ".join("no limit" if end is None else _in_words(end) for end in value)
    return f"{value:.6g}" if isinstance(value, float) else str(value)

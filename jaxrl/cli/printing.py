"""Results, as text on standard output."""

import inspect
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
    trials, tasks = sweep.trials, len(sweep.rankings)
    header = (
        "rank",
        "trial",
        "members",
        "iqm",
        "mean",
        "std",
        "curve",
        "status",
        *trials[0].settings,
    )
    listed = [trial for trial in trials if trial.rank <= max(_TRIALS_LISTED // tasks, 1)]
    rows = [
        (
            *(trial.rank, trial.number, _span(trial.members)),
            _number(_trials_iqm(trial, sweep)),
            *map(_number, (trial.return_mean, trial.return_std, trial.curve_mean)),
            trial.status,
            *map(toml.spelled, trial.settings.values()),
        )
        for trial in listed[:_TRIALS_LISTED]
    ]
    print(table([header, *rows]))
    if tasks > 1:
        print(f"Ranks are within each of {tasks:,} tasks, set by {', '.join(trials[0].task)}.")
    diverged = sum(trial.status == "diverged" for trial in trials)
    stopped = sum(trial.status == "stopped" for trial in trials)
    fates = f"{stopped:,} stopped early, " * bool(stopped) + f"{diverged:,} diverged"
    print(f"All {len(trials):,} trials ({fates}) are in {sweep.path / 'results.csv'}")
    if diverged == len(trials):
        print("Every trial diverged, so there is no winner.")
    for record in sweep.summary.get("winners") or filter(None, [sweep.summary["best"]]):
        _winner(record, sweep)


def _winner(record: Mapping[str, Any], sweep: Sweep) -> None:
    folder, diverged = sweep.path / record.get("folder", "best"), record["diverged"]
    run = sweep.finished_run(Folder(folder))
    score = "no score"
    if run and not np.isnan(run.returns).all():
        (trial,) = (each for each in sweep.trials if each.number == record["trial"])
        score = _score(np.nan_to_num(run.returns, nan=_floor(trial, sweep) if diverged else 0))
    task = f" with {in_words(record['task'])}," if record.get("task") else ""
    lost = f", of which {diverged} diverged and count as the lowest return seen" * bool(diverged)
    print(f"Trial {record['trial']}{task} on {len(record['seeds'])} fresh seeds{lost}: {score}")
    print(f"Its settings, for train --config: {folder}.toml")


def _score(returns: np.ndarray) -> str:
    """As a report gives it."""
    value, low, high = statistics.estimate(returns)
    interval = "" if np.isnan(low) else f" (95% interval {low:.5g} to {high:.5g})"
    return f"interquartile mean {value:.5g}{interval}"


def _trials_iqm(trial: Trial, sweep: Sweep) -> float:
    members = [sweep.summary["members"][member] for member in trial.members]
    scores = [each["return_mean"] for each in members if each["status"] == "finished"]
    if scores and (diverged := sum(each["status"] == "diverged" for each in members)):
        scores += [_floor(trial, sweep)] * diverged
    return statistics.estimate(scores).value if scores else np.nan


def _floor(trial: Trial, sweep: Sweep) -> float:
    """What a diverged seed counts as: the lowest return in its task, the winner's included."""
    winners = [sweep.finished_run(w.folder) for w in sweep.winners if w.trial.task == trial.task]
    again = [run.metrics["eval_return"] for run in winners if run]
    return statistics.lowest_seen(sweep.lowest_return(trial.task), *again)


def _standings(comparison: Comparison, as_json: bool) -> None:
    found = comparisons([run for runs in comparison.runs.values() for run in runs])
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
        own = [wave for wave in waves if wave.members.start in group]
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


def _span(members: range) -> str:
    return f"{members[0]}-{members[-1]}" if len(members) > 1 else str(members[0])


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

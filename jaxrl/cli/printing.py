"""Results, as text on standard output."""

import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from rich.filesize import decimal

from jaxrl.agents import ALGORITHMS
from jaxrl.config import presets, toml
from jaxrl.engine import hosts
from jaxrl.evaluation import statistics
from jaxrl.storage import Run
from jaxrl.sweeps.results import Sweep
from jaxrl.sweeps.sweeping import Forecast
from jaxrl.sweeps.tasks import in_words
from jaxrl.training.launch import describe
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


def results(run: Run, as_json: bool) -> None:
    if not hosts.is_primary():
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
            f"Return over {len(scores):,} members: mean {scores.mean():.5g}, median "
            f"{np.median(scores):.5g}, lowest {scores.min():.5g}"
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
    header = ("rank", "trial", "members", "return", "std", "curve", "status", *trials[0].settings)
    listed = [trial for trial in trials if trial.rank <= max(_TRIALS_LISTED // tasks, 1)]
    rows = [
        (
            *(trial.rank, trial.number, _span(trial.members)),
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
    print(f"All {len(trials):,} trials ({diverged:,} diverged) are in {sweep.path / 'results.csv'}")
    if diverged == len(trials):
        print("Every trial diverged, so there is no winner.")
    for record in sweep.summary.get("winners") or filter(None, [sweep.summary["best"]]):
        _winner(record, sweep)


def _winner(record: Mapping[str, Any], sweep: Sweep) -> None:
    ends, diverged = record["return_interval"], record["diverged"]
    interval = " (95% interval {:.5g} to {:.5g})".format(*ends) if ends else ""
    task = f" with {in_words(record['task'])}," if record.get("task") else ""
    counted = "count as the lowest return seen" if "task" in record else "are left out"
    lost = f", of which {diverged} diverged and {counted}" if diverged else ""
    print(
        f"Trial {record['trial']}{task} on {len(record['seeds'])} fresh seeds{lost}: "
        f"{_number(record['return_mean']) or 'no score'}{interval}"
    )
    print(f"Its settings, for train --config: {sweep.path / record.get('folder', 'best')}.toml")


def forecast(planned: Forecast, as_json: bool) -> None:
    if not hosts.is_primary():
        return
    spec, population, waves = planned
    seeds, groups = spec.base.run.seeds, list[dict[str, Any]]()
    for group in population.groups():
        own = [wave for wave in waves if wave.members.start in group]
        layout, needs = own[0].layout, own[0].footprint
        trials = population.trials[group.start // seeds : group.stop // seeds]
        shared = {k: v for k, v in trials[0].items() if all(t[k] == v for t in trials)}
        memory = needs.bytes * layout.members * layout.shards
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

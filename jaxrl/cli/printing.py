"""Results, as text on standard output."""

import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl import presets
from jaxrl.agents import ALGORITHMS
from jaxrl.engine import hosts
from jaxrl.runs.display import short
from jaxrl.runs.run import Run
from jaxrl_envs import ENVIRONMENTS
from jaxrl_envs.registry import find

_MEMBERS_LISTED = 32


def table(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def catalogue() -> None:
    for title, registry in (("Algorithms", ALGORITHMS), ("Environments", ENVIRONMENTS)):
        docs = {name: inspect.getdoc(find(title, name, registry)) or "" for name in registry}
        print(
            title,
            table([(n, doc.partition("\n")[0]) for n, doc in docs.items()], "  "),
            "",
            sep="\n",
        )
    rows = [
        (algorithm, environment, ", ".join(names))
        for algorithm in ALGORITHMS
        for environment, names in presets.tables(algorithm).items()
    ]
    print("Presets", table(rows, "  "), sep="\n")


def results(run: Run, as_json: bool) -> None:
    if not hosts.is_primary():
        return
    summary, returns = run.summary, run.returns
    if as_json:
        print(json.dumps(summary | {"path": str(run.path)}, indent=2))
        return
    rows = [
        (index, member["seed"], member["status"], "" if np.isnan(value) else f"{value:.5g}")
        for index, (member, value) in enumerate(zip(summary["members"], returns, strict=True))
    ]
    if len(rows) <= _MEMBERS_LISTED:
        print(table([("member", "seed", "status", "return"), *rows]))
    scored = returns[~np.isnan(returns)]
    if len(returns) > 1 and scored.size:
        print(
            f"Return over {scored.size:,} members: mean {scored.mean():.5g}, median "
            f"{np.median(scored):.5g}, lowest {scored.min():.5g}"
        )
    if diverged := len(returns) - scored.size:
        print(f"{diverged:,} of {len(returns):,} members diverged.")
    print(
        f"{summary['env_steps']:,} steps and {summary['updates']:,} updates per member in "
        f"{summary['train_seconds']:.2f} s, after {summary['compile_seconds']:.1f} s of compilation"
    )
    print(f"Saved in {run.path}")


def scores(result: Mapping[str, Any], as_json: bool) -> None:
    rows = [
        (key, f"{value:.6g}" if isinstance(value, float) else value)
        for key, value in result.items()
    ]
    print(json.dumps(result, indent=2) if as_json else table(rows))


def bench_table(results: Mapping[str, Any]) -> str:
    rows = [
        (
            row["name"],
            short(row["steps_per_second"]),
            f"{row['seconds']:.3f}",
            f"{row['compile_seconds']:.1f}",
            row["work"],
        )
        for row in results["workloads"]
    ]
    hardware = results["hardware"]
    heading = f"{hardware['devices']} × {hardware['device']}, JAX {results['versions']['jax']}"
    return heading + "\n" + table([("workload", "steps/s", "median s", "compile s", "work"), *rows])

"""Tables for a paper or a spreadsheet, and the one that the terminal prints."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jaxrl.evaluation.aggregates import MEASURES
from jaxrl.evaluation.statistics import Estimate
from jaxrl.reports import words
from jaxrl.reports.comparisons import TaskComparison, Variant, varied_in
from jaxrl.reports.standings import Standings, losses
from jaxrl.storage.metrics import csv_text
from jaxrl_envs.errors import unknown

Cell = str | int | Estimate
Rows = list[list[Cell]]  # the first is the header
Record = dict[str, Any]

_LATEX = {letter: "\\" + letter for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",  # after the \\ that ends a row, this and * would be its arguments
    "*": "{*}",
}


def by_task(standings: Standings) -> Rows:
    """The interquartile mean return of each algorithm in each task, and then across them."""
    names = standings.algorithms
    rows: Rows = [["task", *names]]
    for task, rivals in standings.cells.items():
        rows.append([task, *(rivals[name].iqm if name in rivals else "" for name in names)])
    if estimates := standings.estimates():
        across = f"{len(standings.scales)} tasks, normalised"
        rows.append([across, *(estimates.get(name, "") for name in names)])
    return rows


def records(found: Sequence[TaskComparison], standings: Standings) -> dict[str, Any]:
    """The lines of the .csv files, fit for JSON."""
    parts = {
        "scores": _score_records(found),
        "aggregates": _aggregate_records(standings),
        "improvement": _chance_records(standings),
    }
    return {
        part: [{name: _unless_nan(value) for name, value in line.items()} for line in lines]
        for part, lines in parts.items()
    }


def csv(found: Sequence[TaskComparison], standings: Standings, part: str | None) -> str:
    """In full precision, with a column for each figure."""
    parts: dict[str, Callable[[], Iterator[Record]]] = {
        "scores": lambda: _score_records(found),
        "seeds": lambda: _seed_records(found, standings),
        "aggregates": lambda: _aggregate_records(standings),
        "improvement": lambda: _chance_records(standings),
    }
    if part:
        lines = list(parts[_checked(part, list(parts), standings)]())
    else:
        lines = [*_score_records(found), *_aggregate_records(standings)]
    header = list(dict.fromkeys(name for line in lines for name in line))
    rows = [[_unless_nan(line.get(name)) for name in header] for line in lines]
    return csv_text([header, *rows])


def tex(found: Sequence[TaskComparison], standings: Standings, part: str | None) -> str:
    """A `tabular` to `\\input`, under comments that say what its caption should."""
    part = _checked(part or "scores", ["scores", "aggregates", "improvement"], standings)
    names, has_total = list(standings.scores), False
    if part == "aggregates":
        about, columns = "Normalised scores", [standings.estimates(each) for each in MEASURES]
        rows: Rows = [["", *MEASURES]]
        rows += [[name, *(each[name] for each in columns)] for name in names]
    elif part == "improvement":
        about, rows = (
            "The probability that a seed of the row beats one of the column",
            [["", *names]],
        )
        rows += [[a, *("" if a == b else standings.chance(a, b) for b in names)] for a in names]
    else:
        about, has_total = "The interquartile mean of the final returns", bool(standings.scales)
        is_a_grid = len(standings.cells) > 1 and len(standings.algorithms) > 1
        rows = by_task(standings) if has_total or is_a_grid else _by_variant(found)
    notes = [f"{about}, with 95% intervals.", *losses(found), *standings.notes]
    header, *body = (" & ".join(map(_latex, row)) + r" \\" for row in rows)
    alignment = "".join(
        "l" if all(isinstance(cell, str) for cell in column) else "r"
        for column in zip(*rows, strict=True)
    )
    lines = [
        *(f"% {words.printable(note)}" for note in notes),
        r"% It needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", header, r"\midrule"),
        *(*body[:-1], *[r"\midrule"] * has_total, body[-1]),
        *(r"\bottomrule", r"\end{tabular}"),
    ]
    return "\n".join(lines) + "\n"


def _checked(part: str, known: list[str], standings: Standings) -> str:
    if part not in known:
        raise unknown("part of such a table", part, known)
    if part in ("aggregates", "improvement"):
        standings.require_aggregate(part, rivals=part == "improvement")
    return part


def _variants(found: Sequence[TaskComparison]) -> list[Variant]:
    return [each for comparison in found for each in comparison.variants]


def _by_variant(found: Sequence[TaskComparison]) -> Rows:
    variants = _variants(found)
    marks = list(dict.fromkeys(name for each in variants for name in each.marks))
    rows: Rows = [["task", "algorithm", *marks, "seeds", "return"]]
    for each in variants:
        name = each.algorithm + ", fresh seeds" * each.is_retrial + each.code_mark
        settings = (words.text(each.marks.get(mark, "")) for mark in marks)
        rows.append([each.task_name, name, *settings, len(each.seeds), each.iqm])
    return rows if len({each.task_name for each in variants}) > 1 else [row[1:] for row in rows]


def _names(variant: Variant) -> Record:
    """A trial that its sweep's winner stands for is not `compared` across tasks."""
    return {
        "task": variant.task_name,
        "algorithm": variant.entrant or variant.algorithm,
        "configuration": variant.name,
        "compared": variant.is_entered,
    }


def _score_records(found: Sequence[TaskComparison]) -> Iterator[Record]:
    variants = _variants(found)
    varied = varied_in([each.settings for each in variants])
    for each in variants:
        record = _names(each) | {"seeds": len(each.seeds), "diverged": int(each.diverged)}
        record |= _columns("interquartile mean", each.iqm) | {"mean": each.mean}
        settings = {name: each.settings[name] for name in varied if name in each.settings}
        yield record | {f"setting.{name}": _whole(value) for name, value in settings.items()}


def _seed_records(found: Sequence[TaskComparison], standings: Standings) -> Iterator[Record]:
    for each in _variants(found):
        scale = standings.scales.get(each.task_name)
        for seed, score in sorted(zip(each.seeds, each.scores, strict=True)):
            record = {"seed": seed, "diverged": math.isnan(each.seeds[seed].score), "return": score}
            yield _names(each) | record | {"normalised": scale(score) if scale else ""}


def _aggregate_records(standings: Standings) -> Iterator[Record]:
    estimates = {measure: standings.estimates(measure) for measure in MEASURES}
    for name in standings.scores:
        record: Record = {"task": f"{len(standings.scales)} tasks, normalised", "algorithm": name}
        for measure, of_each in estimates.items():
            record |= _columns(measure, of_each[name])
        yield record


def _chance_records(standings: Standings) -> Iterator[Record]:
    for name, other in itertools.permutations(standings.scores, 2):
        chance = standings.chance(name, other)
        yield {"algorithm": name, "against": other} | _columns("probability", chance)


def _columns(name: str, estimate: Estimate) -> Record:
    name = name.replace(" ", "_")
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def _whole(value: Any) -> Any:
    return (
        int(value)
        if isinstance(value, float) and value.is_integer() and abs(value) < 1e15
        else value
    )


def _unless_nan(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def _latex(cell: Cell) -> str:
    if isinstance(cell, Estimate):
        value, *ends = (
            re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", x) for x in words.rounded(cell)
        )
        return f"${value}$" + (rf" {{\scriptsize $[{', '.join(ends)}]$}}" if ends else "")
    escaped = "".join(_LATEX.get(letter, letter) for letter in words.printable(str(cell)))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # two of these would make a ligature

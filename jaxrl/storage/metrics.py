"""metrics.csv: a row for each member at each logged step."""

import csv
import io
import math
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from jaxrl import files

Row = dict[str, float]

COUNTS = ("member", "seed", "env_steps", "updates", "episodes")
COLUMNS = (*COUNTS[:4], "seconds", "episodes", "train_return", "eval_return")
_OF_A_GAME = frozenset({"eval_wins", "eval_draws", "eval_losses", "eval_elo"})


def read_rows(path: Path) -> list[Row]:
    """A blank is left out of its row. So is a last line that a crash cut short."""
    if not path.exists():
        return []
    with files.reading(path):
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
        table = {n: row for n, row in enumerate(csv.reader(lines), 1) if "".join(row).strip()}
        if not table:
            return []
        names = map(str.strip, table.pop(min(table)))
        header = [name.lower() if name.lower() in COLUMNS else name for name in names]
        if not lines[-1].endswith("\n") and len(table.get(len(lines), header)) < len(header):
            del table[len(lines)]
        if table and not set(COUNTS) <= set(header):
            raise ValueError(f"its first line must name {', '.join(COUNTS)}, split by commas")
        return [_row(header, cells, number) for number, cells in table.items()]


def _row(header: list[str], cells: list[str], line: int) -> Row:
    if len(cells) != len(header):
        raise ValueError(f"line {line} has {len(cells)} columns, not {len(header)}")
    row: Row = {}
    for name, text in zip(header, cells, strict=True):
        try:
            if name in COUNTS:
                row[name] = int(text.strip().removesuffix(".0"))
            elif text.strip():
                row[name.removeprefix("'")] = float(text)
        except ValueError:
            kind = "a whole number" if name in COUNTS else "a number"
            raise ValueError(f"line {line}: {name} is {text!r}, not {kind}") from None
    return row


def as_columns(rows: Sequence[Row]) -> dict[str, np.ndarray]:
    """An array for each column, with NaN for a blank."""
    return {name: np.array([row.get(name, math.nan) for row in rows]) for name in _names(rows)}


def measures_in(columns: Collection[str]) -> dict[str, str]:
    """The environment's own measures among these columns, each with its column."""
    ours = {"eval_return", *(_OF_A_GAME if _OF_A_GAME.issubset(columns) else ())}
    return {c.removeprefix("eval_"): c for c in columns if c.startswith("eval_") and c not in ours}


class MetricsFile:
    """Appends rows. Opening it drops those that `keep` rejects: a resumed run logs them again."""

    def __init__(self, path: Path, keep: Callable[[Row], bool]) -> None:
        self._path = path
        self._rewrite([row for row in read_rows(path) if keep(row)])

    def append(self, rows: Sequence[Row]) -> None:
        if not set(_names(rows)) <= set(self._columns):
            self._rewrite([*read_rows(self._path), *rows])
            return
        with self._path.open("a", encoding="utf-8", newline="") as file:
            file.write(self._text(rows))

    def sync(self) -> None:
        """Before a checkpoint vouches for the rows so far."""
        with self._path.open("a") as file:
            os.fsync(file.fileno())

    def _rewrite(self, rows: Sequence[Row]) -> None:
        self._columns = _names(rows)
        files.write_text(self._path, csv_text([self._columns]) + self._text(rows))

    def _text(self, rows: Iterable[Row]) -> str:
        return csv_text([row.get(name, "") for name in self._columns] for row in rows)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        (f"'{x}" if isinstance(x, str) and x.startswith(tuple("=+-@\t\r")) else x for x in row)
        for row in rows
    )
    return text.getvalue()


def _names(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)]))

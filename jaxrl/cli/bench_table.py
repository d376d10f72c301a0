"""The benchmark's table, printed a row at a time."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

from rich.filesize import decimal

from jaxrl.training.display import short

_LINE = "{:<36}{:>8}{:>9}{:>7}{:>8}{:>10}{:>7}{:>7}{:>8}  {}"
_HEADINGS = (
    *("workload", "steps/s", "median s", "spread", "compile", "peak"),
    *("matrix", "memory", "return", "work"),
)


class Printer:
    def __init__(self, file: Path, stream: TextIO) -> None:
        self._file, self._stream, self._has_begun = file, stream, False

    def row(self, row: Mapping[str, Any]) -> None:
        if not self._has_begun:
            print(f"Each row is saved in {self._file} as it comes.", file=sys.stderr)
            self._say(_LINE.format(*_HEADINGS))
            self._has_begun = True
        score = "" if row["return_mean"] is None else f"{row['return_mean']:.4g}"
        if row["status"] != "ok":
            self._say(f"{row['name']:<36}{row['status']}{score and f': the return is {score}'}")
            return
        figures = (
            *(short(row["steps_per_second"]), f"{row['seconds']:.3g}", f"{row['spread']:.0%}"),
            *(f"{row['compile_seconds']:.1f} s", decimal(row["peak_bytes"])),
            *(f"{row['matrix_share']:.0%}", f"{row['memory_share']:.0%}"),
        )
        self._say(_LINE.format(row["name"], *figures, score, row["work"]))

    def close(self, results: Mapping[str, Any], traces: Path | None) -> None:
        hardware, limits = results["hardware"], results["limits"]
        self._say(
            f"Suite {results['suite']} on {hardware['devices']} × {hardware['device']}, JAX "
            f"{results['versions']['jax']}. Shares are of {short(limits['float32_flops'])}FLOP/s "
            f"({short(limits['bfloat16_flops'])} in bfloat16) and {short(limits['bytes'])}B/s."
        )
        self._say(f"Saved in {self._file}" + (f", with traces in {traces}" if traces else ""))

    def _say(self, line: str) -> None:
        print(line, file=self._stream, flush=True)

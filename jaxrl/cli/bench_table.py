"""The benchmark's results, as the terminal shows them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from jaxrl.reports import bench_file
from jaxrl.reports.bench_file import BenchFile, Row
from jaxrl.training.display import short

_HEADINGS = (
    *("workload", "steps/s", "interval", "repeats", "seconds", "compile", "peak"),
    *("matrix", "memory", "steps/J", "return", "to the reference", ""),
)


def text(document: Mapping[str, Any], file: Path, traces: Path | None) -> str:
    results = BenchFile.model_validate(document)
    references = bench_file.references(results.suite)
    beside = next((each.rows for each in references.values()), {})
    table = [_HEADINGS, *(_cells(row, beside.get(row.name)) for row in results.workloads)]
    paragraphs = (
        _aligned(table),
        _solved(results),
        _summary(results, references),
        [f"Saved in {file}" + (f", with traces in {traces}" if traces else "")],
    )
    return "\n\n".join(filter(None, map("\n".join, paragraphs)))


def _cells(row: Row, reference: Row | None) -> tuple[str, ...]:
    score = "" if row.return_mean is None else f"{row.return_mean:.4g}"
    if not (speed := row.speed):
        return (row.name, row.status + (score and f": the return is {score}"))
    return (
        *(row.name, short(speed.value), speed.ends(short), str(len(row.all_seconds))),
        *(f"{row.seconds:.3g}", f"{row.compile_seconds:.1f} s", decimal(row.peak_bytes)),
        *(f"{row.matrix_share:.0%}", f"{row.memory_share:.0%}"),
        short(row.steps_per_joule) if row.steps_per_joule else "",
        score,
        speed.over(reference.speed).text("×") if reference and reference.speed else "",
        "" if row.status == "ok" else row.status,
    )


def _aligned(table: list[tuple[str, ...]]) -> Iterator[str]:
    """A column is left out if it is empty below its heading. A short line is a name and a note."""
    first = max(len(line[0]) for line in table)
    columns = enumerate(zip(*(line for line in table if len(line) > 2), strict=True))
    widths = {i: max(map(len, cells)) for i, cells in columns if i and any(cells[1:])}
    for line in table:
        cells = [line[i].rjust(width) for i, width in widths.items()] if line[2:] else line[1:]
        yield "  ".join([line[0].ljust(first), *cells]).rstrip()


def _solved(results: BenchFile) -> Iterator[str]:
    """Each task's quickest agent."""
    for task, row in results.solved.items():
        if row.time:
            yield (
                f"Solved {task} in {row.time.text(' s')} with {row.sizes['algorithm']}, after "
                f"{row.compile_seconds:.1f} s of compiling."
            )


def _summary(results: BenchFile, references: Mapping[str, BenchFile]) -> Iterator[str]:
    limits = results.limits
    yield (
        f"Suite {results.suite} on {results.machine}, JAX {results.versions['jax']}. Shares are of "
        f"{short(limits.float32_flops)}FLOP/s ({short(limits.bfloat16_flops)} in bfloat16) and "
        f"{short(limits.bytes)}B/s."
    )
    if any(row.status == "unsteady" for row in results.workloads):
        yield "The repeats of an unsteady row disagree. Something else may be using the machine."
    if score := results.headline:
        yield f"Score: {score.text()}"
    else:
        yield "There is no score, as not all of its rows have a time. --quick runs them all."
    for name, each in references.items():
        if theirs := each.headline:
            ratio = f" This machine is at {score.over(theirs).text('×')}." if score else ""
            yield f"The {name} ({each.machine}) scores {theirs.text()}.{ratio}"

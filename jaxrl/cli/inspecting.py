"""The commands that describe: what there is, what was trained, and how fast a machine is."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

import jaxrl
from jaxrl.cli import options

app = typer.Typer()


@app.command("list")
def list_command() -> None:
    """Show the algorithms, environments and presets."""
    from jaxrl.cli import printing

    printing.catalogue()


@app.command()
def config(
    algorithm: options.Algorithm,
    environment: options.Environment,
    settings: options.Assignments = None,
    preset: options.Preset = "default",
) -> None:
    """Print every setting, as commented TOML."""
    from jaxrl.config.configuring import configure

    chosen = configure(algorithm, environment, options.parse(settings), preset=preset)
    chosen.agent.check(chosen.env)
    print(chosen.as_toml(), end="")


@app.command()
def check(environment: options.Environment, settings: options.Assignments = None) -> None:
    """Check that an environment keeps the interface's contract."""
    import jaxrl_envs
    from jaxrl.engine import devices

    devices.keep_compilations()
    given = options.parse(settings)
    passed = jaxrl_envs.check(environment, **given.pop("env", {}) | given)
    print(f"{environment} passes: {', '.join(passed)}.")


@app.command()
def report(
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="DIR...", help="Runs, sweeps or a folder of them; or files of bench."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help=".html, .pdf, .png, .svg, .csv or .tex; by default a page in DIR."
        ),
    ] = None,
    part: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="curves, scores, aggregates, profiles, improvement or seeds."
        ),
    ] = None,
    reference: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="ENV = [LOW, HIGH], to normalise by.")
    ] = None,
    width: Annotated[float | None, typer.Option(metavar="INCHES", help="Of a figure.")] = None,
    trust: options.Trust = None,
) -> None:
    """Write curves and statistics as a page, a figure or a table; or compare machines."""
    folder = sources[0].parent if sources[0].is_file() else sources[0]
    out, trust = out or folder / "report.html", trust or []
    print(jaxrl.report(*sources, out=out, part=part, reference=reference, width=width, trust=trust))


@app.command()
def bench(
    quick: Annotated[bool, typer.Option("--quick", help="Only some of the rows.")] = False,
    only: Annotated[str, typer.Option(metavar="TEXT", help="Only rows with this name.")] = "",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="By default under runs/.")
    ] = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Also write a trace of each row, beside the file.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Time a fixed suite of environments, training and search on this machine."""
    from jaxrl.cli import bench_table

    with options.folder_for(out and out.parent, "bench") as folder:
        file = out or folder / f"{folder.name}.json"
        traces = file.with_name(f"{file.stem}-traces") if profile else None
        print(f"The results are saved in {file} as they come.", file=sys.stderr)
        results = jaxrl.benchmark(quick=quick, only=only, out=file, profile=traces)
    print(bench_table.text(results, file, traces), file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print(json.dumps(results, indent=2))
    if any(row["status"] == "did not learn" for row in results["workloads"]):
        raise typer.Exit(1)

"""The commands that train."""

from pathlib import Path
from typing import Annotated, Any

import typer

import jaxrl
from jaxrl.cli.hosts import on_hosts
from jaxrl.cli.options import (
    Algorithm,
    AsJson,
    Assignments,
    ConfigFile,
    Directory,
    Environment,
    Out,
    Preset,
    Seed,
    Trust,
    folder_for,
    parse,
)

app = typer.Typer()


@app.command()
@on_hosts
def train(
    algorithm: Algorithm,
    environment: Environment,
    settings: Assignments = None,
    preset: Preset = "default",
    config: ConfigFile = None,
    seed: Seed = None,
    seeds: Annotated[int | None, typer.Option(metavar="K", help="Members to train.")] = None,
    out: Out = None,
    trust: Trust = None,
    as_json: AsJson = False,
) -> None:
    """Train an agent, or a population of them."""
    from jaxrl.cli import printing

    flags = {name: value for name, value in (("seed", seed), ("seeds", seeds)) if value is not None}
    given: dict[str, Any] = parse(settings, jaxrl.train) | flags
    given |= {"preset": preset, "config": config}
    with folder_for(out, f"{algorithm}-{environment}") as folder:
        run = jaxrl.train(algorithm, environment, out=folder, trust=trust or (), **given)
    printing.results(run, as_json)


@app.command()
def pretrain(
    kind: Annotated[str, typer.Argument(metavar="supervised|vae")],
    environment: Annotated[str, typer.Argument(metavar="lane")],
    settings: Assignments = None,
    preset: Preset = "default",
    config: ConfigFile = None,
    seed: Seed = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Train an encoder of camera frames, for train's encoder=DIR."""
    from jaxrl.cli import printing

    given = parse(settings, jaxrl.train) | ({} if seed is None else {"seed": seed})
    with folder_for(out, f"{kind}-{environment}") as folder:
        run = jaxrl.pretrain(kind, environment, out=folder, preset=preset, config=config, **given)
    printing.results(run, as_json)


@app.command()
@on_hosts
def sweep(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Settings and a [search] table, as TOML.")
    ],
    settings: Assignments = None,
    out: Out = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show members, programs and memory.")
    ] = False,
    trust: Trust = None,
    as_json: AsJson = False,
) -> None:
    """Search over settings, then train the best again on fresh seeds."""
    from jaxrl.cli import printing

    given = parse(settings, jaxrl.sweep)
    if dry_run:
        printing.forecast(
            jaxrl.sweep(file, out=out, dry_run=True, trust=trust or (), **given), as_json
        )
        return
    with folder_for(out, file.stem) as folder:
        printing.results(jaxrl.sweep(file, out=folder, trust=trust or (), **given), as_json)


@app.command()
@on_hosts
def resume(
    directory: Directory,
    settings: Assignments = None,
    trust: Trust = None,
    as_json: AsJson = False,
) -> None:
    """Continue a stopped run or sweep, or extend a run with total_steps=N."""
    from jaxrl.cli import printing

    given = parse(settings, jaxrl.resume)
    printing.results(jaxrl.resume(directory, trust=trust or (), **given), as_json)

"""The commands that train."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxrl
from jaxrl.cli import options
from jaxrl.cli.hosts import on_hosts

app = typer.Typer()


@app.command()
@on_hosts
def train(
    algorithm: options.Algorithm,
    environment: options.Environment,
    settings: options.Assignments = None,
    preset: options.Preset = "default",
    config: options.ConfigFile = None,
    seed: options.Seed = None,
    seeds: Annotated[int | None, typer.Option(metavar="K", help="Members to train.")] = None,
    out: options.Out = None,
    trust: options.Trust = None,
    as_json: options.AsJson = False,
) -> None:
    """Train an agent, or a population of them."""
    from jaxrl.cli import printing

    flags = {name: value for name, value in (("seed", seed), ("seeds", seeds)) if value is not None}
    given: dict[str, Any] = options.parse(settings, jaxrl.train) | flags
    given |= {"preset": preset, "config": config}
    with options.folder_for(out, f"{algorithm}-{environment}") as folder:
        run = jaxrl.train(algorithm, environment, out=folder, trust=trust or (), **given)
    printing.results(run, as_json)


@app.command()
def pretrain(
    kind: Annotated[str, typer.Argument(metavar="imitation|supervised|vae")],
    environment: Annotated[str, typer.Argument(metavar="ENV")],
    settings: options.Assignments = None,
    preset: options.Preset = "default",
    config: options.ConfigFile = None,
    seed: options.Seed = None,
    out: options.Out = None,
    as_json: options.AsJson = False,
) -> None:
    """Imitate games=PATH, for train's init_from=DIR, or train lane's encoder, for encoder=DIR."""
    from jaxrl.cli import printing

    given = options.parse(settings, jaxrl.train) | ({} if seed is None else {"seed": seed})
    with options.folder_for(out, f"{kind}-{environment}") as folder:
        run = jaxrl.pretrain(kind, environment, out=folder, preset=preset, config=config, **given)
    printing.results(run, as_json)


@app.command()
@on_hosts
def sweep(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Settings, with lists or a [search], as TOML.")
    ],
    settings: options.Assignments = None,
    out: options.Out = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show members, programs and memory.")
    ] = False,
    trust: options.Trust = None,
    as_json: options.AsJson = False,
) -> None:
    """Search over settings, or compare algorithms across environments."""
    from jaxrl.cli import printing

    given = options.parse(settings, jaxrl.sweep)
    with options.folder_for(out or (Path() if dry_run else None), file.stem) as folder:
        result = jaxrl.sweep(file, out=folder, dry_run=dry_run, trust=trust or (), **given)
    (printing.forecast if dry_run else printing.results)(result, as_json)


@app.command()
@on_hosts
def resume(
    directory: options.Directory,
    settings: options.Assignments = None,
    trust: options.Trust = None,
    as_json: options.AsJson = False,
) -> None:
    """Continue a stopped run or sweep, or extend a run with total_steps=N."""
    from jaxrl.cli import printing

    given = options.parse(settings, jaxrl.resume)
    printing.results(jaxrl.resume(directory, trust=trust or (), **given), as_json)


@app.command()
def rerun(
    directory: options.Directory,
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[init_from=DIR]", help="Where the run that it started from is."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the new run here.")] = None,
    trust: options.Trust = None,
    as_json: options.AsJson = False,
) -> None:
    """Train a run or sweep again, and compare. The exit status is 1 if the result differs."""
    given = options.parse(settings)
    for name in given.keys() - {"init_from"}:
        raise jaxrl.UsageError(f"A rerun keeps the stored settings, so it takes no {name}.")
    found = jaxrl.rerun(directory, out=out, trust=trust or (), **given)
    verdict = {"same": found.same, "differences": found.differences, "causes": found.causes}
    print(json.dumps(verdict, indent=2) if as_json else found)
    if not found.same:
        raise typer.Exit(1)

"""The commands. Each imports what it needs when it runs, so that --help is instant."""

import atexit
import gc
import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxrl

app = typer.Typer(
    help="Reinforcement learning as one compiled JAX program over thousands of environments.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

Algorithm = Annotated[str, typer.Argument(metavar="ALGO", help="See list, or module:factory.")]
Environment = Annotated[str, typer.Argument(metavar="ENV", help="See list, or module:factory.")]
Directory = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]
Assignments = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Values as in TOML; env.KEY is a parameter."),
]
Preset = Annotated[str, typer.Option(metavar="NAME", help="The tuned settings to start from.")]
Member = Annotated[int, typer.Option(metavar="N", help="Which member, from 0.")]
Snapshot = Annotated[int | None, typer.Option(metavar="STEPS", help="An earlier, kept policy.")]
Trust = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODULE:FACTORY", help="Import this code, which a file names. Repeatable."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command("list")
def list_command() -> None:
    """Show the algorithms, environments and presets."""
    from jaxrl.cli import printing

    printing.catalogue()


@app.command()
def config(
    algorithm: Algorithm,
    environment: Environment,
    settings: Assignments = None,
    preset: Preset = "default",
) -> None:
    """Print every setting, as commented TOML."""
    from jaxrl.api.configuring import configure

    chosen = configure(algorithm, environment, _parse(settings), preset=preset)
    chosen.agent.check(chosen.env)
    print(chosen.as_toml(), end="")


@app.command()
def train(
    algorithm: Algorithm,
    environment: Environment,
    settings: Assignments = None,
    preset: Preset = "default",
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Settings, as TOML.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The first seed.")] = None,
    seeds: Annotated[int | None, typer.Option(metavar="K", help="Members to train.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default under runs/.")] = None,
    trust: Trust = None,
    as_json: AsJson = False,
) -> None:
    """Train an agent, or a population of them."""
    from jaxrl.cli import printing
    from jaxrl.runs.folder import fresh_path

    flags = {name: value for name, value in (("seed", seed), ("seeds", seeds)) if value is not None}
    given: dict[str, Any] = _parse(settings, jaxrl.train) | flags
    with nullcontext(out) if out else fresh_path(f"{algorithm}-{environment}") as folder:
        run = jaxrl.train(
            algorithm,
            environment,
            out=folder,
            preset=preset,
            config=config,
            trust=trust or (),
            **given,
        )
    printing.results(run, as_json)


@app.command()
def resume(
    directory: Directory, settings: Assignments = None, trust: Trust = None, as_json: AsJson = False
) -> None:
    """Continue a stopped run, or extend a finished one with total_steps=N."""
    from jaxrl.cli import printing

    run = jaxrl.resume(directory, trust=trust or (), **_parse(settings, jaxrl.resume))
    printing.results(run, as_json)


@app.command("eval")
def eval_command(
    directory: Directory,
    settings: Assignments = None,
    member: Member = 0,
    snapshot: Snapshot = None,
    trust: Trust = None,
    as_json: AsJson = False,
) -> None:
    """Score a policy on fresh episodes. Keys: episodes, seed, env.KEY."""
    from jaxrl.cli import printing

    given = _parse(settings, jaxrl.evaluate)
    parameters = given.pop("env", None)
    scores = jaxrl.evaluate(
        directory, member, snapshot=snapshot, env_params=parameters, trust=trust or (), **given
    )
    printing.scores(scores, as_json)


@app.command()
def render(
    directory: Directory,
    settings: Assignments = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.gif", help="By default in DIR.")] = None,
    member: Member = 0,
    snapshot: Snapshot = None,
    trust: Trust = None,
) -> None:
    """Animate a policy. Keys: episodes, steps, seed, env.KEY."""
    given = _parse(settings, jaxrl.render)
    parameters, out = given.pop("env", None), out or directory / "policy.gif"
    print(
        jaxrl.render(
            directory,
            out,
            member,
            snapshot=snapshot,
            env_params=parameters,
            trust=trust or (),
            **given,
        )
    )


@app.command()
def check(environment: Environment, settings: Assignments = None) -> None:
    """Check that an environment keeps the interface's contract."""
    import jaxrl_envs

    given = _parse(settings)
    passed = jaxrl_envs.check(environment, **given.pop("env", {}) | given)
    print(f"{environment} passes: {', '.join(passed)}.")


@app.command()
def bench(
    quick: Annotated[bool, typer.Option("--quick", help="Fewer and shorter workloads.")] = False,
    as_json: AsJson = False,
) -> None:
    """Time environments and training on this machine."""
    from jaxrl.bench import suite
    from jaxrl.cli import printing

    results = suite.run(quick)
    print(json.dumps(results, indent=2) if as_json else printing.bench_table(results))


def _parse(arguments: list[str] | None, function: Any = None) -> dict[str, Any]:
    """KEY=VALUE arguments, which must not pass for `function`'s own."""
    import inspect

    from jaxrl.runs import toml

    settings = toml.assignments(arguments or ())
    parameters = inspect.signature(function).parameters.values() if function else ()
    for parameter in parameters:
        if parameter.name in settings and parameter.kind is not parameter.POSITIONAL_ONLY:
            raise jaxrl.UsageError(f"{parameter.name} is not a setting. See the options in --help.")
    return settings


def main() -> None:
    # Importing and tracing make millions of objects that live on. Looking them over is wasted time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    sys.path.append(os.getcwd())  # noqa: PTH109  (module:factory may lie here; it shadows nothing)
    try:
        app(prog_name="jaxrl")
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except ValueError as error:
        if not isinstance(error, jaxrl.UsageError):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)

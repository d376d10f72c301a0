"""The commands. Each imports what it needs when it runs, so that --help is instant."""

import atexit
import gc
import io
import json
import os
import sys
from contextlib import AbstractContextManager, nullcontext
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
ConfigFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Settings, as TOML.")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The first seed.")]
Member = Annotated[int | None, typer.Option(metavar="N", help="By default 0, or a sweep's winner.")]
Snapshot = Annotated[int | None, typer.Option(metavar="STEPS", help="An earlier, kept policy.")]
Trust = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODULE:FACTORY", help="Import this code, which a file names. Repeatable."
    ),
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="By default under runs/.")]
Coordinator = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="For several hosts: process 0's address.")
]
Processes = Annotated[int | None, typer.Option(metavar="N", help="For several hosts: how many.")]
ProcessId = Annotated[
    int | None, typer.Option(metavar="I", help="For several hosts: this one, from 0.")
]
Bind = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Where process 0 listens, if elsewhere.")
]
Cluster = Annotated[bool, typer.Option("--cluster", help="Let JAX detect the other hosts.")]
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
    config: ConfigFile = None,
    seed: Seed = None,
    seeds: Annotated[int | None, typer.Option(metavar="K", help="Members to train.")] = None,
    out: Out = None,
    trust: Trust = None,
    as_json: AsJson = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
    bind: Bind = None,
    cluster: Cluster = False,
) -> None:
    """Train an agent, or a population of them."""
    from jaxrl.cli import printing

    flags = {name: value for name, value in (("seed", seed), ("seeds", seeds)) if value is not None}
    given: dict[str, Any] = _parse(settings, jaxrl.train) | flags
    _join(out, coordinator, processes, process_id, bind, cluster)
    with _folder(out, f"{algorithm}-{environment}") as folder:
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

    given = _parse(settings, jaxrl.train) | ({} if seed is None else {"seed": seed})
    with _folder(out, f"{kind}-{environment}") as folder:
        run = jaxrl.pretrain(kind, environment, out=folder, preset=preset, config=config, **given)
    printing.results(run, as_json)


@app.command()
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
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
    bind: Bind = None,
    cluster: Cluster = False,
) -> None:
    """Search over settings, then train the best again on fresh seeds."""
    from jaxrl.cli import printing

    given = _parse(settings, jaxrl.sweep)
    _join(out, coordinator, processes, process_id, bind, cluster)
    if dry_run:
        printing.forecast(
            jaxrl.sweep(file, out=out, dry_run=True, trust=trust or (), **given), as_json
        )
        return
    with _folder(out, file.stem) as folder:
        printing.results(jaxrl.sweep(file, out=folder, trust=trust or (), **given), as_json)


@app.command()
def resume(
    directory: Directory,
    settings: Assignments = None,
    trust: Trust = None,
    as_json: AsJson = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
    bind: Bind = None,
    cluster: Cluster = False,
) -> None:
    """Continue a stopped run or sweep, or extend a run with total_steps=N."""
    from jaxrl.cli import printing

    given = _parse(settings, jaxrl.resume)
    _join(directory, coordinator, processes, process_id, bind, cluster)
    printing.results(jaxrl.resume(directory, trust=trust or (), **given), as_json)


@app.command()
def report(
    sources: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Runs or sweeps, or files of bench.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="By default in the first DIR.")
    ] = None,
    trust: Trust = None,
) -> None:
    """Write curves, statistics and an animation as one HTML file; or compare machines."""
    folder = sources[0].parent if sources[0].is_file() else sources[0]
    print(jaxrl.report(*sources, out=out or folder / "report.html", trust=trust or ()))


@app.command("eval")
def eval_command(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A run folder, or a DeepTraffic submission.")
    ],
    settings: Assignments = None,
    member: Member = None,
    snapshot: Snapshot = None,
    trust: Trust = None,
    as_json: AsJson = False,
) -> None:
    """Score a policy on fresh episodes. Keys: episodes, seed, env.KEY.

    In a game also: simulations, search, opponent (random, mcts:N or a run), opening_moves, and
    positions (a file of solved positions).

    With baseline=NAME it scores a hand-written policy, and DIR may be an environment's name.
    """
    from jaxrl.cli import printing

    given = _parse(settings, jaxrl.evaluate)
    scores = jaxrl.evaluate(directory, member, snapshot=snapshot, trust=trust or (), **given)
    printing.scores(scores, as_json)


@app.command()
def render(
    directory: Directory,
    settings: Assignments = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.gif", help="By default in DIR.")] = None,
    member: Member = None,
    snapshot: Snapshot = None,
    trust: Trust = None,
) -> None:
    """Animate a policy. Keys: episodes, steps, seed, env.KEY."""
    given, out = _parse(settings, jaxrl.render), out or directory / "policy.gif"
    print(jaxrl.render(directory, out, member, snapshot=snapshot, trust=trust or (), **given))


@app.command()
def play(
    directory: Directory,
    settings: Assignments = None,
    member: Member = None,
    snapshot: Snapshot = None,
    trust: Trust = None,
) -> None:
    """Play a board game against a policy. Keys: first, simulations, search."""
    given = _parse(settings, jaxrl.play)
    jaxrl.play(directory, member, snapshot=snapshot, trust=trust or (), **given)


@app.command()
def export(
    directory: Directory,
    format: Annotated[
        str, typer.Option("--format", metavar="FORMAT", help="stablehlo, onnx or netjs.")
    ],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default in DIR.")] = None,
    member: Member = None,
    snapshot: Snapshot = None,
    trust: Trust = None,
) -> None:
    """Write a policy as a file that runs without jaxrl."""
    from jaxrl.api.exporting import FORMATS

    out = out or directory / f"policy.{FORMATS.get(format.lower())}"
    print(jaxrl.export(directory, out, format, member, snapshot=snapshot, trust=trust or ()))


@app.command()
def check(environment: Environment, settings: Assignments = None) -> None:
    """Check that an environment keeps the interface's contract."""
    import jaxrl_envs
    from jaxrl.engine import devices

    devices.keep_compilations()
    given = _parse(settings)
    passed = jaxrl_envs.check(environment, **given.pop("env", {}) | given)
    print(f"{environment} passes: {', '.join(passed)}.")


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
    as_json: AsJson = False,
) -> None:
    """Time a fixed suite of environments, training and search on this machine."""
    from jaxrl.cli import bench_table

    with _folder(out and out.parent, "bench") as folder:
        file = out or folder / f"{folder.name}.json"
        traces = file.with_name(f"{file.stem}-traces") if profile else None
        printer = bench_table.Printer(file, sys.stderr if as_json else sys.stdout)
        results = jaxrl.benchmark(
            quick=quick, only=only, out=file, profile=traces, callback=printer.row
        )
    printer.close(results, traces)
    if as_json:
        print(json.dumps(results, indent=2))
    if any(row["status"] == "did not learn" for row in results["workloads"]):
        raise typer.Exit(1)


def _join(
    out: Path | None,
    coordinator: str | None,
    processes: int | None,
    process_id: int | None,
    bind: str | None,
    cluster: bool,
) -> None:
    if cluster or any(flag is not None for flag in (coordinator, processes, process_id, bind)):
        if out is None:
            raise jaxrl.UsageError("Several hosts need --out, a folder that all of them share.")
        # JAX's CPU collectives chatter on standard output, which is for results.
        sys.stdout = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        jaxrl.join_hosts(coordinator, processes, process_id, bind=bind, detect=cluster)


def _folder(out: Path | None, name: str) -> AbstractContextManager[Path]:
    from jaxrl.runs.folder import fresh_path

    return nullcontext(out) if out else fresh_path(name)


def _parse(arguments: list[str] | None, function: Any = None) -> dict[str, Any]:
    """KEY=VALUE arguments, which must not pass for `function`'s own."""
    import inspect

    from jaxrl.runs import toml

    settings = toml.assignments(arguments or ())
    own = inspect.signature(function).parameters if function else dict[str, inspect.Parameter]()
    for name in settings.keys() & own.keys():
        if own[name].kind is not inspect.Parameter.POSITIONAL_ONLY:
            raise jaxrl.UsageError(f"{name} is not a setting. See the options in --help.")
    if "env" in settings and "env_params" in own:
        settings["env_params"] = settings.pop("env")
    return settings


def main() -> None:
    # Importing and tracing make millions of objects that live on. Looking them over is wasted time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if "jax" not in sys.modules:  # a command has few programs, and a repeated one compiles none
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # what `config` prints must read back
    try:
        _run()
    except SystemExit as stop:
        if stop.code and (hosts := sys.modules.get("jaxrl.engine.hosts")):
            hosts.leave_soon()
        raise


def _run() -> None:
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

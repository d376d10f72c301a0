"""The entry point. Each command imports what it needs when it runs, so that --help is instant."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

import jaxrl
from jaxrl.cli import inspecting, policies, training

app = typer.Typer(
    help="Reinforcement learning as one compiled JAX program over thousands of environments.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for group in (training, policies, inspecting):
    app.add_typer(group.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"jaxrl {jaxrl.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None: ...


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

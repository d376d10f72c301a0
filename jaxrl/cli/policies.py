"""The commands that use a trained policy."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

import jaxrl
from jaxrl.cli import options

app = typer.Typer()


@app.command("eval")
def eval_command(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A run folder, or a DeepTraffic submission.")
    ],
    settings: options.Assignments = None,
    member: options.Member = None,
    snapshot: options.Snapshot = None,
    trust: options.Trust = None,
    as_json: options.AsJson = False,
) -> None:
    """Score a policy on fresh episodes. Keys: episodes, seed, env.KEY.

    In a game also: simulations, search, opponent (random, mcts:N or a run), opening_moves, and
    positions (a file of solved positions).

    In Go, opponent="gtp:COMMAND" plays another engine. Keys: sgf (a folder), engine_timeout.

    With baseline=NAME it scores a hand-written policy, and DIR may be an environment's name.
    """
    from jaxrl.cli import printing

    given = options.parse(settings, jaxrl.evaluate)
    scores = jaxrl.evaluate(directory, member, snapshot=snapshot, trust=trust or (), **given)
    printing.scores(scores, as_json)


@app.command()
def render(
    source: Annotated[
        str, typer.Argument(metavar="DIR|ENV", help="A run folder, or an environment.")
    ],
    settings: options.Assignments = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.gif", help="By default in DIR, or here for ENV.")
    ] = None,
    member: options.Member = None,
    snapshot: options.Snapshot = None,
    trust: options.Trust = None,
) -> None:
    """Animate a policy, or random play in ENV. Keys: episodes, steps, seed, env.KEY.

    With baseline=NAME it shows a hand-written policy.
    """
    from jaxrl.api.inspection import is_environment
    from jaxrl.storage.folder import as_file_name

    given = options.parse(settings, jaxrl.render)
    if not out and is_environment(source):
        out = Path(as_file_name(f"{source}-{given.get('baseline') or 'random'}.gif"))
    out = out or Path(source, as_file_name(f"{given.get('baseline') or 'policy'}.gif"))
    print(jaxrl.render(source, out, member, snapshot=snapshot, trust=trust or (), **given))


@app.command()
def play(
    directory: options.Directory,
    settings: options.Assignments = None,
    member: options.Member = None,
    snapshot: options.Snapshot = None,
    trust: options.Trust = None,
) -> None:
    """Play a board game against a policy. Keys: first, simulations, search."""
    given = options.parse(settings, jaxrl.play)
    jaxrl.play(directory, member, snapshot=snapshot, trust=trust or (), **given)


@app.command()
def gtp(
    directory: options.Directory,
    settings: options.Assignments = None,
    member: options.Member = None,
    snapshot: options.Snapshot = None,
    trust: options.Trust = None,
) -> None:
    """Be a Go engine for Sabaki, GoGui or a match. Keys: simulations, search, resign_below."""
    given = options.parse(settings, jaxrl.gtp)
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")  # a comment may be in any encoding
    jaxrl.gtp(directory, member, snapshot=snapshot, trust=trust or (), **given)


@app.command()
def export(
    directory: options.Directory,
    format: Annotated[
        str, typer.Option("--format", metavar="FORMAT", help="stablehlo, onnx or netjs.")
    ],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default in DIR.")] = None,
    member: options.Member = None,
    snapshot: options.Snapshot = None,
    legal: Annotated[bool, typer.Option("--legal", help="Take a mask of legal actions.")] = False,
    trust: options.Trust = None,
) -> None:
    """Write a policy as a file that runs without jaxrl."""
    from jaxrl.api.exporting import FORMATS

    out = out or directory / f"policy.{FORMATS.get(format.lower())}"
    print(
        jaxrl.export(
            directory, out, format, member, snapshot=snapshot, legal=legal, trust=trust or ()
        )
    )

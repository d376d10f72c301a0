"""The options by which a command becomes one of several hosts."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

import jaxrl

_OPTIONS: dict[str, tuple[Any, Any]] = {
    "coordinator": (str, typer.Option(metavar="HOST:PORT", help="For several hosts: process 0.")),
    "processes": (int, typer.Option(metavar="N", help="For several hosts: how many.")),
    "process_id": (int, typer.Option(metavar="I", help="For several hosts: this one, from 0.")),
    "bind": (str, typer.Option(metavar="HOST:PORT", help="Where process 0 listens, if elsewhere.")),
    "detect": (bool, typer.Option("--cluster", help="Let JAX detect the other hosts.")),
}


def on_hosts(command: Callable[..., None]) -> Callable[..., None]:
    """The command with the arguments of `join_hosts` as options. All share `out` or `directory`."""

    @functools.wraps(command)
    def joined(**arguments: Any) -> None:
        if given := {name: x for name in _OPTIONS if (x := arguments.pop(name)) is not None}:
            if arguments.get("out", arguments.get("directory")) is None:
                raise jaxrl.UsageError("Several hosts need --out, a folder that all of them share.")
            # JAX's CPU collectives chatter on standard output, which is for results.
            sys.stdout = os.fdopen(os.dup(1), "w")
            os.dup2(2, 1)
            jaxrl.join_hosts(**given)
        command(**arguments)

    added = {name: Annotated[kind | None, option] for name, (kind, option) in _OPTIONS.items()}
    parameters = [*inspect.signature(command).parameters.values()]
    parameters += (
        inspect.Parameter(x, inspect.Parameter.KEYWORD_ONLY, default=None) for x in added
    )
    joined.__annotations__ = command.__annotations__ | added
    joined.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return joined

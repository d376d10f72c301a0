"""The arguments and options that several commands share."""

import inspect
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxrl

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
        metavar="MODULE:FACTORY",
        help="Import this code, which a file or someone else's run names. Repeatable.",
    ),
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="By default under runs/.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def folder_for(out: Path | None, name: str) -> AbstractContextManager[Path]:
    from jaxrl.storage.folder import fresh_path

    return nullcontext(out) if out else fresh_path(name)


def parse(arguments: list[str] | None, function: Any = None) -> dict[str, Any]:
    """KEY=VALUE arguments, which must not pass for `function`'s own."""
    from jaxrl.config import toml

    settings = toml.assignments(arguments or ())
    own = inspect.signature(function).parameters if function else dict[str, inspect.Parameter]()
    for name in settings.keys() & own.keys():
        if own[name].kind is not inspect.Parameter.POSITIONAL_ONLY:
            raise jaxrl.UsageError(f"{name} is not a setting. See the options in --help.")
    if "env" in settings and "env_params" in own:
        settings["env_params"] = settings.pop("env")
    return settings

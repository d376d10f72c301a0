"""Writes the pages that come from the source, settings.md and api.md: python docs/reference.py"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from docs import api_reference
from jaxrl.agents import ALGORITHMS
from jaxrl.api.inspection import RenderSettings
from jaxrl.api.playing import PlaySettings
from jaxrl.config import toml
from jaxrl.config.configuring import Scaling
from jaxrl.config.settings import RunSettings
from jaxrl.evaluation.scoring import EvalSettings
from jaxrl.sweeps.spec import SweepSettings
from jaxrl_envs import ENVIRONMENTS
from jaxrl_envs.registry import find
from jaxrl_envs.settings import INT32_MAX, Settings

_INTRODUCTION = """# Settings

Look up any setting here. Give one as `KEY=VALUE` on the command line, or as a keyword in Python:

```sh
jaxrl config dqn cartpole learning_rate=0.01 env.gravity=12   # shows what a run would use
```

The defaults below are those without a *preset*, which is a set of tuned settings for one
environment. A setting marked † is a *number*: a new value for it costs no compilation, so a sweep
over it is one program. `td3` has the settings of `ddpg`, with [three other
defaults](agents.md#td3). `python docs/reference.py` writes this page from the source.

A *member* is one of the agents that a run trains, each with its own seed. A *vector step* is one
step of all its `num_envs` environments. An *iteration* is `rollout_steps` vector steps and then
`updates` gradient steps. A *row* is one line of `metrics.csv`. A *checkpoint* is the saved state
from which a run resumes, and a *trial* is one choice of settings in a sweep. The
[glossary](glossary.md) has the other terms."""
_LIMITS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}

Owners = Mapping[str, type[Settings]]


def pages() -> dict[Path, str]:
    here = Path(__file__).parent
    return {here / "settings.md": _settings_page(), here / "api.md": api_reference.page()}


def sections() -> dict[str, Owners]:
    def built_in(registry: Mapping[str, str]) -> Owners:
        return {name: type(find("name", name, registry)()) for name in registry}

    return {
        "A run": {"train": RunSettings, "": Scaling},
        "Agents": built_in({k: x for k, x in ALGORITHMS.items() if k != "td3"}),
        "Environments, as `env.KEY`": built_in(ENVIRONMENTS),
        "A sweep": {"sweep": SweepSettings},
        "A stored policy": {"eval": EvalSettings, "render": RenderSettings, "play": PlaySettings},
    }


def _settings_page() -> str:
    parts = [f"## {title}\n\n" + "\n\n".join(_tables(each)) for title, each in sections().items()]
    return "\n\n".join([_INTRODUCTION, *parts]) + "\n"


def _tables(owners: Owners) -> Iterator[str]:
    """A table for each group of owners that share settings, the largest group first."""
    having: dict[str, list[str]] = {}
    for name, owner in owners.items():
        for setting, field in owner.declarations().items():
            having.setdefault(_row(setting, field), []).append(name)
    groups: dict[tuple[str, ...], list[str]] = {}
    for row, names in having.items():
        groups.setdefault(tuple(names) if len(owners) > 2 else (), []).append(row)
    for group, rows in sorted(groups.items(), key=lambda item: -len(item[0])):
        if group:
            yield "### " + ", ".join(f"`{name}`" for name in group)
        yield "\n".join(["| Setting | Default | Values | Meaning |", "|---|---|---|---|", *rows])


def _row(name: str, field: FieldInfo) -> str:
    limits = (
        f"{sign} {limit:,}"
        for bound in field.metadata
        for kind, sign in _LIMITS.items()
        if (limit := getattr(bound, kind, INT32_MAX)) < INT32_MAX
    )
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    cells = (
        f"`{name}`" + " †" * bool(field.json_schema_extra),
        "" if field.default is None else f"`{toml.spelled(field.default)}`",
        ", ".join([*limits, *choices]),
        field.description or "",
    )
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, "utf-8")

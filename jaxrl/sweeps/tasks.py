"""Which settings change the task, so that scores under two of their values cannot be compared."""

from collections.abc import Collection, Mapping
from typing import Any

from jaxrl.config import toml

# Whom an evaluation plays, which frames it draws, and what its loss weighs.
_OF_AN_ALGORITHM = {
    "alphazero": ("opponent",),
    "supervised": ("max_offset", "max_angle"),
    "vae": ("max_offset", "max_angle", "kl_weight"),
}
# Every parameter of an environment changes its task but these, which the official score ignores
# or leaves to the entrant.
_LEFT_TO_THE_AGENT = {
    "deeptraffic": (
        *("env.lanes_side", "env.patches_ahead", "env.patches_behind", "env.frames"),
        *("env.reward_offset", "env.team_share", "env.action_cost", "env.colour", "env.picture"),
    )
}


def task_of(
    settings: Mapping[str, Any], document: toml.Document, rank_across: Collection[str] = ()
) -> dict[str, Any]:
    """Those of `settings` that define the task, for the algorithm and environment in `document`."""
    free = [*_LEFT_TO_THE_AGENT.get(document["environment"], ()), *map(str.lower, rank_across)]
    scoring = _OF_AN_ALGORITHM.get(document["algorithm"], ())
    return {
        name: value
        for name, value in settings.items()
        if (name.startswith("env.") or name in scoring) and name.lower() not in free
    }


def is_the_usual(task: Mapping[str, Any], document: toml.Document) -> bool:
    """Whether the task is the one that the stored settings describe when nothing is searched."""
    usual = document | {f"env.{name.lower()}": value for name, value in document["env"].items()}
    return all(usual.get(name.lower()) == value for name, value in task.items())


def in_words(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={toml.spelled(value)}" for name, value in settings.items())

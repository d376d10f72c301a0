"""Go as the rest of the world plays it: SGF records, and the Go Text Protocol (GTP).

Its modules import sgfmill, so call `require` before importing one.
"""

from typing import NamedTuple

from jaxrl_envs import Env, UsageError
from jaxrl_envs.errors import require_extra


class Unusable(ValueError):
    """A record that cannot be learned from. Its text completes "games …"."""


class Rules(NamedTuple):
    size: int
    komi: float


def rules_of(env: Env) -> Rules | None:
    """None if the game is not Go."""
    komi = getattr(env.unwrapped, "komi", None)
    return Rules(env.board.rows, komi) if env.board and komi is not None else None


def require(env: Env, purpose: str) -> Rules:
    if not (rules := rules_of(env)):
        name = type(env.unwrapped).__name__
        raise UsageError(f"{purpose} is for Go, such as pgx:go_9x9, and not for {name}.")
    require_extra("sgfmill", "go")
    return rules

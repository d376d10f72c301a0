"""Brax's environments."""

import functools
from typing import Any, Literal

from jaxrl_envs.adapters import common, physics
from jaxrl_envs.adapters.snapshots import Snapshot
from jaxrl_envs.settings import fixed

with physics.quietly():
    import brax.envs

NAMES = (
    *("ant", "halfcheetah", "hopper", "humanoid", "humanoidstandup", "inverted_pendulum"),
    *("inverted_double_pendulum", "pusher", "reacher", "swimmer", "walker2d"),
)
_BACKEND = (
    Literal["generalized", "spring", "positional", "mjx"],
    fixed("generalized", "Brax's physics. spring is the fastest, and the least exact."),
)


class Brax(physics.Physics):
    """Its fields are Brax's options."""

    def _named(self) -> Any:
        return _make(self._name, self._options())

    def _pose(self, state: Any) -> tuple[Any, dict[str, Any]] | None:
        model = getattr(getattr(self._env, "sys", None), "mj_model", None)
        return None if model is None else (model, {"qpos": state.pipeline_state.q})


class _Held(Brax):
    needs_plain_keys = True  # beside the physics they cost nothing


@functools.cache
def factory(name: str) -> type[Brax]:
    if name != (proper := common.spelt("Brax", name, NAMES, {})):
        return factory(proper)
    settings = common.options(common.keywords(brax.envs._envs[name]), "Brax")
    return common.subclass(
        Brax, f"brax:{name}", {"backend": None} | settings | {"backend": _BACKEND}
    )


@functools.cache
def factory_of(snapshot: Snapshot) -> type[physics.Physics]:
    return physics.holding(_Held, snapshot)


@functools.cache
def _make(name: str, options: tuple[tuple[str, Any], ...]) -> Any:
    with physics.loading():
        return brax.envs.get_environment(name, **dict(options))

"""What the adapters share."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import pydantic

from jaxrl_envs.env import Env
from jaxrl_envs.registry import ENVIRONMENTS, find
from jaxrl_envs.settings import fixed

AnyEnv = TypeVar("AnyEnv", bound=Env)


class Adapted(NamedTuple):
    inner: Any
    observation: jax.Array  # these libraries give it with the step, not from the state

    def like(self, before: "Adapted") -> "Adapted":
        """In the types of `before`, since both libraries leave Python numbers in their states."""
        return jax.tree.map(lambda new, old: jnp.asarray(new, jnp.result_type(old)), self, before)


def keyword_settings(function: Callable[..., Any], library: str) -> dict[str, Any]:
    """A fixed setting for each of a constructor's keywords whose default TOML can spell."""
    return {
        name: (type(keyword.default), fixed(keyword.default, f"An option of {library}'s."))
        for name, keyword in inspect.signature(function).parameters.items()
        if isinstance(keyword.default, bool | int | float | str | tuple)
    }


def subclass(base: type[AnyEnv], name: str, settings: Mapping[str, Any]) -> type[AnyEnv]:
    """A class for one of the library's environments, whose fields are that one's parameters."""
    made: Any = pydantic.create_model(name, __base__=base, __module__=base.__module__, **settings)
    made.__reduce__ = lambda env: (_remade, (name, vars(env)))
    return made


def _remade(name: str, values: dict[str, Any]) -> Env:
    """Pickle looks a class up in its module, where these are not."""
    kind: Any = find("environment", name, ENVIRONMENTS)
    return kind.model_construct(**values)

"""The compiled side of an environment whose simulator runs on the host."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxrl_envs.animation import Animation
from jaxrl_envs.env import Env, Step
from jaxrl_envs.errors import UsageError
from jaxrl_envs.host import sessions
from jaxrl_envs.host.simulator import Copies, Interface, View
from jaxrl_envs.spaces import ArraySpace, Discrete, Space
from jaxrl_envs.wrappers import Wrapper, select


class HostState(NamedTuple):
    ticket: jax.Array  # [3] see `sessions`
    view: View


class HostEnv(Env):
    """Its state is a ticket, so it cannot be kept for later or stepped twice.

    `reset` opens a simulator. Under `vmap`, that has a copy for each element of the innermost axis,
    and `step` calls the host once for all of them. Its name is that of its class.
    """

    family: ClassVar[str]  # whose presets suit it

    purpose: Literal["training", "scoring", "drawing"] = pydantic.Field("training", exclude=True)
    first: Any = pydantic.Field(None, exclude=True)  # what `reset` gives, while `restart` runs

    @property
    @abc.abstractmethod
    def interface(self) -> Interface: ...

    @abc.abstractmethod
    def open(self, most: int) -> Copies:
        """From one copy up to `most`."""

    def origin(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        """The factory and the parameters that make it again."""
        return type(self), self.values()

    @property
    def truncation_gap(self) -> int:
        """The fewest steps between two truncations of the simulator's own."""
        return 1

    @property
    def on_host(self) -> bool:
        return True

    @property
    def observation_space(self) -> Space:
        return self.interface.observation_space

    @property
    def action_space(self) -> ArraySpace:
        return self.interface.action_space

    def reset(self, key: jax.Array) -> HostState:
        if self.first is not None:
            return self.first
        name, trains = type(self).__name__, self.purpose == "training"
        opening = functools.partial(sessions.reset, name, self.interface, self.open, trains)
        seed = jax.random.bits(key, dtype=jnp.uint32) >> 2  # copies count up from it in 31 bits
        return HostState(*_on_host(opening, self.interface.blank().view, seed))

    def step(self, key: jax.Array, state: HostState, action: jax.Array) -> Step:
        if self.action_space.dtype == "float32":  # one agent that diverges must not stop them all
            action = jnp.where(jnp.isnan(action), np.clip(0, *self.action_space.bounds()), action)
        stepping = functools.partial(sessions.step, self.interface)
        ticket, (view, *rest) = _on_host(stepping, self.interface.blank(), state.ticket, action)
        return Step(HostState(ticket, view), *rest)

    def observe(self, state: HostState) -> Any:
        return state.view.observation

    def legal_actions(self, state: HostState) -> Any:
        if (legal := state.view.legal) is None or isinstance(self.action_space, Discrete):
            return legal
        return tuple(jnp.split(legal, self.interface.mask_starts))

    def measures(self, state: HostState) -> dict[str, Any]:
        return state.view.measures

    def for_evaluation(self) -> Env:
        return self.replace(purpose="scoring") if self.purpose == "training" else self

    @property
    def animation(self) -> Animation:
        return Animation(self.interface.steps_per_second)

    def render(self, state: HostState) -> np.ndarray:
        """Only the latest state can be drawn, and only by what `for_drawing` gives."""
        if not self.interface.can_be_drawn:
            name = type(self).__name__
            raise UsageError(f'{name} has no render_mode "rgb_array", so it cannot be drawn.')
        return sessions.render(np.asarray(state.ticket))

    def __reduce__(self) -> Any:
        """Pickle looks a class up in its module, where those of `named` are not."""
        return _remade, (type(self).__base__, type(self).__name__, vars(self))


AnyHostEnv = TypeVar("AnyHostEnv", bound=HostEnv)


def named(base: type[AnyHostEnv], name: str) -> type[AnyHostEnv]:
    """A class for one environment, since messages and run folders go by a class's name."""
    return _named(base, name)


@functools.cache
def _named(base: Any, name: str) -> Any:
    return pydantic.create_model(name, __base__=base, __module__=base.__module__)


def _remade(base: type[HostEnv], name: str, values: dict[str, Any]) -> HostEnv:
    return named(base, name).model_construct(**values)


def for_drawing(env: Env) -> Env:
    """Drawing slows a simulator, so it is off until it is asked for."""
    return _with(env, purpose="drawing") if env.on_host else env


def restart(env: Env, keys: jax.Array, done: jax.Array, *copies: Any) -> Any:
    """Give the copies of a batch that are done a first state and observation.

    The simulator starts their episodes, and the wrappers then reset around what it gave.
    """
    bare = env.unwrapped
    assert isinstance(bare, HostEnv)
    restarting = functools.partial(sessions.restart, bare.interface)

    def first_of(key: jax.Array, state: Any, is_done: jax.Array) -> tuple[Any, Any]:
        ticket = _innermost(env, state).ticket
        first = HostState(*_on_host(restarting, bare.interface.blank().view, ticket, is_done))
        state = _with(env, first=first).reset(key)
        return state, env.observe(state)

    def restarted(state: Any, observation: Any) -> Any:
        return jax.vmap(select)(done, jax.vmap(first_of)(keys, state, done), (state, observation))

    return jax.lax.cond(done.any(), restarted, lambda *same: same, *copies)


def game_goes_on(env: Env, states: Any) -> jax.Array:
    """For each copy of a batch, whether its score keeps counting past the end of its episode."""
    return _innermost(env, states).view.goes_on


def _on_host(function: Callable[..., Any], result: Any, *arguments: Any) -> Any:
    """A new ticket, and a result like the one given.

    The call is not pure, but JAX would split one with effects into a call for each copy. Tickets
    keep these in order instead.
    """
    like = np.zeros(3, np.int32), result
    return jax.pure_callback(function, like, *arguments, vmap_method="broadcast_all")


def _innermost(env: Env, state: Any) -> HostState:
    return _innermost(env.env, env.inner(state)) if isinstance(env, Wrapper) else state


def _with(env: Env, **values: Any) -> Env:
    if isinstance(env, Wrapper):
        return env.replace(env=_with(env.env, **values))
    return env.replace(**values)

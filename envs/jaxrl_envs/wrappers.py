"""Wrappers: environments that change another one."""

import inspect
import operator
import types
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import pydantic

from jaxrl_envs import numbering
from jaxrl_envs.animation import Animation
from jaxrl_envs.board import Board
from jaxrl_envs.chance import draws_in
from jaxrl_envs.env import Baseline, Env, Step
from jaxrl_envs.errors import UsageError
from jaxrl_envs.faults import is_usable
from jaxrl_envs.settings import fixed
from jaxrl_envs.spaces import ArraySpace, Box, Classes, Dict, Space, as_plain, map_parts

MAX_REPEAT = MAX_STACK = 1000
_MOST_UNROLLED = 4


class Wrapper(Env):
    """`Wrapper(env, **settings)` passes all on to `env`. A subclass overrides what it changes."""

    env: Env  # the environment that is wrapped
    max_steps: int = pydantic.Field(default=1, exclude=True)  # always the wrapped one's

    def __init__(self, env: Env, **settings: Any) -> None:
        super().__init__(**{"env": env, "max_steps": env.max_steps, **settings})

    def inner(self, state: Any) -> Any:
        """The wrapped environment's state, for a wrapper that adds some of its own."""
        return state

    @property
    def observation_space(self) -> Space:
        return self.env.observation_space

    @property
    def action_space(self) -> ArraySpace:
        return self.env.action_space

    def reset(self, key: jax.Array) -> Any:
        return self.env.reset(key)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> Step:
        return self.env.step(key, state, action)

    def observe(self, state: Any) -> Any:
        return self.env.observe(self.inner(state))

    @property
    def board(self) -> Board | None:
        sees_the_same = type(self).observe in (Wrapper.observe, TimeLimit.observe)
        return (
            self.env.board if sees_the_same and self.action_space == self.env.action_space else None
        )

    @property
    def has_chance(self) -> bool | jax.Array:
        adds_some = type(self).__module__ != __name__ and draws_in(self) > draws_in(self.env)
        return adds_some or self.env.has_chance

    def for_evaluation(self) -> Env:
        """A time limit that the evaluation has of its own takes the place of training's."""
        env = self.env.for_evaluation()
        is_its_own = env.max_steps != self.env.max_steps
        return self.replace(env=env, max_steps=env.max_steps if is_its_own else self.max_steps)

    @property
    def baselines(self) -> dict[str, Baseline]:
        def wrapped(baseline: Baseline) -> Baseline:
            return lambda state: baseline(self.inner(state))

        return {name: wrapped(baseline) for name, baseline in self.env.baselines.items()}

    @property
    def animation(self) -> Animation:
        pace, with_values, between = self.env.animation
        if self.observation_space != self.env.observation_space:
            with_values = None  # the agent cannot judge the inner observations
        return Animation(
            pace,
            with_values and (lambda state, values: with_values(self.inner(state), values)),
            between and (lambda before, after: between(self.inner(before), self.inner(after))),
        )


def _forwarded(name: str, member: Any) -> Any:
    """A property or method of `Env` that asks the wrapped one, about the inner state if any."""
    if isinstance(member, property):
        return property(operator.attrgetter(f"env.{name}"))
    if "state" in inspect.signature(member).parameters:
        return lambda self, state: getattr(self.env, name)(self.inner(state))
    return lambda self, *args, **kwargs: getattr(self.env, name)(*args, **kwargs)


# So that whatever is added to `Env` passes through every wrapper.
for _name, _member in vars(Env).items():
    _is_left = not _name.startswith("_") and _name not in vars(Wrapper)
    if _is_left and isinstance(_member, property | types.FunctionType):
        setattr(Wrapper, _name, _forwarded(_name, _member))


class Timed(NamedTuple):
    inner: Any
    steps: jax.Array  # [] taken in this episode


class TimeLimit(Wrapper):
    """Truncates an episode after `max_steps`, by default the wrapped environment's.

    Every environment is run through one. So it also keeps their physics at full precision, where
    an accelerator would round matrix products, and observations and masks in the forms
    that agents take.
    """

    def inner(self, state: Timed) -> Any:
        return state.inner

    def observe(self, state: Timed) -> Any:
        seen, space = self.env.observe(state.inner), self.observation_space
        if not isinstance(space, Dict):
            return _narrowed(space, seen)
        seen = as_plain(seen)
        forms = {jax.tree.structure(seen), jax.tree.structure(map_parts(id, space))}
        return map_parts(_narrowed, space, seen) if len(forms) == 1 else seen  # for a check to name

    def legal_actions(self, state: Timed) -> Any:
        return numbering.flat_mask(self.action_space, self.env.legal_actions(state.inner))

    @jax.default_matmul_precision("highest")
    def reset(self, key: jax.Array) -> Timed:
        return Timed(self.env.reset(key), jnp.int32(0))

    @jax.default_matmul_precision("highest")
    def step(self, key: jax.Array, state: Timed, action: jax.Array) -> Step:
        step = self.env.step(key, state.inner, action)
        steps = state.steps + 1
        truncated = jnp.logical_or(step.truncated, steps >= self.max_steps)
        return step._replace(state=Timed(step.state, steps), truncated=truncated).completed()


def _narrowed(space: ArraySpace, seen: Any) -> Any:
    """Under `jax_enable_x64`, code that names no type gives 64 bits."""
    widened = {"int32": jnp.int64, "float32": jnp.float64}.get(space.dtype)
    return seen.astype(space.dtype) if widened and getattr(seen, "dtype", None) == widened else seen


class ActionRepeat(Wrapper):
    """Repeats each action and adds up the rewards, stopping where the episode ends."""

    repeat: int = fixed(4, "Times that each action is taken.", ge=1, le=MAX_REPEAT)

    def __init__(self, env: Env, **settings: Any) -> None:
        _require_one_player(env, "action_repeat")
        if env.on_host:
            raise UsageError(
                "action_repeat cannot be used on the host, where a copy whose episode has ended "
                "cannot wait for the others. Repeat in the simulator, as Atari's frame_skip does."
            )
        super().__init__(env, **settings)

    @property
    def animation(self) -> Animation:
        inner = self.env.animation
        return inner._replace(steps_per_second=inner.steps_per_second / self.repeat)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> Step:
        @jax.jit  # so that both forms share one trace
        def again(so_far: Step, key: jax.Array) -> tuple[Step, None]:
            step = self.env.step(key, so_far.state, action).completed()
            step = step._replace(
                reward=so_far.reward + step.reward, score=so_far.score + step.score
            )
            return select(so_far.done, so_far, step), None

        def repeated(unroll: bool) -> Step:
            start, keys = Step(state, 0.0, False).completed(), jax.random.split(key, self.repeat)
            return jax.lax.scan(again, start, keys, unroll=unroll)[0]

        # On a GPU, a short loop's counter and copies are as many kernels as its work.
        return jax.lax.platform_dependent(
            cuda=lambda: repeated(self.repeat <= _MOST_UNROLLED), default=lambda: repeated(False)
        )


class Stacked(NamedTuple):
    inner: Any
    frames: Any  # [frames, *frame] oldest first


class FrameStack(Wrapper):
    """Shows the latest observations along a new first axis. An episode's first fills them all.

    Discrete observations are stacked as one-hot vectors, and a `Dict` part by part.
    """

    frames: int = fixed(4, "Observations in a stack.", ge=1, le=MAX_STACK)

    def __init__(self, env: Env, **settings: Any) -> None:
        _require_one_player(env, "frame_stack")
        super().__init__(env, **settings)

    @property
    def observation_space(self) -> Space:
        return self._stacked(self.env.observation_space)

    def inner(self, state: Stacked) -> Any:
        return state.inner

    def reset(self, key: jax.Array) -> Stacked:
        inner = self.env.reset(key)
        return Stacked(inner, jax.tree.map(lambda x: x.repeat(self.frames, 0), self._frame(inner)))

    def step(self, key: jax.Array, state: Stacked, action: jax.Array) -> Step:
        step = self.env.step(key, state.inner, action)
        frames = jax.tree.map(
            lambda old, new: jnp.concatenate([old[1:], new]), state.frames, self._frame(step.state)
        )
        return step._replace(state=Stacked(step.state, frames))

    def observe(self, state: Stacked) -> Any:
        return state.frames

    def _stacked(self, space: Space) -> Space:
        if isinstance(space, Dict):
            return Dict({name: self._stacked(inner) for name, inner in space.items})
        if isinstance(space, Classes):
            space = Box(0, 1, (int(numbering.sizes_of(space).sum()),))
        return Box(space.low, space.high, (self.frames, *space.shape), space.dtype)

    def _frame(self, inner: Any) -> Any:
        def of_part(space: ArraySpace, seen: jax.Array) -> jax.Array:
            if isinstance(space, Classes):  # zeros would hide a class that is outside the space
                is_inside = is_usable(space, seen).all()
                seen = jnp.where(is_inside, numbering.one_hot(space, seen), jnp.nan)
            return seen[None]

        return map_parts(of_part, self.env.observation_space, self.env.observe(inner))


class ClipRewards(Wrapper):
    """Clips rewards to ±1 for learning. The score, and so every reported return, is untouched."""

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> Step:
        step = self.env.step(key, state, action).completed()
        return step._replace(reward=jnp.clip(step.reward, -1, 1))


def has_legal_actions(env: Env) -> bool:
    """Whether it gives a mask. Only one that has a method of its own for that is traced."""
    layer = env
    while isinstance(layer, Wrapper) and type(layer).__module__ == __name__:
        layer = layer.env
    is_inherited = type(layer).legal_actions is Env.legal_actions
    return not is_inherited and _first_mask.eval_shape(env) is not None


@jax.jit  # so that the many trials of a sweep share one trace
def _first_mask(env: Env) -> Any:
    return env.legal_actions(env.reset(jax.random.key(0)))


def time_limited(env: Env) -> Env:
    """`env` under a time limit, unless it already has one."""
    layer = env
    while isinstance(layer, Wrapper):
        if isinstance(layer, TimeLimit):
            return env
        layer = layer.env
    return TimeLimit(env=env)


def select(condition: jax.Array, chosen: Any, otherwise: Any) -> Any:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def _require_one_player(env: Env, setting: str) -> None:
    if env.num_players > 1:
        raise UsageError(f"{setting} would mix the turns of {env.num_players} players.")

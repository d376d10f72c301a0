"""gymnax:ID. It goes beneath gymnax's own auto-reset, so the last observation is the true one."""

import dataclasses
import functools
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces
from PIL import ImageColor

from jaxrl_envs import drawing
from jaxrl_envs.adapters.common import Adapted, keyword_settings, subclass
from jaxrl_envs.animation import Animation
from jaxrl_envs.env import Env, Step, time_limit
from jaxrl_envs.errors import UsageError, unknown
from jaxrl_envs.settings import fixed, number
from jaxrl_envs.spaces import ArraySpace, Box, Discrete

_REFUSED = {"MNISTBandit-bsuite": "it downloads MNIST when it is made"}
_CHANNELS = (drawing.BLUE, drawing.ORANGE, "#f0cda0", "#78909c", "#009e73", "#cc79a7", "#d55e00")
_CHANNEL_COLOURS = np.array([ImageColor.getrgb(colour) for colour in _CHANNELS])


class Gymnax(Env):
    """The class is named for the environment. Its fields are gymnax's options and parameters."""

    def __init__(self, **values: Any) -> None:
        """An option such as a size can change gymnax's own defaults, the time limit among them."""
        super().__init__(**values)
        try:
            defaults = vars(self._made(self.values())[0].default_params)
            defaults = {"max_steps": defaults["max_steps_in_episode"]} | defaults
            super().__init__(**{k: v for k, v in defaults.items() if k in self.names()} | values)
            _spaces(self._fixed())
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"{type(self).__name__} cannot be made with {values}: {error}"
            ) from None

    def _fixed(self) -> "Gymnax":
        """With default numbers: they may be traced, and no space depends on one."""
        return self.model_construct(**self.fixed_values())

    @property
    def observation_space(self) -> ArraySpace:
        return self._spaces[0]

    @property
    def action_space(self) -> ArraySpace:
        return self._spaces[1]

    def reset(self, key: jax.Array) -> Adapted:
        env, params = self._made(self.values())
        observation, state = env.reset_env(key, params)
        return Adapted(jax.tree.map(jnp.asarray, state), self._as_observation(observation))

    def step(self, key: jax.Array, state: Adapted, action: jax.Array) -> Step:
        env, params = self._made(self.values())
        observation, inner, reward, terminated, _ = env.step_env(key, state.inner, action, params)
        # gymnax's usual time limit is ours too, and is applied from outside.
        usual = type(env).is_truncated is gymnax.environments.environment.Environment.is_truncated
        return Step(
            Adapted(inner, self._as_observation(observation)).like(state),
            jnp.reshape(reward, ()),
            jnp.reshape(terminated, ()),
            False if usual else env.is_truncated(inner, params),
        )

    def observe(self, state: Adapted) -> jax.Array:
        return state.observation

    @property
    def animation(self) -> Animation:
        return Animation(12)

    def render(self, state: Adapted) -> np.ndarray:
        """The observation: a grid as coloured cells, and anything else as bars."""
        seen = np.asarray(state.observation, float)
        if seen.ndim < 2:
            return _bars(seen.ravel()[:120])
        cells = seen.reshape(*seen.shape[:2], -1)
        colours = _CHANNEL_COLOURS[cells.argmax(axis=-1) % len(_CHANNEL_COLOURS)]
        picture = np.where(cells.any(axis=-1, keepdims=True), colours, 250).astype(np.uint8)
        scale = max(240 // max(cells.shape[:2]), 1)
        return picture.repeat(scale, axis=0).repeat(scale, axis=1)

    def _made(self, values: dict[str, Any]) -> tuple[Any, Any]:
        name = type(self).__name__.removeprefix("gymnax:")
        options = tuple((key, values[key]) for key in _options(name))
        env = _make(name, options)
        given = {k: v for k, v in values.items() if k in vars(env.default_params)}
        limit = type(env.default_params.max_steps_in_episode)(self.max_steps)  # one has a float
        return env, env.default_params.replace(**given, max_steps_in_episode=limit)

    @property
    def _spaces(self) -> tuple[ArraySpace, ArraySpace]:
        return _spaces(self._fixed())

    def _as_observation(self, observation: Any) -> jax.Array:
        space = self.observation_space
        return _flat(observation).reshape(space.shape).astype(space.dtype)


@functools.cache
def factory(name: str) -> type[Gymnax]:
    spelling = {known.lower(): known for known in gymnax.registered_envs}
    if name.lower() not in spelling:
        raise unknown("gymnax environment", name, gymnax.registered_envs)
    if name != spelling[name.lower()]:
        return factory(spelling[name.lower()])
    if name in _REFUSED:
        raise UsageError(f"gymnax:{name} is not supported: {_REFUSED[name]}.")
    env = _make(name, ())
    defaults, settings = env.default_params, dict(_options(name))
    for field in dataclasses.fields(defaults):
        value = getattr(defaults, field.name)
        if field.name == "max_steps_in_episode":
            settings["max_steps"] = int, time_limit(int(value))
        elif isinstance(value, bool | int | float):
            other = defaults.replace(**{field.name: value + 1})
            traced = isinstance(value, float) and _declared(env, other) == _declared(env, defaults)
            declare = number if traced else fixed
            settings[field.name] = (type(value), declare(value, "A parameter of gymnax's."))
    return subclass(Gymnax, f"gymnax:{name}", settings)


@functools.cache
def _make(name: str, options: tuple[tuple[str, Any], ...]) -> Any:
    with jax.ensure_compile_time_eval():  # it is kept, so it must hold no tracer
        return gymnax.make(name, **dict(options))[0]


@functools.cache
def _options(name: str) -> dict[str, Any]:
    return keyword_settings(type(_make(name, ())), "gymnax")


@functools.lru_cache(maxsize=64)
def _spaces(adapter: Gymnax) -> tuple[ArraySpace, ArraySpace]:
    """Several of gymnax's declared observation spaces are wrong, so ours are from what it gives."""
    env, params = adapter._made(adapter.values())
    seen = jax.eval_shape(lambda: _flat(env.reset_env(jax.random.key(0), params)[0]))
    with jax.ensure_compile_time_eval():
        observations, actions = _declared(env, params)
    if type(adapter).__name__.endswith(("-MinAtar", ":Pong-misc")):  # floats that are only 0 or 1
        observations = Box(0, 1, seen.shape, "uint8")
    elif not isinstance(observations, Discrete) or seen.shape:
        observations = Box(-np.inf, np.inf, seen.shape)
    if actions is None:
        raise UsageError(
            f"{type(adapter).__name__} has actions that are neither a Box nor Discrete."
        )
    return observations, actions


def _declared(env: Any, params: Any) -> tuple[ArraySpace | None, ArraySpace | None]:
    def convert(space: Any) -> ArraySpace | None:
        if isinstance(space, spaces.Discrete):
            return Discrete(int(space.n))
        return Box(space.low, space.high, space.shape) if isinstance(space, spaces.Box) else None

    seen, actions = convert(env.observation_space(params)), convert(env.action_space(params))
    return seen if isinstance(seen, Discrete) else None, actions


def _flat(observation: Any) -> jax.Array:
    """An array as it is, and any other pytree as one vector."""
    leaves = [jnp.asarray(leaf) for leaf in jax.tree.leaves(observation)]
    return leaves[0] if len(leaves) == 1 else jnp.concatenate([leaf.ravel() for leaf in leaves])


def _bars(values: np.ndarray) -> np.ndarray:
    canvas, width = drawing.Canvas(360, 160), 360 / len(values)
    for index, value in enumerate(values):
        top, bottom = sorted((80, 80 - 70 * np.tanh(value)))
        canvas.rectangle(
            ((index + 0.1) * width, top), ((index + 0.9) * width, bottom), drawing.BLUE
        )
    canvas.line((0, 80), (360, 80), 1, drawing.FAINT)
    return canvas.pixels()

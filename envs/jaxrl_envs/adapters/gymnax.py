"""gymnax's environments, beneath its own auto-reset, so that the last observation is true."""

import dataclasses
import functools
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces
from gymnax.environments.environment import Environment

from jaxrl_envs.adapters import common, pictures
from jaxrl_envs.adapters.common import Adapted, Adapter
from jaxrl_envs.adapters.snapshots import Snapshot
from jaxrl_envs.animation import Animation
from jaxrl_envs.env import Step
from jaxrl_envs.errors import UsageError
from jaxrl_envs.settings import Settings, fixed, number
from jaxrl_envs.spaces import ArraySpace, Box, Discrete, MultiDiscrete, Space

NAMES = tuple(gymnax.registered_envs)
REFUSED = {"MNISTBandit-bsuite": "it downloads MNIST when it is made"}
_LIMIT = "max_steps_in_episode"
_BOOKKEEPING = ("LogWrapper", "LegacyStepAPIWrapper")


class Gymnax(Adapter):
    """Its fields are gymnax's options and parameters."""

    def _prepare(self, given: dict[str, Any]) -> None:
        """An option such as a size can change gymnax's own defaults, the time limit among them."""
        if self.held is None:
            defaults = vars(self._source[1])
            defaults = {"max_steps": defaults[_LIMIT]} | defaults
            Settings.__init__(
                self, **{k: defaults[k] for k in self.names() & defaults.keys()} | given
            )

    @property
    def observation_space(self) -> Space:
        return _spaces(self._fixed())[0]

    @property
    def action_space(self) -> ArraySpace:
        return _spaces(self._fixed())[1]

    def reset(self, key: jax.Array) -> Adapted:
        observation, state = _reset(self._source[0], self._their(key), self._params)
        return Adapted(jax.tree.map(jnp.asarray, state), self._as_observation(observation))

    def step(self, key: jax.Array, state: Adapted, action: jax.Array) -> Step:
        env, params = self._source[0], self._params
        if isinstance(self.action_space, MultiDiscrete):
            action = _spaces(self._fixed())[2].unflatten(action)
        step = functools.partial(_step, env, self._their(key), state.inner, action)
        observation, inner, reward, terminated, truncated = step(params)
        if hasattr(params, _LIMIT) and not _is_gymnax_own(env):
            # Before gymnax 1.1, the time limit was a termination too. The compiler merges all that
            # the two steps have in common.
            terminated &= step(_replaced(params, {_LIMIT: getattr(params, _LIMIT) + 1}))[3]
        return Step(
            common.like(state, Adapted(inner, self._as_observation(observation))),
            jnp.reshape(reward, ()),
            jnp.reshape(terminated, ()),
            False if truncated is False else jnp.reshape(truncated, ()),  # see `history`
        )

    def observe(self, state: Adapted) -> Any:
        return state.observation

    @property
    def animation(self) -> Animation:
        return Animation(12)

    def render(self, state: Adapted) -> np.ndarray:
        return pictures.of_observation(state.observation)

    @property
    def _source(self) -> tuple[Any, Any]:
        """The environment, and its parameters before any setting changes them."""
        if self.held is not None:
            return self.held
        env = _make(self._name, tuple((key, getattr(self, key)) for key in _options(self._name)))
        return env, env.default_params

    @property
    def _params(self) -> Any:
        fields = _fields(params := self._source[1])
        given = {k: v for k, v in self.values().items() if k in fields and k != "max_steps"}
        if _LIMIT in fields:
            given[_LIMIT] = (float if type(fields[_LIMIT]) is float else int)(self.max_steps)
        return _replaced(params, given)

    def _arrays(self, observation: Any) -> Any:
        """A named environment's pytree is one vector, as its stored policies expect."""
        return _flat(observation) if self.held is None else common.arrays_of(observation)

    def _as_observation(self, observation: Any) -> Any:
        return common.in_space(self.observation_space, self._arrays(observation))


@functools.cache
def factory(name: str) -> type[Gymnax]:
    if name != (proper := common.spelt("gymnax", name, NAMES, REFUSED)):
        return factory(proper)
    env = _make(name, ())
    settings = _options(name) | _settings(env, env.default_params)
    return common.subclass(Gymnax, f"gymnax:{name}", settings)


@functools.cache
def factory_of(snapshot: Snapshot) -> type[Gymnax]:
    env, params = given if type(given := snapshot.copy()) is tuple else (given, None)
    *wrappers, bare = common.layers(env, "_env")
    while wrappers and _is_of_gymnax(type(env)) and type(env).__name__ in _BOOKKEEPING:
        env, wrappers = env._env, wrappers[1:]
    with common.explained(f"{type(bare).__name__} cannot be made"), jax.ensure_compile_time_eval():
        params = env.default_params if params is None else params
        settings = _settings(env, params)
    if _has_its_own_step(env):
        with common.explained(f"{type(env).__name__} cannot take a step"):
            _require_last_observation(env, params)
    recorded = dict.fromkeys((settings.keys() - {"max_steps"} | {_LIMIT}) & _fields(params).keys())
    unrecorded = env, _replaced(params, recorded)
    return common.holding(
        Gymnax, snapshot, (env, params), settings, bare=bare, unrecorded=unrecorded
    )


def _settings(env: Any, params: Any) -> dict[str, Any]:
    """Each number among the parameters. A float is traced, unless a space depends on it."""
    settings: dict[str, Any] = {}
    usual = _fields(env.default_params)
    for name, value in _fields(params).items():
        if type(value) is int and type(usual.get(name)) is float:
            value = float(value)
        if name == _LIMIT:
            settings |= common.limit(value)
        elif isinstance(value, int | float) and common.can_be_a_setting(name, value):
            traced = isinstance(value, float) and _can_be_traced(env, params, name)
            declare = number if traced else fixed
            settings[name] = (type(value), declare(value, "A parameter of gymnax's."))
    return settings


def _can_be_traced(env: Any, params: Any, name: str) -> bool:
    other = _replaced(params, {name: getattr(params, name) + 1})
    is_leaf = any(leaf is getattr(other, name) for leaf in jax.tree.leaves(other))
    return is_leaf and _shaping(env, other) == _shaping(env, params)


def _fields(params: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(params):
        return {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    return params._asdict() if hasattr(params, "_asdict") else {}


def _replaced(params: Any, values: dict[str, Any]) -> Any:
    if dataclasses.is_dataclass(params) and not isinstance(params, type):
        return dataclasses.replace(params, **values)
    return params._replace(**values) if values else params


def _is_of_gymnax(code: Any) -> bool:
    return code.__module__.startswith("gymnax.")


def _is_gymnax_own(env: Any) -> bool:
    return all(_is_of_gymnax(type(layer)) for layer in common.layers(env, "_env"))


def _has_its_own_step(env: Any) -> bool:
    """As a wrapper does, which would be passed over by going straight to `step_env`."""
    return not (isinstance(env, Environment) and all(map(_is_of_gymnax, (env.step, env.reset))))


def _reset(env: Any, key: jax.Array, params: Any) -> tuple[Any, Any]:
    return env.reset(key, params) if _has_its_own_step(env) else env.reset_env(key, params)


def _step(env: Any, key: jax.Array, state: Any, action: Any, params: Any) -> tuple[Any, ...]:
    if _has_its_own_step(env):
        _, state, reward, terminated, truncated, info = env.step(key, state, action, params)
        return info["final_observation"], state, reward, jnp.bool_(terminated), truncated
    observation, state, reward, terminated, _ = env.step_env(key, state, action, params)
    # gymnax's usual time limit is ours too, and is applied from outside.
    is_usual = type(env).is_truncated is Environment.is_truncated
    truncated = False if is_usual else env.is_truncated(state, params)
    return observation, state, reward, jnp.bool_(terminated), truncated


def _require_last_observation(env: Any, params: Any) -> None:
    """A step of its own resets by itself, and must leave what it saw before that in `info`."""

    @jax.jit
    def first_step(key: jax.Array) -> Any:
        action = env.action_space(params).sample(key)
        return env.step(key, env.reset(key, params)[1], action, params)

    with jax.core.eval_context():
        seen, *rest, info = jax.device_get(first_step(jax.random.PRNGKey(0)))
    name = type(env).__name__
    if len(rest) != 4 or "final_observation" not in info:
        raise UsageError(
            f"{name}.step must give what gymnax 1.1's does: terminated and truncated apart, and "
            "info['final_observation']. Without them an episode's last observation is lost."
        )
    last = info["final_observation"]
    if not any(rest[2:]) and not all(map(np.array_equal, *map(jax.tree.leaves, (seen, last)))):
        raise UsageError(f"{name} changes the observation, but not info['final_observation'].")


@functools.cache
def _make(name: str, options: tuple[tuple[str, Any], ...]) -> Any:
    with jax.ensure_compile_time_eval():  # it is kept, so it must hold no tracer
        return gymnax.make(name, **dict(options))[0]


@functools.cache
def _options(name: str) -> dict[str, Any]:
    return common.options(common.keywords(type(_make(name, ()))), "gymnax")


@functools.lru_cache(maxsize=64)
def _spaces(adapter: Gymnax) -> tuple[Space, ArraySpace, Any]:
    """Observations, actions, and the pytree that a `MultiDiscrete` action stands for."""
    env, params = adapter._source[0], adapter._params
    seen = jax.eval_shape(lambda: adapter._arrays(_reset(env, jax.random.PRNGKey(0), params)[0]))
    with jax.ensure_compile_time_eval():
        declared, actions = _declared(env, params)
    observations = common.space_of(seen, declared)
    module = type(common.layers(env, "_env")[-1]).__module__
    if _is_gymnax_own(env) and (".minatar." in module or module.endswith(".pong")):
        observations = Box(0, 1, seen.shape, "uint8")  # floats that are only 0 or 1
    elif adapter.held is None and isinstance(observations, Box):
        observations = Box(-np.inf, np.inf, seen.shape)

    choices, structure = jax.tree.flatten(actions, lambda part: part is None)
    if not isinstance(actions, ArraySpace):
        if not all(isinstance(each, Discrete) for each in choices):
            raise UsageError(
                f"The actions of {type(adapter).__name__} must be a Box, a Discrete, or a Tuple "
                "or Dict of Discretes."
            )
        actions = MultiDiscrete([each.n for each in choices])
    return observations, actions, structure


def _declared(env: Any, params: Any) -> tuple[Any, Any]:
    """As pytrees of our spaces. An observation's is in the form that `arrays_of` gives."""

    def convert(space: Any, sequence: Any) -> Any:
        if isinstance(space, spaces.Discrete):
            return Discrete(int(space.n))
        if isinstance(space, spaces.Box):
            is_whole = np.issubdtype(space.dtype, np.integer) and not _is_gymnax_own(env)
            shape = tuple(np.atleast_1d(space.shape))
            return Box(space.low, space.high, shape, "int32" if is_whole else "float32")
        if isinstance(space, spaces.Dict):
            return {name: convert(part, sequence) for name, part in space.spaces.items()}
        if isinstance(space, spaces.Tuple):
            return sequence(convert(part, sequence) for part in space.spaces)
        return None

    try:
        seen = env.observation_space(params)
    except NotImplementedError:  # gymnax itself never asks for it
        seen = None
    seen = convert(seen, lambda parts: {str(index): part for index, part in enumerate(parts)})
    return seen, convert(env.action_space(params), tuple)


def _shaping(env: Any, params: Any) -> Any:
    """As much of the declared spaces as is believed."""
    seen, actions = _declared(env, params)
    return [part for part in jax.tree.leaves(seen) if isinstance(part, Discrete)], actions


def _flat(observation: Any) -> jax.Array:
    """An array as it is, and any other pytree as one vector."""
    leaves = [jnp.asarray(leaf) for leaf in jax.tree.leaves(observation)]
    return leaves[0] if len(leaves) == 1 else jnp.concatenate([leaf.ravel() for leaf in leaves])

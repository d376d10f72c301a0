"""The check that every environment passes, and that users can run on their own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs import host, numbering, random
from jaxrl_envs.env import Env, Step
from jaxrl_envs.errors import UsageError
from jaxrl_envs.host.env import restart
from jaxrl_envs.registry import EnvFactory, make
from jaxrl_envs.spaces import ArraySpace, Discrete, Space, map_parts
from jaxrl_envs.wrappers import select, time_limited

_COPIES, _COPIES_ON_HOST, _STEPS = 16, 2, 256


class ConformanceError(UsageError):
    """What `check` raises when an environment breaks the interface's contract."""


def check(env: str | EnvFactory | Env, /, **parameters: Any) -> list[str]:
    """Test an environment. List the checks that passed, or raise a `ConformanceError`."""
    env = time_limited(env) if isinstance(env, Env) else make(env, **parameters)
    checks: dict[str, Callable[[Env], None]] = {
        "shapes and types": check_shapes,
        **({"seeding": _check_seeding} if env.on_host else {"purity": _check_purity}),
        "random play": _check_random_play,
    }
    bare = env.unwrapped
    is_hidden = isinstance(bare, host.HostEnv) and not bare.interface.can_be_drawn
    if type(bare).render is not Env.render and not is_hidden:
        checks["drawing"] = _check_drawing
    for run in checks.values():
        with host.session(env.on_host):
            run(env)
    return list(checks)


def check_shapes(env: Env) -> None:
    """The part of the check that needs no compilation, with the parameters traced."""
    seen, actions = env.observation_space, env.action_space
    _require(isinstance(seen, Space), env, f"{seen!r} is not one of jaxrl_envs' spaces")
    fault = f"its actions must be a Box, a Discrete or a MultiDiscrete, not {actions!r}"
    _require(isinstance(actions, ArraySpace), env, fault)

    def one_step(env: Env) -> tuple[Any, ...]:
        key = random.key(0)
        state = env.reset(key)
        action, bare = env.action_space.sample(key), env.unwrapped
        if bare.action_space == env.action_space:
            is_step = isinstance(bare.step(key, bare.reset(key), action), Step)
            _require(is_step, env, "step must return a Step")
        step = env.step(key, state, action)
        return (
            state,
            step.completed(),
            env.observe(state),
            env.legal_actions(state),
            env.measures(state),
        )

    try:
        state, step, observation, legal, measures = jax.eval_shape(one_step, env)
    except ConformanceError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise ConformanceError(f"{_name(env)} cannot be traced by JAX. {cause}") from error

    structures = {jax.tree.structure(state), jax.tree.structure(step.state)}
    _require(len(structures) == 1, env, "reset and step give states of different structure")
    leaves = zip(jax.tree.leaves_with_path(state), jax.tree.leaves(step.state), strict=True)
    for (path, before), after in leaves:
        field = jax.tree_util.keystr(path).replace(".inner", "")
        fault = f"state{field} is {_type(before)} after reset but {_type(after)} after step"
        _require(_type(before) == _type(after), env, fault)
    for field in Step._fields[1:]:
        value = getattr(step, field)
        _require(value.shape == (), env, f"{field} must be a scalar, not {_type(value)}")
    given, promised = _type(observation), _type(map_parts(lambda part: part, seen))
    fault = f"observe gives {given}, but observation_space says {promised}"
    _require(given == promised, env, fault)
    fault = f"a mask can cover at most {numbering.MAX_ACTIONS:,} joint actions"
    is_small = isinstance(actions, Discrete) or numbering.size(actions) <= numbering.MAX_ACTIONS
    _require(legal is None or is_small, env, fault)
    fault = f"legal_actions must give a bool per discrete action, not {_type(legal)}"
    _require(legal is None or _type(legal) == f"bool[{numbering.size(actions)}]", env, fault)
    _require(isinstance(measures, dict), env, f"measures must give a dict, not {_type(measures)}")
    for name, measure in measures.items():
        _require(name != "return", env, "a measure cannot be named return")
        is_scalar = [x.shape for x in jax.tree.leaves(measure)] == [()]
        _require(is_scalar, env, f"the measure {name} must be a scalar")


def _check_purity(env: Env) -> None:
    """Python's or NumPy's random numbers, or a counter, would be frozen at compilation."""

    def program() -> tuple[str, list[bytes]]:
        traced = jax.make_jaxpr(lambda: _play(env, random.key(0)))()
        return str(traced.jaxpr), [np.asarray(constant).tobytes() for constant in traced.consts]

    fault = "two traces differ; draw random numbers from the key, and keep all state in the state"
    _require(program() == program(), env, fault)


def _check_seeding(env: Env) -> None:
    first, second = (jax.tree.leaves(_play_on_host(env, random.key(0))) for _ in range(2))
    is_same = all(np.array_equal(*pair, equal_nan=True) for pair in zip(first, second, strict=True))
    fault = "one seed gave two results; draw random numbers from self.np_random, which reset seeds"
    _require(is_same, env, fault)


def _check_random_play(env: Env) -> None:
    keys = jax.random.split(random.key(0), _COPIES)
    if env.on_host:
        seen = jax.device_get(_play_on_host(env, keys[0]))
    else:
        seen = jax.device_get(jax.jit(jax.vmap(_play, (None, 0)))(env, keys))
    for name in ("observation", "last_observation", "reward", "score"):
        is_finite = all(np.isfinite(x).all() for x in jax.tree.leaves(seen[name]))
        _require(is_finite, env, f"random play met a {name} that is not finite")
    for name in ("observation", "last_observation"):
        inside = env.observation_space.contains(seen[name])
        _require(inside, env, "random play met an observation outside observation_space")
    _require(seen["can_move"].all(), env, "a state has no legal action, yet its episode goes on")
    fault = f"player must be between 0 and num_players - 1 = {env.num_players - 1}"
    _require(Discrete(env.num_players).contains(seen["player"]), env, fault)


def _check_drawing(env: Env) -> None:
    env = host.for_drawing(env)
    picture = np.asarray(env.render(jax.device_get(env.reset(random.key(0)))))
    fits = picture.ndim == 3 and picture.shape[2] == 3 and picture.dtype == np.uint8
    _require(fits, env, f"render must give uint8[height,width,3], not {_type(picture)}")


def _play(env: Env, key: jax.Array) -> dict[str, jax.Array]:
    def move(state: Any, key: jax.Array) -> tuple[Any, dict[str, jax.Array]]:
        action_key, step_key, reset_key = jax.random.split(key, 3)
        step, seen = _random_step(env, action_key, step_key, state)
        return select(step.done, env.reset(reset_key), step.state), seen

    return jax.lax.scan(move, env.reset(key), jax.random.split(key, _STEPS))[1]


@jax.jit
def _play_on_host(env: Env, key: jax.Array) -> dict[str, jax.Array]:
    """A simulator cannot be reset just in case."""

    def move(states: Any, keys: jax.Array) -> tuple[Any, dict[str, jax.Array]]:
        step, seen = jax.vmap(_random_step, (None, 0, 0, 0))(env, keys[0], keys[1], states)
        return restart(env, keys[2], step.done, step.state, seen["last_observation"])[0], seen

    states = jax.vmap(env.reset)(jax.random.split(key, _COPIES_ON_HOST))
    return jax.lax.scan(move, states, jax.random.split(key, (_STEPS, 3, _COPIES_ON_HOST)))[1]


def _random_step(
    env: Env, action_key: jax.Array, step_key: jax.Array, state: Any
) -> tuple[Step, dict[str, jax.Array]]:
    legal = env.legal_actions(state)
    if legal is None:
        action = env.action_space.sample(action_key)
    else:
        number = jax.random.categorical(action_key, jnp.where(legal, 0.0, -jnp.inf))
        action = numbering.value_of(env.action_space, number)
    step = env.step(step_key, state, action).completed()
    return step, {
        "observation": env.observe(state),
        "last_observation": env.observe(step.state),
        "reward": step.reward,
        "score": step.score,
        "player": env.player(state),
        "can_move": jnp.any(True if legal is None else legal),
    }


def _type(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_type(x)}" for name, x in sorted(value.items())) + "}"
    if not hasattr(value, "shape"):
        return f"a {type(value).__name__}"
    return f"{value.dtype}[{','.join(map(str, value.shape))}]"


def _name(env: Env) -> str:
    return type(env.unwrapped).__name__


def _require(holds: bool | np.bool_, env: Env, fault: str) -> None:
    if not holds:
        raise ConformanceError(f"{_name(env)}: {fault}.")

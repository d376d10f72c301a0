"""Finding out from its trace whether an environment draws random numbers as it steps."""

from typing import TYPE_CHECKING, Any

import jax
import jax.extend.core

from jaxrl_envs import random
from jaxrl_envs.errors import UsageError

if TYPE_CHECKING:
    from jaxrl_envs.env import Env

# It makes no difference whether the key is the step's own or is kept in the state.
_DRAWS = {"random_bits", "random_gamma", "random_unwrap", "rng_bit_generator", "threefry2x32"}


def refuse_chance(env: "Env", inner: "Env | None" = None) -> None:
    """Raise a `UsageError` if `env` draws any, beyond those of the `inner` one that it wraps."""
    if _draws_of(env) > (_draws_of(inner) if inner else 0):
        raise UsageError(
            f"{type(env).__name__} draws random numbers as it steps, and a search would foresee "
            "them. If they never change the outcome, override check_determinism to say so."
        )


def _draws_of(env: "Env") -> int:
    key, state, action = _example.eval_shape(env)
    return _draws_in(_step_and_observe.trace(env, key, state, action).jaxpr.jaxpr)


@jax.jit  # so that the many trials of a sweep share one trace
def _example(env: "Env") -> tuple[Any, ...]:
    key = random.key(0)
    return key, env.reset(key), env.action_space.sample(key)


@jax.jit
def _step_and_observe(env: "Env", key: jax.Array, state: Any, action: jax.Array) -> Any:
    return env.step(key, state, action), env.observe(state), env.legal_actions(state)


def _draws_in(jaxpr: Any) -> int:
    inside = sum(map(_draws_in, jax.extend.core.subjaxprs(jaxpr)))
    return inside + sum(equation.primitive.name in _DRAWS for equation in jaxpr.eqns)

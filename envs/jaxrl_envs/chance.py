"""Finding chance in an environment's trace, and telling the outcomes of a step apart."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.extend.core
import jax.numpy as jnp

from jaxrl_envs import random
from jaxrl_envs.errors import UsageError

if TYPE_CHECKING:
    from jaxrl_envs.env import Env

# It makes no difference whether the key is the step's own or is kept in the state.
_DRAWS = {"random_bits", "random_gamma", "random_unwrap", "rng_bit_generator", "threefry2x32"}


def draws_in(env: "Env") -> int:
    """How many operations of a step, an observation and a mask draw random numbers."""
    return _count_draws(_traced(env)[0])


def keys_in_state(env: "Env") -> list[bool]:
    """For each leaf of a state, whether it is a random key, typed or as plain integers."""
    jaxpr, start, leaves = _traced(env)

    def is_key(index: int, leaf: Any) -> bool:
        if _is_typed_key(leaf):
            return True
        is_like_one = leaf.dtype == jnp.uint32 and leaf.shape[-1:] in ((2,), (4,))
        return is_like_one and _follow(jaxpr, {start + index}, {"random_wrap"})[0]

    found = [is_key(*each) for each in enumerate(leaves)]
    keys = {start - 1} | {start + index for index, is_one in enumerate(found) if is_one}
    if _count_draws(jaxpr) and not _follow(jaxpr, keys, _DRAWS)[0]:
        raise UsageError(
            f"{type(env.unwrapped).__name__} draws random numbers, but neither from the step's key "
            "nor from a key in its state, so a search would foresee them. Draw from the step's "
            "key, or if they are no chance, override has_chance to say so."
        )
    return found


def with_new_keys(key: jax.Array, state: Any, is_key: Sequence[bool]) -> Any:
    """The same state, but with nothing in it that foretells the next draws."""

    def renewed(index: int, old: jax.Array) -> jax.Array:
        new = jax.random.fold_in(key, index)
        if not _is_typed_key(old):
            return jax.random.bits(new, old.shape, jnp.uint32)
        words = jax.random.bits(new, jax.random.key_data(old).shape, jnp.uint32)
        return jnp.asarray(jax.random.wrap_key_data(words, impl=jax.random.key_impl(old)))

    leaves, form = jax.tree.flatten(state)
    return jax.tree.unflatten(
        form, [renewed(i, x) if is_key[i] else x for i, x in enumerate(leaves)]
    )


def fingerprint(state: Any, is_key: Sequence[bool]) -> jax.Array:
    """32 bits that are equal for states which differ in nothing but their keys."""
    total, filled = jnp.uint32(0), 1
    for leaf in (x for x, skip in zip(jax.tree.leaves(state), is_key, strict=True) if not skip):
        wide = leaf if leaf.dtype.itemsize >= 4 else jnp.float32(leaf)
        words = jax.lax.bitcast_convert_type(wide, jnp.uint32).ravel()
        places = jnp.arange(filled, filled := filled + words.size, dtype=jnp.uint32)
        total += random.mix(words ^ random.mix(places)).sum(dtype=jnp.uint32)
    return total


def _is_typed_key(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))


def _traced(env: "Env") -> tuple[Any, int, list[Any]]:
    """The program, the place of the state among its inputs, and the state's leaves."""
    key, state, action = _example.eval_shape(env)
    jaxpr = _step_and_observe.trace(env, key, state, action).jaxpr.jaxpr
    return jaxpr, len(jax.tree.leaves((env, key))), jax.tree.leaves(state)


@jax.jit  # so that the many trials of a sweep share one trace
def _example(env: "Env") -> tuple[Any, ...]:
    key = random.key(0)
    return key, env.reset(key), env.action_space.sample(key)


@jax.jit
def _step_and_observe(env: "Env", key: jax.Array, state: Any, action: jax.Array) -> Any:
    return env.step(key, state, action), env.observe(state), env.legal_actions(state)


def _count_draws(jaxpr: Any) -> int:
    inside = sum(map(_count_draws, jax.extend.core.subjaxprs(jaxpr)))
    return inside + sum(equation.primitive.name in _DRAWS for equation in jaxpr.eqns)


def _follow(jaxpr: Any, inputs: Collection[int], targets: Collection[str]) -> tuple[bool, set[int]]:
    """Whether these inputs reach any such operation as a key's words, and if not, which outputs."""
    reached = {id(x) for index, x in enumerate(jaxpr.invars) if index in inputs}
    for equation in jaxpr.eqns:
        if not (given := [i for i, x in enumerate(equation.invars) if id(x) in reached]):
            continue
        if equation.primitive.name in targets:
            return True, set()
        bodies = list(jax.extend.core.jaxprs_in_params(equation.params))
        outputs = set() if bodies else set(range(len(equation.outvars)))
        for body in bodies:  # each takes the operation's last inputs
            skipped = len(equation.invars) - len(body.invars)
            is_found, onward = _follow(body, {i - skipped for i in given}, targets)
            if is_found:
                return True, set()
            outputs |= onward
        reached |= {
            id(x)
            for index, x in enumerate(equation.outvars)
            if index in outputs and (_is_typed_key(x.aval) or x.aval.dtype == jnp.uint32)
        }
    return False, {index for index, x in enumerate(jaxpr.outvars) if id(x) in reached}

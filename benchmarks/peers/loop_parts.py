"""What the hand-written loops share."""

from collections.abc import Callable, Sequence
from typing import Any

import fastest
import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp

_EPISODES = 32


class Network(nn.Module):
    hidden: Sequence[int]
    outputs: int
    conv: Sequence[Sequence[int]] = ()
    layer_norm: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for filters, size, stride in self.conv:
            x = nn.relu(nn.Conv(filters, (size, size), stride, "VALID")(x))
        x = x.reshape(len(x), -1)
        for width in self.hidden:
            x = nn.Dense(width)(x)
            x = nn.relu(nn.LayerNorm()(x) if self.layer_norm else x)
        return nn.Dense(self.outputs)(x)


def shard_mean(tree: Any) -> Any:
    return jax.lax.pmean(tree, fastest.SHARDS) if _is_a_shard() else tree


def weights_key(key: jax.Array) -> jax.Array:
    """Shards start from the same weights."""
    return jax.random.key(0) if _is_a_shard() else jax.random.fold_in(key, 1)


def _is_a_shard() -> bool:
    return fastest.SHARDS in jax.sharding.get_abstract_mesh().axis_names


class Envs:
    """Copies of one of gymnax's environments. A time limit is an end like any other."""

    def __init__(self, name: str, copies: int) -> None:
        (self.env, self.params), self.copies = gymnax.make(name), copies

    def reset(self, key: jax.Array) -> tuple[jax.Array, Any]:
        return jax.vmap(self.env.reset, (0, None))(jax.random.split(key, self.copies), self.params)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Any, Any, Any]:
        seen, state, reward, terminated, truncated, _ = jax.vmap(self.env.step, (0, 0, 0, None))(
            jax.random.split(key, self.copies), state, action, self.params
        )
        return seen, state, reward, terminated | truncated


def epsilon_greedy(key: jax.Array, values: jax.Array, epsilon: float) -> jax.Array:
    (copies, actions), (chance_key, action_key) = values.shape, jax.random.split(key)
    return jnp.where(
        jax.random.uniform(chance_key, (copies,)) < epsilon,
        jax.random.randint(action_key, (copies,), 0, actions),
        values.argmax(axis=-1),
    )


def scorer(name: str, act: Callable[[Any, jax.Array], jax.Array]) -> Callable[[Any], jax.Array]:
    """The mean return of `act(trained, observations)` on fresh episodes."""
    envs = Envs(name, _EPISODES)

    def score(trained: Any) -> jax.Array:
        def vector_step(carry: Any, key: jax.Array) -> tuple[Any, jax.Array]:
            seen, state, is_over = carry
            seen, state, reward, done = envs.step(key, state, act(trained, seen))
            return (seen, state, is_over | done), reward * ~is_over

        keys = jax.random.split(jax.random.key(2**20), 1 + envs.params.max_steps_in_episode)
        start = (*envs.reset(keys[0]), jnp.zeros(_EPISODES, bool))
        return jax.lax.scan(vector_step, start, keys[1:])[1].sum(axis=0).mean()

    return score

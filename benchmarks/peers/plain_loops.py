"""The loops that people write by hand with gymnax, flashbax and Flax. Prints times as JSON."""

import itertools
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import flashbax
import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import optax


class QNetwork(nn.Module):
    hidden: tuple[int, ...]
    actions: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.hidden:
            x = nn.relu(nn.Dense(width)(x))
        return nn.Dense(self.actions)(x)


def environment(copies: int, steps: int) -> Callable[[jax.Array], Any]:
    env, params = gymnax.make("CartPole-v1")

    def vector_step(carry: Any, key: jax.Array) -> tuple[Any, None]:
        state, total = carry
        action_key, step_key = jax.random.split(key)
        action = jax.random.randint(action_key, (copies,), 0, 2)
        keys = jax.random.split(step_key, copies)
        seen, state, reward, *_ = jax.vmap(env.step, (0, 0, 0, None))(keys, state, action, params)
        return (state, total + seen.sum(axis=1) + reward), None

    def play(key: jax.Array) -> jax.Array:
        _, state = jax.vmap(env.reset, (0, None))(jax.random.split(key, copies), params)
        start = (state, jnp.zeros(copies))
        return jax.lax.scan(vector_step, start, jax.random.split(key, steps))[0][1]

    return play


def dqn(
    total_steps: int, num_envs: int, batch_size: int, replay_capacity: int, hidden: list[int]
) -> Callable[..., Any]:
    """One update a vector step: one-step targets, a squared loss, Adam and a soft target."""
    env, env_params = gymnax.make("CartPole-v1")
    network = QNetwork(tuple(hidden), env.num_actions)
    buffer = flashbax.make_flat_buffer(
        replay_capacity, batch_size, batch_size, add_batch_size=num_envs
    )

    def train(key: jax.Array, learning_rate: float = 1e-3, tau: float = 0.01) -> Any:
        optimizer = optax.adam(learning_rate)

        def iteration(carry: Any, key: jax.Array) -> tuple[Any, jax.Array]:
            params, target, optimizer_state, replay, seen, state = carry
            chance_key, action_key, step_key, sample_key = jax.random.split(key, 4)
            action = jnp.where(
                jax.random.uniform(chance_key, (num_envs,)) < 0.1,
                jax.random.randint(action_key, (num_envs,), 0, env.num_actions),
                network.apply(params, seen).argmax(axis=-1),
            )
            after, state, reward, terminated, truncated, _ = jax.vmap(env.step, (0, 0, 0, None))(
                jax.random.split(step_key, num_envs), state, action, env_params
            )
            done = terminated | truncated
            replay = buffer.add(
                replay, {"seen": seen, "action": action, "reward": reward, "done": done}
            )
            pair = buffer.sample(replay, sample_key).experience
            future = network.apply(target, pair.second["seen"]).max(axis=-1)
            targets = pair.first["reward"] + 0.99 * ~pair.first["done"] * future

            def td_loss(params: Any) -> jax.Array:
                values = network.apply(params, pair.first["seen"])
                taken = jnp.take_along_axis(values, pair.first["action"][:, None], axis=1)[:, 0]
                return optax.l2_loss(taken, targets).mean()

            loss, gradients = jax.value_and_grad(td_loss)(params)
            changes, optimizer_state = optimizer.update(gradients, optimizer_state)
            params = optax.apply_updates(params, changes)
            target = optax.incremental_update(params, target, tau)
            return (params, target, optimizer_state, replay, after, state), loss

        reset_key, init_key, key = jax.random.split(key, 3)
        seen, state = jax.vmap(env.reset, (0, None))(
            jax.random.split(reset_key, num_envs), env_params
        )
        params = network.init(init_key, seen)
        replay = buffer.init({"seen": seen[0], "action": 0, "reward": 0.0, "done": False})
        start = (params, params, optimizer.init(params), replay, seen, state)
        end, losses = jax.lax.scan(iteration, start, jax.random.split(key, total_steps // num_envs))
        return end[0], losses

    return train


def timed(
    function: Callable[..., Any],
    repeats: int,
    seeds: int = 1,
    sharded: bool = False,
    grid: dict[str, list[float]] | None = None,
) -> Any:
    """`grid` gives further arguments, in order, and every seed runs at each of its points."""
    arguments = [jax.random.key(0)]
    if seeds > 1:
        points = itertools.product(range(seeds), *(grid or {}).values())
        numbers, *settings = map(jnp.array, zip(*points, strict=True))
        function, arguments = jax.vmap(function), [jax.vmap(jax.random.key)(numbers), *settings]
    if sharded:
        mesh, each = jax.sharding.Mesh(jax.devices(), "seeds"), jax.P("seeds")
        function = jax.shard_map(
            function, mesh=mesh, in_specs=each, out_specs=each, check_vma=False
        )
    began = time.perf_counter()
    program = jax.jit(function).lower(*arguments).compile()
    compile_seconds, seconds = time.perf_counter() - began, []
    for _ in range(repeats):
        began = time.perf_counter()
        jax.block_until_ready(program(*arguments))
        seconds.append(time.perf_counter() - began)
    return {"seconds": seconds, "compile_seconds": compile_seconds}


def main(name: str, work: dict[str, Any], **how: Any) -> Any:
    return timed({"environment": environment, "dqn": dqn}[name](**work), **how)


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))

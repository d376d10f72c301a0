"""The loops that people write by hand with gymnax, flashbax and Flax. Prints times as JSON."""

import itertools
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import fastest
import flashbax
import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import optax

_SHARDS = "shards"  # of one seed, each with its part of the environments and the batch
_DIVIDED = ("copies", "total_steps", "num_envs", "batch_size", "replay_capacity")


class Network(nn.Module):
    hidden: Sequence[int]
    outputs: int
    conv: Sequence[Sequence[int]] = ()

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for filters, size, stride in self.conv:
            x = nn.relu(nn.Conv(filters, (size, size), stride, "VALID")(x))
        x = x.reshape(len(x), -1)
        for width in self.hidden:
            x = nn.relu(nn.Dense(width)(x))
        return nn.Dense(self.outputs)(x)


class Learner(NamedTuple):
    params: Any
    target: Any
    optimizer_state: Any

    @classmethod
    def of(cls, params: Any) -> "Learner":
        return cls(params, params, optax.adam(0).init(params))

    def descend(
        self, loss: Callable[[Any], jax.Array], learning_rate: float, tau: float
    ) -> "Learner":
        gradient = jax.grad(loss)(self.params)
        if _is_a_shard():
            gradient = jax.lax.pmean(gradient, _SHARDS)
        changes, state = optax.adam(learning_rate).update(gradient, self.optimizer_state)
        params = optax.apply_updates(self.params, changes)
        return Learner(params, optax.incremental_update(params, self.target, tau), state)


def _is_a_shard() -> bool:
    return _SHARDS in jax.sharding.get_abstract_mesh().axis_names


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


def off_policy(
    name: str,
    key: jax.Array,
    init: Callable[..., Any],
    behave: Callable[..., jax.Array],
    update: Callable[..., Any],
    *,
    total_steps: int,
    num_envs: int,
    batch_size: int,
    replay_capacity: int,
) -> Any:
    """One update a vector step, from one-step samples."""
    env, params = gymnax.make(name)
    buffer = flashbax.make_flat_buffer(
        replay_capacity, batch_size, batch_size, add_batch_size=num_envs
    )

    def iteration(carry: Any, key: jax.Array) -> tuple[Any, None]:
        learner, replay, seen, state = carry
        action_key, step_key, sample_key = jax.random.split(key, 3)
        action = behave(action_key, learner, seen)
        after, state, reward, terminated, truncated, _ = jax.vmap(env.step, (0, 0, 0, None))(
            jax.random.split(step_key, num_envs), state, action, params
        )
        step = {"seen": seen, "action": action, "reward": reward, "done": terminated | truncated}
        replay = buffer.add(replay, step)
        pair = buffer.sample(replay, sample_key).experience
        return (update(learner, pair.first, pair.second["seen"]), replay, after, state), None

    reset_key, key = jax.random.split(key)
    # Shards start from the same weights.
    init_key = jax.random.key(0) if _is_a_shard() else jax.random.fold_in(key, 1)
    seen, state = jax.vmap(env.reset, (0, None))(jax.random.split(reset_key, num_envs), params)
    learner = init(init_key, seen)
    example = {
        "seen": seen[0],
        "action": behave(key, learner, seen)[0],
        "reward": 0.0,
        "done": False,
    }
    start = (learner, buffer.init(example), seen, state)
    return jax.lax.scan(iteration, start, jax.random.split(key, total_steps // num_envs))[0][0]


def dqn(
    hidden: list[int], conv: Any = (), name: str = "CartPole-v1", **sizes: int
) -> Callable[..., Any]:
    actions = gymnax.make(name)[0].num_actions
    network = Network(hidden, actions, conv)

    def behave(key: jax.Array, learner: Learner, seen: jax.Array) -> jax.Array:
        chance_key, action_key = jax.random.split(key)
        return jnp.where(
            jax.random.uniform(chance_key, (len(seen),)) < 0.1,
            jax.random.randint(action_key, (len(seen),), 0, actions),
            network.apply(learner.params, seen).argmax(axis=-1),
        )

    def train(key: jax.Array, learning_rate: float = 1e-3, tau: float = 0.01) -> Any:
        def update(learner: Learner, step: Any, after: jax.Array) -> Learner:
            future = network.apply(learner.target, after).max(axis=-1)
            targets = step["reward"] + 0.99 * ~step["done"] * future

            def td_loss(params: Any) -> jax.Array:
                values = network.apply(params, step["seen"])
                taken = jnp.take_along_axis(values, step["action"][:, None], axis=1)[:, 0]
                return optax.l2_loss(taken, targets).mean()

            return learner.descend(td_loss, learning_rate, tau)

        return off_policy(
            name, key, lambda *x: Learner.of(network.init(*x)), behave, update, **sizes
        )

    return train


def ddpg(hidden: list[int], **sizes: int) -> Callable[..., Any]:
    network = Network(hidden, 1)

    def act(params: Any, seen: jax.Array) -> jax.Array:
        return 2 * jnp.tanh(network.apply(params, seen))

    def value(params: Any, seen: jax.Array, action: jax.Array) -> jax.Array:
        return network.apply(params, jnp.hstack([seen, action]))[:, 0]

    def init(key: jax.Array, seen: jax.Array) -> tuple[Learner, ...]:
        inputs = zip(jax.random.split(key), (seen, jnp.hstack([seen, seen[:, :1]])), strict=True)
        return tuple(Learner.of(network.init(*each)) for each in inputs)

    def behave(key: jax.Array, learners: Any, seen: jax.Array) -> jax.Array:
        noise = 0.2 * jax.random.normal(key, (len(seen), 1))
        return jnp.clip(act(learners[0].params, seen) + noise, -2, 2)

    def update(learners: Any, step: Any, after: jax.Array) -> tuple[Learner, Learner]:
        (actor, critic), seen = learners, step["seen"]
        future = value(critic.target, after, act(actor.target, after))
        targets = step["reward"] + 0.99 * ~step["done"] * future
        critic = critic.descend(
            lambda p: jnp.mean((value(p, seen, step["action"]) - targets) ** 2), 1e-3, 0.01
        )
        return actor.descend(
            lambda p: -value(critic.params, seen, act(p, seen)).mean(), 1e-3, 0.01
        ), critic

    return lambda key: off_policy("Pendulum-v1", key, init, behave, update, **sizes)


def main(
    name: str,
    work: dict[str, Any],
    repeats: int,
    seeds: int = 1,
    sharded: bool = False,
    grid: dict[str, list[float]] | None = None,
    hlo: str | None = None,
) -> Any:
    """`grid` gives further arguments, in order, and every seed runs at each of its points."""
    shards = jax.device_count() if sharded and seeds == 1 else 1
    work = {key: x // shards if key in _DIVIDED else x for key, x in work.items()}
    alone = {"environment": environment, "dqn": dqn, "ddpg": ddpg}[name](**work)
    function, arguments = alone, [jax.random.key(0)]
    if seeds > 1:
        points = itertools.product(range(seeds), *(grid or {}).values())
        numbers, *settings = map(jnp.array, zip(*points, strict=True))
        function, arguments = jax.vmap(alone), [jax.vmap(jax.random.key)(numbers), *settings]
    elif sharded:
        arguments = [jax.random.split(arguments[0], shards)]

        def function(keys: jax.Array) -> Any:
            return jax.tree.map(lambda x: x[None], alone(keys[0]))

    if sharded:
        axis = "seeds" if seeds > 1 else _SHARDS
        mesh, each = jax.sharding.Mesh(jax.devices(), axis), jax.P(axis)
        function = jax.shard_map(
            function, mesh=mesh, in_specs=each, out_specs=each, check_vma=False
        )
    program, options, compile_seconds = fastest.compiled(jax.jit(function), *arguments)
    if hlo:
        Path(hlo).write_text(program.as_text(), "utf-8")
    seconds = fastest.seconds(program, repeats, arguments)
    return {"seconds": seconds, "compile_seconds": compile_seconds, "options": options}


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))

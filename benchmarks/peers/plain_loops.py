"""The loops that people write by hand with gymnax, flashbax and Flax. Prints times as JSON."""

import json
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import flashbax
import gymnax
import jax
import jax.numpy as jnp
import optax
from fastest import Loop, timed
from loop_parts import Envs, Network, epsilon_greedy, scorer, shard_mean, weights_key
from on_policy_loops import ppo, pqn

_DIVIDED = ("copies", "total_steps", "num_envs", "batch_size", "replay_capacity")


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
        return self.step(jax.grad(loss)(self.params), learning_rate, tau)

    def step(self, gradient: Any, learning_rate: float, tau: float) -> "Learner":
        gradient = shard_mean(gradient)
        changes, state = optax.adam(learning_rate).update(gradient, self.optimizer_state)
        params = optax.apply_updates(self.params, changes)
        return Learner(params, optax.incremental_update(params, self.target, tau), state)


def environment(copies: int, steps: int) -> Loop:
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

    return Loop(play)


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
    envs = Envs(name, num_envs)
    buffer = flashbax.make_flat_buffer(
        replay_capacity, batch_size, batch_size, add_batch_size=num_envs
    )

    def iteration(carry: Any, key: jax.Array) -> tuple[Any, None]:
        learner, replay, seen, state = carry
        action_key, step_key, sample_key = jax.random.split(key, 3)
        action = behave(action_key, learner, seen)
        after, state, reward, done = envs.step(step_key, state, action)
        step = {"seen": seen, "action": action, "reward": reward, "done": done}
        replay = buffer.add(replay, step)
        pair = buffer.sample(replay, sample_key).experience
        learner = update(jax.random.fold_in(key, 3), learner, pair.first, pair.second["seen"])
        return (learner, replay, after, state), None

    reset_key, key = jax.random.split(key)
    seen, state = envs.reset(reset_key)
    learner = init(weights_key(key), seen)
    example = {
        "seen": seen[0],
        "action": behave(key, learner, seen)[0],
        "reward": 0.0,
        "done": False,
    }
    start = (learner, buffer.init(example), seen, state)
    return jax.lax.scan(iteration, start, jax.random.split(key, total_steps // num_envs))[0][0]


def dqn(hidden: list[int], conv: Any = (), name: str = "CartPole-v1", **sizes: int) -> Loop:
    network = Network(hidden, gymnax.make(name)[0].num_actions, conv)

    def behave(key: jax.Array, learner: Learner, seen: jax.Array) -> jax.Array:
        return epsilon_greedy(key, network.apply(learner.params, seen), 0.1)

    def train(key: jax.Array, learning_rate: float = 1e-3, tau: float = 0.01) -> Any:
        def update(_: jax.Array, learner: Learner, step: Any, after: jax.Array) -> Learner:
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

    return Loop(train)


def ddpg(hidden: list[int], **sizes: int) -> Loop:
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

    def update(_: jax.Array, learners: Any, step: Any, after: jax.Array) -> tuple[Learner, Learner]:
        (actor, critic), seen = learners, step["seen"]
        future = value(critic.target, after, act(actor.target, after))
        targets = step["reward"] + 0.99 * ~step["done"] * future
        critic = critic.descend(
            lambda p: jnp.mean((value(p, seen, step["action"]) - targets) ** 2), 1e-3, 0.01
        )
        return actor.descend(
            lambda p: -value(critic.params, seen, act(p, seen)).mean(), 1e-3, 0.01
        ), critic

    return Loop(lambda key: off_policy("Pendulum-v1", key, init, behave, update, **sizes))


def sac(hidden: list[int], **sizes: int) -> Loop:
    policy, critic = Network(hidden, 2), Network(hidden, 1)
    gamma, rate, tau, target_entropy = 0.97, 5e-3, 0.1, -1

    def draw(key: jax.Array, params: Any, seen: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, log_std = jnp.split(policy.apply(params, seen), 2, axis=1)
        log_std, noise = log_std.clip(-5, 2), jax.random.normal(key, mean.shape)
        drawn = mean + jnp.exp(log_std) * noise
        log_slope = 2 * (math.log(2) - drawn - jax.nn.softplus(-2 * drawn))
        log_density = -(noise**2 + math.log(2 * math.pi)) / 2 - log_std - log_slope
        return 2 * jnp.tanh(drawn), log_density.sum(axis=1)

    def values(params: Any, seen: jax.Array, action: jax.Array) -> jax.Array:
        return jnp.stack([critic.apply(each, jnp.hstack([seen, action]))[:, 0] for each in params])

    def init(key: jax.Array, seen: jax.Array) -> tuple[Learner, ...]:
        actor_key, *keys = jax.random.split(key, 3)
        critics = [critic.init(each, jnp.hstack([seen, seen[:, :1]])) for each in keys]
        return tuple(map(Learner.of, (policy.init(actor_key, seen), critics, jnp.zeros(()))))

    def behave(key: jax.Array, learners: Any, seen: jax.Array) -> jax.Array:
        return draw(key, learners[0].params, seen)[0]

    def update(key: jax.Array, learners: Any, step: Any, after: jax.Array) -> tuple[Learner, ...]:
        (actor, critics, log_temperature), seen = learners, step["seen"]
        temperature, (now_key, next_key) = jnp.exp(log_temperature.params), jax.random.split(key)
        action, log_density = draw(next_key, actor.params, after)
        future = values(critics.target, after, action).min(axis=0) - temperature * log_density
        targets = step["reward"] + gamma * ~step["done"] * future
        critics = critics.descend(
            lambda p: jnp.mean((values(p, seen, step["action"]) - targets) ** 2), rate, tau
        )

        def actor_loss(params: Any) -> tuple[jax.Array, jax.Array]:
            action, log_density = draw(now_key, params, seen)
            value = values(critics.params, seen, action).min(axis=0)
            return jnp.mean(temperature * log_density - value), -log_density.mean()

        gradient, entropy = jax.grad(actor_loss, has_aux=True)(actor.params)
        log_temperature = log_temperature.step(entropy - target_entropy, rate, tau)
        return actor.step(gradient, rate, tau), critics, log_temperature

    def train(key: jax.Array) -> Any:
        """Only the actor's weights, so that XLA drops the targets that nothing reads."""
        return off_policy("Pendulum-v1", key, init, behave, update, **sizes)[0].params

    def act(params: Any, seen: jax.Array) -> jax.Array:
        return 2 * jnp.tanh(policy.apply(params, seen)[:, :1])

    return Loop(train, scorer("Pendulum-v1", act))


def main(name: str, work: dict[str, Any], **how: Any) -> Any:
    loops = {loop.__name__: loop for loop in (environment, dqn, ddpg, sac, ppo, pqn)}

    def loop_for(shards: int) -> Loop:
        return loops[name](
            **{key: x // shards if key in _DIVIDED else x for key, x in work.items()}
        )

    return timed(loop_for, **how)


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))

"""PPO and PQN on CartPole, each as one scan in the manner of PureJaxRL (Lu et al. 2022)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from fastest import Loop
from loop_parts import Envs, Network, epsilon_greedy, scorer, shard_mean, weights_key

_NAME, _ACTIONS = "CartPole-v1", 2
_GAMMA, _LAMBDA, _CLIP = 0.99, 0.95, 0.2


class Step(NamedTuple):
    seen: jax.Array
    action: jax.Array
    value: jax.Array
    log_chance: jax.Array | None


def on_policy(
    key: jax.Array,
    init: Callable[..., Any],
    behave: Callable[..., Step],
    loss: Callable[[Any, Step, jax.Array], jax.Array],
    *,
    total_steps: int,
    num_envs: int,
    rollout_steps: int,
    epochs: int,
    minibatches: int,
) -> Any:
    """Both learn from λ-returns, of which GAE's advantage is the excess over the value."""
    envs = Envs(_NAME, num_envs)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(1e-3))

    def update(learner: Any, minibatch: Any) -> tuple[Any, None]:
        params, moments = learner
        changes, moments = optimizer.update(shard_mean(jax.grad(loss)(params, *minibatch)), moments)
        return (optax.apply_updates(params, changes), moments), None

    def step_back(later: Any, step: Any) -> tuple[Any, jax.Array]:
        (target, next_value), (value, reward, done) = later, step
        target = reward + _GAMMA * ~done * (next_value + _LAMBDA * (target - next_value))
        return (target, value), target

    def iteration(carry: Any, key: jax.Array) -> tuple[Any, None]:
        (learner, playing), (act_key, learn_key) = carry, jax.random.split(key)

        def vector_step(playing: Any, key: jax.Array) -> tuple[Any, Any]:
            (seen, state), (action_key, step_key) = playing, jax.random.split(key)
            step = behave(action_key, learner[0], seen)
            seen, state, reward, done = envs.step(step_key, state, step.action)
            return (seen, state), (step, reward, done)

        keys = jax.random.split(act_key, rollout_steps)
        playing, (steps, rewards, dones) = jax.lax.scan(vector_step, playing, keys)
        last = behave(act_key, learner[0], playing[0]).value
        _, targets = jax.lax.scan(
            step_back, (last, last), (steps.value, rewards, dones), reverse=True
        )
        samples = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (steps, targets))

        def epoch(learner: Any, key: jax.Array) -> tuple[Any, None]:
            order = jax.random.permutation(key, targets.size).reshape(minibatches, -1)
            return jax.lax.scan(update, learner, jax.tree.map(lambda x: x[order], samples))

        learner, _ = jax.lax.scan(epoch, learner, jax.random.split(learn_key, epochs))
        return (learner, playing), None

    reset_key, key = jax.random.split(key)
    playing = envs.reset(reset_key)
    params = init(weights_key(key), playing[0])
    keys = jax.random.split(key, total_steps // (num_envs * rollout_steps))
    return jax.lax.scan(iteration, ((params, optimizer.init(params)), playing), keys)[0][0][0]


def _taken(values: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.take_along_axis(values, action[:, None], axis=1)[:, 0]


def ppo(hidden: list[int], **sizes: int) -> Loop:
    actor, critic = Network(hidden, _ACTIONS), Network(hidden, 1)

    def init(key: jax.Array, seen: jax.Array) -> Any:
        actor_key, critic_key = jax.random.split(key)
        return actor.init(actor_key, seen), critic.init(critic_key, seen)

    def forward(params: Any, seen: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.nn.log_softmax(actor.apply(params[0], seen)), critic.apply(params[1], seen)[:, 0]

    def behave(key: jax.Array, params: Any, seen: jax.Array) -> Step:
        log_chances, value = forward(params, seen)
        action = jax.random.categorical(key, log_chances)
        return Step(seen, action, value, _taken(log_chances, action))

    def loss(params: Any, step: Step, targets: jax.Array) -> jax.Array:
        log_chances, value = forward(params, step.seen)
        advantage = targets - step.value
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        ratio = jnp.exp(_taken(log_chances, step.action) - step.log_chance)
        gain = jnp.minimum(ratio * advantage, ratio.clip(1 - _CLIP, 1 + _CLIP) * advantage)
        held = value.clip(step.value - _CLIP, step.value + _CLIP)
        error = jnp.maximum(optax.l2_loss(value, targets), optax.l2_loss(held, targets))
        entropy = -(jnp.exp(log_chances) * log_chances).sum(axis=1)
        return jnp.mean(0.5 * error - gain - 0.01 * entropy)

    score = scorer(_NAME, lambda params, seen: forward(params, seen)[0].argmax(axis=1))
    return Loop(lambda key: on_policy(key, init, behave, loss, **sizes), score)


def pqn(hidden: list[int], **sizes: int) -> Loop:
    network = Network(hidden, _ACTIONS, layer_norm=True)

    def behave(key: jax.Array, params: Any, seen: jax.Array) -> Step:
        values = network.apply(params, seen)
        return Step(seen, epsilon_greedy(key, values, 0.2), values.max(axis=1), None)

    def loss(params: Any, step: Step, targets: jax.Array) -> jax.Array:
        return optax.l2_loss(_taken(network.apply(params, step.seen), step.action), targets).mean()

    score = scorer(_NAME, lambda params, seen: network.apply(params, seen).argmax(axis=1))
    return Loop(lambda key: on_policy(key, network.init, behave, loss, **sizes), score)

"""Proximal policy optimisation (Schulman et al. 2017), with generalised advantage estimation."""

import functools
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import pydantic

from jaxrl.agents.agent import Agent, Clock
from jaxrl.learning import distributions, epochs, losses, optimizer, rollouts, schedules
from jaxrl.learning.epochs import Learner
from jaxrl.learning.loops import Metrics
from jaxrl.learning.rollouts import RewardScale
from jaxrl.learning.trunk import Trunk, TrunkParams, TrunkSettings
from jaxrl.networks.custom import checked_parameters
from jaxrl.networks.inputs import Normaliser
from jaxrl_envs import Batch, Env, UsageError, count, fixed, group, number
from jaxrl_envs.history import History, history
from jaxrl_envs.numbering import MAX_ACTIONS

_OUTPUT_LIMIT = 0.01  # of the last layers at the start, so that all actions are about as likely


class Network(NamedTuple):
    trunk: TrunkParams
    heads: tuple[Any, ...]  # the actor and the critic, or one that is both
    log_std: jax.Array | None  # of continuous actions


class Policy(NamedTuple):
    """The critic, and the scale that it counts in, are here only for `init_from`."""

    network: Network
    normaliser: Normaliser | None
    reward_scale: RewardScale


class State(NamedTuple):
    learner: Learner
    normaliser: Normaliser | None
    reward_scale: RewardScale
    reward_sums: jax.Array  # [num_envs] discounted, of the episodes under way
    memory: jax.Array | None  # [num_envs, recurrent]


class Choice(NamedTuple):
    """What the policy that acted knew of a step."""

    draw: jax.Array
    legal: jax.Array | None
    log_chance: jax.Array
    value: jax.Array


class PolicyOptimizerSettings(optimizer.OptimizerSettings):
    max_grad_norm: float = number(0.5, "Longer gradients are shortened; 0 leaves them.", ge=0)


class PPO(Agent):
    """Proximal policy optimisation, for any actions; it can have a memory."""

    num_envs: int = count(128, "Environments stepped together.")
    rollout_steps: int = count(32, "Vector steps in an iteration.")
    optimizing: PolicyOptimizerSettings = group()
    passes: epochs.EpochSettings = group()
    architecture: TrunkSettings = group()

    gae_lambda: float = number(0.95, "λ: 0 bootstraps at once, 1 at the rollout's end.", ge=0, le=1)
    clip: float = number(0.2, "No gain counts beyond this change in an action's chance.", gt=0)
    value_clip: float = number(0.0, "Likewise for the change in a value; 0 is none.", ge=0)
    value_weight: float = number(0.5, "The weight of the critic's loss.", ge=0)
    entropy_weight: float = number(0.003, "The weight of the policy's entropy.", ge=0)
    normalize_advantages: bool = fixed(True, "By their mean and variance in each rollout.")
    normalize_rewards: bool = fixed(True, "By the running spread of their discounted sums.")
    initial_std: float = number(
        0.0,
        "Of continuous actions, whose half-range is 1; 0 is 2 / √(their number). With init_from, "
        "the stored one is kept.",
        ge=0,
    )
    shared_network: bool = fixed(False, "One MLP gives both the policy and the value.")

    history: History = pydantic.Field(default=History(), exclude=True)

    takes_legal_actions: ClassVar[bool] = True

    def init(self, key: jax.Array) -> State:
        trunk_key, *keys = jax.random.split(key, 3)
        trunk, example = self.trunk.init(trunk_key)
        heads = tuple(
            checked_parameters(self.head(outputs), outputs, key, example)
            for outputs, key in zip(self.head_outputs, keys, strict=False)
        )
        network = Network(trunk, heads, self.action_distribution.init(self.initial_std))
        return State(
            Learner.of(self.optimizing, network),
            self.trunk.extractor.init_normaliser(),
            RewardScale.init(),
            jnp.zeros(self.num_envs, jnp.float32),
            self.trunk.blank_memory(self.num_envs),
        )

    def step(
        self, key: jax.Array, state: State, envs: Batch, clock: Clock
    ) -> tuple[State, Batch, Metrics]:
        act_key, learn_key = jax.random.split(key)
        policy = self.policy(state)
        behave = functools.partial(self.explore, policy)
        envs, rollout, memory, (chosen, memories) = self.collect(
            act_key, envs, behave, state.memory
        )

        scale, under_way = state.reward_scale, state.reward_sums
        if self.normalize_rewards:
            sums, under_way = rollouts.discounted_sums(rollout, under_way, self.gamma)
            scale = scale.update(sums, clock.mean)
            rollout = rollout._replace(reward=scale.apply(rollout.reward))
        following = rollouts.next_values(
            chosen.value,
            rollout.truncated,
            self.history.truncation_gap,
            lambda outcome: self.read(policy, self.perceive(policy, *outcome)[0])[1],
            (memories, rollout.next_observation),
        )
        targets = rollouts.lambda_returns(rollout, following, self.gamma, self.gae_lambda)
        advantages = targets - chosen.value
        if self.normalize_advantages:
            advantages = rollouts.standardised(advantages, clock.mean)

        # It learns under the normaliser that it will act with, so clipping covers that change too.
        normaliser = self.trunk.extractor.track(state.normaliser, rollout.observation, clock.mean)
        learner, metrics = epochs.learn(
            learn_key,
            self.passes,
            self.optimizing,
            schedules.learning_rate(self.optimizing, clock.progress),
            functools.partial(self.trunk.gradient, self.loss),
            state.learner,
            self.trunk.samples(normaliser, state.memory, rollout, (chosen, advantages, targets)),
            clock.mean,
        )
        return State(learner, normaliser, scale, under_way, memory), envs, metrics

    def explore(
        self, policy: Policy, key: jax.Array, memory: Any, observations: Any, legal: Any = None
    ) -> tuple[jax.Array, Any, tuple[Choice, Any]]:
        percepts, memory = self.perceive(policy, memory, observations)
        outputs, value = self.read(policy, percepts)
        given = outputs, policy.network.log_std, legal
        draw = self.action_distribution.draw(key, *given)
        log_chance, _ = self.action_distribution.log_chance_and_entropy(*given, draw)
        action = self.action_distribution.action(draw, legal)
        return action, memory, (Choice(draw, legal, log_chance, value), memory)

    def loss(
        self, network: Network, features: Any, labels: tuple[Choice, jax.Array, jax.Array]
    ) -> tuple[jax.Array, Metrics]:
        (then, advantages, targets), (outputs, values) = labels, self.forward(network, features)
        log_chance, entropy = self.action_distribution.log_chance_and_entropy(
            outputs, network.log_std, then.legal, then.draw
        )
        log_ratio = log_chance - then.log_chance
        of_policy = losses.clipped_surrogate(log_ratio, advantages, self.clip)
        of_value = losses.clipped_value_loss(values, then.value, targets, self.value_clip)
        each = {
            "loss": of_policy + self.value_weight * of_value - self.entropy_weight * entropy,
            "value_loss": of_value,
            "entropy": entropy,
            "kl": jnp.exp(log_ratio) - 1 - log_ratio,  # Schulman's estimate, never negative
            "clip_fraction": jnp.float32(abs(jnp.exp(log_ratio) - 1) > self.clip),
        }
        means = jnp.stack([*each.values()]).mean(axis=1)
        return each["loss"].mean(), dict(zip(each, means, strict=True))

    def forward(self, network: Network, features: Any) -> tuple[jax.Array, jax.Array]:
        """The distribution's outputs, and the values."""
        results = [
            jnp.asarray(self.head(outputs).apply({"params": params}, features), jnp.float32)
            for outputs, params in zip(self.head_outputs, network.heads, strict=True)
        ]
        return results[0][:, : self.action_distribution.outputs], results[-1][:, -1]

    # The policy

    def perceive(self, policy: Policy, memory: Any, observations: Any) -> tuple[Any, Any]:
        return self.trunk.perceive(policy.network.trunk, policy.normaliser, memory, observations)

    def read(self, policy: Policy, percepts: Any) -> tuple[jax.Array, jax.Array]:
        heads = functools.partial(self.forward, policy.network)
        return self.trunk.read(heads, policy.network.trunk, policy.normaliser, percepts)

    def act(self, policy: Policy, observations: Any) -> jax.Array:
        outputs, _ = self.read(policy, observations)
        return self.action_distribution.action(self.action_distribution.likeliest(outputs))

    def action_preferences(self, policy: Policy, observations: Any) -> jax.Array | None:
        return self.action_distribution.preferences(self.read(policy, observations)[0])

    def policy(self, state: State) -> Policy:
        return Policy(state.learner.params.unpack(), state.normaliser, state.reward_scale)

    def with_policy(self, state: State, policy: Policy) -> State:
        learner, (_, normaliser, scale) = Learner.of(self.optimizing, policy.network), policy
        return state._replace(learner=learner, normaliser=normaliser, reward_scale=scale)

    def break_off(self, state: State, iteration: jax.Array) -> State:
        memory = self.trunk.blank_memory(self.num_envs)
        return state._replace(reward_sums=jnp.zeros_like(state.reward_sums), memory=memory)

    # Its parts and sizes

    @property
    def trunk(self) -> Trunk:
        return Trunk(self.architecture, self.observation_space)

    @property
    def action_distribution(self) -> Any:
        return distributions.over(self.action_space)

    @property
    def head_outputs(self) -> tuple[int, ...]:
        outputs = self.action_distribution.outputs
        return (outputs + 1,) if self.shared_network else (outputs, 1)

    def head(self, outputs: int) -> nn.Module:
        return self.trunk.head(outputs, _OUTPUT_LIMIT)

    @property
    def memory_size(self) -> int:
        return self.architecture.recurrent

    @property
    def updates_per_iteration(self) -> int:
        return self.passes.epochs * self.passes.minibatches

    def for_env(self, env: Env) -> Self:
        return super().for_env(env).replace(history=history(env, with_gap=True))

    def check(self, env: Env) -> None:
        if self.legal_actions_vary:
            self.require_discrete_actions(env)
        if self.normalize_advantages and self.steps_per_iteration == 1:
            raise UsageError("A lone advantage normalises to 0. Raise num_envs or rollout_steps.")
        if (outputs := self.action_distribution.outputs) > MAX_ACTIONS:
            raise UsageError(
                f"{type(env.unwrapped).__name__}'s actions would take {outputs:,} outputs, and the "
                f"limit is {MAX_ACTIONS:,}."
            )
        super().check(env)
        self.require_one_return(env)
        self.trunk.extractor.check(self.history)

    def shard(self, shards: int) -> Self:
        epochs.require_equal_minibatches(each := super().shard(shards))
        return each

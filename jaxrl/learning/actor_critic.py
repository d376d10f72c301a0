"""What DDPG and SAC share: an actor's and its critics' weights, and how the critics learn.

A critic's *outputs* are [batch, 1] of values, or [batch, atoms] for a distribution of returns.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax
from jax.typing import ArrayLike

from jaxrl.learning import categorical, losses, optimizer, returns, tiles
from jaxrl.learning.loops import Metrics
from jaxrl.learning.packing import Packed
from jaxrl.learning.updates import Update
from jaxrl.networks.actor_critic import Head, Heads
from jaxrl.networks.dictionaries import Extractor
from jaxrl.networks.inputs import Normaliser
from jaxrl.networks.mlp import Mean
from jaxrl.replay import Sample
from jaxrl.replay.table import Columns
from jaxrl_envs import number

Extras = tuple[Any, Metrics]  # batch normalisation's next statistics, and the metrics
Gradient = Callable[["Learner", Any], tuple[Any, Extras]]


class CriticOptimizerSettings(optimizer.OptimizerSettings):
    learning_rate: float = number(5e-3, "The critics' learning rate at the start.", ge=0)


class Networks(NamedTuple):
    torso: Any  # for images; the critics train it, and the actor reads it too
    actor: Head
    critics: tuple[Head, ...]


class Weights(NamedTuple):
    """`Networks`, packed for their two optimisers."""

    actor: Packed
    critics: Packed  # the torso's too
    actor_statistics: Any
    critic_statistics: tuple[Any, ...]

    def unpack(self) -> Networks:
        torso, critics = self.critics.unpack()
        actor = Head(self.actor.unpack(), self.actor_statistics)
        return Networks(torso, actor, tuple(map(Head, critics, self.critic_statistics)))


class Learner(NamedTuple):
    online: Weights
    target: Weights | None
    actor_optimizer: Any
    critic_optimizer: Any
    temperature: Any = None  # only SAC has one


class State(NamedTuple):
    learner: Learner
    normaliser: Normaliser | None
    replay: Columns
    explorer: jax.Array  # [num_envs, action_size] each environment's noise


@dataclasses.dataclass(frozen=True)
class ActorCritic:
    """The networks' shapes and optimiser, and what can be done with their weights."""

    extractor: Extractor
    heads: Heads
    optimizing: optimizer.OptimizerSettings
    distribution: categorical.CategoricalSettings

    @property
    def support(self) -> jax.Array:
        return categorical.support(self.distribution)

    def init(self, key: jax.Array, critics: int) -> Networks:
        torso_key, actor_key, *critic_keys = jax.random.split(key, 2 + critics)
        torso, example = self.extractor.init(torso_key)
        each = tuple(self.heads.init_critic(key, example) for key in critic_keys)
        return Networks(torso, self.heads.init_actor(actor_key, example), each)

    def learner_of(self, networks: Networks, has_target: bool) -> Learner:
        torso, actor, critics = networks
        params, statistics = zip(*critics, strict=True)
        packed = [optimizer.pack(self.optimizing, x) for x in (actor.params, (torso, params))]
        online = Weights(packed[0], packed[1], actor.statistics, statistics)
        moments = (optimizer.init(self.optimizing, x) for x in packed)
        return Learner(online, online if has_target else None, *moments)

    def actor_outputs(self, networks: Networks, normaliser: Any, observations: Any) -> jax.Array:
        """For acting, so batch normalisation uses its running statistics."""

        def forward(normalised: jax.Array) -> jax.Array:
            features = self.extractor.apply(networks.torso, normalised)
            return self.heads.actor(networks.actor, features)[0]

        normalised = self.extractor.normalise(normaliser, observations)
        return tiles.each(forward, normalised, self.extractor.width)

    def values(self, outputs: jax.Array) -> jax.Array:
        """[critics, batch], from their outputs."""
        if not self.distribution.atoms:
            return outputs[..., 0]
        return categorical.expected_value(outputs, self.support)

    def targets(self, reward: jax.Array, discount: jax.Array, next_outputs: jax.Array) -> jax.Array:
        """For each sample, from the critic that expects the least (Fujimoto et al. 2018)."""
        values = self.values(next_outputs)
        if not self.distribution.atoms:
            return returns.td_target(reward, discount, values.min(axis=0))
        lowest = returns.of_lowest(values, next_outputs)
        return categorical.td_target(reward, discount, lowest, self.support)

    def critics_gradient(
        self, weights: Weights, batch: Sample, targets: jax.Array, shard_mean: Mean
    ) -> tuple[Any, Extras]:
        def td_loss(params: Any) -> tuple[jax.Array, Extras]:
            features = self.extractor.apply(params[0], batch.observation)
            critics = tuple(map(Head, params[1], weights.critic_statistics))
            actions = self.heads.to_unit(batch.action)
            outputs, statistics = self.heads.critics(critics, features, actions, shard_mean)
            values = self.values(outputs)
            if self.distribution.atoms:
                errors = categorical.cross_entropy(outputs, targets, self.support).sum(axis=0)
            else:
                errors = losses.critics_loss(values, targets)
            loss = losses.batch_mean(errors, batch.has_target)
            return loss, (statistics, {"loss": loss, "q_mean": values[0].mean()})

        return jax.grad(td_loss, has_aux=True)(weights.critics.unpack())

    def actor_update(self, gradient: Gradient, rate: jax.Array) -> Update:
        def apply(learner: Learner, gradient: Packed, extras: Extras) -> tuple[Learner, Metrics]:
            params, moments, _ = optimizer.step(self.optimizing, rate, *trained(learner), gradient)
            weights = learner.online._replace(actor=params, actor_statistics=extras[0])
            return learner._replace(online=weights, actor_optimizer=moments), extras[1]

        def trained(learner: Learner) -> tuple[Packed, Any]:
            return learner.online.actor, learner.actor_optimizer

        return Update(trained, gradient, apply)

    def critics_update(self, gradient: Gradient, rate: jax.Array, times: int) -> Update:
        def apply(learner: Learner, gradient: Packed, extras: Extras) -> tuple[Learner, Metrics]:
            params, moments, norm = optimizer.step(
                self.optimizing, rate, *trained(learner), gradient
            )
            weights = learner.online._replace(critics=params, critic_statistics=extras[0])
            learner = learner._replace(online=weights, critic_optimizer=moments)
            return learner, extras[1] | {"grad_norm": norm}

        def trained(learner: Learner) -> tuple[Packed, Any]:
            return learner.online.critics, learner.critic_optimizer

        return Update(trained, gradient, apply, times)


def move_targets(tau: ArrayLike, learner: Learner) -> Learner:
    online, target = learner.online, learner.target
    return learner._replace(target=target and optax.incremental_update(online, target, tau))


def require_whole_cycles(updates: int, policy_delay: int) -> None:
    if updates % policy_delay:
        raise ValueError(f"updates = {updates} is no multiple of policy_delay = {policy_delay}.")

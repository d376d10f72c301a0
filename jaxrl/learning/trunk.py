"""What the heads of an on-policy agent read: an observation's features, and any memory."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.learning import tiles
from jaxrl.networks.dictionaries import Extractor, extractor_for
from jaxrl.networks.extractor import NetworkSettings, product_type
from jaxrl.networks.gru import GRU
from jaxrl.networks.inputs import joined
from jaxrl.networks.mlp import MLP
from jaxrl_envs import Space, Transition, count


class TrunkSettings(NetworkSettings):
    recurrent: int = count(0, "The width of a GRU before the MLP; 0 is none.", ge=0, le=2**14)


class TrunkParams(NamedTuple):
    torso: Any
    gru: GRU | None


class Samples(NamedTuple):
    """Steps as [samples, ...]; or, with a GRU, whole rollouts as [samples, steps, ...]."""

    observation: Any  # normalised
    labels: Any  # all else that the loss needs of a step
    ended: jax.Array | None = None
    memory: jax.Array | None = None  # [samples, size] before the first step


@dataclasses.dataclass(frozen=True)
class Trunk:
    """With a GRU, the heads get its memory beside the features that it has just taken in."""

    settings: TrunkSettings
    space: Space

    @property
    def extractor(self) -> Extractor:
        return extractor_for(self.settings, self.space)

    def head(self, outputs: int, output_limit: float | None = None) -> nn.Module:
        shape = self.settings
        if callable(shape.network):
            return shape.network(outputs)
        products = product_type(shape.bfloat16)
        return MLP(
            shape.hidden, outputs, shape.layer_norm, output_limit=output_limit, products=products
        )

    def init(self, key: jax.Array) -> tuple[TrunkParams, Any]:
        """Its parameters, and an example of what the heads read."""
        torso_key, gru_key = jax.random.split(key)
        torso, features = self.extractor.init(torso_key)
        if not (size := self.settings.recurrent):
            return TrunkParams(torso, None), features
        gru = GRU.init(gru_key, joined(features).shape[1], size)
        return TrunkParams(torso, gru), joined((features, self.blank_memory(1)))

    def blank_memory(self, copies: int) -> jax.Array | None:
        size = self.settings.recurrent
        return jnp.zeros((copies, size), jnp.float32) if size else None

    # Acting

    def perceive(
        self, params: TrunkParams, normaliser: Any, memory: Any, observations: Any
    ) -> tuple[Any, Any]:
        """See `Agent.perceive`."""
        if params.gru is None:
            return observations, memory
        normalised = self.extractor.normalise(normaliser, observations)
        features = joined(self.extractor.apply(params.torso, normalised))
        memory = params.gru.step(memory, features)
        return joined((features, memory)), memory

    def read(
        self, heads: Callable[[Any], Any], params: TrunkParams, normaliser: Any, percepts: Any
    ) -> Any:
        """What `heads` make of the result of `perceive`."""
        if params.gru is not None:
            return heads(percepts)
        normalised = self.extractor.normalise(normaliser, percepts)
        return tiles.each(
            lambda x: heads(self.extractor.apply(params.torso, x)), normalised, self.extractor.width
        )

    # Learning

    def samples(self, normaliser: Any, memory: Any, rollout: Transition, labels: Any) -> Samples:
        """`labels` are [steps, num_envs, ...], and `memory` is from before the rollout."""
        steps = self.extractor.normalise(normaliser, rollout.observation), labels
        if memory is None:
            return Samples(*jax.tree.map(_merged, steps))
        ended = rollout.terminated | rollout.truncated
        return Samples(*jax.tree.map(_swapped, (*steps, ended)))._replace(memory=memory)

    def gradient(
        self, loss: Callable[[Any, Any, Any], tuple[jax.Array, Any]], network: Any, batch: Samples
    ) -> tuple[Any, Any]:
        """Of `loss(network, features, labels)`, with its extras. `network.trunk` is this one's."""

        def on(network: Any, batch: Samples) -> tuple[jax.Array, Any]:
            torso, gru = network.trunk
            if gru is None:
                return loss(network, self.extractor.apply(torso, batch.observation), batch.labels)
            seen, labels = jax.tree.map(lambda x: _merged(_swapped(x)), batch[:2])
            assert batch.ended is not None
            features, ended = joined(self.extractor.apply(torso, seen)), batch.ended.T
            memories = gru.along(batch.memory, features.reshape(*ended.shape, -1), ended)
            return loss(network, joined((features, _merged(memories))), labels)

        width = 0 if self.settings.recurrent else self.extractor.width
        return tiles.mean(lambda part: jax.grad(on, has_aux=True)(network, part), batch, width)


def _merged(x: jax.Array) -> jax.Array:
    return x.reshape(len(x) * x.shape[1], *x.shape[2:])


def _swapped(x: jax.Array) -> jax.Array:
    return x.swapaxes(0, 1)

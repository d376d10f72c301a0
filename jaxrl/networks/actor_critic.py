"""An actor and its critics, which work with actions from −1 to 1."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxrl.networks.custom import checked_parameters
from jaxrl.networks.extractor import NetworkSettings, product_type
from jaxrl.networks.inputs import joined
from jaxrl.networks.mlp import MLP, Mean
from jaxrl_envs import Box, Env, UsageError, count, fixed


class ActorCriticSettings(NetworkSettings):
    batch_norm: bool = fixed(False, "In the actor, and in the critics until the action joins.")
    action_layer: int = count(0, "The critics' hidden layer, from 0, that the action enters.", ge=0)
    output_init: float = fixed(3e-3, "Last layers start within ± this; others ±1/√fan-in.", gt=0)

    @pydantic.model_validator(mode="after")
    def _fits_its_layers(self) -> Self:
        if self.action_layer > len(self.hidden):
            raise ValueError(
                f"action_layer = {self.action_layer} is past the last layer of hidden."
            )
        if self.batch_norm and callable(self.network):
            raise ValueError("batch_norm applies only to network = mlp.")
        return self


def require_bounded_actions(env: Env) -> None:
    space, name = env.action_space, type(env.unwrapped).__name__
    if not isinstance(space, Box) or not np.issubdtype(space.dtype, np.floating):
        raise UsageError(
            f"This algorithm needs continuous actions, but those of {name} are discrete. Try dqn."
        )
    if not np.isfinite(space.bounds()).all():
        raise UsageError(f"This algorithm needs bounds on the actions, but {name} has {space}.")


class Head(NamedTuple):
    params: Any
    statistics: Any  # batch normalisation's running ones


@dataclasses.dataclass(frozen=True)
class Heads:
    """With `training`, batch normalisation uses the batch's statistics, and gives running ones."""

    settings: ActorCriticSettings
    actions: Box
    atoms: int = 0  # a critic gives this many outputs, or else one
    is_gaussian: bool = False  # the actor gives two numbers for each part of an action

    @property
    def action_size(self) -> int:
        return math.prod(self.actions.shape)

    def init_actor(self, key: jax.Array, features: jax.Array) -> Head:
        return self._init(key, features, None)

    def init_critic(self, key: jax.Array, features: jax.Array) -> Head:
        return self._init(key, features, jnp.zeros((1, self.action_size), jnp.float32))

    def actor(
        self, head: Head, features: jax.Array, training: Mean | None = None
    ) -> tuple[jax.Array, Any]:
        """[batch, outputs], before the tanh; and the statistics."""
        return self._apply(head, features, None, training)

    def critics(
        self, heads: tuple[Head, ...], features: jax.Array, actions: jax.Array, training: Mean
    ) -> tuple[jax.Array, tuple[Any, ...]]:
        """[critics, batch, outputs], and each one's statistics.

        On an accelerator a layer is one product for all. A CPU would spend longer on turning them.
        """

        def apply(head: Head, features: jax.Array, actions: jax.Array) -> tuple[jax.Array, Any]:
            return self._apply(head, features, actions, training)

        def in_turn(heads: tuple[Head, ...], *inputs: jax.Array) -> tuple[jax.Array, Any]:
            values, statistics = zip(*(apply(head, *inputs) for head in heads), strict=True)
            return jnp.stack(values), statistics

        def at_once(heads: tuple[Head, ...], *inputs: jax.Array) -> tuple[jax.Array, Any]:
            stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *heads)
            values, together = jax.vmap(apply, (0, None, None))(stacked, *inputs)
            each = (jax.tree.map(lambda x, i=i: x[i], together) for i in range(len(heads)))
            return values, tuple(each)

        if len(heads) == 1:
            return in_turn(heads, features, actions)
        return jax.lax.platform_dependent(heads, features, actions, cpu=in_turn, default=at_once)

    def to_bounds(self, unit: jax.Array) -> jax.Array:
        low, high = self.actions.bounds()
        stretched = (low + high) / 2 + (high - low) / 2 * unit.reshape(unit.shape[0], *low.shape)
        return jnp.clip(stretched, low, high)

    def to_unit(self, actions: jax.Array) -> jax.Array:
        low, high = (bound.ravel() for bound in self.actions.bounds())
        flat = actions.reshape(len(actions), -1)
        return jnp.float32((2 * flat - low - high) / np.where(high > low, high - low, 1))

    def _init(self, key: jax.Array, features: jax.Array, actions: jax.Array | None) -> Head:
        outputs, network = self._outputs(actions), self.settings.network
        if callable(network):
            example = _joined(features, actions)
            return Head(checked_parameters(network(outputs), outputs, key, example), {})
        variables = self._mlp(outputs).init(key, features, actions)
        return Head(variables["params"], variables.get("statistics", {}))

    def _apply(
        self, head: Head, features: jax.Array, actions: jax.Array | None, training: Mean | None
    ) -> tuple[jax.Array, Any]:
        """A critic if given actions, or else the actor."""
        outputs, network = self._outputs(actions), self.settings.network
        if callable(network):
            result = network(outputs).apply({"params": head.params}, _joined(features, actions))
            return jnp.asarray(result), {}
        result, changed = self._mlp(outputs).apply(
            head._asdict(), features, actions, training, mutable="statistics"
        )
        return result, changed.get("statistics", {})

    def _outputs(self, actions: jax.Array | None) -> int:
        return self.action_size * (1 + self.is_gaussian) if actions is None else self.atoms or 1

    def _mlp(self, outputs: int) -> MLP:
        shape = self.settings
        return MLP(
            shape.hidden,
            outputs,
            shape.layer_norm,
            shape.batch_norm,
            shape.action_layer,
            shape.output_init,
            product_type(shape.bfloat16),
        )


def _joined(features: jax.Array, actions: jax.Array | None) -> jax.Array:
    """What a user's own network reads."""
    return features if actions is None else joined((features, actions))

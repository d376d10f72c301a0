"""The networks that guide a search: from [batch, ...] to a logit for each action, then a value.

As in the MLP, the batch is the last axis inside.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import pydantic

from jaxrl.networks import images
from jaxrl.networks.custom import checked_parameters
from jaxrl.networks.extractor import BFLOAT16, NORMALIZE_OBSERVATIONS, product_type
from jaxrl.networks.inputs import Normaliser, blank, can_normalise, features, joined
from jaxrl.networks.mlp import MLP, Mean, Widths, uniform
from jaxrl.networks.torso import convolve
from jaxrl_envs import Board, Box, Dict, Space, count, fixed
from jaxrl_envs.board import NO_CELL
from jaxrl_envs.settings import Settings
from jaxrl_envs.spaces import ArraySpace, map_parts

_HEAD_CHANNELS = 4
_RULED_OUT = -1e9


class TwoHeadedSettings(Settings):
    network: Literal["auto", "mlp", "resnet"] | Callable[[int], nn.Module] = fixed(
        "auto",
        "mlp, resnet, or module:factory for actions + 1 outputs. auto takes resnet on grids.",
    )
    hidden: Widths = fixed((128,), "Widths of the MLP, or of the one on top of the tower.")
    channels: int = count(32, "The residual tower's width.", le=4096)
    blocks: int = count(2, "Its blocks, of two convolutions each.", ge=0, le=100)
    layer_norm: bool = fixed(False, "LayerNorm before each of the MLP's ReLUs.")
    channel_axis: images.ChannelAxis = images.CHANNEL_AXIS
    normalize_observations: bool = NORMALIZE_OBSERVATIONS
    bfloat16: bool = BFLOAT16

    @pydantic.model_validator(mode="after")
    def _is_consistent(self) -> Self:
        product_type(self.bfloat16, self.network)
        return self


class PolicyValueNet(NamedTuple):
    """The policy of a searching agent."""

    params: Any
    normaliser: Any  # for each part of the observation, if it takes one
    cells: jax.Array  # [actions] the board's, so that `act` avoids taken ones by itself


@dataclasses.dataclass(frozen=True)
class TwoHeaded:
    """The network that the settings choose for a space, with the preparation of its inputs."""

    settings: TwoHeadedSettings
    space: Space
    actions: int

    def init(self, key: jax.Array, board: Board | None) -> PolicyValueNet:
        example = self._inputs(blank(self.space), None)
        params = checked_parameters(self._module, self.actions + 1, key, example)

        def normaliser(part: ArraySpace) -> Normaliser | None:
            is_wanted = self.settings.normalize_observations and not is_a_grid(self.space)
            return Normaliser.init(part.shape) if is_wanted and can_normalise(part) else None

        return PolicyValueNet(
            params,
            map_parts(normaliser, self.space),
            jnp.array(board.cells if board else (NO_CELL,) * self.actions, jnp.int32),
        )

    def track(self, net: PolicyValueNet, observations: Any, shard_mean: Mean) -> PolicyValueNet:
        def tracked(_: ArraySpace, normaliser: Normaliser | None, seen: jax.Array) -> Any:
            return normaliser and normaliser.update(seen, shard_mean)

        return net._replace(normaliser=map_parts(tracked, self.space, net.normaliser, observations))

    def apply(self, net: PolicyValueNet, observations: Any) -> tuple[jax.Array, jax.Array]:
        """The logits, and the value head before it is scaled."""
        inputs = self._inputs(observations, net.normaliser)
        outputs = jnp.asarray(self._module.apply({"params": net.params}, inputs))
        return outputs[:, :-1], outputs[:, -1]

    def without_taken_cells(
        self, net: PolicyValueNet, observations: Any, logits: jax.Array
    ) -> jax.Array:
        if not is_a_grid(self.space) or observations.shape[-1] < 2:
            return logits
        taken = jnp.float32(observations[..., :2]).sum(axis=-1).reshape(observations.shape[0], -1)
        needs = jax.nn.one_hot(net.cells, taken.shape[1], dtype=jnp.float32)
        return jnp.where(taken @ needs.T > 0, _RULED_OUT, logits)

    def _inputs(self, observations: Any, normaliser: Any) -> Any:
        inputs = map_parts(features, self.space, observations, normaliser)
        if isinstance(self.space, Dict) and not callable(self.settings.network):
            return joined(inputs)
        if not isinstance(self._module, ResidualTower):
            return inputs
        return images.channels_last(inputs, self.settings.channel_axis)

    @property
    def _module(self) -> nn.Module:
        shape, products = self.settings, product_type(self.settings.bfloat16)
        if callable(shape.network):
            return shape.network(self.actions + 1)
        if shape.network == "mlp" or (shape.network == "auto" and not is_a_grid(self.space)):
            return MLP(shape.hidden, self.actions + 1, shape.layer_norm, products=products)
        return ResidualTower(
            shape.channels, shape.blocks, shape.hidden, self.actions, shape.layer_norm, products
        )


def is_a_grid(space: Space) -> bool:
    return isinstance(space, Box) and len(space.shape) == 3


class ResidualTower(nn.Module):
    """3×3 convolutions over [batch, rows, columns, planes], which keep the board's size.

    Each block starts as the identity (Zhang et al. 2019), so the tower needs no normalisation.
    """

    channels: int
    blocks: int
    hidden: tuple[int, ...]  # of the MLP that reads the whole board
    actions: int
    layer_norm: bool = False
    products: str = "float32"  # the type that it multiplies in

    @nn.compact
    def __call__(self, boards: jax.Array) -> jax.Array:
        x = self._convolve("stem", boards.transpose(3, 1, 2, 0), self.channels)
        for block in range(self.blocks):
            inner = self._convolve(f"{block}a", nn.relu(x), self.channels)
            x += self._convolve(f"{block}b", nn.relu(inner), self.channels, gain=0)
        x, batch = nn.relu(x), len(boards)

        summary = nn.relu(self._convolve("summary", x, _HEAD_CHANNELS, size=1)).reshape(-1, batch)
        outputs = MLP(
            self.hidden, self.actions + 1, self.layer_norm, products=self.products, name="head"
        )(summary.T)
        cells = x.shape[1] * x.shape[2]
        if self.actions - cells not in (0, 1):
            return outputs
        # With an action for each cell, what is learned in one place holds in every other.
        local = self._convolve("moves", x, 1, size=1, gain=0).reshape(cells, batch).T
        return jnp.concatenate([outputs[:, :cells] + local, outputs[:, cells:]], axis=1)

    def _convolve(
        self, name: str, x: jax.Array, filters: int, size: int = 3, gain: float = 1
    ) -> jax.Array:
        limit = gain * (6 / (size**2 * len(x))) ** 0.5
        kernel = self.param(f"kernel_{name}", uniform, (filters, size, size, len(x)), limit)
        bias = self.param(f"bias_{name}", uniform, (filters,), 0)
        edge = (size // 2, size // 2)
        x = jnp.pad(x, ((0, 0), edge, edge, (0, 0)))
        return convolve(x, kernel.astype(self.products), 1) + bias[:, None, None, None]

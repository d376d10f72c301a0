"""The networks that guide a search: from [batch, ...] to a logit for each action, then a value.

As in the MLP, the batch is the last axis inside.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.mlp import MLP, uniform
from jaxrl.networks.torso import convolve

_HEAD_CHANNELS = 4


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

"""An encoder that is told the robot's pose in the lane (Béres 2021)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.learning.loops import Metrics
from jaxrl.networks.encoder import Encoder
from jaxrl.pretraining.base import Pretraining
from jaxrl_envs.lane.env import Drive, Lane

_TYPICAL = {"offset": 0.06, "angle": 0.35, "curvature": 2.5}  # m, radians and 1/m


class Supervised(Pretraining):
    """Pretraining: regress offset, angle and curvature ahead from a camera frame."""

    @property
    def encoder(self) -> Encoder:
        return Encoder(self.conv, self.hidden, len(_TYPICAL), self.product_type)

    @property
    def output_scales(self) -> tuple[float, ...]:
        return tuple(_TYPICAL.values())

    def errors(self, key: jax.Array, params: dict[str, Any], lane: Lane, scenes: Drive) -> Metrics:
        wrong = self.act(params, jax.vmap(lane.photograph)(scenes)) - scenes.lane_poses[:, -1]
        # Some poses cannot be told from what the camera sees, and must not outweigh the rest.
        loss = optax.huber_loss(wrong / np.array(self.output_scales, np.float32), delta=0.3).sum(
            axis=1
        )
        sizes = {f"{name}_error": jnp.abs(x) for name, x in zip(_TYPICAL, wrong.T, strict=True)}
        return {"loss": loss} | sizes

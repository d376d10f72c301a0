"""A variational autoencoder that sees a randomised frame and draws the plain one (Béres 2021).

Since the target never shows the episode's look, the latents have no reason to hold it.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_envs
from jaxrl.learning.loops import Metrics
from jaxrl.networks.encoder import Encoder, below_horizon
from jaxrl.networks.mlp import MLP, Widths
from jaxrl.pretraining.base import Pretraining
from jaxrl_envs import count, fixed, number
from jaxrl_envs.lane.env import Drive, Lane

_SHRINK = 2  # the plain frame is drawn at half size, for a quarter of the work
_SHOWN, _GAP = 8, 2


class VAE(Pretraining):
    """Pretraining: reconstruct the plain frame from a randomised one, through a few latents."""

    latents: int = count(8, "Numbers in an encoding.", le=4096)
    decoder_hidden: Widths = fixed((64, 192), "Widths of the decoder's dense layers.")
    kl_weight: float = number(0.1, "Of the KL term, beside the sum of squared errors.", ge=0)

    @property
    def encoder(self) -> Encoder:
        """Its outputs are the latents' means, and then the logarithms of their deviations."""
        return Encoder(self.conv, self.hidden, 2 * self.latents, self.product_type)

    @property
    def output_scales(self) -> tuple[float, ...]:
        return (1.0,) * self.latents

    @property
    def _target_shape(self) -> tuple[int, int, int]:
        height = self.frame_shape[0] // _SHRINK
        return height - height // 3, height * 4 // 3, 3

    @property
    def _decoder(self) -> MLP:
        return MLP(self.decoder_hidden, math.prod(self._target_shape), products=self.product_type)

    def init_params(self, key: jax.Array) -> dict[str, Any]:
        encoder_key, decoder_key = jax.random.split(key)
        decoder = self._decoder.init(decoder_key, jnp.zeros((1, self.latents), jnp.float32))
        return super().init_params(encoder_key) | {"decoder": decoder["params"]}

    def errors(self, key: jax.Array, params: dict[str, Any], lane: Lane, scenes: Drive) -> Metrics:
        frames = jax.vmap(lane.photograph)(scenes)
        outputs = jnp.asarray(self.encoder.apply({"params": params["encoder"]}, frames))
        mean, log_deviation = outputs[:, : self.latents], outputs[:, self.latents :] - 2
        latents = mean + jnp.exp(log_deviation) * jax.random.normal(key, mean.shape, jnp.float32)
        wrong = self._decode(params, latents) - self._targets(lane, scenes)
        squares = jnp.square(wrong).sum(axis=1)
        kl = ((mean**2 + jnp.exp(2 * log_deviation) - 1) / 2 - log_deviation).sum(axis=1)
        return {"loss": squares + self.kl_weight * kl, "squared_error": squares, "kl": kl}

    def sheet(self, policy: dict[str, Any], lane: Lane) -> np.ndarray:
        """A column for each of some fresh frames: the input, the target and the reconstruction."""

        @jax.jit
        def rows(policy: dict[str, Any], lane: Lane) -> list[jax.Array]:
            scenes = self.scenes(jax.random.split(jaxrl_envs.key(0), _SHOWN), lane)
            frames = jax.vmap(lane.photograph)(scenes)
            small = self._targets(lane, scenes), self._decode(policy, self.act(policy, frames))
            small_frames = (
                jnp.uint8(255 * jnp.clip(x, 0, 1)).reshape(-1, *self._target_shape) for x in small
            )
            return [frames, *(x.repeat(_SHRINK, 1).repeat(_SHRINK, 2) for x in small_frames)]

        width, strips = lane.image_shape[1], []
        for row in rows(policy, lane):
            gaps = ((0, 0), (0, _GAP), (0, _GAP + width - row.shape[2]), (0, 0))
            strips.append(np.hstack(list(np.pad(row, gaps, constant_values=255))))
        return np.vstack(strips).repeat(2, axis=0).repeat(2, axis=1)

    def _decode(self, params: dict[str, Any], latents: jax.Array) -> jax.Array:
        return 0.25 + 0.25 * jnp.asarray(
            self._decoder.apply({"params": params["decoder"]}, latents)
        )

    def _targets(self, lane: Lane, scenes: Drive) -> jax.Array:
        small = lane.replace(image_height=lane.image_height // _SHRINK)
        plain = below_horizon(jax.vmap(lambda scene: small.photograph(scene, plain=True))(scenes))
        return plain.reshape(len(plain), -1) / np.float32(255)

"""The feature extractor: all that lies between an observation and an agent's dense layers."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from jaxrl.networks import images
from jaxrl.networks.inputs import CLIP, Normaliser, blank, can_normalise, features
from jaxrl.networks.mlp import Mean, Size, Widths
from jaxrl.networks.torso import Torso, planes
from jaxrl_envs import Box, UsageError, fixed
from jaxrl_envs.history import History
from jaxrl_envs.settings import Settings
from jaxrl_envs.spaces import ArraySpace

NORMALIZE_OBSERVATIONS = fixed(True, "By their running mean and variance.")
BFLOAT16 = fixed(
    False, "The built-in networks' hidden products take bfloat16. All else stays float32."
)


class NetworkSettings(Settings):
    network: Literal["mlp"] | Callable[[int], nn.Module] = fixed(
        "mlp", "mlp, or module:factory, which makes a Flax module from the number of outputs."
    )
    conv: tuple[tuple[Size, Size, Size], ...] | Literal["auto"] = fixed(
        "auto",
        "For images: [filters, kernel, stride] of each layer before the MLP.",
        union_mode="left_to_right",
    )
    channel_axis: images.ChannelAxis = images.CHANNEL_AXIS
    hidden: Widths = fixed((64, 64), "Widths of the MLP's hidden layers.")
    layer_norm: bool = fixed(True, "LayerNorm before each of the MLP's ReLUs.")
    normalize_observations: bool = NORMALIZE_OBSERVATIONS
    observation_clip: float = fixed(CLIP, "The limit of a normalised observation; 0 is none.", ge=0)
    observation_knots: tuple[float, ...] = fixed(
        (), "For each knot k, the network also gets max(k − observation, 0).", max_length=16
    )
    bfloat16: bool = BFLOAT16

    @pydantic.model_validator(mode="after")
    def _is_consistent(self) -> Self:
        product_type(self.bfloat16, self.network)
        return self


def product_type(bfloat16: bool, network: object = None) -> str:
    if bfloat16 and callable(network):
        raise ValueError("bfloat16 applies only to built-in networks. Set your own's dtype.")
    return "bfloat16" if bfloat16 else "float32"


@dataclasses.dataclass(frozen=True)
class FeatureExtractor:
    """It normalises arrays, makes discrete observations one-hot, and convolves images."""

    settings: NetworkSettings
    space: ArraySpace

    @property
    def torso(self) -> Torso:
        """It has no layers for what is not an image, or what a user's own network is to read."""
        settings, space, layers = self.settings, self.space, self.settings.conv
        if layers == "auto":
            is_ours = not callable(settings.network)
            layers = images.suited_layers(space, settings.channel_axis) if is_ours else ()
        if layers and (space.dtype != "uint8" or len(space.shape) not in (2, 3, 4)):
            raise UsageError("conv needs images: observations of height × width × channels bytes.")
        return Torso(layers, product_type(settings.bfloat16))

    @property
    def width(self) -> int:
        """Of the widest dense layer, or 0 for a user's network, of which nothing is known."""
        return 0 if callable(self.settings.network) else max(self.settings.hidden, default=0)

    def check(self, history: History) -> None:
        settings, space = self.settings, self.space
        if settings.observation_knots and not (can_normalise(space) and space.shape):
            raise UsageError("observation_knots needs observations that are arrays of floats.")
        is_grey_stack = history.stacked and len(space.shape) == 3 and self.torso.layers
        is_guessed = settings.channel_axis == "auto"
        if is_grey_stack and is_guessed and not images.channels_come_first(space.shape, "auto"):
            raise UsageError(
                f"Stacks of shape {list(space.shape)} could be read in two ways. Set "
                "channel_axis=first to take the frames as channels."
            )

    def init(self, key: jax.Array) -> tuple[Any, jax.Array]:
        """The torso's parameters, and an example of the features."""
        example, torso = blank(self.space), self.torso
        params = torso.init(key, self._planes(example))["params"] if torso.layers else {}
        return params, self.apply(params, self.normalise(None, example))

    def init_normaliser(self) -> Normaliser | None:
        if not (self.settings.normalize_observations and can_normalise(self.space)):
            return None
        return Normaliser.init(self._expanded(blank(self.space)).shape[1:])

    def track(
        self, normaliser: Any, observations: jax.Array, shard_mean: Mean
    ) -> Normaliser | None:
        return normaliser and normaliser.update(self._expanded(observations), shard_mean)

    def normalise(self, normaliser: Any, observations: jax.Array) -> jax.Array:
        """The part without parameters, for any leading axes. It leaves bytes and classes alone."""
        expanded, clip = self._expanded(observations), self.settings.observation_clip
        return normaliser.apply(jnp.float32(expanded), clip) if normaliser else expanded

    def apply(self, torso: Any, batch: jax.Array) -> jax.Array:
        """The features of a batch that has been through `normalise`."""
        space = self.space
        if not self.torso.layers:
            return features(space, batch, None)
        assert isinstance(space, Box)
        brightest = np.unique(space.high).tolist()
        if len(brightest) > 1:
            pixels, scale = features(space, batch, None), 1.0
        else:
            pixels, scale = batch, 1 / max(brightest[0], 1)
        return jnp.asarray(self.torso.apply({"params": torso}, self._planes(pixels), scale))

    def _planes(self, batch: jax.Array) -> jax.Array:
        return planes(images.channels_last(batch, self.settings.channel_axis))

    def _expanded(self, observations: jax.Array) -> jax.Array:
        """Knots let the normaliser stretch a narrow range of values in which much is said."""
        below = [nn.relu(knot - observations) for knot in self.settings.observation_knots]
        return jnp.concatenate([observations, *below], axis=-1) if below else observations

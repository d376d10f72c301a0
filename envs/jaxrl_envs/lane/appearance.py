"""How the world looks in one episode."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree


class Appearance(NamedTuple):
    """Colours are RGB from 0 to 1, before the light; lengths are metres."""

    sky: Any
    beyond: Any  # the land outside the map
    ground: Any  # tiles without a road
    road: Any
    white: Any
    yellow: Any
    light: Any
    light_slope: Any  # the change in brightness from the image's middle to its right edge
    ground_grain: Any
    road_grain: Any
    grain_size: Any
    tile_contrast: Any  # how much one tile's brightness differs from another's
    noise: Any  # of the sensor
    white_width: Any
    white_inset: Any  # from the tile's edge
    yellow_width: Any
    dashes: Any  # along a tile's length
    dash_share: Any
    bulge: Any  # how far outside a quarter circle a curve's markings swing, over its radius
    camera_height: Any
    camera_ahead: Any  # of the axle
    camera_left: Any
    pitch: Any  # radians down
    field_of_view: Any  # radians, from top to bottom


def _grey(level: float) -> list[float]:
    return [level] * 3


# Each is its plain value, which is the original's, then the least and the most that is drawn.
_RANGES = Appearance(
    sky=([0.45, 0.82, 1.0], _grey(0), _grey(1)),
    beyond=(_grey(0.1), _grey(0), _grey(0.35)),
    ground=([0.3, 0.42, 0.15], [0.05, 0.1, 0.02], [0.6, 0.7, 0.4]),
    road=([0.22, 0.215, 0.205], _grey(0.12), _grey(0.34)),
    white=(_grey(0.8), _grey(0.65), _grey(0.95)),
    yellow=([0.8, 0.74, 0.28], [0.65, 0.6, 0], [0.95, 0.9, 0.45]),
    light=(_grey(1), _grey(0.45), _grey(1.5)),
    light_slope=(0, -0.2, 0.2),
    ground_grain=(0, 0, 0.35),
    road_grain=(0, 0, 0.2),
    grain_size=(0.01, 0.003, 0.04),
    tile_contrast=(0, 0, 0.25),
    noise=(0, 0, 0.04),
    white_width=(0.048, 0.035, 0.065),
    white_inset=(0, 0, 0.016),
    yellow_width=(0.027, 0.018, 0.036),
    dashes=(9, 7, 11),
    dash_share=(0.68, 0.5, 0.85),
    bulge=(0, 0, 0.14),
    camera_height=(0.108, 0.097, 0.119),
    camera_ahead=(0.066, 0.058, 0.074),
    camera_left=(0, -0.006, 0.006),
    pitch=tuple(map(math.radians, (19.15, 15, 23.3))),
    field_of_view=tuple(map(math.radians, (75, 59, 91))),
)
PLAIN, _LEAST, _MOST = (Appearance(*(np.float32(x[i]) for x in _RANGES)) for i in range(3))

_TINT = 0.25  # the share of a grey's range that each channel draws for itself
_BARE_GROUND = 0.4  # the chance that it looks like the road, as the original's asphalt does


def draw(key: jax.Array, strength: float | jax.Array) -> Appearance:
    """`strength` scales every departure from the plain look."""
    key, bare_key = jax.random.split(key)
    least, unravel = ravel_pytree(_LEAST)
    shares = unravel(jax.random.uniform(key, least.shape, jnp.float32))
    shares = shares._replace(road=_greyish(shares.road), white=_greyish(shares.white))
    drawn = jax.tree.map(lambda low, high, share: low + share * (high - low), _LEAST, _MOST, shares)
    is_bare = jax.random.uniform(bare_key, dtype=jnp.float32) < _BARE_GROUND
    drawn = drawn._replace(
        ground=jnp.where(is_bare, drawn.road * (0.4 + shares.ground[0]), drawn.ground)
    )
    return Appearance(
        *(plain + strength * (x - plain) for plain, x in zip(PLAIN, drawn, strict=True))
    )


def _greyish(shares: jax.Array) -> jax.Array:
    return _TINT * shares + (1 - _TINT) * shares[0]

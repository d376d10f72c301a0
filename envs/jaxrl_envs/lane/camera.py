"""The forward view. Each pixel's ray meets the ground, where the markings are worked out exactly.

No pixel looks anything up in memory, so a CPU does sixteen at a time.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs.barrier import finished
from jaxrl_envs.lane.appearance import Appearance
from jaxrl_envs.lane.maps import BEYOND, FIRST_CURVE, GROUND
from jaxrl_envs.lane.robot import Pose
from jaxrl_envs.lane.track import Track, cross_section

_WINDOW = 8  # tiles each way that can be seen: a row of codes fits in one 32-bit word
_WINDOW_AHEAD = 2.4  # tiles from the camera to the window's middle


def photograph(
    track: Track, pose: Pose, look: Appearance, seed: jax.Array, height: int, width: int
) -> jax.Array:
    """[height, width, 3] bytes. `seed`, from 0 up, makes the sensor's noise."""
    size, eye = track.tile_size, pose.shifted(look.camera_ahead, look.camera_left)
    cos, sin = jnp.cos(pose.heading), jnp.sin(pose.heading)

    # Each row of pixels sees a line on the ground. From here on, lengths are in tiles.
    pixel = 2 * jnp.tan(look.field_of_view / 2) / height
    down = pixel * (np.arange(height, dtype=np.float32)[:, None] + 0.5 - height / 2)
    right = np.arange(width, dtype=np.float32) + 0.5 - width / 2
    falling = jnp.sin(look.pitch) + down * jnp.cos(look.pitch)
    depth = look.camera_height / size / jnp.maximum(falling, 1e-3)
    ahead = depth * (jnp.cos(look.pitch) - down * jnp.sin(look.pitch))
    pixel_width, pixel_length = pixel * depth, pixel * depth**2 * size / look.camera_height
    land = jnp.clip(falling / pixel + 0.5, 0, 1)

    west = jnp.round(eye.x / size + _WINDOW_AHEAD * cos) - _WINDOW // 2
    south = jnp.round(eye.y / size + _WINDOW_AHEAD * sin) - _WINDOW // 2
    x = (eye.x / size - west + ahead * cos) + (pixel_width * sin) * right
    y = (eye.y / size - south + ahead * sin) - (pixel_width * cos) * right
    column, row = jnp.floor(x), jnp.floor(y)
    code = _codes(track, west, south, column, row)

    across, (nx, ny) = cross_section(code, x - column - 0.5, y - row - 0.5)
    across -= (across + 0.5) * look.bulge * (2 * nx * ny) ** 2
    # In a curve this is the sine of the angle from its middle: near enough to the angle itself.
    along = jnp.where(code >= FIRST_CURVE, (jnp.abs(nx) - jnp.abs(ny)) * 0.4, nx * y + ny * x)
    facing, sideways = nx * cos + ny * sin, nx * sin - ny * cos
    blur = (
        jnp.abs(facing + sideways * (pixel * right)) * pixel_length
        + jnp.abs(sideways) * pixel_width
    )
    sharpness = 1 / blur

    def tape(position: jax.Array, middle: jax.Array | float, width: jax.Array) -> jax.Array:
        overlap = (width / size + blur) / 2 - jnp.abs(position - middle)
        return jnp.clip(overlap, 0, jnp.minimum(width / size, blur)) * sharpness

    white = tape(
        jnp.abs(across), 0.5 - (look.white_inset + look.white_width / 2) / size, look.white_width
    )
    phase = jnp.abs(along * look.dashes - jnp.round(along * look.dashes))
    dash = look.dash_share + (look.dash_share / 2 - phase) * (1 / (look.dashes * pixel_length))
    yellow = tape(across, 0, look.yellow_width) * jnp.clip(dash, 0, 1)

    is_road, grains = code > GROUND, size / look.grain_size
    grain = _signed(
        _hash(jnp.int32((x + west) * grains) + (jnp.int32((y + south) * grains) << 16)), 24
    )
    shade = 1 + jnp.where(is_road, look.road_grain, look.ground_grain) * grain
    shade += look.tile_contrast * _signed(
        jnp.uint32(jnp.int32(column + west) + 5 * jnp.int32(row + south)) * np.uint32(0x9E3779B9),
        24,
    )
    lit = land * (1 + look.light_slope * (right * 2 / width))
    noise = _hash(seed + np.arange(height * width, dtype=np.int32).reshape(height, width))

    packed = jnp.uint32(0)
    for channel in range(3):
        sky, beyond, ground, road, white_paint, yellow_paint, light = (c[channel] for c in look[:7])
        bare = shade * jnp.where(is_road, road, ground)
        painted = bare + white * (white_paint - bare) + yellow * (yellow_paint - bare)
        surface = jnp.where(is_road, painted, jnp.where(code == BEYOND, beyond, bare))
        value = (
            lit * light * surface + (1 - land) * sky + look.noise * _signed(noise, 8 * channel + 8)
        )
        packed |= jnp.uint32(jnp.int32(jnp.clip(255 * value + 0.5, 0, 255))) << 8 * channel
    # Left to fuse, each reader would draw the pixels anew, one at a time: 50 times slower.
    return jax.lax.bitcast_convert_type(finished(packed), jnp.uint8)[..., :3]


def _codes(
    track: Track, west: jax.Array, south: jax.Array, column: jax.Array, row: jax.Array
) -> jax.Array:
    places = np.arange(_WINDOW, dtype=np.int32)
    words = (track.tile(west + places, south + places[:, None]) << 4 * places).sum(
        axis=1, dtype=jnp.int32
    )
    word = jnp.int32(BEYOND)
    for place in places:
        word = jnp.where(row == place, words[place], word)
    inside = (column >= 0) & (column < _WINDOW)
    return jnp.where(inside, word >> 4 * (jnp.int32(column) & _WINDOW - 1) & 7, BEYOND)


def _hash(counter: jax.Array) -> jax.Array:
    mixed = jnp.uint32(counter) * np.uint32(0x9E3779B9)
    return (mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B)


def _signed(bits: jax.Array, shift: int) -> jax.Array:
    """One byte, as a number from −1 to 1."""
    return jnp.float32(jnp.int32(bits >> shift & 255)) * (2 / 255) - 1

"""Where the cars start."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs.deeptraffic.road import CARS, EGO_Y, LANES, ROWS, Road, centre_of, traffic_throttle

# The original's rounding puts some rows one pixel early.
_ROW_STARTS = np.floor(np.arange(ROWS) / ROWS * 700)
_EGO_LANE, _EGO_RESERVES_AT = 3, 56


def start(throttle_draws: jax.Array, place_draws: jax.Array, cars: int) -> Road:
    """From a uniform draw for each car, and one for each but the ego."""
    rows, lanes = np.divmod(np.arange(LANES * ROWS, dtype=np.int32), LANES)

    def reserve(free: jax.Array, cell: jax.Array) -> jax.Array:
        """Each free cell's place among them, from 1, once 16 around `cell` have gone; else 0.

        For each that is gone already, the last free one goes instead, so the rear starts sparse.
        """
        row, lane = jnp.divmod(cell, LANES)
        left = free & ~((lanes == lane) & (rows >= row - 4) & (rows <= row + 11))
        places = jnp.cumsum(left, dtype=jnp.int32)
        return jnp.where(left & (places <= free.sum() - 16), places, 0)

    def place(places: jax.Array, draw: jax.Array) -> tuple[jax.Array, jax.Array]:
        chosen = jnp.minimum(jnp.int32(places.max() * draw) + 1, places.max())
        cell = jnp.where(places == chosen, rows * LANES + lanes, 0).max()
        return reserve(places > 0, cell), cell

    places = reserve(jnp.ones(LANES * ROWS, bool), jnp.int32(LANES * _EGO_RESERVES_AT + _EGO_LANE))
    row, lane = jnp.divmod(jax.lax.scan(place, places, place_draws)[1], LANES)
    lane, number, real = jnp.insert(lane, 0, _EGO_LANE), np.arange(CARS), throttle_draws.dtype
    throttle = jnp.where(
        number < cars, np.where(number, 1.7, 2).astype(real), traffic_throttle(throttle_draws)
    )
    return Road(
        x=centre_of(lane).astype(real),
        y=jnp.insert(jnp.asarray(_ROW_STARTS, real)[row], 0, EGO_Y),
        lane=lane,
        throttle=throttle,
        gain=jnp.ones(CARS, real),
        painted=throttle,
        speed_sum=jnp.zeros(CARS, real),
        scroll=jnp.asarray(1.5, real),
        frame=jnp.int32(0),
        total=jnp.zeros((), real),
    )

"""Where a point is on the road. Lane centres are straight lines and quarter circles."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_envs.lane.maps import ACROSS, FIRST_CURVE, GROUND, Bank
from jaxrl_envs.lane.robot import Pose, wrapped

# In tiles.
LANE_CENTRE = 0.2  # from the middle of the road
LOOK_AHEAD = 0.45  # less than the shortest lane, so that it ends on the next tile at the latest


class LanePose(NamedTuple):
    """Relative to the lane that runs the way that the robot faces."""

    offset: jax.Array  # m to the right of its centre
    angle: jax.Array  # radians to the right of its direction
    curvature: jax.Array  # 1/m to the left: its mean over LOOK_AHEAD
    lane: jax.Array  # a number for this lane of this tile; the tile's other has the other sign


class Track(NamedTuple):
    """One map of a bank."""

    bank: Bank
    number: jax.Array

    @property
    def tile_size(self) -> jax.Array:
        return jnp.asarray(self.bank.tile_size)[self.number]

    def tile(self, x: jax.Array, y: jax.Array) -> jax.Array:
        """The code at a position in tiles."""
        _, width, height = self.bank.tiles.shape
        i, j = (
            jnp.clip(jnp.int32(jnp.floor(v)) + 1, 0, n - 1) for v, n in ((x, width), (y, height))
        )
        return jnp.int32(jnp.asarray(self.bank.tiles)[self.number, i, j])

    def is_road(self, pose: Pose) -> jax.Array:
        return self.tile(pose.x / self.tile_size, pose.y / self.tile_size) > GROUND

    def lane_pose(self, pose: Pose) -> LanePose:
        """It means nothing off the road."""
        x, y = pose.x / self.tile_size, pose.y / self.tile_size
        code, u, v = self.tile(x, y), x - jnp.floor(x) - 0.5, y - jnp.floor(y) - 0.5
        across, (nx, ny) = cross_section(code, u, v)
        way = jnp.where(nx * jnp.sin(pose.heading) >= ny * jnp.cos(pose.heading), 1, -1)
        tx, ty = -way * ny, way * nx

        # A quarter circle leaves its tile by one of the two sides that meet at its corner.
        is_curve, (cx, cy) = code >= FIRST_CURVE, corner_of(code)
        sideways = jnp.where(is_curve, way * cx * cy > 0, code == ACROSS)
        ex = jnp.where(sideways, jnp.where(is_curve, 2 * cx, tx), 0)
        ey = jnp.where(sideways, 0, jnp.where(is_curve, 2 * cy, ty))
        radius = 0.5 + way * LANE_CENTRE
        turn_left = jnp.abs(jnp.arctan2(tx * ey - ty * ex, tx * ex + ty * ey))
        here = jnp.minimum(
            jnp.where(is_curve, turn_left * radius, 0.5 - u * tx - v * ty), LOOK_AHEAD
        )

        following = self.tile(x + ex, y + ey)
        fx, fy = corner_of(following)
        next_way = 2 * (ex * fy - ey * fx) * (following >= FIRST_CURVE)
        turn = here * is_curve * way / radius + (LOOK_AHEAD - here) * next_way / (
            0.5 + next_way * LANE_CENTRE
        )
        return LanePose(
            offset=(way * across - LANE_CENTRE) * self.tile_size,
            angle=wrapped(jnp.arctan2(ty, tx) - pose.heading),
            curvature=turn / (LOOK_AHEAD * self.tile_size),
            lane=jnp.int32(way * (1 + jnp.floor(x) + 128 * jnp.floor(y))),
        )

    def pose_at(self, draws: jax.Array, offset: jax.Array, angle: jax.Array) -> Pose:
        """Somewhere along a lane, by three uniform draws: for the tile, the lane and how far."""
        count = jnp.asarray(self.bank.road_counts)[self.number]
        index = jnp.minimum(jnp.int32(draws[0] * count), count - 1)
        x, y = jnp.asarray(self.bank.roads)[self.number, index] + jnp.float32(0.5)
        code = self.tile(x, y)
        way = jnp.where(draws[1] < 0.5, 1, -1)
        share = 0.001 + 0.998 * draws[2]
        across, (cx, cy) = way * (LANE_CENTRE + offset / self.tile_size), corner_of(code)
        is_curve, is_across = code >= FIRST_CURVE, code == ACROSS
        nx = jnp.where(is_curve, -2 * cx * jnp.cos(share * jnp.pi / 2), 1.0 * ~is_across)
        ny = jnp.where(is_curve, -2 * cy * jnp.sin(share * jnp.pi / 2), 1.0 * is_across)
        u = across * nx + jnp.where(is_curve, cx + nx / 2, (share - 0.5) * ny)
        v = across * ny + jnp.where(is_curve, cy + ny / 2, (share - 0.5) * nx)
        heading = wrapped(jnp.arctan2(way * nx, -way * ny) - angle)
        return Pose((x + u) * self.tile_size, (y + v) * self.tile_size, jnp.float32(heading))


def corner_of(code: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The corner that a curve bends round, from its tile's centre."""
    return 0.5 - jnp.float32(code >> 1 & 1), 0.5 - jnp.float32(code & 1)


def cross_section(
    code: jax.Array, u: jax.Array, v: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    """For a point given from its tile's centre: how far it is from the road's middle, and which
    way that distance grows. In a curve it grows outward."""
    (cx, cy), is_curve, is_across = corner_of(code), code >= FIRST_CURVE, code == ACROSS
    a = jnp.where(is_curve, u - cx, jnp.where(is_across, 0, u + 1.5))
    b = jnp.where(is_curve, v - cy, jnp.where(is_across, v + 1.5, 0))
    distance = jnp.sqrt(a * a + b * b)
    inverse = 1 / (distance + 1e-9)  # on a CPU, several times faster than `rsqrt`
    return distance - jnp.where(is_curve, 0.5, 1.5), (a * inverse, b * inverse)

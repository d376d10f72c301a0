"""A Duckiebot's motion: the DB18 model of duckietown-world."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

STEPS_PER_SECOND = 30
TOP_SPEED = 0.6  # m/s, with the usual motors


class Pose(NamedTuple):
    """Of the axle's midpoint, in metres east and north of the map's south-west corner."""

    x: jax.Array
    y: jax.Array
    heading: jax.Array  # radians anticlockwise from east

    def shifted(self, ahead: jax.Array | float, left: jax.Array | float) -> "Pose":
        cos, sin = jnp.cos(self.heading), jnp.sin(self.heading)
        return self._replace(
            x=self.x + ahead * cos - left * sin, y=self.y + ahead * sin + left * cos
        )


class Robot(NamedTuple):
    pose: Pose
    speed: jax.Array  # m/s
    turn_rate: jax.Array  # radians/s


class Motors(NamedTuple):
    gain: jax.Array  # 1 as built
    trim: jax.Array  # how much stronger the right is, and weaker the left, in turning
    lag: jax.Array  # steps before a command acts


def drive(
    robot: Robot, duty: jax.Array, motors: Motors, seconds: float = 1 / STEPS_PER_SECOND
) -> Robot:
    """An Euler step of both speeds, then the exact arc that the new speeds give."""
    left, right = motors.gain * jnp.clip(duty, -1, 1)
    steer = (1 + motors.trim) * right - (1 - motors.trim) * left
    speed = robot.speed + seconds * (1.5 * (left + right) - 5 * robot.speed)
    turn_rate = robot.turn_rate + seconds * (15 * steer - 4 * robot.turn_rate)
    half_turn = turn_rate * seconds / 2
    chord = speed * seconds * jnp.sinc(half_turn / jnp.pi)
    pose = robot.pose._replace(heading=robot.pose.heading + half_turn).shifted(chord, 0)
    return Robot(pose._replace(heading=wrapped(pose.heading + half_turn)), speed, turn_rate)


def lag_of(delay: jax.Array | float, rate: float = STEPS_PER_SECOND) -> jax.Array:
    """A step applies the command given nearest to `delay` before its end; of two, the older."""
    return jnp.maximum(jnp.int32(jnp.floor(delay * rate - 0.499)), 0)


def outline(pose: Pose) -> Pose:
    """The four points that must be on the road: the body's centre, its sides and its front."""
    return pose.shifted(jnp.float32([0, 0, 0, 0.09]) - 0.024, jnp.float32([0, 0.075, -0.075, 0]))


def wrapped(angle: jax.Array) -> jax.Array:
    return angle - 2 * jnp.pi * jnp.round(angle / (2 * jnp.pi))

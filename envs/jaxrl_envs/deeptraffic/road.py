"""The rules of one frame. Random draws are inputs, and the floats may be of any width.

Lengths are pixels, x to the right and y backward. Car 0 is the ego, which the window follows; the
first `cars` are controlled, and the rest are traffic. Every array may have further axes at its end,
for a batch.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

CARS, LANES, ROWS = 20, 7, 70
LANE_WIDTH, ROW_LENGTH = 20, 10
EGO_Y = 525
NOTHING, FASTER, SLOWER, LEFT, RIGHT = range(5)
ROUND, STAGGER = 30, 3  # frames between a car's decisions, and between one car's and the next's
MPH_PER_SPEED = 20
EMPTY = 100  # what the grid holds where there is no car

_THROTTLE_LEVELS = 50  # in each unit
_SIDEWAYS_SPEED = LANE_WIDTH / 30
_LANE_CODE = 1024  # a cell's code is lane × this + row


class Road(NamedTuple):
    x: jax.Array  # [CARS] of the front-left corner
    y: jax.Array  # [CARS]
    lane: jax.Array  # [CARS] the one that it is in, or is changing to
    throttle: jax.Array  # [CARS] from 0 to 2
    gain: jax.Array  # [CARS] what the safety system allows; 2 on a free road
    painted: jax.Array  # [CARS] the speed that the grid shows, from before the latest regulation
    speed_sum: jax.Array  # [CARS] since the car's last decision
    scroll: jax.Array  # [] the window's speed
    frame: jax.Array  # []
    total: jax.Array  # [] the controlled cars' mean speed, added up over the finished frames

    @property
    def speed(self) -> jax.Array:
        return self.gain * self.throttle


class Draws(NamedTuple):
    """Uniform on [0, 1), for each car. Most go unused."""

    respawn_lane: jax.Array
    respawn_speed: jax.Array
    wander: jax.Array
    wander_side: jax.Array


def begin_frame(road: Road, draws: Draws, cars: int) -> Road:
    """All that comes before the frame's decision, if it has one."""
    road = _move(road, draws, cars)
    road = road._replace(painted=road.speed, scroll=1.5 - (road.y[0] - EGO_Y))
    road = road._replace(gain=_regulate(road))
    wanders = (draws.wander > 0.99 + 0.004 * road.gain) & (_numbers(road) >= cars)
    road = _wander(road, jnp.int32(jnp.where(draws.wander_side > 0.5, -1, 1) * wanders))
    return road._replace(speed_sum=road.speed_sum + road.speed)


def act(road: Road, action: jax.Array, cars: int) -> Road:
    """The decider's action. Unless that is the ego, all later cars and the ego take it as well."""
    number, mover = _numbers(road), decider(road.frame)
    takes = (number == 0) | ((mover > 0) & (number >= mover) & (number < cars))
    action = jnp.where(takes, action, NOTHING)
    push = jnp.int32(action == FASTER) - jnp.int32(action == SLOWER)
    # Counted in levels, since a sum of float32 steps could overshoot the top.
    level = jnp.clip(jnp.round(road.throttle * _THROTTLE_LEVELS) + push, 0, 2 * _THROTTLE_LEVELS)
    direction = jnp.int32(action == RIGHT) - jnp.int32(action == LEFT)
    x, y, lane, throttle, direction = (each[:cars] for each in (*road[:4], direction))
    lanes = _lane_after(x, y, lane, throttle, direction, _footprints(road))
    return road._replace(
        lane=jnp.concatenate([lanes, road.lane[cars:]]),
        throttle=jnp.where(push != 0, level / _THROTTLE_LEVELS, road.throttle),
        speed_sum=jnp.where(number == mover, 0, road.speed_sum),
    )


def end_frame(road: Road, cars: int) -> Road:
    return road._replace(frame=road.frame + 1, total=road.total + road.speed[:cars].mean(axis=0))


def deciders(cars: int) -> int:
    """An eleventh car's turn would fall outside the round, so it never decides."""
    return min(cars, ROUND // STAGGER)


def decider(frame: jax.Array) -> jax.Array:
    return frame % ROUND // STAGGER


def frames_to_next_decision(frame: jax.Array, cars: int) -> jax.Array:
    return jnp.where(decider(frame) + 1 < deciders(cars), STAGGER, ROUND - frame % ROUND)


def look(road: Road, car: jax.Array, lanes: Any, rows: Any) -> jax.Array:
    """The grid at these offsets from a car, over 100: 1 is empty, and 0 is off the road."""
    lanes, rows = lanes + _of_car(road.lane, car), rows + _cell(_of_car(road.y, car), ROW_LENGTH)
    cells = _grid(road, lanes, rows)
    # Just before the ego looks, it is painted again, on top and with its present speed.
    corners, outsides = _outlines(road)
    on_ego = _covers(corners[0], outsides[0], lanes * _LANE_CODE + rows)
    cells = jnp.where((car == 0) & on_ego, road.speed[0], cells)
    return jnp.where(_on_grid(lanes, rows), cells / EMPTY, 0)


def traffic_throttle(draw: jax.Array) -> jax.Array:
    return 1 + 0.7 * (0.5 * draw)


def centre_of(lane: jax.Array) -> jax.Array:
    return LANE_WIDTH * lane + 4


def _move(road: Road, draws: Draws, cars: int) -> Road:
    y = road.y - (road.speed - road.scroll)
    gap = centre_of(road.lane) - road.x
    x = road.x + jnp.where(gap > 0, _SIDEWAYS_SPEED, -_SIDEWAYS_SPEED)
    off_front, off_rear = y + 68 < 0, y - 68 > ROWS * ROW_LENGTH
    respawns = off_front | off_rear
    lane = jnp.where(
        respawns, jnp.minimum(jnp.int32(LANES * draws.respawn_lane), LANES - 1), road.lane
    )
    is_new_traffic = respawns & (_numbers(road) >= cars)
    return road._replace(
        x=jnp.where(respawns | (jnp.abs(gap) < _SIDEWAYS_SPEED), centre_of(lane), x),
        y=jnp.where(off_front, 734, jnp.where(off_rear, -34, y)),
        lane=lane,
        throttle=jnp.where(is_new_traffic, traffic_throttle(draws.respawn_speed), road.throttle),
    )


def _regulate(road: Road) -> jax.Array:
    """A car in one of the four cells ahead lowers the gain, the more the nearer it is."""
    lane, row = _cell(road.x + 7.5, LANE_WIDTH), _cell(road.y, ROW_LENGTH)
    throttle = jnp.maximum(road.throttle, 1e-9)
    allowed = 2 * throttle
    for gap in range(4):
        cell = _grid(road, lane, row - 1 - gap)
        occupied = (cell != EMPTY) & _on_grid(lane, row - 1 - gap)
        limit = jnp.minimum(0.5 * gap * throttle, cell)
        allowed = jnp.where(occupied, jnp.minimum(allowed, limit), allowed)
    return allowed / throttle


def _wander(road: Road, directions: jax.Array) -> Road:
    """So few cars try a change in one frame that it is quicker to check them one at a time."""
    number, footprints = _numbers(road), _footprints(road)

    def last_waiting(before: jax.Array | int) -> jax.Array:
        return jnp.where((directions != 0) & (number < before), number, -1).max(axis=0)

    def check(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        changers, car = carry
        x, y, lane, throttle, direction = (_of_car(each, car) for each in (*road[:4], directions))
        changes = _lane_after(x, y, lane, throttle, direction, footprints) != lane
        return changers | jnp.int32(changes) << jnp.maximum(car, 0), last_waiting(car)

    start = jnp.zeros_like(road.lane[0]), last_waiting(CARS)  # a bit for each car that changes
    changers, _ = jax.lax.while_loop(lambda carry: carry[1].max() >= 0, check, start)
    return road._replace(lane=road.lane + directions * (changers >> number & 1))


def _lane_after(
    x: jax.Array,
    y: jax.Array,
    lane: jax.Array,
    throttle: jax.Array,
    direction: jax.Array,
    footprints: tuple[jax.Array, ...],
) -> jax.Array:
    """A change needs the last one to be over, and a free stretch of road alongside."""
    wanted, (first, rows) = lane + direction, safety_zone(y, throttle)
    free = _on_grid(wanted, first) & _on_grid(wanted, first + rows - 1)
    for left, right, top in zip(*footprints, strict=True):
        overlaps = (top + 3 >= first) & (top < first + rows)
        free &= ~(overlaps & ((left == wanted) | (right == wanted)))
    return jnp.where(free & (jnp.abs(x - centre_of(lane)) < 0.5), wanted, lane)


def safety_zone(y: jax.Array, throttle: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The first row and the number of rows that must be free in the lane beside a car."""
    reach = 3 * throttle
    return _cell(y - ROW_LENGTH * reach, ROW_LENGTH), 4 + jnp.int32(jnp.ceil(reach - 1e-6))


def _grid(road: Road, lanes: jax.Array, rows: jax.Array) -> jax.Array:
    """What is painted in these cells, as if the grid had no edge. Later cars cover earlier ones.

    Asking each car whether it covers a cell is many times faster than painting 490 cells.
    """
    codes = lanes * _LANE_CODE + rows

    cells = jnp.full(codes.shape, EMPTY, road.painted.dtype)
    for corner, outside, speed in zip(*_outlines(road), road.painted, strict=True):
        cells = jnp.where(_covers(corner, outside, codes), speed, cells)
    return cells


def _outlines(road: Road) -> tuple[jax.Array, jax.Array]:
    """The code of each car's first cell, and the bits in which its other cells' codes exceed it."""
    left, right, top = _footprints(road)
    return left * _LANE_CODE + top, ~((right - left) * _LANE_CODE + 3)


def _covers(corner: jax.Array, outside: jax.Array, codes: jax.Array) -> jax.Array:
    return (codes - corner) & outside == 0


def _of_car(values: jax.Array, car: jax.Array) -> jax.Array:
    return jnp.where(jax.lax.broadcasted_iota(jnp.int32, values.shape, 0) == car, values, 0).sum(
        axis=0, dtype=values.dtype
    )


def _footprints(road: Road) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A car covers four rows from its top one: in one lane, or in two while it changes."""
    return _cell(road.x, LANE_WIDTH), _cell(road.x + 10, LANE_WIDTH), _cell(road.y, ROW_LENGTH)


def _cell(position: jax.Array, size: int) -> jax.Array:
    """⌊position / size⌋, exactly, though the compiler may multiply by a rounded reciprocal."""
    return jnp.int32(jnp.floor((jnp.floor(position) + 0.5) / size))


def _on_grid(lanes: jax.Array, rows: jax.Array) -> jax.Array:
    return (lanes >= 0) & (lanes < LANES) & (rows >= 0) & (rows < ROWS)


def _numbers(road: Road) -> jax.Array:
    return jax.lax.broadcasted_iota(jnp.int32, road.x.shape, 0)

"""Lane following as an environment."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs.animation import Animation
from jaxrl_envs.env import Baseline, Env, Median, Step
from jaxrl_envs.errors import UsageError
from jaxrl_envs.lane import appearance, camera, maps, picture, robot
from jaxrl_envs.lane.appearance import Appearance
from jaxrl_envs.lane.choosing import maps_of, resolved
from jaxrl_envs.lane.maps import Map
from jaxrl_envs.lane.robot import STEPS_PER_SECOND, TOP_SPEED, Motors, Robot
from jaxrl_envs.lane.track import LANE_CENTRE, Track
from jaxrl_envs.settings import count, fixed, number
from jaxrl_envs.spaces import Box

MAX_MAPS = 1000
_FRAMES = 3
_COMMANDS_KEPT = 16
_GAIN_SPREAD, _TRIM_SPREAD, _DELAY_SPREAD = 0.1, 0.06, 0.045  # the most either way; the last in s


class Tally(NamedTuple):
    """Sums over an episode, in metres and steps."""

    steps: jax.Array
    progress: jax.Array
    offset: jax.Array
    progress_in_lane: jax.Array
    offset_in_lane: jax.Array
    steps_outside_lane: jax.Array


class Drive(NamedTuple):
    map: jax.Array  # [] its number in the bank
    robot: Robot
    motors: Motors
    look: Appearance
    noise_seed: jax.Array  # [] of this frame
    commands: jax.Array  # [_COMMANDS_KEPT, 2] newest first
    lane_poses: jax.Array  # [_FRAMES, 3] offset, angle and curvature ahead, oldest first
    first_lane: jax.Array  # [] the one first used on this tile
    tally: Tally


class Lane(Env):
    """Drive a Duckiebot along the right lane, from its pose in the lane or from its camera.

    The action is each wheel's duty cycle, left then right. A step earns its speed along the right
    lane over 0.6 m/s, less a cost for being off-centre. Leaving the road ends the episode.
    """

    max_steps: int = count(900, "Steps, at 30 a second, after which an episode is truncated.")
    map: str | tuple[str, ...] = fixed(
        "random", "random, random:SEED, loops, a loop's name or a YAML file; or a list of them."
    )
    observation: Literal["state", "camera"] = fixed("state", "The lane pose, or an image.")
    image_height: int = count(60, "Of the camera's image, which is 4:3.", ge=6, le=1200)
    randomise_appearance: float = number(
        1.0, "0 is the plain look, and 1 the usual range.", ge=0, le=1.4
    )
    randomise_dynamics: float = number(1.0, "The same for motor gain, trim and delay.", ge=0, le=4)
    delay: float = number(0.15, "Seconds before a command acts.", ge=0, le=0.3)
    start_offset: float = number(0.05, "The most that a start is off-centre, m.", ge=0, le=0.08)
    start_angle: float = number(0.3, "The most that it is askew, radians.", ge=0, le=1)
    offset_cost: float = number(1.5, "Taken from a step's reward for each metre off-centre.", ge=0)
    crash_cost: float = number(10.0, "Taken for leaving the road.", ge=0)

    def __init__(self, **values: Any) -> None:
        """A file's tiles take its place, so that a stored run needs the file no more."""
        given = values.get("map")
        if isinstance(given, str | Path):
            values["map"] = resolved(str(given))
        elif isinstance(given, list | tuple):
            if not 0 < len(given) <= MAX_MAPS:
                raise UsageError(f"map lists {len(given):,} maps, not 1 to {MAX_MAPS:,}.")
            values["map"] = tuple(resolved(str(each)) for each in given)
        super().__init__(**values)

    @property
    def maps(self) -> tuple[Map, ...]:
        return maps_of((self.map,) if isinstance(self.map, str) else self.map)

    def for_evaluation(self) -> "Lane":
        """What trains on the usual random tracks is scored on the built-in loops."""
        return self.replace(map="loops") if self.map == "random" else self

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.image_height, self.image_height * 4 // 3, 3

    @property
    def observation_space(self) -> Box:
        if self.observation == "camera":
            return Box(0, 255, self.image_shape, "uint8")
        return Box(-np.inf, np.inf, (_FRAMES * 3,))

    @property
    def action_space(self) -> Box:
        return Box(-1, 1, (2,))

    @property
    def reset_is_costly(self) -> Literal["cpu"]:
        return "cpu"

    def reset(self, key: jax.Array) -> Drive:
        return self.place(key, self.start_offset, self.start_angle)

    def place(self, key: jax.Array, offset: float | jax.Array, angle: float | jax.Array) -> Drive:
        """At rest in a lane of any map, up to this far off-centre and askew."""
        key, map_key, look_key, noise_key = jax.random.split(key, 4)
        draws = jax.random.uniform(key, (8,), jnp.float32)
        aside, askew, gain, trim, delay = 2 * draws[3:] - 1
        track = self._track(jax.random.randint(map_key, (), 0, len(self.maps), jnp.int32))
        pose = track.pose_at(draws[:3], offset * aside, angle * askew)
        spread = self.randomise_dynamics
        lane_pose, zero = track.lane_pose(pose), jnp.float32(0)
        return Drive(
            map=track.number,
            robot=Robot(pose, zero, zero),
            motors=Motors(
                gain=1 + spread * _GAIN_SPREAD * gain,
                trim=spread * _TRIM_SPREAD * trim,
                # Centred on a whole step, so that longer and shorter lags are equally likely.
                lag=jnp.maximum(
                    robot.lag_of(self.delay)
                    + jnp.int32(jnp.round(spread * _DELAY_SPREAD * delay * STEPS_PER_SECOND)),
                    0,
                ),
            ),
            look=appearance.draw(look_key, self.randomise_appearance),
            noise_seed=_seed(noise_key),
            commands=jnp.zeros((_COMMANDS_KEPT, 2), jnp.float32),
            lane_poses=jnp.tile(jnp.stack(lane_pose[:3]), (_FRAMES, 1)),
            first_lane=lane_pose.lane,
            tally=Tally(*[zero] * len(Tally._fields)),
        )

    def step(self, key: jax.Array, state: Drive, action: jax.Array) -> Step:
        track = self._track(state.map)
        commands = jnp.concatenate([jnp.float32(action)[None], state.commands[:-1]])
        moved = robot.drive(state.robot, commands[state.motors.lag], state.motors)
        crashed, now = ~track.is_road(robot.outline(moved.pose)).all(), track.lane_pose(moved.pose)

        progress, offset = moved.speed * jnp.cos(now.angle) / STEPS_PER_SECOND, jnp.abs(now.offset)
        in_lane = offset < LANE_CENTRE * track.tile_size
        first_lane = jnp.where(now.lane == -state.first_lane, state.first_lane, now.lane)
        counts = in_lane & (now.lane == first_lane)
        added = Tally(
            jnp.float32(1), progress, offset, counts * progress, in_lane * offset, ~in_lane
        )
        after = state._replace(
            robot=moved,
            noise_seed=_seed(key),
            commands=commands,
            lane_poses=jnp.concatenate([state.lane_poses[1:], jnp.stack(now[:3])[None]]),
            first_lane=first_lane,
            tally=jax.tree.map(jnp.add, state.tally, added),
        )
        speed = jnp.where(in_lane, progress, jnp.minimum(progress, 0)) * STEPS_PER_SECOND
        reward = speed / TOP_SPEED - self.offset_cost * offset - self.crash_cost * crashed
        return Step(after, reward, crashed)

    def observe(self, state: Drive) -> jax.Array:
        return self.photograph(state) if self.observation == "camera" else state.lane_poses.ravel()

    def photograph(self, state: Drive, plain: bool = False) -> jax.Array:
        """The camera's image: as this episode looks, or with nothing randomised."""
        look = appearance.PLAIN if plain else state.look
        track, (height, width, _) = self._track(state.map), self.image_shape
        return camera.photograph(track, state.robot.pose, look, state.noise_seed, height, width)

    def measures(self, state: Drive) -> dict[str, Any]:
        """The medians are the AI Driving Olympics'. Time lost to a crash counts as standing."""
        tally = state.tally
        return {
            "progress_mps": tally.progress * STEPS_PER_SECOND / self.max_steps,
            "mean_abs_offset": tally.offset / jnp.maximum(tally.steps, 1),
            "survival_rate": self._track(state.map).is_road(robot.outline(state.robot.pose)).all(),
            "driven_lanedir_consec": Median(tally.progress_in_lane),
            "survival_time": Median(tally.steps / STEPS_PER_SECOND),
            "deviation-center-line": Median(tally.offset_in_lane / STEPS_PER_SECOND),
            "in-drivable-lane": Median(tally.steps_outside_lane / STEPS_PER_SECOND),
        }

    @property
    def baselines(self) -> dict[str, Baseline]:
        return {"pd": _pd_control}

    @property
    def animation(self) -> Animation:
        return Animation(STEPS_PER_SECOND)

    def render(self, state: Drive) -> np.ndarray:
        seconds, offset = state.tally.steps / STEPS_PER_SECOND, 100 * state.lane_poses[-1, 0]
        caption = f"{seconds:.1f} s     {state.robot.speed:.2f} m/s     offset {offset:+.1f} cm"
        frame = np.asarray(_photograph(self, state))
        return picture.draw(self.maps[int(state.map)], state.robot, frame, caption)

    def _track(self, number: jax.Array) -> Track:
        return Track(maps.bank_of(self.maps), number)


_photograph = jax.jit(Lane.photograph)


def _pd_control(state: Drive) -> jax.Array:
    """On the true pose, with the gains that were the fastest safe ones in the original."""
    (_, before, _), (offset, angle, _) = state.lane_poses[-2:]
    steer = 4 * offset + 1.1 * angle + 0.15 * (angle - before) * STEPS_PER_SECOND
    return jnp.clip(jnp.stack([0.75 - steer, 0.75 + steer]), -1, 1)


def _seed(key: jax.Array) -> jax.Array:
    return jnp.int32(jax.random.bits(key, dtype=jnp.uint32) >> 2)

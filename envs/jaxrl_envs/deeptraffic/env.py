"""DeepTraffic as an environment: a step is one car's decision, and the frames up to the next."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from PIL import ImageColor

from jaxrl_envs.animation import Animation
from jaxrl_envs.batch_last import batch_last
from jaxrl_envs.deeptraffic import picture, placement, policies
from jaxrl_envs.deeptraffic import road as rules
from jaxrl_envs.deeptraffic.road import CARS, MPH_PER_SPEED, ROUND, STAGGER, Draws, Road
from jaxrl_envs.deeptraffic.view import View
from jaxrl_envs.env import Baseline, Env, Median, Step
from jaxrl_envs.settings import INT32_MAX, count, fixed, number
from jaxrl_envs.spaces import Box, Discrete
from jaxrl_envs.wrappers import select

MAX_CARS = 11
OFFICIAL_FRAMES, OFFICIAL_RUNS = 2000, 500

# From the official seeds, 1 to 500, the original's generator never starts above this. So car 1
# always starts in the front left corner, which moves some networks' scores by over 1 mph.
_FIRST_DRAW = OFFICIAL_RUNS * 16807 / (2**31 - 1)


class Traffic(NamedTuple):
    road: Road  # stopped in mid-frame, for a decision
    actions: jax.Array  # [deciders] each one's latest


class DeepTraffic(Env):
    """Steer up to eleven cars through seven lanes of dense traffic; MIT's DeepTraffic 2.0.

    The actions are nothing, faster, slower, left and right. The return is the run's speed in mph.
    A step's reward is for the car that decides next, and covers the 30 frames since its last turn.
    """

    max_steps: int = pydantic.Field(default=INT32_MAX, exclude=True)  # `frames` ends a run
    frames: int = count(OFFICIAL_FRAMES, "Frames in a run of training.", le=100_000)
    cars: int = count(1, "Controlled cars, which share a policy and decide in turn.", le=MAX_CARS)
    lanes_side: int = count(3, "Lanes seen to each side.", ge=0, le=20)
    patches_ahead: int = count(30, "Rows seen ahead of the car's front.", ge=0, le=200)
    patches_behind: int = count(10, "Rows seen from its front backward.", ge=0, le=200)
    reward_offset: float = number(0.0, "Taken from the original's reward: 0 at 40 mph, 3 at 80.")
    team_share: float = number(0.0, "The part of a reward that is all cars' mean.", ge=0, le=1)
    action_cost: float = number(0.0, "Taken from the reward for any action but faster.")
    colour: str = fixed("#d1342f", "Of the controlled cars in an animation, as in CSS.")
    picture: str = fixed("", "An image file to draw them with instead, facing up.")

    @pydantic.field_validator("colour")
    @classmethod
    def _is_a_colour(cls, name: str) -> str:
        ImageColor.getrgb(name)
        return name

    @pydantic.model_validator(mode="after")
    def _sees_something(self) -> "DeepTraffic":
        if not self.view.size:
            raise ValueError("patches_ahead and patches_behind cannot both be 0.")
        return self

    @property
    def view(self) -> View:
        return View(self.lanes_side, self.patches_ahead, self.patches_behind)

    @property
    def observation_space(self) -> Box:
        return Box(0, 1, (self.view.size,))

    @property
    def action_space(self) -> Discrete:
        return Discrete(5)

    @property
    def num_players(self) -> int:
        return rules.deciders(self.cars)

    @property
    def own_rewards(self) -> bool:
        return True

    @property
    def reset_is_costly(self) -> bool:
        return True

    @property
    def decisions(self) -> int:
        """In a run, over all cars."""
        rounds, rest = divmod(self.frames, ROUND)
        return rounds * self.num_players + min(-(-rest // STAGGER), self.num_players)

    def player(self, state: Traffic) -> jax.Array:
        return jnp.minimum(rules.decider(state.road.frame), self.num_players - 1)

    def reset(self, key: jax.Array) -> Traffic:
        draws = jax.random.uniform(key, (6, CARS), jnp.float32)
        road = placement.start(draws[0], draws[1, 1:].at[0].mul(_FIRST_DRAW), self.cars)
        road = rules.begin_frame(road, Draws(*draws[2:]), self.cars)
        return Traffic(road, jnp.full(self.num_players, rules.NOTHING, jnp.int32))

    def step(self, key: jax.Array, state: Traffic, action: jax.Array) -> Step:
        turns = jnp.arange(self.num_players)
        road = batch_last(self._to_next_decision)(state.road, jnp.int32(action), key)
        after = Traffic(road, jnp.where(turns == self.player(state), action, state.actions))

        is_next, speeds = turns == self.player(after), road.speed_sum[: self.num_players]
        own = (speeds - 60) / 20 - self.action_cost * (after.actions != rules.FASTER)
        team = (ROUND * road.speed[: self.cars].mean() - 60) / 20
        reward = (1 - self.team_share) * jnp.where(is_next, own, 0).sum() + self.team_share * team
        score = (road.total - state.road.total) * MPH_PER_SPEED / self.frames
        return Step(after, reward - self.reward_offset, False, road.frame >= self.frames, score)

    def _to_next_decision(self, road: Road, action: jax.Array, keys: jax.Array) -> Road:
        gap = rules.frames_to_next_decision(road.frame, self.cars)
        stop = jnp.minimum(road.frame + gap, self.frames)

        def frame(before: Road) -> Road:
            draws = jax.vmap(_draws, out_axes=-1)(keys, before.frame)
            road = rules.begin_frame(rules.end_frame(before, self.cars), draws, self.cars)
            return select(before.frame < stop, road, before)

        road = rules.act(road, action, self.cars)
        return jax.lax.while_loop(lambda road: jnp.any(road.frame < stop), frame, road)

    def observe(self, state: Traffic) -> jax.Array:
        return self.view.of(state.road, self.player(state))

    def for_evaluation(self) -> "DeepTraffic":
        return self.replace(frames=OFFICIAL_FRAMES)

    def measures(self, state: Traffic) -> dict[str, Any]:
        mph = jnp.floor(state.road.total / self.frames * MPH_PER_SPEED * 100) / 100
        return {"median_mph": Median(mph), "mean_mph": mph}

    @property
    def usual_episodes(self) -> int:
        return OFFICIAL_RUNS

    @property
    def baselines(self) -> dict[str, Baseline]:
        def rule(state: Traffic) -> jax.Array:
            return policies.rule(policies.RULE_VIEW.of(state.road, self.player(state)))

        def always(action: int, state: Traffic) -> jax.Array:
            return jnp.int32(action)

        return {
            "nothing": functools.partial(always, rules.NOTHING),
            "faster": functools.partial(always, rules.FASTER),
            "rule": rule,
        }

    @property
    def animation(self) -> Animation:
        return Animation(60 / STAGGER, between=self._render_between)

    def render(self, state: Traffic) -> np.ndarray:
        look = picture.Look(self.cars, self.view, self.colour, self.picture)
        return picture.draw(state.road, state.actions, look)

    def _render_between(self, before: Traffic, after: Traffic) -> list[np.ndarray]:
        frames = int(after.road.frame - before.road.frame)
        return [
            self.render(after._replace(road=picture.blend(before.road, after.road, frame / frames)))
            for frame in range(STAGGER, frames, STAGGER)
        ]


def _draws(key: jax.Array, frame: jax.Array) -> Draws:
    return Draws(*jax.random.uniform(jax.random.fold_in(key, frame), (4, CARS), jnp.float32))

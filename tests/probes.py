"""Tiny environments, agents and networks whose right answers are known."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl import Agent
from jaxrl_envs import Box, Discrete, Env, Step, count, fixed, number


class Constant(Env):
    """One state and a steady reward. It ends by time limit, or terminates on a given step."""

    max_steps: int = count(5, "")
    terminates_at: int = fixed(0, "")
    reward: float = number(1.0, "")

    @property
    def observation_space(self):
        return Discrete(1)

    @property
    def action_space(self):
        return Discrete(2)

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        return Step(state + 1, self.reward, state + 1 == self.terminates_at)

    def observe(self, state):
        return jnp.int32(0)


class Count(NamedTuple):
    episode: jax.Array
    steps: jax.Array


class Counter(Constant):
    """Shows a random name for its episode and the steps taken, and pays the latter."""

    @property
    def observation_space(self):
        return Box(0, 1e6, (2,))

    def reset(self, key):
        return Count(jax.random.uniform(key), jnp.float32(0))

    def step(self, key, state, action):
        steps = state.steps + 1
        return Step(state._replace(steps=steps), steps, steps == self.terminates_at)

    def observe(self, state):
        return jnp.stack(state)


class Lamp(Constant):
    """An image whose bright half is the action that pays."""

    @property
    def observation_space(self):
        return Box(0, 255, (4, 2, 3), "uint8")

    def reset(self, key):
        return jax.random.randint(key, (), 0, 2)

    def step(self, key, state, action):
        return Step(state, action == state, True)

    def observe(self, state):
        return jnp.zeros((4, 2, 3), jnp.uint8).at[:, state].set(255)


class Coin(Constant):
    """One step: name the side that is shown. The best return is 1."""

    @property
    def observation_space(self):
        return Box(-1, 1, (2,))

    def reset(self, key):
        return jax.random.randint(key, (), 0, 2)

    def step(self, key, side, action):
        return Step(side - 2, action == side, True)

    def observe(self, side):
        return jnp.float32([jnp.maximum(side, 0), 0])


class ChannelsFirst(Coin):
    """Three planes of 8 × 9, with a bright row that tells the side."""

    @property
    def observation_space(self):
        return Box(0, 255, (3, 8, 9), "uint8")

    def observe(self, side):
        return jnp.zeros((3, 8, 9), jnp.uint8).at[:, 4 * jnp.maximum(side, 0)].set(255)


class Steering(Constant):
    @property
    def action_space(self):
        return Box(-1, 2, (2,))


class Nim(Constant):
    """Take one to three of seven stones; whoever takes two moves again."""

    max_steps: int = count(10, "")

    @property
    def observation_space(self):
        return Discrete(8)

    @property
    def action_space(self):
        return Discrete(3)

    @property
    def num_players(self):
        return 2

    @property
    def competitive(self):
        return True

    def reset(self, key):
        return jnp.int32(7), jnp.int32(0)

    def step(self, key, state, action):
        stones, player = state[0] - action - 1, jnp.where(action == 1, state[1], 1 - state[1])
        return Step((stones, player), stones == 0, stones == 0)

    def observe(self, state):
        return state[0]

    def player(self, state):
        return state[1]

    def legal_actions(self, state):
        return jnp.arange(3) < state[0]


class Convoy(Lamp):
    """Three cars that share a policy and a reward, and decide in turn."""

    max_steps: int = count(6, "")

    @property
    def observation_space(self):
        return Discrete(3)

    @property
    def num_players(self):
        return 3

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        return Step((state + 1) % 3, action == state % 2, False)

    def observe(self, state):
        return state

    def player(self, state):
        return state


def generous(reward=5.0):
    return Constant(reward=reward)


class Bandit(Agent):
    """A user's own agent, which learns the mean reward of each action."""

    num_envs: int = count(8, "")
    rollout_steps: int = count(2, "")
    step_size: float = number(0.5, "How fast the means move.", gt=0)

    def init(self, key):
        return jnp.zeros(self.action_space.n)

    def step(self, key, state, envs, clock):
        def at_random(key, observations):
            return self.action_space.sample(key, (len(observations),))

        envs, steps = self.collect(key, envs, at_random)
        chosen = jax.nn.one_hot(steps.action, len(state))
        error = clock.mean(jnp.mean(chosen * (steps.reward[..., None] - state), axis=(0, 1)))
        return state + self.step_size * error, envs, {"=best": state.max(), "at": clock.progress}

    def act(self, policy, observations):
        return jnp.full(len(observations), policy.argmax())


def linear(outputs):
    return nn.Dense(outputs)


class Archer(Bandit):
    """Its action is its `aim`, unless it is `reckless`, which makes it diverge."""

    aim: float = number(0.0, "")
    reckless: float = number(0.0, "")
    arrows: int = count(1, "")

    def init(self, key):
        return jnp.full(self.arrows, self.aim) + jnp.where(self.reckless > 0, jnp.nan, 0)

    def step(self, key, state, envs, clock):
        return state, self.collect(key, envs, lambda _, seen: self.act(state, seen))[0], {}

    def act(self, policy, observations):
        return jnp.full(len(observations), policy[0])


class Target(Constant):
    """Pays minus the squared miss, with a little noise."""

    centre: float = number(0.3, "")

    @property
    def action_space(self):
        return Box(-10, 10, ())

    def step(self, key, state, action):
        return Step(state, 1e-3 * jax.random.normal(key) - (action - self.centre) ** 2, True)


class Walker(Archer):
    """It walks from `aim` by `pace` an iteration, so its state shows its whole history."""

    pace: float = number(0.0, "")

    def step(self, key, state, envs, clock):
        state, envs, _ = super().step(key, state + self.pace, envs, clock)
        return state, envs, {"position": state[0]}

"""Environments as the users of other libraries write them."""

import brax.envs
import gymnax
import jax
import jax.numpy as jnp
import pgx
from flax import struct
from gymnax.environments import environment, spaces
from gymnax.wrappers.purerl import GymnaxWrapper


@struct.dataclass
class Place(environment.EnvState):
    x: int


@struct.dataclass
class Rules(environment.EnvParams):
    max_steps_in_episode: int = 6
    Prize: float = 1.0


class Corridor(environment.Environment):
    """Written for gymnax 0.0: the time limit is a termination, and the state holds Python ints."""

    def __init__(self, length=3, pay=None):
        self.length, self.pay = length, pay or (lambda arrived: arrived)

    @property
    def default_params(self):
        return Rules()

    def reset_env(self, key, params):
        return self.get_obs(state := Place(time=0, x=0)), state

    def step_env(self, key, state, action, params):
        state = Place(time=state.time + 1, x=state.x + action)
        arrived = state.x >= self.length
        done = arrived | (state.time >= params.max_steps_in_episode)
        return self.get_obs(state), state, params.Prize * self.pay(arrived), done, {}

    def get_obs(self, state, params=None, key=None):
        return {"x": state.x, "clock": (jnp.float32(state.time), jnp.zeros(self.length))}

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Dict({"x": spaces.Discrete(self.length + 1)})


def corridor(length=3):
    return Corridor(length), Rules(Prize=2.0)


SHORT = Corridor(2)


class Dials(Corridor):
    def step_env(self, key, state, action, params):
        seen, state, _, done, info = super().step_env(key, state, action["move"], params)
        return seen, state, action["bet"] + 0 * jax.random.poisson(key, 1.0), done, info

    def action_space(self, params):
        return spaces.Dict({"move": spaces.Discrete(2), "bet": spaces.Discrete(5)})


class Doubled(GymnaxWrapper):
    def step(self, key, state, action, params=None):
        seen, state, reward, *rest = self._env.step(key, state, action, params)
        return seen, state, 2 * reward, *rest


class Shifted(GymnaxWrapper):
    def step(self, key, state, action, params=None):
        seen, *rest = self._env.step(key, state, action, params)
        return jax.tree.map(lambda x: x + 1, seen), *rest


class Dated(GymnaxWrapper):
    def step(self, key, state, action, params=None):
        return gymnax.wrappers.LegacyStepAPIWrapper(self._env).step(key, state, action, params)


class Slider(brax.envs.Env):
    observation_size, action_size, backend = 1, 1, "none"

    def __init__(self, edge=2.5):
        self.edge = edge

    def reset(self, rng):
        x = jax.random.uniform(rng, (1,), maxval=0.1) + 0 * rng[0]
        return brax.envs.State(None, {"x": x}, jnp.float32(0), jnp.float32(0), {"success": 0.0})

    def step(self, state, action):
        x = state.obs["x"] + action
        state.metrics.update(success=jnp.float32(x[0] > self.edge))
        return state.replace(obs={"x": x}, reward=x[0], done=state.metrics["success"])


class Passing(brax.envs.Wrapper):
    pass


@struct.dataclass
class Heap:
    current_player: jax.Array
    observation: jax.Array
    rewards: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    legal_action_mask: jax.Array
    _step_count: jax.Array


class Nim(pgx.Env):
    """Take one stone or two. Whoever takes the last wins. Only the observation holds the heap."""

    id, version, num_players = "nim", "v0", 2

    def __init__(self, stones=4):
        self.stones = stones

    def _init(self, key):
        first, no = jnp.int32(jax.random.bernoulli(key)), jnp.bool_(False)
        heap = jnp.float32([self.stones])
        return Heap(first, heap, jnp.zeros(2), no, no, jnp.ones(2, bool), jnp.int32(0))

    def _step(self, state, action, key):
        left = state.observation - action - 1
        return state.replace(
            current_player=1 - state.current_player,
            observation=left,
            rewards=jnp.where(jnp.arange(2) == state.current_player, 1.0, -1.0) * (left == 0),
            terminated=left[0] == 0,
            legal_action_mask=jnp.arange(2) < left,
        )

    def _observe(self, state, player_id):
        return state.observation

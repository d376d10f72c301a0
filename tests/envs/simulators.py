"""Gymnasium environments whose every step can be checked from its observation alone."""

import copy
import os
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """It shows [the episode's tag, steps so far, the last action], and pays the steps so far.

    An episode lasts 2 + tag % 4 steps. It terminates if its tag is even, or else is truncated.
    """

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = spaces.Box(0, 1000, (3,), np.float64)
    action_space = spaces.Discrete(3, start=1)
    fault, steps_left, running = None, 0, 0

    def __init__(self, pay=1.0):
        self.pay, self.is_open = pay, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        Counter.running += not self.is_open
        self.tag, self.steps, self.is_open = int(self.np_random.integers(1, 256)), 0, True
        return self.shown(0), {}

    def step(self, action):
        self.steps += 1
        is_over = self.steps == 2 + self.tag % 4
        info = {"is_success": self.tag % 2 == 0} if is_over else {}
        seen, even = self.shown(action), self.tag % 2 == 0
        Counter.steps_left -= 1
        if Counter.fault and Counter.steps_left < 0:
            seen = Counter.fault()
        return seen, self.pay * self.steps, is_over and even, is_over and not even, info

    def shown(self, action):
        return np.array([self.tag, self.steps, action], np.float64)

    def render(self):
        return np.full((4, 4, 3), 40 * self.steps, np.uint8) if self.render_mode else None

    def close(self):
        Counter.running -= self.is_open
        self.is_open = False


class Screen(Counter):
    """The same numbers as an image."""

    observation_space = spaces.Box(0, 255, (3, 3, 1), np.uint8)

    def shown(self, action):
        return np.tile(super().shown(action), (3, 1))[..., None].astype(np.uint8)


class Mortal(Counter):
    """In a worker, it ends that process after so many steps."""

    def __init__(self, parent, life):
        super().__init__()
        self.parent, self.life = parent, life

    def step(self, action):
        self.life -= 1
        if self.life < 0 and os.getpid() != self.parent:
            os._exit(1)
        return super().step(action)


class Assorted(gymnasium.Env):
    """Every kind of space. It raises if an action is illegal or not in its space."""

    observation_space = spaces.Dict(
        bits=spaces.MultiBinary(3),
        pair=spaces.Tuple([spaces.Discrete(4, start=-1), spaces.Box(-5, 5, (2,), np.int64)]),
        grid=spaces.MultiDiscrete([2, 3]),
        half=spaces.Box(-1, 1, (), np.float16),
    )
    action_space = spaces.Dict(move=spaces.Discrete(3), press=spaces.MultiBinary(1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space = copy.deepcopy(self.observation_space)
            self.observation_space.seed(seed)
        return self.shown()

    def step(self, action):
        assert self.action_space.contains(action)
        assert action["move"] != self.barred
        seen, info = self.shown()
        return seen, 1.0, self.np_random.random() < 0.3, False, info

    def shown(self):
        self.barred = self.np_random.integers(3)
        mask = np.int8(np.arange(3) != self.barred), np.ones(2, np.int8)
        return self.observation_space.sample(), {"action_mask": mask}


def vector(mode, wrapped=False, size=None):
    def make(num_envs):
        made = gymnasium.vector.SyncVectorEnv([Counter] * num_envs, autoreset_mode=mode)
        return gymnasium.vector.VectorWrapper(made) if wrapped else made

    return make if size is None else lambda: make(size)


if "Counter-v0" not in gymnasium.registry:
    gymnasium.register("Counter-v0", Counter)

"""The grid world's exact solution, in float64 on the host. The time limit plays no part."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxrl_envs.env import Env
from jaxrl_envs.errors import UsageError
from jaxrl_envs.gridworld.layout import MOVES
from jaxrl_envs.gridworld.world import TURNS, GridWorld

MAX_SWEEPS = 200_000
_TOLERANCE = 1e-13
_TIE = 1e-9


class Solution(NamedTuple):
    values: np.ndarray  # [cells] the best expected return; an exit shows its payoff, a wall 0
    policy: np.ndarray  # [cells] a best action
    action_values: np.ndarray  # [cells, actions]
    start_value: float  # the mean of `values` over the starts
    finishes: bool  # whether the policy can reach an exit from every start


def value_iteration(env: Env, gamma: float = 1.0) -> Solution:
    """The best values and policy of a grid world, wrapped or not."""
    model = _Model(env, gamma)
    layout = model.layout
    if gamma == 1 and model.world.step_reward < 0:
        anything = np.ones(layout.neighbours.shape, bool)
        for cell in np.flatnonzero(layout.free & (model.ways_out(anything) < 0)).tolist():
            raise UsageError(
                f"No exit can be reached from {layout.place(cell)}, so at gamma = 1 its value is "
                "minus infinity. Use gamma < 1 or make it a wall."
            )
    values = model.converge(lambda action_values: action_values.max(axis=1))
    action_values = model.backup(values)
    # Undiscounted, walking into a wall for ever can tie with finishing.
    way_out = model.ways_out(action_values >= action_values.max(axis=1, keepdims=True) - _TIE)
    policy = np.where(way_out >= 0, way_out, action_values.argmax(axis=1))
    finishes = bool((way_out[layout.starts] >= 0).all())
    return Solution(values, policy, action_values, float(values[layout.starts].mean()), finishes)


def policy_values(env: Env, policy: np.ndarray, gamma: float = 1.0) -> np.ndarray:
    """The expected return of following `policy`, an action for each cell, from each cell."""
    model = _Model(env, gamma)
    chosen = np.eye(len(MOVES), dtype=bool)[policy]
    doomed = np.zeros(len(chosen), bool)
    if gamma == 1 and model.world.step_reward < 0:
        trapped = model.layout.free & (model.ways_out(chosen) < 0)
        doomed = trapped | (model.ways_to(trapped, chosen) >= 0)
    values = model.converge(lambda action_values: np.where(doomed, 0, action_values[chosen]))
    return np.where(doomed, -np.inf, values)


class _Model:
    """The transition probabilities, sparse: three outcomes for each cell and action."""

    def __init__(self, env: Env, gamma: float) -> None:
        world = env.unwrapped
        if not isinstance(world, GridWorld):
            raise UsageError(
                f"Only a grid world can be solved exactly, not {type(world).__name__}."
            )
        if not 0 <= gamma <= 1:
            raise UsageError(f"gamma = {gamma}: input should be between 0 and 1.")
        world.check_discount(gamma)
        self.world, self.layout, self.gamma = world, world.layout, gamma
        moves = (np.arange(len(MOVES))[:, None] + TURNS) % len(MOVES)
        self.outcomes = self.layout.neighbours[:, moves]  # [cells, actions, turns]
        self.chances = np.array([1 - world.slip, world.slip / 2, world.slip / 2])

    def backup(self, values: np.ndarray) -> np.ndarray:
        arrival = np.where(self.layout.exits, self.layout.payoffs, self.gamma * values)
        return np.asarray(self.world.step_reward + arrival[self.outcomes] @ self.chances)

    def converge(self, choose: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        free, values = self.layout.free, self.layout.payoffs
        for _ in range(MAX_SWEEPS):
            before, values = values, np.where(free, choose(self.backup(values)), values)
            if np.abs(values - before).max() <= _TOLERANCE * np.abs(values).max():
                return values
        raise UsageError(
            f"The values have not settled after {MAX_SWEEPS:,} sweeps at gamma = {self.gamma}. "
            "Use a smaller gamma."
        )

    def ways_out(self, allowed: np.ndarray) -> np.ndarray:
        return self.ways_to(self.layout.exits, allowed)

    def ways_to(self, goals: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """For each free cell, an allowed action that may bring it nearer a goal; −1 if none."""
        actions, reached = np.full(len(goals), -1), goals.copy()
        while True:
            progress = allowed * (reached[self.outcomes] @ self.chances)
            newly = self.layout.free & ~reached & progress.any(axis=1)
            if not newly.any():
                return actions
            actions[newly] = progress.argmax(axis=1)[newly]
            reached |= newly

"""Slippery grid worlds from maps typed as text, and their exact solutions."""

from jaxrl_envs.gridworld.solver import Solution, policy_values, value_iteration
from jaxrl_envs.gridworld.world import GridWorld

__all__ = ["GridWorld", "Solution", "policy_values", "value_iteration"]

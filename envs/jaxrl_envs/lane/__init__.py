"""Lane following from a camera, after gym-duckietown."""

from jaxrl_envs.lane.env import Lane

__all__ = ["Lane"]

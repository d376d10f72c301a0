"""Environments whose simulators run on the host, called from inside a compiled program."""

from jaxrl_envs.host.env import HostEnv, for_drawing
from jaxrl_envs.host.sessions import Session, SimulatorError, session

__all__ = ["HostEnv", "Session", "SimulatorError", "for_drawing", "session"]

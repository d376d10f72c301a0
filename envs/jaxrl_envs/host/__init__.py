"""Environments whose simulators run on the host, called from inside a compiled program."""

from jaxrl_envs.host.env import HostEnv
from jaxrl_envs.host.sessions import SimulatorError, session

__all__ = ["HostEnv", "SimulatorError", "session"]

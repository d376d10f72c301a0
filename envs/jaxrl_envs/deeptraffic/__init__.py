"""MIT's DeepTraffic 2.0 (Fridman, Terwilliger and Jenik 2018), as its simulator really runs."""

from jaxrl_envs.deeptraffic.env import DeepTraffic

__all__ = ["DeepTraffic"]

"""Replay on the device."""

from jaxrl.replay.buffer import ReplayBuffer, ReplaySettings
from jaxrl.replay.frames import FrameReplay
from jaxrl.replay.steps import Replay, Sample

__all__ = ["FrameReplay", "Replay", "ReplayBuffer", "ReplaySettings", "Sample"]

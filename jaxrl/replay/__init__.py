"""Replay on the device."""

from jaxrl.replay.frames import FrameReplay
from jaxrl.replay.steps import Replay, Sample

__all__ = ["FrameReplay", "Replay", "Sample"]

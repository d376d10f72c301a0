"""The run folder: its files, checkpoints, metrics and stored policies."""

from jaxrl.storage.folder import Folder
from jaxrl.storage.policy import Policy
from jaxrl.storage.progress import Progress
from jaxrl.storage.run import Run

__all__ = ["Folder", "Policy", "Progress", "Run"]

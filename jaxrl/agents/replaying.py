"""What all agents that learn from a replay share."""

from typing import ClassVar, Self

from jaxrl.agents.schedules import GradientAgent
from jaxrl_envs import count, fixed


class ReplayAgent(GradientAgent):
    """Each iteration stores a rollout, and takes gradient steps on samples of what is stored."""

    updates: int = count(16, "Gradient steps in an iteration.")
    batch_size: int = count(256, "Samples in a gradient step.")
    replay_capacity: int = count(1_000_000, "Steps kept, rounded up to whole iterations.", le=2**30)
    normalize_observations: bool = fixed(True, "By their running mean and variance.")

    sharded_settings: ClassVar[tuple[str, ...]] = ("num_envs", "batch_size")

    @property
    def rollouts_kept(self) -> int:
        return -(-self.replay_capacity // self.steps_per_iteration)

    @property
    def updates_per_iteration(self) -> int:
        return self.updates

    def shard(self, shards: int) -> Self:
        return super().shard(shards).replace(replay_capacity=-(-self.replay_capacity // shards))

"""The settings of agents that learn from a replay, and the buffer that they describe."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from jaxrl.replay.frames import FrameReplay, images_in
from jaxrl.replay.steps import Replay, Sample
from jaxrl.replay.table import Columns
from jaxrl_envs import Space, Transition, UsageError, count, fixed
from jaxrl_envs.history import History
from jaxrl_envs.settings import Settings
from jaxrl_envs.spaces import ArraySpace

MAX_CAPACITY = 2**30


class UpdateSettings(Settings):
    updates: int = count(16, "Gradient steps in an iteration.")
    batch_size: int = count(256, "Samples in a gradient step.")


class ReplaySettings(UpdateSettings):
    replay: bool = fixed(True, "Without it, only the latest rollout is sampled.")
    replay_capacity: int = count(
        1_000_000, "Steps kept, rounded up to whole iterations.", le=MAX_CAPACITY
    )
    warmup_steps: int = count(0, "Steps before the first update, rounded likewise.", ge=0)
    n_step: int = count(3, "Rewards summed before bootstrapping.", le=1000)
    overlap: bool = fixed(
        True,
        "Where updates is 1 and there are no images, samples leave out the rollout under way, so "
        "that a GPU can learn while it acts.",
    )


@dataclasses.dataclass(frozen=True)
class ReplayBuffer:
    """An agent's use of a circular buffer of steps."""

    settings: ReplaySettings
    observation_space: Space
    action_space: ArraySpace
    rollout_steps: int
    num_envs: int
    history: History
    has_masks: bool = False

    @functools.cached_property
    def storage(self) -> Replay:
        space, size = self.observation_space, self.rollout_steps * self.num_envs
        rollouts = -(-self.settings.replay_capacity // size) if self.settings.replay else 1
        if rollouts * self.rollout_steps < self.history.turns:
            raise UsageError(
                f"Replay must hold a turn of each of {self.history.turns} players in every "
                "environment. Raise replay_capacity or rollout_steps."
            )
        shape = (space, self.action_space, rollouts, self.rollout_steps, self.num_envs)
        if images_in(space):
            return FrameReplay(*shape, self.history, has_masks=self.has_masks)
        return Replay(*shape, has_masks=self.has_masks)

    @property
    def overlaps(self) -> bool:
        can = (
            self.settings.updates == 1
            and type(self.storage) is Replay
            and self.storage.rollouts > 1
        )
        return self.settings.overlap and can

    def empty(self) -> Columns:
        return self.storage.empty()

    def add_and_sample(
        self,
        key: jax.Array,
        stored: Columns,
        rollout: Transition,
        iteration: jax.Array,
        gamma: float,
    ) -> tuple[Columns, Sample]:
        """What is stored after this rollout, and [updates, batch_size] samples.

        One draw for all of an iteration's updates keeps replay out of their loop.
        """
        after = self.storage.add(stored, rollout, iteration)
        if not self.overlaps:
            return after, self._sample(after, key, iteration, gamma)
        # Without the rollout being replaced, both hold the same. A CPU would copy the earlier one.
        source = jax.lax.platform_dependent(cpu=lambda: after, default=lambda: stored)
        drawn = self._sample(source, key, jnp.maximum(iteration - 1, 0), gamma)
        counts = jnp.full(drawn.reward.shape, iteration > 0)  # at first there is nothing to sample
        counts &= True if drawn.has_target is None else drawn.has_target
        return after, drawn._replace(has_target=counts)

    def _sample(
        self, stored: Columns, key: jax.Array, iteration: jax.Array, gamma: float
    ) -> Sample:
        return self.storage.sample(
            stored,
            key,
            iteration,
            shape=(self.settings.updates, self.settings.batch_size),
            n_step=self.settings.n_step,
            gamma=gamma,
            turns=self.history.turns,
            spared_rollouts=int(self.overlaps),
        )

"""Prioritised replay, in its proportional form (Schaul et al. 2016)."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.replay import sum_tree
from jaxrl.replay.buffer import ReplayBuffer
from jaxrl.replay.steps import Sample
from jaxrl.replay.table import Columns
from jaxrl_envs import Transition, fixed, number
from jaxrl_envs.settings import Settings


class PrioritySettings(Settings):
    prioritized: bool = fixed(False, "Steps with larger errors are replayed more (Schaul 2016).")
    priority_exponent: float = number(
        0.5, "A step's chance is in proportion to its error to this power, α.", ge=0, le=1
    )
    priority_floor: float = number(0.01, "Added to each error, so that no step starves.", gt=0)
    importance_start: float = number(
        0.4, "The importance weights' exponent, β, at the start; 1 undoes the bias.", ge=0, le=1
    )
    importance_end: float = number(1.0, "β after schedule_steps.", ge=0, le=1)


def annealed(settings: PrioritySettings, batches: Sample, progress: jax.Array) -> Sample:
    """With any weights raised to the power β, which moves linearly over the run."""
    if batches.weight is None:
        return batches
    start, end = settings.importance_start, settings.importance_end
    return batches._replace(weight=batches.weight ** (start + (end - start) * progress))


@dataclasses.dataclass(frozen=True)
class PrioritizedBuffer(ReplayBuffer):
    """Beside the steps it stores a sum tree of their priorities, each already to the power α.

    The tree is a ring of its own, with a slot for just those steps that uniform replay would draw
    from. So a new step's priority replaces that of the one that has become too old.
    """

    prioritizing: PrioritySettings = dataclasses.field(kw_only=True)

    def empty(self) -> Columns:
        tree = [jnp.zeros(size, jnp.float32) for size in sum_tree.level_sizes(self._ring)]
        return super().empty() | self._columns(tree) | {"greatest_priority": jnp.float32(1)}

    def add_and_sample(
        self,
        key: jax.Array,
        stored: Columns,
        rollout: Transition,
        iteration: jax.Array,
        gamma: float,
    ) -> tuple[Columns, Sample]:
        """New steps get the greatest priority so far, once their players have moved again."""
        newest = jnp.maximum(iteration - self.overlaps, 0)
        size, unanswered = self.storage.rollout_size, (self.history.turns - 1) * self.num_envs
        ages = jnp.arange(min(size + unanswered, self._ring), dtype=jnp.int32)
        is_ready = (ages >= unanswered) & (ages // size <= newest)
        priorities = jnp.where(is_ready, stored["greatest_priority"], 0)
        tree = sum_tree.assign_run(self._tree(stored), self._mirrored(ages, newest), priorities)
        return super().add_and_sample(key, stored | self._columns(tree), rollout, iteration, gamma)

    def reprioritize(self, stored: Columns, batches: Sample, errors: jax.Array) -> Columns:
        """Give the samples of the latest draw the priorities of their `errors`.

        One without a target will never have one, and is not drawn again.
        """
        assert batches.slot is not None
        floor, exponent = self.prioritizing.priority_floor, self.prioritizing.priority_exponent
        priorities = jax.lax.stop_gradient((jnp.abs(errors.ravel()) + floor) ** exponent)
        if batches.has_target is not None:
            priorities = jnp.where(batches.has_target.ravel(), priorities, 0)
        tree = sum_tree.assign(self._tree(stored), batches.slot.ravel(), priorities)
        greatest = jnp.maximum(stored["greatest_priority"], priorities.max())
        return stored | self._columns(tree) | {"greatest_priority": greatest}

    def _sample(
        self, stored: Columns, key: jax.Array, iteration: jax.Array, gamma: float
    ) -> Sample:
        """A weight is 1 / (N × the step's chance), over the greatest such in the draw."""
        shape = self.settings.updates, self.settings.batch_size
        slots, priorities = sum_tree.draw(self._tree(stored), key, shape[0] * shape[1])
        priorities = jnp.maximum(priorities, np.finfo(np.float32).tiny)  # if none is ready yet
        slots, weights = slots.reshape(shape), (priorities.min() / priorities).reshape(shape)
        ages, n_step = self._mirrored(slots, iteration), self.settings.n_step
        sample = self.storage.windows(stored, ages, iteration, n_step, gamma, self.history.turns)
        return sample._replace(slot=slots, weight=weights)

    @property
    def _ring(self) -> int:
        return (self.storage.rollouts - self.overlaps) * self.storage.rollout_size

    def _mirrored(self, ages: jax.Array, iteration: jax.Array) -> jax.Array:
        """The slots of the steps of these ages, and equally the ages of those in these slots."""
        size = self.storage.rollout_size
        slots = (iteration % (self._ring // size) + 1) * size - 1 - ages
        return jnp.where(slots < 0, slots + self._ring, slots)

    def _tree(self, stored: Columns) -> sum_tree.Tree:
        return [stored[f"priorities{i}"] for i in range(len(sum_tree.level_sizes(self._ring)))]

    def _columns(self, tree: sum_tree.Tree) -> Columns:
        return {f"priorities{i}": level for i, level in enumerate(tree)}

"""Any of Gymnasium's vector environments, whichever way it resets its copies."""

import contextlib
from typing import Any

import jax
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from jaxrl_envs.host import conversions
from jaxrl_envs.host.sessions import Misbehaved
from jaxrl_envs.host.simulator import Copies, Interface, Outcome, View

MASK, SUCCESS = "action_mask", "is_success"  # what is read from `info`

Vector = VectorEnv[Any, Any, Any]


class VectorCopies(Copies):
    """The first `size` copies of a vector environment. Any others idle.

    One that resets on the *next* step would spend that step on no action, while its other copies
    moved on. So a copy that has ended is reset at once, by a mask. If the environment is not known
    to take a mask, only one of its copies is used, and all are reset with it.
    """

    takes_a_mask: tuple[type, ...] = (SyncVectorEnv, AsyncVectorEnv)

    def __init__(self, vector: Vector, interface: Interface, most: int) -> None:
        self.vector, self.interface = vector, interface
        # Gymnasium's own write their mode into metadata that all of a class's instances share.
        stated = vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(vector.unwrapped, "autoreset_mode", stated))
        self._is_masked = type(vector) in self.takes_a_mask or self._mode is AutoresetMode.DISABLED
        is_shared = self._is_masked or self._mode is AutoresetMode.SAME_STEP
        self.size = min(most, vector.num_envs) if is_shared else 1
        self._ended = np.zeros(vector.num_envs, bool)  # by the last step, and not yet reset by us

    def reset(self, seed: int) -> View:
        self._now = self._view(*self.vector.reset(seed=seed))
        return self._used(self._now)

    def step(self, actions: np.ndarray, wanted: np.ndarray) -> Outcome:
        if self._mode is AutoresetMode.DISABLED and self._ended.any():
            self._reset_some(self._ended)
        if len(wanted) < len(self._ended) or not wanted.all():
            actions = self._with_idlers(actions, wanted)
        taken = conversions.actions(self.vector.single_action_space, actions)
        observations, reward, terminated, truncated, self.info = self.vector.step(taken)
        copies = self._ended.shape
        reward = conversions.shaped("a reward", reward, copies, (), np.float32)
        terminated = conversions.shaped("terminated", terminated, copies, (), bool)
        truncated = conversions.shaped("truncated", truncated, copies, (), bool)
        self._ended = terminated | truncated
        self._now = last = self._view(observations, self.info)
        if self._mode is AutoresetMode.SAME_STEP and self._ended.any():
            last = self._before_reset(self.info)
        return self._used(Outcome(last, reward, terminated, truncated))

    def restart(self, done: np.ndarray) -> View:
        due = np.zeros_like(self._ended)
        due[: self.size] = done
        if self._mode is AutoresetMode.SAME_STEP:
            due &= ~self._ended
        if due.any():
            self._reset_some(due)
        return self._used(self._now)

    def render(self) -> np.ndarray:
        pictures: Any = self.vector.render()
        return np.asarray(pictures[0])

    def close(self) -> None:
        close(self.vector)

    def _reset_some(self, due: np.ndarray) -> None:
        if self.size > 1 and not self._is_masked:
            raise Misbehaved(
                "cannot reset one copy alone, so its episodes must end by themselves. One went on "
                "past max_steps: raise env.max_steps"
            )
        options = {"reset_mask": due.copy()} if self._is_masked else None
        first = self._view(*self.vector.reset(options=options))
        self._now = _merged(due, first, self._now) if self._is_masked else first
        self._ended = self._ended & ~due

    def _view(self, observations: Any, info: dict[str, Any]) -> View:
        theirs, copies = self.vector.single_observation_space, self._ended.shape
        seen = conversions.observations(theirs, self.observation_space, observations, copies)
        return View(seen, *self._of_info(info), np.zeros(copies, bool))

    @property
    def observation_space(self) -> Any:
        return self.interface.observation_space

    def _of_info(self, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Where a copy gives no mask, as at the end of an episode, every action is legal."""
        copies, choices = self._ended.shape, self.interface.choices
        legal = np.ones((*copies, choices), bool) if choices else None
        if legal is not None and MASK in info:
            for copy in np.flatnonzero(info.get(f"_{MASK}", np.ones(copies, bool))):
                legal[copy] = conversions.shaped(MASK, flat(info[MASK][copy]), (), (choices,), bool)
        if not self.interface.measures:
            return legal, {}
        return legal, {"success": np.array(info.get(SUCCESS, np.zeros(copies)), np.float32)}

    def _before_reset(self, info: dict[str, Any]) -> View:
        if "final_obs" not in info:
            raise Misbehaved('resets in the same step, but gave no info["final_obs"]')
        seen = jax.tree.map(np.copy, self._now.observation)
        for copy in np.flatnonzero(self._ended):
            theirs, final = self.vector.single_observation_space, info["final_obs"][copy]
            last = conversions.observations(theirs, self.observation_space, final)
            for array, value in zip(jax.tree.leaves(seen), jax.tree.leaves(last), strict=True):
                array[copy] = value
        final = View(seen, *self._of_info(info.get("final_info", {})), self._now.goes_on)
        return _merged(self._ended, final, self._now)

    def _with_idlers(self, actions: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """A copy that nobody wants must still move, so it takes its first legal action."""
        padded = np.resize(actions, (len(self._ended), *actions.shape[1:]))
        if (legal := self._now.legal) is not None:
            masks = np.split(legal, self.interface.mask_starts, axis=1)
            firsts = np.stack([mask.argmax(axis=1) for mask in masks], axis=1)
            padded = firsts.reshape(padded.shape) + self.interface.action_space.bounds()[0]
            padded[: self.size][wanted] = actions[wanted]
        return padded

    def _used(self, tree: Any) -> Any:
        is_whole = self.size == len(self._ended)
        return tree if is_whole else jax.tree.map(lambda x: x[: self.size], tree)


def flat(mask: Any) -> np.ndarray:
    """That of a `MultiDiscrete` may be a tuple, with a mask for each element."""
    return np.concatenate([flat(x) for x in mask]) if isinstance(mask, tuple) else np.ravel(mask)


def close(vector: Vector) -> None:
    """Gymnasium's own `close` raises once a worker has died, and leaves the others running."""
    workers = getattr(vector.unwrapped, "processes", ())
    with contextlib.suppress(Exception):
        vector.close(**{"timeout": 1} if isinstance(vector.unwrapped, AsyncVectorEnv) else {})
    vector.unwrapped.closed = True
    for worker in workers:
        worker.kill()
        worker.join()


def _merged(rows: np.ndarray, chosen: View, otherwise: View) -> View:
    return jax.tree.map(lambda a, b: np.where(rows, a.T, b.T).T, chosen, otherwise)

"""What a compiled program and a simulator say to each other."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_envs import numbering
from jaxrl_envs.spaces import ArraySpace, Space, map_parts


class View(NamedTuple):
    """What a simulator shows. On the host, each leaf has a leading axis of copies."""

    observation: Any
    legal: Any  # [choices], or None
    measures: dict[str, Any]
    goes_on: Any  # [] the episode has ended but its game has not, as when a life is lost


class Outcome(NamedTuple):
    view: View  # of an episode's last state where it ended
    reward: Any
    terminated: Any
    truncated: Any


class Interface(NamedTuple):
    """All that a program must know before any simulator runs."""

    observation_space: Space
    action_space: ArraySpace
    choices: int = 0  # the length of its mask of legal actions, if it has one
    measures: tuple[str, ...] = ()
    steps_per_second: float = 30
    can_be_drawn: bool = False

    @property
    def mask_starts(self) -> np.ndarray:
        """Where each later element of an action has its part of the mask."""
        return numbering.sizes_of(self.action_space).cumsum()[:-1].astype(int)

    def blank(self, *leading: int) -> Outcome:
        """An outcome of the right shapes and types, in which every episode has ended."""

        def zeros(dtype: Any, *shape: int) -> np.ndarray:
            return np.zeros((*leading, *shape), dtype)

        view = View(
            map_parts(lambda part: zeros(part.dtype, *part.shape), self.observation_space),
            np.ones((*leading, self.choices), bool) if self.choices else None,
            {name: zeros(np.float32) for name in self.measures},
            zeros(bool),
        )
        return Outcome(view, zeros(np.float32), np.ones(leading, bool), zeros(bool))


class Copies(abc.ABC):
    """Some copies of an environment, which can only step together."""

    size: int

    @abc.abstractmethod
    def reset(self, seed: int) -> View:
        """Start all. The seed decides their later episodes too."""

    @abc.abstractmethod
    def step(self, actions: np.ndarray, wanted: np.ndarray) -> Outcome:
        """Only the rows that are `wanted` matter, of both the actions and the outcome."""

    @abc.abstractmethod
    def restart(self, done: np.ndarray) -> View:
        """Start the next episode of those that are `done`. Only their rows matter."""

    @abc.abstractmethod
    def render(self) -> np.ndarray:
        """A picture of the first."""

    @abc.abstractmethod
    def close(self) -> None:
        """Leave no process or thread behind, whatever has gone wrong."""


class Simulator:
    """A batch, made of as many `Copies` as it takes. It passes over those that nobody wants."""

    def __init__(self, interface: Interface, size: int) -> None:
        self.interface, self.size = interface, size
        self._groups: list[tuple[slice, Copies]] = []

    def reset(self, open_copies: Callable[[int], Copies], seeds: np.ndarray) -> View:
        """`open_copies` gives some of those that are missing."""
        made = 0
        while made < self.size:
            copies = open_copies(self.size - made)
            self._groups.append((slice(made, made := made + copies.size), copies))
        firsts = [(rows, copies.reset(int(seeds[rows.start]))) for rows, copies in self._groups]
        return self._joined(firsts, lambda blank: blank.view)

    def step(self, actions: np.ndarray, wanted: np.ndarray) -> Outcome:
        busy = [(rows, copies) for rows, copies in self._groups if wanted[rows].any()]
        outcomes = [(rows, copies.step(actions[rows], wanted[rows])) for rows, copies in busy]
        return self._joined(outcomes, lambda blank: blank)

    def restart(self, done: np.ndarray) -> View:
        busy = [(rows, copies) for rows, copies in self._groups if done[rows].any()]
        firsts = [(rows, copies.restart(done[rows])) for rows, copies in busy]
        return self._joined(firsts, lambda blank: blank.view)

    def render(self) -> np.ndarray:
        return self._groups[0][1].render()

    def close(self) -> None:
        while self._groups:
            self._groups.pop()[1].close()

    def _joined(self, pieces: list[tuple[slice, Any]], part: Callable[[Outcome], Any]) -> Any:
        if len(pieces) == len(self._groups) == 1:
            return pieces[0][1]
        whole = part(self.interface.blank(self.size))
        arrays = jax.tree.leaves(whole)
        for rows, piece in pieces:
            for array, values in zip(arrays, jax.tree.leaves(piece), strict=True):
                array[rows] = values
        return whole

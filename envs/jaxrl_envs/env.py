"""The interface that every environment implements."""

import abc
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs.animation import Animation
from jaxrl_envs.board import Board
from jaxrl_envs.chance import draws_in
from jaxrl_envs.errors import UsageError
from jaxrl_envs.settings import Settings, count
from jaxrl_envs.spaces import ArraySpace, Space

Baseline = Callable[[Any], jax.Array]  # from a state to an action


class Median(NamedTuple):
    """Marks a measure that is reported as its median over episodes, not its mean."""

    value: Any  # the measure in one episode


class Step(NamedTuple):
    """What one action leads to."""

    state: Any  # the environment's next state
    reward: Any  # one number, for the player who moved
    terminated: Any  # true if the task is over, and nothing more can be earned
    truncated: Any = False  # true if the episode was cut short, while its future still has value
    score: Any = None  # what reported returns add up, if that is not the reward

    @property
    def done(self) -> jax.Array:
        """Whether the episode has ended, in either way."""
        return jnp.logical_or(self.terminated, self.truncated)

    def completed(self) -> "Step":
        """The same step with every field an array. Termination wins a tie with truncation."""
        terminated = jnp.asarray(self.terminated, bool)
        return Step(
            self.state,
            jnp.asarray(self.reward, jnp.float32),
            terminated,
            jnp.asarray(self.truncated, bool) & ~terminated,
            jnp.asarray(self.reward if self.score is None else self.score, jnp.float32),
        )


def time_limit(steps: int) -> Any:
    return count(steps, "Steps after which an episode is truncated.")


class Env(Settings):
    """One environment, as pure functions of an explicit state. Its fields are its parameters.

    A subclass gives the two spaces, `reset`, `step` and `observe`. Batching, auto-reset and the
    time limit are added from outside.
    """

    max_steps: int = time_limit(1000)

    @property
    @abc.abstractmethod
    def observation_space(self) -> Space:
        """The `Box` or `Discrete` space that observations come from."""

    @property
    @abc.abstractmethod
    def action_space(self) -> ArraySpace:
        """The space that actions come from, which can be any but a `Dict`."""

    @abc.abstractmethod
    def reset(self, key: jax.Array) -> Any:
        """The first state of an episode: any pytree of arrays."""

    @abc.abstractmethod
    def step(self, key: jax.Array, state: Any, action: jax.Array) -> Step:
        """Take one action. It need not make sense after the episode has ended."""

    @abc.abstractmethod
    def observe(self, state: Any) -> Any:
        """The observation of a state: what the player to move sees."""

    @property
    def version(self) -> int:
        """Raise it whenever the same actions would give other results. Runs record it."""
        return 1

    @property
    def num_players(self) -> int:
        """How many players take turns: the sides of a game, or cars that share a policy."""
        return 1

    @property
    def competitive(self) -> bool:
        """Whether one player's reward is the other's loss. If not, they share a policy."""
        return False

    @property
    def own_rewards(self) -> bool:
        """Whether players who share a policy each earn their own reward, and not a common one.

        They must then move in a fixed rotation, and a step's reward goes to whoever moves next.
        """
        return False

    def player(self, state: Any) -> jax.Array:
        """Who moves next. Nothing says that players alternate."""
        return jnp.int32(0)

    def legal_actions(self, state: Any) -> Any:
        """A mask over discrete actions, or None if every action is always legal.

        For a `MultiDiscrete`, it has an axis for each element, or is a tuple of a mask for each.
        """
        return None

    @property
    def board(self) -> Board | None:
        """For a game of stones on a grid: its symmetries, and what its moves are called."""
        return None

    @property
    def has_chance(self) -> bool | jax.Array:
        """Whether a search must average over outcomes. By default, whether steps draw numbers."""
        return draws_in(self) > 0

    def check_discount(self, gamma: float) -> None:
        """Raise a `UsageError` if the task has no best policy at this discount."""

    @property
    def reset_is_costly(self) -> bool | Literal["cpu"]:
        """Whether a batch should reset only the copies that have ended, and not all in case.

        That makes an accelerator wait for the host at every step, which "cpu" spares it.
        """
        return False

    @property
    def on_host(self) -> bool:
        """Whether its simulator runs outside the compiled program, as Gymnasium's do."""
        return False

    def for_evaluation(self) -> "Env":
        """The environment in which policies are scored and shown. By default it is this one."""
        return self

    def measures(self, state: Any) -> dict[str, Any]:
        """Scalars that evaluation reports, from an episode's last state. See also `Median`."""
        return {}

    @property
    def usual_episodes(self) -> int:
        """How many episodes an evaluation of a stored policy plays, unless told otherwise."""
        return 256

    @property
    def baselines(self) -> dict[str, Baseline]:
        """Hand-written policies, by name."""
        return {}

    def render(self, state: Any) -> np.ndarray:
        """A picture of a concrete state, as height × width × 3 bytes. It runs on the host."""
        raise UsageError(f"{type(self).__name__} has no render method, so it cannot be drawn.")

    @property
    def animation(self) -> Animation:
        """An `Animation`, which says how the pictures of `render` make a film."""
        return Animation()

    @property
    def unwrapped(self) -> "Env":
        """The environment beneath all wrappers."""
        return self

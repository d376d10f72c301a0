"""What Brax and MuJoCo Playground share. Neither one's wrappers for training are used, since they
start every episode from one cached state.
"""

import abc
import contextlib
import functools
import io
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs.adapters import common, pictures
from jaxrl_envs.adapters.common import Adapted, Adapter
from jaxrl_envs.adapters.snapshots import Snapshot
from jaxrl_envs.animation import Animation
from jaxrl_envs.env import Step
from jaxrl_envs.errors import UsageError
from jaxrl_envs.spaces import Box, Space


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """They print that optional back ends are missing, and standard output is for results."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield


with quietly():
    import mujoco
    from brax.envs.wrappers import training

    from jaxrl_envs.adapters import bodies


class Physics(Adapter):
    """A state of either library has `obs`, `reward`, `done`, `metrics` and `info`."""

    @abc.abstractmethod
    def _named(self) -> Any:
        """The library's environment of this class's name."""

    @abc.abstractmethod
    def _pose(self, state: Any) -> tuple[Any, dict[str, Any]] | None:
        """MuJoCo's model and the fields of its data that place it, if there is one."""

    @property
    def observation_space(self) -> Space:
        return _observation_space(self)

    @property
    def action_space(self) -> Box:
        return Box(-1, 1, (self._env.action_size,))

    def reset(self, key: jax.Array) -> Adapted:
        return self._adapted(jax.tree.map(jnp.asarray, self._env.reset(self._their(key))))

    def step(self, key: jax.Array, state: Adapted, action: jax.Array) -> Step:
        before = jax.tree.map(lambda leaf: leaf, state.inner)  # they change dictionaries in place
        after = self._env.step(before, action)
        step = Step(common.like(state, self._adapted(after)), after.reward, after.done > 0)
        if "truncation" not in after.info:
            return step
        is_late = after.info["truncation"] > 0  # an EpisodeWrapper beneath a user's own says so
        return step._replace(terminated=step.terminated & ~is_late, truncated=step.terminated)

    def observe(self, state: Adapted) -> Any:
        return state.observation

    def measures(self, state: Adapted) -> dict[str, Any]:
        """The libraries' own metrics are the terms of one step's reward, which measure nothing."""
        is_theirs = self.held is None or self.origin.__module__.startswith(("brax.", "mujoco_"))
        return {} if is_theirs else common.scalars(state.inner.metrics)

    @property
    def animation(self) -> Animation:
        return Animation(1 / float(self._env.dt)) if hasattr(self._env, "dt") else Animation()

    def render(self, state: Adapted) -> np.ndarray:
        pose = self._pose(state.inner)
        return bodies.draw(*pose) if pose else pictures.of_observation(state.observation)

    @property
    def _env(self) -> Any:
        return self._named() if self.held is None else self.held

    def _adapted(self, state: Any) -> Adapted:
        return Adapted(state, common.in_space(self.observation_space, common.arrays_of(state.obs)))


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """What is loaded is kept, so it must hold no tracer."""
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)  # or Brax's dated files leave a log behind
    try:
        with jax.ensure_compile_time_eval(), quietly():
            yield
    finally:
        mujoco.set_mju_user_warning(handler)


def holding(
    base: type[Physics], snapshot: Snapshot, steps: int = 1000, resetting: tuple[type, ...] = ()
) -> type[Physics]:
    """A class for a user's object, without the wrappers for training that surround it."""
    chain = common.layers(snapshot.copy(), "env")
    limits = [layer for layer in chain if isinstance(layer, training.EpisodeWrapper)]
    for layer in chain:
        if "DomainRandomization" in type(layer).__name__:
            raise UsageError(
                f"{type(layer).__name__} gives physics to each copy of a batch of its own, and "
                "jaxrl makes the batch. Leave it out, and draw the physics in reset."
            )
    for repeat in {layer.action_repeat for layer in limits} - {1}:
        raise UsageError(
            f"EpisodeWrapper repeats an action even after its episode has ended. Give it "
            f"action_repeat=1, and give action_repeat={repeat} to jaxrl."
        )
    batching = training.VmapWrapper, training.AutoResetWrapper, *resetting
    env = common.peeled(chain, batching, (training.EpisodeWrapper, training.EvalWrapper))
    steps = min((layer.episode_length for layer in limits), default=steps)
    is_built_in = any(layer in limits for layer in common.layers(env, "env"))
    settings = common.limit(steps, is_built_in)
    return common.holding(base, snapshot, env, settings, bare=chain[-1], unrecorded=env)


@functools.lru_cache(maxsize=64)
def _observation_space(adapter: Physics) -> Space:
    env = adapter._env
    first = jax.eval_shape(lambda: common.arrays_of(env.reset(jax.random.PRNGKey(0)).obs))
    return common.space_of(first)

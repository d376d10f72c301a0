"""What one member needs, found by tracing it. Nothing is compiled or allocated."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import chex
import jax
import jax.extend.core
import numpy as np

from jaxrl.agents.agent import Clock
from jaxrl.engine import member as one
from jaxrl.engine.member import Signature, State
from jaxrl_envs import UsageError

# How many arrays as large as the largest intermediate one are taken to be alive at once.
_LIVE_INTERMEDIATES = 4


class Footprint(NamedTuple):
    """The needs of one shard of one member."""

    state: State  # of shapes and types
    policy: Any  # likewise
    state_bytes: int
    working_bytes: int
    loops_on_data: bool
    iteration: Any  # its jaxpr

    @property
    def bytes(self) -> int:
        return self.state_bytes + self.working_bytes


@functools.lru_cache(maxsize=256)
def measure(signature: Signature, eval_episodes: int) -> Footprint:
    member = signature.abstract()
    index: Any = jax.ShapeDtypeStruct((), np.int32)
    fraction: Any = jax.ShapeDtypeStruct((), np.float32)
    state = one.init.eval_shape(member, index, None)
    traced = one.iterate.trace(member, state, Clock(index, fraction), index)
    after, metrics = traced.out_info
    name = type(member.agent).__name__
    try:
        chex.assert_trees_all_equal_shapes_and_dtypes(after, state)
    except AssertionError as error:
        message = f"{name}.step must give a state with the shapes and types of init's."
        raise UsageError(message) from error
    if not isinstance(metrics, dict) or any(getattr(x, "shape", 0) != () for x in metrics.values()):
        raise UsageError(f"{name}.step must give its metrics as a dict of scalars.")

    policy = jax.eval_shape(lambda member, state: member.agent.policy(state.agent), member, state)
    in_place = set(map(_type, jax.tree.leaves(state.agent)))
    largest = max(
        (bytes_of(x) for x in _intermediates(traced.jaxpr.jaxpr) if _type(x) not in in_place),
        default=0,
    )
    # Evaluation is a rollout without the learning, over another number of environments.
    per_episode = bytes_of(state.envs) // member.agent.num_envs + _widest(policy)
    working = _LIVE_INTERMEDIATES * max(largest, per_episode * eval_episodes, bytes_of(policy))
    state = state._replace(metric_sums=dict.fromkeys(metrics, fraction))
    return Footprint(
        state, policy, bytes_of(state), working, member.agent.loops_on_data, traced.jaxpr.jaxpr
    )


def _intermediates(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield from (output.aval for output in equation.outvars if hasattr(output.aval, "shape"))
        platforms = equation.params.get("branches_platforms") or itertools.repeat(None)
        for inner, where in zip(
            jax.extend.core.jaxprs_in_params(equation.params), platforms, strict=False
        ):
            if where is None or "cpu" in where:  # a GPU's forms fuse away
                yield from _intermediates(inner)


def _widest(policy: Any) -> int:
    """The bytes of one observation's activations in the widest layer."""
    return 4 * max((max(x.shape, default=1) for x in jax.tree.leaves(policy)), default=1)


def _type(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype


def bytes_of(tree: Any) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))

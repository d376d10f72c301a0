"""One member of a population, and the pure functions that train and evaluate it."""

import enum
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_envs
from jaxrl.agents.agent import Agent, Clock
from jaxrl.learning.loops import Metrics, as_vector
from jaxrl_envs import Batch, Env, faults
from jaxrl_envs.batch import BatchState


class Stream(enum.IntEnum):
    """The independent uses of a seed."""

    WEIGHTS = 0
    RESETS = 1
    TRAINING = 2
    MONITORING = 3  # evaluation during and at the end of training
    TESTING = 4  # evaluation of a stored policy

    def key(self, seed: Any, *indices: int | jax.Array) -> jax.Array:
        """Keys follow from the seed and the iteration, so there is no random state to carry."""
        return functools.reduce(jax.random.fold_in, (self.value, *indices), jaxrl_envs.key(seed))


class Member(NamedTuple):
    """A pytree of numbers. Members of the same structure share a program."""

    agent: Agent
    env: Env
    seed: Any

    def key(self, stream: Stream, *indices: int | jax.Array) -> jax.Array:
        return stream.key(self.seed, *indices)

    def as_arrays(self) -> "Member":
        """With every number in the type that compiled code sees."""
        agent, env = jax.tree.map(
            lambda x: np.int32(x) if isinstance(x, int) else np.float32(x), (self.agent, self.env)
        )
        return Member(agent, env, np.uint32(self.seed))

    def signature(self) -> "Signature":
        leaves, structure = jax.tree.flatten(self.as_arrays())
        return Signature(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))


class Signature(NamedTuple):
    """All that a program depends on: a member less the values of its numbers."""

    structure: Any
    types: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]

    def abstract(self) -> Member:
        return self.structure.unflatten(jax.ShapeDtypeStruct(*t) for t in self.types)


class State(NamedTuple):
    """Everything that training changes."""

    agent: Any
    envs: BatchState
    metric_sums: Metrics  # since the last row of metrics


_Carry = tuple[State, jax.Array]  # with the sums as one vector, which takes one kernel


class Chunk(NamedTuple):
    """The iterations to run. These are numbers, so no length needs a program of its own."""

    start: Any
    stop: Any
    schedule_iterations: Any
    begins_row: Any  # whether the sums start from zero


class Report(NamedTuple):
    """What the host sees of a state."""

    policy: Any
    metric_sums: Metrics
    finished_score: Any
    finished_episodes: Any
    finite: Any
    fault: Any  # the worst `Fault` of its environments


@jax.jit  # so that sizing a run and compiling it share one trace
def init(member: Member, shard: jax.Array, policy: Any) -> State:
    """Shards share their initial weights, but not their episodes."""
    agent = member.agent.init(member.key(Stream.WEIGHTS))
    if policy is not None:
        agent = member.agent.with_policy(agent, policy)
    envs = Batch.reset(member.env, member.key(Stream.RESETS, shard), member.agent.num_envs)
    # A weak type would become a strong one in the loop, and cost a second trace.
    return jax.tree.map(_strongly_typed, State(agent, envs.state, {}))


def with_new_episodes(
    member: Member, state: State, iteration: jax.Array, shard: jax.Array
) -> State:
    """A checkpoint cannot hold a simulator on the host, so `iteration` begins with new ones."""
    key = member.key(Stream.RESETS, shard, iteration)
    new = Batch.reset(member.env, key, member.agent.num_envs).state
    envs = state.envs._replace(
        env_state=new.env_state, observation=new.observation, score=new.score
    )
    return state._replace(agent=member.agent.break_off(state.agent, iteration - 1), envs=envs)


@jax.jit
def iterate(member: Member, state: State, clock: Clock, shard: jax.Array) -> tuple[State, Metrics]:
    key = member.key(Stream.TRAINING, shard, clock.iteration)
    agent, envs, metrics = member.agent.step(key, state.agent, Batch(member.env, state.envs), clock)
    return state._replace(agent=agent, envs=envs.state), metrics


def clock_at(clock: Clock, iteration: jax.Array, schedule_iterations: Any) -> Clock:
    progress = jnp.minimum(iteration / schedule_iterations, 1)
    return clock.replace(iteration=iteration, progress=jnp.float32(progress))


def advance(
    member: Member, state: State, chunk: Chunk, clock: Clock, shard: jax.Array, block: int = 1
) -> tuple[State, Report]:
    """Run a chunk. `clock` gives the phase and the axes of the shards.

    As much as possible runs in loops of the fixed length `block`, which changes no result.
    """

    names = list(state.metric_sums)

    def one_iteration(iteration: jax.Array, carry: _Carry) -> _Carry:
        now = clock_at(clock, iteration, chunk.schedule_iterations)
        state, metrics = iterate(member, carry[0], now, shard)
        return state, carry[1] if clock.warming_up else carry[1] + as_vector(metrics, names)

    def one_block(number: jax.Array, carry: _Carry) -> _Carry:
        first = chunk.start + number * block
        return jax.lax.fori_loop(0, block, lambda i, carry: one_iteration(first + i, carry), carry)

    tallies = (state.metric_sums, state.envs.finished_score, state.envs.finished_episodes)
    sums, score, episodes = jax.tree.map(lambda x: jnp.where(chunk.begins_row, 0, x), tallies)
    envs = state.envs._replace(finished_score=score, finished_episodes=episodes)
    carry, start = (State(state.agent, envs, {}), as_vector(sums, names)), chunk.start
    if block > 1:
        blocks = (chunk.stop - start) // block
        carry, start = jax.lax.fori_loop(0, blocks, one_block, carry), start + blocks * block
    state, sums = jax.lax.fori_loop(start, chunk.stop, one_iteration, carry)
    state = state._replace(metric_sums=dict(zip(names, sums, strict=True)))

    policy = member.agent.policy(state.agent)
    spoilt = sum(jnp.any(~jnp.isfinite(x)).astype(jnp.int32) for x in jax.tree.leaves(policy))
    return state, Report(
        policy,
        clock.mean(state.metric_sums),
        clock.sum(state.envs.finished_score.sum()),
        clock.sum(state.envs.finished_episodes.sum(dtype=jnp.float32)),
        clock.sum(spoilt) == 0,
        functools.reduce(jax.lax.pmax, clock.shard_axes, faults.worst(state.envs.fault)),
    )


def _strongly_typed(value: Any) -> jax.Array:
    value = jnp.asarray(value)
    return value.astype(value.dtype) if value.weak_type else value

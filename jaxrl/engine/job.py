"""Training as pure functions that a user can hold, made of those that `jaxrl.train` runs."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl.agents.agent import Agent, Clock
from jaxrl.engine import acting, devices
from jaxrl.engine import member as one
from jaxrl.engine.member import Member, Stream
from jaxrl.learning.loops import Metrics, as_vector
from jaxrl_envs import Env, UsageError, Wrapper
from jaxrl_envs.batch import BatchState
from jaxrl_envs.errors import unknown
from jaxrl_envs.random import MAX_SEED
from jaxrl_envs.settings import INT32_MAX, Settings

_ONLY_SHARD = np.int32(0)


class JobState(NamedTuple):
    """All that changes as a job trains."""

    agent: Any  # the agent's own state, such as its weights and replay
    envs: BatchState  # the state of every copy of the environment
    seed: jax.Array  # the seed from which all of training's random numbers follow
    iteration: jax.Array  # the number of the next iteration, counted from 0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Job:
    """What `jaxrl.build` gives: a pytree whose leaves are its numbers.

    Its methods are pure, so they work under `jit`, `vmap`, `scan`, `grad` and `eval_shape`. A seed
    is a whole number, which may be traced, or a random key.
    """

    agent: Agent  # the algorithm, with its settings
    env: Env  # the environment, with its parameters and wrappers
    schedule_iterations: Any  # the length of the schedules
    row_ends: tuple[int, ...] = dataclasses.field(metadata={"static": True})  # in iterations

    @property
    def iterations(self) -> int:
        """How many times `train` takes a `step`."""
        return self.row_ends[-1] - self.agent.warmup_iterations

    @property
    def compiler_options(self) -> dict[str, Any]:
        """The XLA options that a run gets on this machine, for a `jax.jit` of your own."""
        return devices.compiler_options(one_core_each=True, num_envs=self.agent.num_envs)

    def init(self, seed: ArrayLike) -> JobState:
        """The state before the first update, with any warm-up done."""
        return _init(self, _as_seed(seed))

    @jax.jit
    def step(self, state: JobState) -> tuple[JobState, Metrics]:
        """Take one iteration. Its metrics are the agent's, `episodes` and `train_return`."""
        state, tallies = self._tallied_step(state)
        return state, _means(tallies, 1)

    def train(self, seed: ArrayLike) -> tuple[JobState, Metrics]:
        """Run `init` and every iteration. Each metric has an entry for each row of metrics.csv."""
        # It rounds as a run does if no number is folded into it, and with the same options, which
        # only an outermost program can take.
        arguments = jax.lax.optimization_barrier((self, _as_seed(seed)))
        is_inside = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(arguments))
        return _training(() if is_inside else tuple(self.compiler_options.items()))(*arguments)

    @jax.jit
    def act(self, state: JobState, observations: Any, legal: Any = None, memory: Any = None) -> Any:
        """The greedy action among the `legal`, for an observation or each along leading axes.

        A recurrent policy needs its `memory`, and gives the action together with the next one.
        """
        return acting.act(self.agent, self.policy(state), observations, legal, memory)

    def blank_memory(self, *leading: int) -> jax.Array:
        """The memory at the start of an episode, for observations with these leading axes."""
        return jnp.zeros((*leading, self.agent.memory_size), jnp.float32)

    def evaluate(self, state: JobState, seed: ArrayLike, episodes: int = 128) -> jax.Array:
        """The returns of `episodes` greedy episodes, which training never draws."""
        if not isinstance(episodes, int) or episodes < 1:
            raise UsageError(f"episodes must be a Python integer from 1 up, not {episodes!r}.")
        return _evaluate(self, state, _as_seed(seed), episodes)

    def policy(self, state: JobState) -> Any:
        """The parameters that `act` uses, as a run's `Policy.parameters` has them."""
        return self.agent.policy(state.agent)

    def replace(self, env_params: Mapping[str, Any] | None = None, **numbers: Any) -> Self:
        """The job with other numbers, which may be traced. The environment's go in `env_params`."""
        of_env = {**(env_params or {}), **numbers.pop("env", {})}
        for name in [name for name in numbers if name.startswith("env.")]:
            of_env[name.removeprefix("env.")] = numbers.pop(name)
        for name in numbers.keys() - self.agent.names():
            known = [*self.agent.names(), *(f"env.{x}" for x in self.env.unwrapped.names())]
            raise unknown("number of this job", name, known)
        agent, env = _with_numbers(self.agent, numbers), _innermost_with(self.env, of_env)
        if of_env and all(isinstance(x, np.generic) for x in jax.tree.leaves((agent, env))):
            agent.check(env)
        return dataclasses.replace(self, agent=agent, env=env)

    def __repr__(self) -> str:
        agent, env = type(self.agent).__name__, type(self.env.unwrapped).__name__
        return f"<Job of {agent} on {env}, {self.iterations:,} iterations>"

    def _iterate(self, state: JobState, warming_up: bool) -> tuple[JobState, Metrics]:
        clock = Clock(state.iteration, jnp.float32(0), warming_up)
        after, metrics = one.iterate(
            Member(self.agent, self.env, state.seed),
            one.State(state.agent, state.envs, {}),
            one.clock_at(clock, state.iteration, self.schedule_iterations),
            _ONLY_SHARD,
        )
        return JobState(after.agent, after.envs, state.seed, state.iteration + 1), metrics

    def _tallied_step(self, state: JobState) -> tuple[JobState, Metrics]:
        state, metrics = self._iterate(state, warming_up=False)
        score, episodes = state.envs.finished_score, state.envs.finished_episodes
        envs = state.envs._replace(
            finished_score=jnp.zeros_like(score), finished_episodes=jnp.zeros_like(episodes)
        )
        ended = {"train_return": score.sum(), "episodes": episodes.sum(dtype=jnp.float32)}
        return state._replace(envs=envs), _unless_faulty(metrics | ended, state)


@jax.jit
def _init(job: Job, seed: jax.Array) -> JobState:
    first = one.init(Member(job.agent, job.env, seed), _ONLY_SHARD, None)
    state = JobState(first.agent, first.envs, seed, jnp.int32(0))
    if not (warmup := job.agent.warmup_iterations):
        return state
    return jax.lax.fori_loop(0, warmup, lambda _, state: job._iterate(state, True)[0], state)


@functools.cache
def _training(options: tuple[tuple[str, Any], ...]) -> Any:
    return jax.jit(_train, compiler_options=dict(options))


def _train(job: Job, seed: jax.Array) -> tuple[JobState, Metrics]:
    start, ends = _init(job, seed), np.array(job.row_ends, np.int32)
    names = list(jax.eval_shape(job._tallied_step, start)[1])

    def iteration(_: Any, carry: tuple[JobState, jax.Array]) -> tuple[JobState, jax.Array]:
        is_its_row = (ends - lengths <= carry[0].iteration) & (carry[0].iteration < ends)
        state, tallies = job._tallied_step(carry[0])
        return state, carry[1] + jnp.where(is_its_row, as_vector(tallies, names)[:, None], 0)

    lengths = np.diff(ends, prepend=job.agent.warmup_iterations).astype(np.int32)
    sums = jnp.zeros((len(names), len(ends)), jnp.float32)
    state, sums = jax.lax.fori_loop(0, job.iterations, iteration, (start, sums))
    steps = [end * job.agent.steps_per_iteration for end in job.row_ends]
    env_steps = jnp.asarray(np.array(steps, np.int32 if steps[-1] <= INT32_MAX else np.float32))
    means = _means(dict(zip(names, sums, strict=True)), lengths.astype(np.float32))
    return state, means | {"env_steps": env_steps}


@functools.partial(jax.jit, static_argnums=3)
def _evaluate(job: Job, state: JobState, seed: jax.Array, episodes: int) -> jax.Array:
    key, env = Stream.TESTING.key(seed), job.env.for_evaluation()
    played = job.agent.play_episodes(key, job.policy(state), env, episodes)
    returns = played.returns
    return _unless_faulty(
        returns if played.faults is None else jnp.where(played.faults > 0, jnp.nan, returns), state
    )


def _unless_faulty(results: Any, state: JobState) -> Any:
    """NaN once the environment has given what would stop a run, as a pure function cannot raise."""
    return jax.tree.map(lambda x: jnp.where((state.envs.fault > 0).any(), jnp.nan, x), results)


def _means(sums: Metrics, iterations: ArrayLike) -> Metrics:
    """`train_return` is NaN where no episode ended."""
    episodes = sums["episodes"]
    mean_return = jnp.where(episodes > 0, sums["train_return"] / jnp.maximum(episodes, 1), jnp.nan)
    means = {name: total / iterations for name, total in sums.items()}
    return means | {"episodes": episodes, "train_return": mean_return}


def _as_seed(seed: Any) -> jax.Array:
    if isinstance(seed, int) and 0 <= seed <= MAX_SEED:
        return jnp.uint32(seed)
    if isinstance(seed, jax.Array | np.ndarray | np.integer):
        if (seed.shape, seed.dtype) == ((2,), np.uint32):  # from jax.random.PRNGKey
            return _as_seed(jax.random.wrap_key_data(jnp.asarray(seed)))
        if jnp.issubdtype(seed.dtype, jax.dtypes.prng_key) and not seed.shape:
            return jax.random.bits(jnp.asarray(seed), dtype=jnp.uint32)
        if jnp.issubdtype(seed.dtype, jnp.integer) and not seed.shape:
            return jnp.uint32(seed)
    raise UsageError(
        f"A seed is one whole number from 0 to {MAX_SEED}, or one random key, not "
        f"{seed!r}. For several, use jax.vmap."
    )


def _innermost_with(env: Env, numbers: Mapping[str, Any]) -> Env:
    if isinstance(env, Wrapper):
        return env.replace(env=_innermost_with(env.env, numbers))
    return _with_numbers(env, numbers)


def _with_numbers(settings: Any, numbers: Mapping[str, Any]) -> Any:
    assert isinstance(settings, Settings)
    changed: dict[str, Any] = {}
    for name, value in numbers.items():
        if name not in settings.names():
            raise unknown("parameter", name, settings.names())
        if name not in settings.number_names():
            raise UsageError(f"{name} shapes the program, so it must be given to jaxrl.build.")
        if np.ndim(value):
            raise UsageError(f"{name} must be one number. For several, use jax.vmap.")
        kind = np.int32 if settings.declarations()[name].annotation is int else np.float32
        if isinstance(value, jax.core.Tracer):
            changed[name] = jnp.asarray(value, kind)
        else:
            changed[name] = kind(type(settings).checked(name, np.asarray(value).item()))
    return settings.replace(**changed)

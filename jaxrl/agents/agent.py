"""The interface that every agent implements."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self, overload

import jax
import numpy as np
import pydantic
from flax import struct

from jaxrl.kernels import support
from jaxrl.learning import exploration, loops
from jaxrl.learning.episodes import Episodes, play_alone
from jaxrl.learning.loops import Actor, Collected, Metrics
from jaxrl.replay import ReplayBuffer
from jaxrl.search.opponents import Player
from jaxrl_envs import Batch, Discrete, Env, Space, Transition, UsageError, count, number, numbering
from jaxrl_envs.numbering import MAX_ACTIONS
from jaxrl_envs.settings import Settings
from jaxrl_envs.spaces import ArraySpace
from jaxrl_envs.wrappers import has_legal_actions

Behaviour = Callable[..., jax.Array]  # from a key, observations and any mask, to actions

MAX_STEPS_PER_ITERATION = 2**29  # with replay's capacity, it keeps indices within 32 bits


class Clock(struct.PyTreeNode):
    """What the engine tells an agent about the step that it is taking."""

    iteration: jax.Array  # the number of this iteration, from 0, which all members share
    progress: jax.Array  # how far the schedules have come, from 0 to 1
    warming_up: bool = struct.field(pytree_node=False, default=False)  # true in the warm-up
    shard_axes: tuple[str, ...] = struct.field(pytree_node=False, default=())  # for psum

    def sum(self, tree: Any) -> Any:
        """The sum over the shards of a run that is split among devices; otherwise `tree` itself."""
        for axis in self.shard_axes:
            tree = jax.lax.psum(tree, axis)
        return tree

    def mean(self, tree: Any) -> Any:
        """The mean over those shards. Apply it to gradients, so that all learn the same."""
        return jax.tree.map(lambda total: total / self.sum(1), self.sum(tree))


class Agent(Settings):
    """An algorithm, as pure functions of an explicit state. Its fields are its settings.

    It knows nothing of files, devices or populations.
    """

    num_envs: int = count(256, "Environments stepped together.")
    rollout_steps: int = count(8, "Vector steps in an iteration.")
    gamma: float = number(0.99, "Discount.", ge=0, le=1)

    # The environment's observation space, which `for_env` fills in.
    observation_space: Space = pydantic.Field(default=Discrete(1), exclude=True)
    # The environment's action space, likewise.
    action_space: ArraySpace = pydantic.Field(default=Discrete(1), exclude=True)
    # Whether the environment gives a mask of legal actions, likewise.
    legal_actions_vary: bool = pydantic.Field(default=False, exclude=True)

    # The sizes that a data-parallel run divides among its shards.
    sharded_settings: ClassVar[tuple[str, ...]] = ("num_envs",)
    # The capacities that it divides too, rounding each shard's part up.
    sharded_capacities: ClassVar[tuple[str, ...]] = ()
    # Set it if `step` has loops whose length depends on data. Members then take turns, not `vmap`.
    loops_on_data: ClassVar[bool] = False
    # Whether it learns where some actions are illegal. It must then have `action_preferences`.
    takes_legal_actions: ClassVar[bool] = False

    @pydantic.model_validator(mode="after")
    def _can_be_indexed(self) -> Self:
        if self.steps_per_iteration > MAX_STEPS_PER_ITERATION:
            raise ValueError(
                f"num_envs × rollout_steps is {self.steps_per_iteration:,}; the limit is "
                f"{MAX_STEPS_PER_ITERATION:,}."
            )
        return self

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Any:
        """The state before any training: any pytree of arrays."""

    @abc.abstractmethod
    def step(
        self, key: jax.Array, state: Any, envs: Batch, clock: Clock
    ) -> tuple[Any, Batch, Metrics]:
        """One iteration: step `envs` `rollout_steps` times, learn, and report some scalars."""

    @abc.abstractmethod
    def act(self, policy: Any, observations: Any) -> jax.Array:
        """The greedy action for each of a batch of observations, as `perceive` gives them."""

    def policy(self, state: Any) -> Any:
        """The part of the state that `act` needs."""
        return state

    def with_policy(self, state: Any, policy: Any) -> Any:
        """A fresh state that starts from a trained policy. It goes together with `policy`."""
        return policy

    def break_off(self, state: Any, iteration: jax.Array) -> Any:
        """The state if no episode goes on after `iteration`, as when a run on the host resumes.

        This ends them in `state.replay`, for an agent whose `buffer` is a `ReplayBuffer`.
        """
        buffer = getattr(self, "buffer", None)
        if not isinstance(buffer, ReplayBuffer) or not hasattr(state, "replay"):
            return state
        return state._replace(replay=buffer.storage.break_off(state.replay, iteration))

    def perceive(self, policy: Any, memory: Any, observations: Any) -> tuple[Any, Any]:
        """What `act` and its like are to read in place of the observations, and the next memory.

        An agent with a `memory_size` overrides it. A memory is zero as an episode starts.
        """
        return observations, memory

    def action_values(self, policy: Any, observations: Any) -> jax.Array | None:
        """Each action's value, as [batch, actions], or None if the agent learns no such values."""
        return None

    def action_preferences(self, policy: Any, observations: Any) -> jax.Array | None:
        """A score for each action, as [batch, actions], of which `act` takes the highest."""
        return self.action_values(policy, observations)

    def act_among(self, policy: Any, observations: Any, legal: jax.Array | None) -> jax.Array:
        """`act`, kept to the actions that [batch, actions] of `legal` marks."""
        if legal is None:
            return self.act(policy, observations)
        if (preferences := self.action_preferences(policy, observations)) is None:
            raise UsageError(f"{type(self).__name__} takes no mask of legal actions.")
        return numbering.value_of(self.action_space, exploration.greedy(preferences, legal))

    def choose_actions(self, key: jax.Array, policy: Any, env: Env, states: Any) -> jax.Array:
        """The best actions that it can find with the environment at hand."""
        observations, legal = jax.vmap(env.observe)(states), jax.vmap(env.legal_actions)(states)
        return self.act_among(policy, observations, legal)

    def as_player(self, policy: Any, env: Env) -> Player:
        """`choose_actions` as a function of a key and a batch of states."""
        return lambda key, states: self.choose_actions(key, policy, env, states)

    def choose_remembering(
        self, policy: Any, env: Env, key: jax.Array, states: Any, memory: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """`choose_actions` in the light of a [batch, memory_size] memory, and the next memory."""
        if not self.memory_size:
            return self.choose_actions(key, policy, env, states), memory
        percepts, memory = self.perceive(policy, memory, jax.vmap(env.observe)(states))
        return self.act_among(policy, percepts, jax.vmap(env.legal_actions)(states)), memory

    def play_episodes(self, key: jax.Array, policy: Any, env: Env, episodes: int) -> Episodes:
        """Play `episodes` episodes with `choose_remembering`, as every evaluation does."""
        player = functools.partial(self.choose_remembering, policy, env)
        return play_alone(key, env, player, episodes, self.memory_size)

    def check(self, env: Env) -> None:
        """Raise a `UsageError` if this agent cannot learn in `env`."""
        name = type(self).__name__
        if env.competitive:
            raise UsageError(f"{name} cannot learn a game between opponents. Try alphazero.")
        if not self.takes_legal_actions and has_legal_actions(env):
            raise UsageError(f"{name} needs every action to be legal in every state.")
        self.require_one_memory(env)
        env.check_discount(self.gamma)
        if self.is_fused:
            support.require_settings(self.values(), env.observation_space)

    def require_one_memory(self, env: Env) -> None:
        """Raise a `UsageError` if the policy has a memory, and several players would share it."""
        if self.memory_size and env.num_players > 1:
            raise UsageError(f"A memory would mix the turns of {env.num_players} players.")

    def require_one_return(self, env: Env) -> None:
        """Raise a `UsageError` if players take turns in `env`, and each has rewards of its own."""
        if env.own_rewards and env.num_players > 1:
            name = type(self).__name__
            raise UsageError(f"{name} cannot follow players with rewards of their own. Try dqn.")

    def require_discrete_actions(self, env: Env) -> None:
        """Raise a `UsageError` if the actions of `env` are continuous. Call it from `check`."""
        space, names = env.action_space, [type(x).__name__ for x in (self, env.unwrapped)]
        if np.issubdtype(space.dtype, np.floating):
            raise UsageError(
                f"{names[0]} needs discrete actions, but those of {names[1]} are continuous. "
                "Try ddpg or ppo."
            )
        if not isinstance(space, Discrete) and numbering.size(space) > MAX_ACTIONS:
            raise UsageError(
                f"{names[0]} values each combination of {names[1]}'s actions by itself, and "
                f"there are more than the limit of {MAX_ACTIONS:,}."
            )

    @property
    def num_actions(self) -> int:
        """The number of discrete actions. Of a `MultiDiscrete`, every combination counts."""
        return int(numbering.size(self.action_space))

    @property
    def memory_size(self) -> int:
        """How many numbers the policy carries from one step of an episode to the next."""
        return 0

    @property
    def version(self) -> int:
        """Raise it whenever a stored run should not go on under the new code. Runs record it."""
        return 1

    @property
    def updates_per_iteration(self) -> int:
        """The gradient steps, or other updates, that `metrics.csv` counts for an iteration."""
        return 1

    @property
    def warmup_iterations(self) -> int:
        """How many iterations run with `clock.warming_up`, as a program of their own."""
        return 0

    @property
    def is_fused(self) -> bool:
        """Whether its setting `fused` has it learn through `kernels.fused`."""
        return False

    @property
    def final_learning_rate(self) -> float | None:
        """The learning rate once the schedules have ended, if there is one."""
        if "lr_schedule" not in (values := self.values()):
            return None
        kept = 1 if values["lr_schedule"] == "constant" else values["lr_end_fraction"]
        return values["learning_rate"] * kept

    @property
    def steps_per_iteration(self) -> int:
        """The environment steps in an iteration: `num_envs` times `rollout_steps`."""
        return self.num_envs * self.rollout_steps

    def for_spaces(self, observation_space: Space, action_space: ArraySpace) -> Self:
        """A copy of the agent that has these observation and action spaces."""
        return self.replace(observation_space=observation_space, action_space=action_space)

    def for_env(self, env: Env) -> Self:
        """The agent with all that it needs to know of the environment that it will train in."""
        agent = self.for_spaces(env.observation_space, env.action_space)
        return agent.replace(legal_actions_vary=has_legal_actions(env))

    def shard(self, shards: int) -> Self:
        """The settings for one shard of a data-parallel run."""
        if self.is_fused and shards > 1:
            raise support.refusal(f"average gradients over {shards} shards. Set shards=1")
        sizes = {name: getattr(self, name) for name in self.sharded_settings}
        for name, size in sizes.items():
            if size % shards:
                raise UsageError(f"{name} = {size} cannot be divided among {shards} shards.")
        sizes |= {name: getattr(self, name) for name in self.sharded_capacities}
        return self.replace(**{name: -(-size // shards) for name, size in sizes.items()})

    @overload
    def collect(
        self, key: jax.Array, envs: Batch, behave: Behaviour
    ) -> tuple[Batch, Transition]: ...

    @overload
    def collect(
        self, key: jax.Array, envs: Batch, behave: Actor, actor_state: Any
    ) -> Collected: ...

    def collect(self, key: jax.Array, envs: Batch, behave: Any, actor_state: Any = ...) -> Any:
        """The environments after `rollout_steps` of `behave(key, observations)`, and the rollout.

        Given an `actor_state`, `behave(key, actor_state, observations)` gives the actions, the
        next state and any extras. The last state and the stacked extras then follow the rollout.
        Both have a row for each environment, and a row of the state is zeroed as its episode ends.

        Where some actions are illegal, `behave` gets their [copies, actions] mask last.
        """
        if actor_state is not ...:
            steps, unroll = self.rollout_steps, self.is_fused  # acting is then most launches
            return loops.collect(key, envs, behave, actor_state, steps, unroll)
        return self.collect(key, envs, lambda k, _, *seen: (behave(k, *seen), None, None), None)[:2]

"""What the agents that train a network on replayed steps have in common."""

import abc
from typing import Any, ClassVar, Self

import jax
import pydantic

from jaxrl.agents.agent import Agent, Clock
from jaxrl.kernels import fused, support
from jaxrl.learning import updates
from jaxrl.learning.loops import Metrics
from jaxrl.learning.optimizer import OptimizerSettings
from jaxrl.networks.extractor import FeatureExtractor, NetworkSettings
from jaxrl.replay import ReplayBuffer, ReplaySettings
from jaxrl_envs import Env, fixed, group
from jaxrl_envs.history import History, history


class OffPolicyAgent(Agent):
    optimizing: OptimizerSettings = group()
    sampling: ReplaySettings = group()
    architecture: NetworkSettings = group()
    fused: bool = fixed(False, "An iteration's updates run as one kernel, on an H100 or H200.")

    history: History = pydantic.Field(default=History(), exclude=True)

    sharded_settings: ClassVar[tuple[str, ...]] = ("num_envs", "batch_size")
    sharded_capacities: ClassVar[tuple[str, ...]] = ("replay_capacity",)

    @abc.abstractmethod
    def cycle(self, rate: jax.Array, clock: Clock) -> updates.Cycle:
        """Its gradient steps, at this learning rate."""

    def learn(
        self, rate: jax.Array, clock: Clock, learner: Any, batches: Any
    ) -> tuple[Any, Metrics]:
        """The learner after a gradient step on each of `batches`, and the means of the metrics."""
        if self.fused:
            return fused.repeat(self.cycle(rate, clock), learner, batches)
        return updates.repeat(self.cycle(rate, clock), learner, batches, clock.mean)

    @property
    def unrolls_rollouts(self) -> bool:
        return self.fused  # acting is then most of the launches

    @property
    def extractor(self) -> FeatureExtractor:
        return FeatureExtractor(self.architecture, self.observation_space)

    @property
    def buffer(self) -> ReplayBuffer:
        spaces = self.observation_space, self.action_space
        return ReplayBuffer(self.sampling, *spaces, self.rollout_steps, self.num_envs, self.history)

    @property
    def updates_per_iteration(self) -> int:
        return self.sampling.updates

    @property
    def warmup_iterations(self) -> int:
        return -(-self.sampling.warmup_steps // self.steps_per_iteration)

    def for_env(self, env: Env) -> Self:
        return super().for_env(env).replace(history=history(env))

    def shard(self, shards: int) -> Self:
        if self.fused and shards > 1:
            raise support.refusal(f"average gradients over {shards} shards. Set shards=1")
        return super().shard(shards)

    def check(self, env: Env) -> None:
        super().check(env)
        self.extractor.check(self.history)
        if self.fused:
            support.require_settings(self.values(), self.observation_space)

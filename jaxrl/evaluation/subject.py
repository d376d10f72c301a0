"""A stored policy together with its environment, as `evaluate`, `render` and `play` need it."""

from collections.abc import Mapping
from typing import Any, Literal

import jax
import numpy as np

from jaxrl import go
from jaxrl.agents.abilities import Searches
from jaxrl.config import toml
from jaxrl.engine import devices
from jaxrl.engine.member import Member, Stream
from jaxrl.search.planning import MAX_SIMULATIONS, require_searchable
from jaxrl.storage import Policy, Run
from jaxrl_envs import Env, UsageError, count, fixed
from jaxrl_envs.conformance import check_shapes
from jaxrl_envs.random import MAX_SEED
from jaxrl_envs.settings import Settings
from jaxrl_envs.spaces import ArraySpace, Classes, map_parts


class SeedSettings(Settings):
    seed: int = count(
        0, "Chooses the episodes. None of them is one that training saw.", ge=0, le=MAX_SEED
    )

    @property
    def key(self) -> jax.Array:
        return Stream.TESTING.key(self.seed)


class SubjectSettings(SeedSettings):
    simulations: int | None = fixed(
        None, "For a searching agent; 0 is the bare network.", ge=0, le=MAX_SIMULATIONS
    )
    search: Literal["gumbel", "puct"] | None = fixed(None, "For a searching agent.")

    def subject(
        self, run: Run, member: int, snapshot: int | None, env_params: Mapping[str, Any] | None
    ) -> tuple[Member, Policy]:
        devices.set_up()
        policy = run.policy(member, snapshot)
        env = run.population.config(member).changed(toml.nested({"env": env_params or {}})).env
        return self.in_env(policy, env.for_evaluation()), policy

    def in_env(self, policy: Policy, env: Env) -> Member:
        policy.require_finite()
        agent = policy.agent
        for name in ("observation_space", "action_space"):
            trained, here = getattr(agent, name), getattr(env, name)
            if map_parts(_form, trained) != map_parts(_form, here):
                raise UsageError(
                    f"The policy's {name} is {trained}, but the environment's is {here}."
                )
        check_shapes(env)
        agent.require_one_memory(env)
        for key, setting in (("simulations", "eval_simulations"), ("search", "search")):
            if (value := getattr(self, key)) is not None:
                if not isinstance(agent, Searches):
                    raise UsageError(f"{type(agent).__name__} does not search, so it has no {key}.")
                agent = agent.replace(**{setting: value})
        if isinstance(agent, Searches) and agent.eval_simulations:
            require_searchable(env)
        return Member(agent, env, np.uint32(self.seed))


def require_go_player(subject: Member, purpose: str) -> go.Rules:
    rules = go.require(subject.env, purpose)
    if not isinstance(subject.agent, Searches):
        raise UsageError(f"{purpose} needs an agent that searches, such as alphazero.")
    return rules


def _form(part: ArraySpace) -> Any:
    """All that a policy depends on, as the bounds of a box may differ."""
    return part if isinstance(part, Classes) else part.shape

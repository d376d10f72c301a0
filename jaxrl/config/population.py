"""A run's members: each trial's settings, with each seed."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxrl.agents.agent import Agent
from jaxrl.config.config import NAMES, Config
from jaxrl.engine import devices
from jaxrl.engine.member import Member
from jaxrl.kernels import support
from jaxrl_envs.registry import is_users_code

Wave = range  # consecutive members that train together


class Population:
    """A plain run has one trial, which changes nothing."""

    def __init__(self, base: Config, trials: Sequence[Mapping[str, Any]] = ({},)) -> None:
        self.base, self.trials = base, trials
        self._configs: dict[int, Config] = {}

    def __len__(self) -> int:
        return len(self.trials) * self.base.run.seeds

    @property
    def title(self) -> str:
        return f"{self.base.document['algorithm']} on {self.base.document['environment']}"

    def seed(self, member: int) -> int:
        return self.base.run.seed + member % self.base.run.seeds

    def config(self, member: int) -> Config:
        trial = member // self.base.run.seeds
        if trial not in self._configs:
            changes = self.trials[trial]
            self._configs[trial] = self.base.changed(changes) if changes else self.base
        return self._configs[trial]

    def member(self, member: int) -> Member:
        """What the engine trains: one shard's worth of the member, fused only if it can be."""
        config = self.config(member)
        agent = config.agent.shard(config.run.shards)
        agent = agent.replace(fused=False) if _obstacle(agent) else agent
        return Member(agent, config.env, self.seed(member))

    def obstacle_to_fusing(self) -> str:
        """Why members that are to be fused cannot be on this machine, if there are any."""
        agents = (self.config(first).agent for first in range(0, len(self), self.base.run.seeds))
        return max(map(_obstacle, agents), default="")

    def code_names(self) -> list[str]:
        """The user's own code that the settings name."""
        documents = (self.base.document, *self.trials)
        named = {(key, str(each.get(key))) for each in documents for key in (*NAMES, "network")}
        return sorted(name for kind, name in named if is_users_code(kind, name))

    def groups(self) -> Iterator[range]:
        """Stretches of members that differ only in numbers, and so can share a wave."""
        seeds = self.base.run.seeds
        for _, group in itertools.groupby(range(0, len(self), seeds), self.shape):
            firsts = list(group)
            yield range(firsts[0], firsts[-1] + seeds)

    def shape(self, member: int) -> Any:
        return self.member(member).signature(), self.config(member).run


def _obstacle(agent: Agent) -> str:
    return support.obstacle(devices.available()[0]) if agent.is_fused else ""

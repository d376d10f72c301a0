"""A run's members: each trial's settings, with each seed."""

import copy
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pydantic

from jaxrl.agents.agent import Agent
from jaxrl.config.config import NAMES, Config
from jaxrl.engine import devices
from jaxrl.engine.member import Member
from jaxrl.kernels import support
from jaxrl_envs.registry import is_users_code

Wave = Sequence[int]  # members that train together, in order


class History(pydantic.BaseModel):
    """What has become of a sweep's trials."""

    earlier_sizes: list[tuple[int, int]] = []  # its trials and seeds, before each time that it grew
    rounds_passed: dict[int, int] = {}  # of halving, by trial
    stopped: set[int] = set()  # the trials that halving trains no further


class Population:
    """A plain run has one trial, which changes nothing."""

    def __init__(
        self,
        base: Config,
        trials: Sequence[Mapping[str, Any]] = ({},),
        history: History | None = None,
    ) -> None:
        self.base, self.trials, self.history = base, trials, history or History()
        self._configs: dict[int, Config] = {}

    def __len__(self) -> int:
        return len(self.trials) * self.base.run.seeds

    @property
    def title(self) -> str:
        return f"{self.base.document['algorithm']} on {self.base.document['environment']}"

    @property
    def newest(self) -> range:
        """The members that it has gained since it was last finished: at first, all."""
        trials, seeds = [(0, 0), *self.history.earlier_sizes][-1]
        return range(trials * seeds, len(self))

    def with_trials(self, trials: Sequence[Mapping[str, Any]]) -> "Population":
        """Those that are unchanged are not built again."""
        changed = Population(self.base, trials, self.history)
        same = (n for n, x in enumerate(trials) if n in self._configs and x == self.trials[n])
        changed._configs = {n: self._configs[n] for n in same}
        return changed

    def with_verdict(self, history: History) -> "Population":
        """With a history that numbers its members alike, so that nothing is built again."""
        judged = copy.copy(self)
        judged.history = history
        return judged

    def trial(self, member: int) -> int:
        return self._places[member][0]

    def seed(self, member: int) -> int:
        return self.base.run.seed + self._places[member][1]

    def members(self, trial: int) -> Sequence[int]:
        """A trial's, in the order of their seeds."""
        return self._by_trial[trial]

    def config(self, member: int) -> Config:
        return self._config(self.trial(member))

    def configs(self) -> Iterator[Config]:
        """Each trial's."""
        return map(self._config, range(len(self.trials)))

    def member(self, member: int, env_steps: int = 0) -> Member:
        """What the engine trains: one shard's worth of the member, fused only if it can be."""
        config = self.config(member).at(env_steps)
        agent = config.agent.shard(config.run.shards)
        agent = agent.replace(fused=False) if _obstacle(agent) else agent
        return Member(agent, config.env, self.seed(member))

    def obstacle_to_fusing(self) -> str:
        """Why members that are to be fused cannot be on this machine, if there are any."""
        return max((_obstacle(config.agent) for config in self.configs()), default="")

    def code_names(self) -> list[str]:
        """The user's own code that the settings name."""
        documents = (self.base.document, *self.trials)
        named = {(key, str(each.get(key))) for each in documents for key in (*NAMES, "network")}
        return sorted(name for kind, name in named if is_users_code(kind, name))

    def groups(self) -> Iterator[range]:
        """Stretches of members that differ only in numbers, and so can share a wave."""
        for _, group in itertools.groupby(range(len(self)), lambda m: self.shapes[self.trial(m)]):
            members = list(group)
            yield range(members[0], members[-1] + 1)

    @functools.cached_property
    def shapes(self) -> list[Any]:
        """For each trial, all that it must have in common with the others in a wave."""
        return [
            (self.member(own[0]).signature(), config.run.replace(setting_schedule=()))
            for own, config in zip(self._by_trial, self.configs(), strict=True)
        ]

    def _config(self, trial: int) -> Config:
        if trial not in self._configs:
            changes = self.trials[trial]
            self._configs[trial] = self.base.changed(changes) if changes else self.base
        return self._configs[trial]

    @functools.cached_property
    def _places(self) -> list[tuple[int, int]]:
        """Each member's trial, and which of its seeds it is. Growth renumbers no member."""
        sizes = [(0, 0), *self.history.earlier_sizes, (len(self.trials), self.base.run.seeds)]
        return [
            (trial, seed)
            for (old_trials, old_seeds), (trials, seeds) in itertools.pairwise(sizes)
            for trial in range(trials)
            for seed in range(old_seeds if trial < old_trials else 0, seeds)
        ]

    @functools.cached_property
    def _by_trial(self) -> list[Sequence[int]]:
        found: list[list[int]] = [[] for _ in self.trials]
        for member, (trial, _) in enumerate(self._places):
            found[trial].append(member)
        return list(map(compact, found))


def compact(members: Iterable[int]) -> Sequence[int]:
    """Ascending numbers, as a range if they are consecutive."""
    listed = tuple(members)
    span = range(listed[0], listed[-1] + 1)
    return span if len(span) == len(listed) else listed


def _obstacle(agent: Agent) -> str:
    return support.obstacle(devices.available()[0]) if agent.is_fused else ""

"""From names and settings to a checked agent and environment, and back to a file."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from jaxrl.agents import ALGORITHMS
from jaxrl.agents.abilities import LearnsFromGames
from jaxrl.agents.agent import Agent
from jaxrl.config import encoders, toml
from jaxrl.config.code import Code
from jaxrl.config.settings import RunSettings
from jaxrl.config.toml import Document
from jaxrl_envs import ENVIRONMENTS, Env, UsageError, make
from jaxrl_envs.conformance import check_shapes
from jaxrl_envs.errors import unknown
from jaxrl_envs.registry import is_users_code, parameter_names, require_complete
from jaxrl_envs.settings import Settings

NAMES = ("algorithm", "environment")
GAMES_FILE = "games.npz"


@dataclasses.dataclass(frozen=True)
class Config:
    """Settings, with what they describe built on first use: a policy needs no environment."""

    document: Document
    code: Code
    also_known: tuple[str, ...] = ()  # keys that a misspelt one may have been meant as

    def changed(self, overrides: Mapping[str, Any]) -> "Config":
        return Config(toml.merged(self.document, toml.nested(overrides)), self.code)

    def at(self, env_steps: int) -> "Config":
        """With the numbers that `setting_schedule` gives the iteration that starts there."""
        numbers = {name: x for steps, name, x in self.run.setting_schedule if steps <= env_steps}
        return self.changed(numbers) if numbers else self

    @functools.cached_property
    def run(self) -> RunSettings:
        return RunSettings(**{k: v for k, v in self.document.items() if k in RunSettings.names()})

    @functools.cached_property
    def unbound_agent(self) -> Agent:
        """The agent before it is told its spaces."""
        name = self.document.get("algorithm")
        factory = self.code.get("algorithm", name, ALGORITHMS)
        require_complete(factory)
        template = factory()
        if not isinstance(template, Agent):
            raise UsageError(f"{name} gave a {type(template).__name__}, not a jaxrl.Agent.")
        others = [*NAMES, "env", "preset_scale", *RunSettings.names()]
        for key in set(template.names()) & set(others):
            raise UsageError(f"{name} declares {key}, which is a setting of every run. Rename it.")
        settings = {key: value for key, value in self.document.items() if key not in others}
        for key in settings.keys() - template.names():
            raise self._unknown(key, [*template.names(), *RunSettings.names(), "preset_scale"])
        if ":" in str(settings.get("network")):
            settings["network"] = self.code.get("network", settings["network"], {})
        return type(template)(**template.values() | settings)

    @functools.cached_property
    def env(self) -> Env:
        """With its wrappers."""
        return self.run.wrap(make(self._env_factory, **self._env_parameters))

    @functools.cached_property
    def agent(self) -> Agent:
        agent, env = self.unbound_agent, self.env
        try:
            return agent.for_env(env)
        except Exception:
            check_shapes(env)  # which names the fault of one that could not be traced
            raise

    def as_toml(self, stored: bool = False, without: str = "") -> str:
        """Every setting, with its help. A `stored` file names its inputs' copies beside it."""
        run = self.run.values()
        if stored and run["encoder"]:
            run["encoder"] = encoders.FILE_NAME
        agent = {name: x for name, x in self.unbound_agent.values().items() if name != without}
        if stored and isinstance(self.unbound_agent, LearnsFromGames):
            agent["games"] = GAMES_FILE
        if callable(agent.get("network")):
            agent["network"] = self.document.get("network") or self.code.add(agent["network"])
        # A class's fields are its parameters. Of a function's, only those given are known.
        env = self.env.unwrapped
        parameters = env.values() if self._env_factory is type(env) else self._env_parameters
        return "\n".join(
            [
                "\n".join(toml.line(key, self.document[key]) for key in NAMES) + "\n",
                _commented(RunSettings, run),
                _commented(type(self.unbound_agent), agent),
                "[env]\n" + _commented(type(env), parameters),
            ]
        )

    @property
    def _env_factory(self) -> Callable[..., Env]:
        return self.code.get("environment", self.document.get("environment"), ENVIRONMENTS)

    @property
    def _env_parameters(self) -> Document:
        spelling = {name.lower(): name for name in parameter_names(self._env_factory) or ()}
        given = self.document.get("env", {})
        return {spelling.get(key.lower(), key): value for key, value in given.items()}

    def _unknown(self, key: str, known: list[str]) -> UsageError:
        name = str(self.document.get("environment"))
        known += self.also_known
        if not is_users_code("environment", name):
            known += [f"env.{name}" for name in parameter_names(self._env_factory) or ()]
        return unknown("setting", key, known)


def _commented(owner: type[Settings], values: Mapping[str, Any]) -> str:
    lines = []
    for key, value in values.items():
        if value is None:  # TOML has no spelling for it
            continue
        field = owner.declarations().get(key)
        help = " ".join(field.description.split()) if field and field.description else ""
        lines.append(f"{toml.line(key, value):<31} # {help}" if help else toml.line(key, value))
    return "".join(f"{line}\n" for line in lines)

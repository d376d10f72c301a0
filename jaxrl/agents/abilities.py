"""What some agents can do beyond `Agent`'s interface. An agent has one by having its members."""

from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import jax
import numpy as np

from jaxrl.networks.encoder import FrozenEncoder
from jaxrl.search import Plan
from jaxrl_envs import Env


@runtime_checkable
class Searches(Protocol):
    eval_simulations: int
    opponent: str

    def plan(self, key: jax.Array, policy: Any, env: Env, states: Any, /) -> Plan: ...


@runtime_checkable
class LearnsEncoder(Protocol):
    def frozen(self, policy: Any, /) -> FrozenEncoder: ...

    def sheet(self, policy: Any, env: Any, /) -> np.ndarray | None: ...


@runtime_checkable
class LearnsFromGames(Protocol):
    def keep_games(self, env: Env, path: Path, /) -> str:
        """Write a copy of them, which `games=` can name, and say what they are."""

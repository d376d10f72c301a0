"""Reinforcement learning as one compiled JAX program over thousands of environments."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl.agents.agent import Agent, Clock
    from jaxrl.api.building import build
    from jaxrl.api.evaluation import evaluate
    from jaxrl.api.exporting import export
    from jaxrl.api.inspection import load, open_run, render
    from jaxrl.api.playing import play
    from jaxrl.api.reporting import report
    from jaxrl.api.sweeping import sweep
    from jaxrl.api.training import pretrain, resume, train
    from jaxrl.bench.running import benchmark
    from jaxrl.engine.hosts import join_hosts
    from jaxrl.engine.job import Job
    from jaxrl.storage.policy import Policy
    from jaxrl.storage.run import Run
    from jaxrl.sweeps.results import Sweep
    from jaxrl_envs import UsageError

__version__ = "0.2.0"

__all__ = [
    "Agent", "Clock", "Job", "Policy", "Run", "Sweep", "UsageError", "benchmark", "build",
    "evaluate", "export", "join_hosts", "load", "open_run", "play", "pretrain", "render", "report",
    "resume", "sweep", "train",
]  # fmt: skip

# Searched on first use, so that `jaxrl --help` does not wait for JAX.
_HOMES = {
    "jaxrl.agents.agent": ("Agent", "Clock"),
    "jaxrl.api.inspection": ("load", "open_run", "render"),
    "jaxrl.api.building": ("build",),
    "jaxrl.engine.job": ("Job",),
    "jaxrl.api.evaluation": ("evaluate",),
    "jaxrl.api.playing": ("play",),
    "jaxrl.api.exporting": ("export",),
    "jaxrl.api.reporting": ("report",),
    "jaxrl.api.sweeping": ("sweep",),
    "jaxrl.bench.running": ("benchmark",),
    "jaxrl.engine.hosts": ("join_hosts",),
    "jaxrl.sweeps.results": ("Sweep",),
    "jaxrl.api.training": ("pretrain", "resume", "train"),
    "jaxrl.storage.policy": ("Policy",),
    "jaxrl.storage.run": ("Run",),
    "jaxrl_envs": ("UsageError",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(home), name)
    raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""What an iteration of each preset launches on an H100, counted from its compiled program.

It needs no GPU. `python -m benchmarks.launches [NAME ...]` prints lines for launches.toml, which
holds the budgets that the tests keep to.
"""

import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import jax

import jaxrl_envs
from benchmarks.equal_work import ON_AN_ACCELERATOR, PLAIN_DQN
from jaxrl.agents import ALGORITHMS
from jaxrl.bench.census import Census, census
from jaxrl.config import encoders, presets
from jaxrl.config.configuring import configure
from jaxrl.config.population import Population
from jaxrl.engine import offline
from jaxrl.engine.program import Program
from jaxrl.storage.folder import Folder
from jaxrl.training.launch import with_shards_resolved
from jaxrl.training.plan import plan

BUDGETS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


class Case(NamedTuple):
    algorithm: str
    environment: str
    settings: dict[str, Any]  # `preset` among them


def cases() -> dict[str, Case]:
    """Those that suit any environment are counted on the pendulum, or for DQN on CartPole."""
    equal = PLAIN_DQN | ON_AN_ACCELERATOR[0].sizes
    found = {
        "equal work": Case("dqn", "cartpole", equal),
        "equal work, 32 seeds": Case("dqn", "cartpole", equal | {"seeds": 32}),
    }
    for algorithm in ALGORITHMS:
        for environment, named in presets.tables(algorithm).items():
            if environment == "any":
                environment = "cartpole" if algorithm == "dqn" else "pendulum"
            environment = environment.replace("*", "breakout")  # one of MinAtar's games
            for name in named:
                title = f"{algorithm} {environment} {name}".removesuffix(" default")
                found[title] = Case(algorithm, environment, {"preset": name})
    for algorithm, environment in (("dqn", "cartpole"), ("ddpg", "pendulum")):
        settings = {"preset": "default", "fused": True, "seeds": 132}  # one on each multiprocessor
        found[f"{algorithm} {environment} fused, 132 seeds"] = Case(
            algorithm, environment, settings
        )
    return found


def learning_program(case: Case) -> Program:
    """Compiled, at the size that the preset takes on that card."""
    settings = dict(case.settings)
    with tempfile.TemporaryDirectory() as folder, offline.compiling_for(offline.H100):
        if (preset := settings.pop("preset")) == "encoder":
            settings["encoder"] = _untrained_encoder(Path(folder, "encoder.npz"))
        config = configure(case.algorithm, case.environment, settings, preset=preset)
        population = Population(with_shards_resolved(config))
        (task,) = plan(population, Folder(folder), [])
        (program := task.program(population)).compile(["learn"])
    return program


def count(program: Program) -> Census:
    return census(program.executable("learn"), program.block)


def _untrained_encoder(file: Path) -> Path:
    agent: Any = configure("supervised", "lane", {}).agent
    encoders.write(file, agent.frozen(jax.jit(agent.init_params)(jaxrl_envs.key(0))))
    return file


if __name__ == "__main__":
    for name in sys.argv[1:] or cases():
        counted = count(learning_program(cases()[name]))._asdict()
        cells = (
            f"{k} = {v}" if isinstance(v, int) else f"{k} = {v:.2e}" for k, v in counted.items()
        )
        print(f'"{name}" = {{{", ".join(cells)}}}', flush=True)

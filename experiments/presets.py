"""What the longer presets learn, and how long they take: python -m experiments.presets [NAME ...]

Seeds from 100 played no part in tuning. Prints a Markdown table, a row at a time.
"""

import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxrl
import jaxrl_envs
from jaxrl_envs.gridworld import GridWorld, policy_values


def gridworld_value(run: jaxrl.Run) -> str:
    values = [policy_values(GridWorld(), each.act(np.arange(12)))[8] for each in run.policies]
    return f"exact value of the worst policy {min(values):.3f}; the best possible is 0.705"


def held_upright(run: jaxrl.Run) -> str:
    """Within 0.2 rad for the last 4 s, in at least 95% of episodes."""
    env = jaxrl_envs.make("cartpole_continuous", task="swingup")
    held = [
        (_play(env, policy)[-200:, :, 2] > np.cos(0.2)).all(axis=0).mean()
        for policy in run.policies
    ]
    return f"{np.sum(np.array(held) >= 0.95)} seeds hold it"


def forward_speed(run: jaxrl.Run) -> str:
    env = jaxrl_envs.make(
        "brax:halfcheetah", backend="spring", exclude_current_positions_from_observation=False
    )
    seen = _play(env, run.policy(), episodes=8, hidden=1)
    seconds = len(seen) / env.animation.steps_per_second
    return f"{np.mean(seen[-1, :, 0] - seen[0, :, 0]) / seconds:.1f} m/s"


def _play(
    env: jaxrl_envs.Env, policy: jaxrl.Policy, episodes: int = 64, hidden: int = 0
) -> np.ndarray:
    """[steps, episodes, ...] up to the time limit. The policy misses `hidden` leading values."""
    envs = jax.jit(jaxrl_envs.Batch.reset, static_argnums=2)(env, jaxrl_envs.key(7), episodes)
    step, seen = jax.jit(jaxrl_envs.Batch.step), []
    for key in jax.random.split(jaxrl_envs.key(8), env.max_steps - 1):
        envs, _ = step(envs, key, policy.act(np.asarray(envs.observation)[:, hidden:]))
        seen.append(np.asarray(envs.observation))
    return np.array(seen)


class Task(NamedTuple):
    algorithm: str
    environment: str
    settings: dict[str, Any]
    remark: Callable[[jaxrl.Run], str] = lambda run: ""


_SHORT = {"total_steps": 204_800}
TASKS = {
    "q_learning": Task("q_learning", "gridworld", {"seeds": 20}, gridworld_value),
    "gridworld": Task("dqn", "gridworld", {"seeds": 20}, gridworld_value),
    "rainbow": Task("dqn", "cartpole", {"preset": "rainbow", "seeds": 20}),
    "rainbow_gridworld": Task(
        "dqn", "gridworld", {"preset": "rainbow", "seeds": 8}, gridworld_value
    ),
    "swingup": Task(
        "ddpg", "cartpole_continuous", {"preset": "swingup", "seeds": 10}, held_upright
    ),
    "pixels": Task("ddpg", "pendulum", {"preset": "pixels", "seeds": 2}),
    "td3": Task("td3", "pendulum", {"seeds": 20}),
    "sac": Task("sac", "pendulum", {"seeds": 20}),
    "acrobot": Task("dqn", "gymnax:Acrobot-v1", {"seeds": 4}),
    "mountain_car": Task("ddpg", "gymnax:MountainCarContinuous-v0", {"seeds": 4}),
    "td3_mountain_car": Task("td3", "gymnax:MountainCarContinuous-v0", {"seeds": 4}),
    "sac_mountain_car": Task("sac", "gymnax:MountainCarContinuous-v0", {"seeds": 4}),
    "asterix": Task("pqn", "gymnax:Asterix-MinAtar", {"seeds": 3}),
    "breakout": Task("dqn", "gymnax:Breakout-MinAtar", {"seeds": 3}),
    "freeway": Task("pqn", "gymnax:Freeway-MinAtar", {"seeds": 3}),
    "space_invaders": Task("ppo", "gymnax:SpaceInvaders-MinAtar", {"seeds": 3}),
    **{
        f"{algorithm}_{name}": Task(algorithm, environment, {"seeds": seeds} | settings)
        for algorithm in ("ppo", "pqn")
        for name, environment, seeds, settings in (
            ("cartpole", "cartpole", 20, {}),
            ("acrobot", "gymnax:Acrobot-v1", 8, {}),
            ("mountain_car", "gymnax:MountainCar-v0", 4, {}),
            ("no_speeds", "cartpole", 20, {"preset": "memory"}),
            ("no_speeds_forgetting", "cartpole", 20, {"preset": "memory", "recurrent": 0}),
            ("chain", "gymnax:MemoryChain-bsuite", 4, _SHORT | {"recurrent": 16}),
            ("chain_forgetting", "gymnax:MemoryChain-bsuite", 4, _SHORT),
        )
    },
    "ppo_pendulum": Task("ppo", "pendulum", {"seeds": 20}),
    "ppo_pushed_car": Task("ppo", "gymnax:MountainCarContinuous-v0", {"seeds": 4}),
    "inverted_pendulum": Task("ddpg", "brax:inverted_pendulum", {"seeds": 2}),
    "halfcheetah": Task("ddpg", "brax:halfcheetah", {}, forward_speed),
    "halfcheetah_long": Task("ddpg", "brax:halfcheetah", {"preset": "long"}),
}


def main(names: list[str]) -> None:
    print("| Task | Seeds | Mean return | Lowest | Seconds in all | |\n|---|---|---|---|---|---|")
    for name in names or TASKS:
        algorithm, environment, settings, remark = TASKS[name]
        began = time.perf_counter()
        run = jaxrl.train(algorithm, environment, seed=100, progress=False, **settings)
        seconds, returns = time.perf_counter() - began, run.returns
        given = "".join(
            f" --preset {value}" if key == "preset" else f" {key}={value}"
            for key, value in settings.items()
            if key != "seeds"
        )
        cells = (
            len(returns),
            f"{returns.mean():.4g}",
            f"{returns.min():.4g}",
            f"{seconds:.0f}",
            remark(run),
        )
        print(
            f"| `{algorithm} {environment}{given}` |", *(f"{cell} |" for cell in cells), flush=True
        )


if __name__ == "__main__":
    main(sys.argv[1:])

"""Stable-Baselines3 with the settings that its zoo gives for each task. Prints results as JSON."""

import json
import os
import sys
import time
from typing import Any

import ale_py
import gymnasium
import numpy as np
import torch
from stable_baselines3 import DDPG, DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack

# From hyperparams/dqn.yml and ddpg.yml in rl_zoo3 2.9.2: the algorithm, its steps, its settings.
TASKS = {
    "CartPole-v1": (
        DQN,
        50_000,
        {
            "learning_rate": 2.3e-3,
            "batch_size": 64,
            "buffer_size": 100_000,
            "learning_starts": 1000,
            "gamma": 0.99,
            "target_update_interval": 10,
            "train_freq": 256,
            "gradient_steps": 128,
            "exploration_fraction": 0.16,
            "exploration_final_eps": 0.04,
            "policy_kwargs": {"net_arch": [256, 256]},
        },
    ),
    "LunarLander-v3": (
        DQN,
        100_000,
        {
            "learning_rate": 6.3e-4,
            "batch_size": 128,
            "buffer_size": 50_000,
            "learning_starts": 0,
            "gamma": 0.99,
            "target_update_interval": 250,
            "train_freq": 4,
            "gradient_steps": -1,
            "exploration_fraction": 0.12,
            "exploration_final_eps": 0.1,
            "policy_kwargs": {"net_arch": [256, 256]},
        },
    ),
    "Pendulum-v1": (
        DDPG,
        20_000,
        {
            "gamma": 0.98,
            "buffer_size": 200_000,
            "learning_starts": 10_000,
            "action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
            "gradient_steps": 1,
            "train_freq": 1,
            "learning_rate": 1e-3,
            "policy_kwargs": {"net_arch": [400, 300]},
        },
    ),
}


def solve(task: str, seed: int, episodes: int) -> Any:
    """Only the last policy is evaluated, and outside the training time."""
    algorithm, steps, settings = TASKS[task]
    model = algorithm("MlpPolicy", task, seed=seed, **settings)
    began = time.perf_counter()
    model.learn(steps)
    seconds, began = time.perf_counter() - began, time.perf_counter()
    fresh = make_vec_env(task, n_envs=episodes, seed=10**6 + 1000 * seed)
    score = evaluate_policy(model, fresh, episodes)[0]
    return {"seconds": seconds, "return": score, "scoring_seconds": time.perf_counter() - began}


class Layers(BaseFeaturesExtractor):
    """Its own NatureCNN, with any [filters, kernel, stride] and any width of the dense layer."""

    def __init__(self, space: Any, conv: list[list[int]], hidden: int) -> None:
        super().__init__(space, hidden)
        layers, (channels, side, _) = [], space.shape
        for filters, kernel, stride in conv:
            layers += [torch.nn.Conv2d(channels, filters, kernel, stride), torch.nn.ReLU()]
            channels, side = filters, (side - kernel) // stride + 1
        dense = torch.nn.Linear(channels * side**2, hidden)
        self.layers = torch.nn.Sequential(*layers, torch.nn.Flatten(), dense, torch.nn.ReLU())

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)


def atari(game: str, envs: int, warmup: int, steps: int, **network: Any) -> Any:
    """As in the zoo, a batch of 32 for every four steps, and in the end 1% of them random."""
    gymnasium.register_envs(ale_py)
    env = VecFrameStack(make_atari_env(f"{game}NoFrameskip-v4", envs, seed=0), 4)
    model = DQN(
        "CnnPolicy",
        env,
        buffer_size=10_000,
        learning_starts=warmup // 2,
        train_freq=4,
        gradient_steps=envs,
        target_update_interval=1000,
        exploration_initial_eps=0.01,
        exploration_final_eps=0.01,
        policy_kwargs={
            "features_extractor_class": Layers,
            "features_extractor_kwargs": network,
            "net_arch": [],
        },
    )
    model.learn(warmup)
    began = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return {"seconds": time.perf_counter() - began}


if __name__ == "__main__":
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    arguments = json.loads(sys.argv[1])
    print(json.dumps({"solve": solve, "atari": atari}[arguments.pop("what")](**arguments)))

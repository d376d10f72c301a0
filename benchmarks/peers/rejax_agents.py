"""Rejax with the settings that its repository gives for each task. Prints results as JSON."""

import json
import sys
import time
from typing import Any

import fastest
import jax
import rejax

# From configs/gymnax/ in github.com/keraJLi/rejax.
SETTINGS = {
    "pqn": {
        "env": "CartPole-v1",
        "num_envs": 16,
        "num_steps": 128,
        "num_minibatches": 16,
        "max_grad_norm": 10,
        "learning_rate": 0.0003,
        "num_epochs": 5,
        "total_timesteps": 524_288,
        "eps_start": 1,
        "eps_end": 0.05,
        "exploration_fraction": 0.5,
        "gamma": 0.99,
        "td_lambda": 0.9,
    },
    "td3": {
        "env": "Pendulum-v1",
        "actor_kwargs": {"activation": "swish"},
        "critic_kwargs": {"activation": "swish"},
        "num_envs": 1,
        "buffer_size": 10_000,
        "fill_buffer": 1000,
        "batch_size": 100,
        "learning_rate": 0.001,
        "num_epochs": 1,
        "total_timesteps": 10_000,
        "gamma": 0.99,
        "polyak": 0.95,
        "max_grad_norm": 100,
        "exploration_noise": 0.3,
        "target_noise": 0.2,
        "target_noise_clip": 0.5,
        "policy_delay": 2,
        "normalize_observations": True,
    },
}


def main(name: str, seeds: int, cache: str | None = None) -> Any:
    """Only the last policy is evaluated, and outside the training time."""
    if cache:
        jax.config.update("jax_compilation_cache_dir", cache)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    settings = SETTINGS[name]
    agent = rejax.get_algo(name).create(
        **settings, eval_freq=settings["total_timesteps"], skip_initial_evaluation=True
    )
    silent = agent.replace(eval_callback=lambda *_: ())
    train, options, compile_seconds = fastest.compiled(jax.jit(silent.train), jax.random.PRNGKey(0))
    seconds, returns = [], []
    evaluate = jax.jit(lambda state: agent.eval_callback(agent, state, state.rng)[1].mean())
    for seed in range(seeds):
        began = time.perf_counter()
        state, _ = jax.block_until_ready(train(jax.random.PRNGKey(seed)))
        seconds.append(time.perf_counter() - began)
        returns.append(float(evaluate(state)))
    return {
        "seconds": seconds,
        "compile_seconds": compile_seconds,
        "returns": returns,
        "options": options,
    }


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))

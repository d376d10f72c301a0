"""Rejax, on equal work or with its own settings for a task. Prints results as JSON."""

import json
import sys
from typing import Any

import fastest
import jax
import jax.numpy as jnp
import rejax
from rejax.evaluate import evaluate

# From cartpole.yaml and pendulum.yaml, in configs/gymnax/ of github.com/keraJLi/rejax.
SETTINGS: dict[str, dict[str, Any]] = {
    "ppo cartpole": {
        "env": "CartPole-v1",
        "agent_kwargs": {"activation": "tanh"},
        "num_envs": 5,
        "num_steps": 100,
        "num_epochs": 5,
        "num_minibatches": 5,
        "learning_rate": 0.00075,
        "max_grad_norm": 0.5,
        "total_timesteps": 100_000,
        "gamma": 0.99,
        "gae_lambda": 0.95,
        "clip_eps": 0.2,
        "ent_coef": 0.01,
        "vf_coef": 0.5,
    },
    "pqn cartpole": {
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
    "ppo pendulum": {
        "env": "Pendulum-v1",
        "agent_kwargs": {"activation": "swish"},
        "num_envs": 100,
        "num_steps": 100,
        "num_epochs": 10,
        "num_minibatches": 10,
        "learning_rate": 0.001,
        "max_grad_norm": 10,
        # The file says 150,000, which does not solve it. But it also asks for 75 evaluations, and
        # Rejax trains for a whole iteration of 10,000 steps before each.
        "total_timesteps": 750_000,
        "gamma": 0.995,
        "gae_lambda": 0.95,
        "clip_eps": 0.2,
        "ent_coef": 0.0,
        "vf_coef": 0.5,
        "normalize_observations": True,
    },
    "sac pendulum": {
        "env": "Pendulum-v1",
        "agent_kwargs": {"activation": "swish"},
        "num_envs": 1,
        "buffer_size": 10_000,
        "fill_buffer": 256,
        "batch_size": 256,
        "learning_rate": 0.01,
        "num_epochs": 1,
        "total_timesteps": 10_000,
        "gamma": 0.99,
        "polyak": 0.98,
        "normalize_observations": True,
    },
    "td3 pendulum": {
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


def _on_equal_work(name: str, work: dict[str, Any]) -> dict[str, Any]:
    """The algorithms of the hand-written loops."""
    settings = {"total_timesteps": work["total_steps"], "num_envs": work["num_envs"]}
    if name == "sac":
        return settings | {
            "env": "Pendulum-v1",
            "hidden_layer_sizes": work["hidden"],
            "buffer_size": work["replay_capacity"],
            "batch_size": work["batch_size"],
            "fill_buffer": 0,
            "gamma": 0.97,
            "learning_rate": 5e-3,
            "polyak": 0.9,
        }
    settings |= {
        "env": "CartPole-v1",
        "num_steps": work["rollout_steps"],
        "num_epochs": work["epochs"],
        "num_minibatches": work["minibatches"],
        "learning_rate": 1e-3,
        "max_grad_norm": 0.5,
    }
    if name == "ppo":
        network = {"activation": "relu", "hidden_layer_sizes": work["hidden"]}
        return settings | {"agent_kwargs": network}
    if work["hidden"] != [64, 64]:
        raise ValueError("Rejax's PQN always has a 64×64 network.")
    return settings | {"eps_start": 0.2, "eps_end": 0.2, "td_lambda": 0.95}


def _loop(name: str, settings: dict[str, Any]) -> fastest.Loop:
    """Only the last policy is evaluated, outside the training time, and greedily as ours is."""
    agent = rejax.get_algo(name).create(
        **settings, eval_freq=settings["total_timesteps"], skip_initial_evaluation=True
    )
    silent = agent.replace(eval_callback=lambda *_: ())

    def train(key: jax.Array) -> Any:
        state, _ = silent.train(key)
        return (state.q_ts if name == "pqn" else state.actor_ts).params, state.obs_rms_state

    def greedy(params: Any, seen: jax.Array) -> jax.Array:
        if name == "pqn":
            return agent.agent.apply(params, seen).argmax(axis=1)
        if name == "td3":
            return agent.actor.apply(params, seen)
        mode = agent.actor.apply(params, seen, method="_action_dist").mode()
        return agent.actor.action_scale * jnp.tanh(mode) if name == "sac" else mode

    def score(trained: Any) -> jax.Array:
        params, moments = trained

        def act(seen: jax.Array, _: jax.Array) -> jax.Array:
            seen = agent.normalize_obs(moments, seen) if agent.normalize_observations else seen
            return greedy(params, seen[None]).squeeze()

        limit = agent.env_params.max_steps_in_episode
        key = jax.random.key(2**20)
        return evaluate(act, key, agent.env, agent.env_params, 128, limit)[1].mean()

    return fastest.Loop(train, score)


def solve(name: str, task: str, seeds: int, cache: str | None = None) -> Any:
    """One seed after another."""
    if cache:
        jax.config.update("jax_compilation_cache_dir", cache)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    loop = _loop(name, SETTINGS[f"{name} {task}"])
    train, options, compile_seconds = fastest.compiled(jax.jit(loop.run), jax.random.key(0))
    runs = [fastest.run(train, [jax.random.key(seed)]) for seed in range(seeds)]
    score = jax.jit(loop.score)
    return {
        "seconds": [seconds for seconds, _ in runs],
        "compile_seconds": compile_seconds,
        "returns": [float(score(trained)) for _, trained in runs],
        "options": options,
    }


def main(name: str, work: dict[str, Any] | None = None, **how: Any) -> Any:
    if work is None:
        return solve(name, **how)
    return fastest.timed(lambda _: _loop(name, _on_equal_work(name, work)), **how)


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))

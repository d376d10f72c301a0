"""Optuna with its pruner for successive halving, driving Rejax's PPO. Prints results as JSON.

Rejax is compiled once for all trials, with the searched settings as inputs, and a trial trains on
each device at a time.
"""

import json
import math
import queue
import sys
import time
from typing import Any

import fastest
import jax
import jax.numpy as jnp
import numpy as np
import optuna
import rejax
from rejax.evaluate import evaluate

_THEIR_NAMES = {"entropy_weight": "ent_coef"}


def main(task: str, work: dict[str, Any], search: dict[str, Any], sizes: dict[str, int]) -> Any:
    agent = rejax.PPO.create(
        env=task,
        agent_kwargs={"activation": "relu", "hidden_layer_sizes": work["hidden"]},
        num_envs=work["num_envs"],
        num_steps=work["rollout_steps"],
        num_epochs=work["epochs"],
        num_minibatches=work["minibatches"],
        max_grad_norm=0.5,
        normalize_observations=True,
        normalize_rewards=True,
    )

    def advance(settings: dict[str, Any], key: jax.Array, leaves: Any, iterations: Any) -> Any:
        """As leaves, since a state holds its optimiser, and with it the learning rate."""
        own = agent.replace(**{_THEIR_NAMES.get(name, name): x for name, x in settings.items()})
        state = jax.tree.structure(own.init_state(key)).unflatten(leaves)
        state = jax.lax.fori_loop(0, iterations, lambda _, x: own.train_iteration(x), state)

        def act(seen: jax.Array, _: jax.Array) -> jax.Array:
            seen = own.normalize_obs(state.obs_rms_state, seen)[None]
            return own.actor.apply(state.actor_ts.params, seen, method="_action_dist").mode()[0]

        limit, episodes = own.env_params.max_steps_in_episode, work["eval_episodes"]
        returns = evaluate(act, key, own.env, own.env_params, episodes, limit)[1]
        return jax.tree.leaves(state), returns.mean()

    @jax.jit
    def init(key: jax.Array) -> Any:
        """In the types that training turns its zeros into."""
        later = jax.eval_shape(agent.train_iteration, state := agent.init_state(key))
        return jax.tree.leaves(jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype), state, later))

    example, idle = dict.fromkeys(search, np.float32(0.5)), queue.Queue[Any]()
    for device in jax.devices():
        key = jax.device_put(jax.random.key(0), device)
        arguments = example, key, init(key), np.int32(8)
        idle.put((device, fastest.compiled(jax.jit(advance), *arguments).program))

    length = work["total_steps"] // agent.iteration_size
    first = math.ceil(length / sizes["reduction"] ** (sizes["rounds"] - 1))
    rungs = [first * sizes["reduction"] ** n for n in range(sizes["rounds"] - 1)] + [length]

    def objective(trial: optuna.Trial) -> float:
        settings = {
            name: np.float32(trial.suggest_float(name, *ends, log=scale == "log"))
            for name, entry in search.items()
            for scale, ends in entry.items()
        }
        device, program = worker = idle.get()
        try:
            key = jax.device_put(jax.random.key(trial.study.user_attrs["seed"]), device)
            leaves = init(key)
            for start, stop in zip([0, *rungs], rungs, strict=False):
                leaves, score = program(settings, key, leaves, np.int32(stop - start))
                trial.report(float(score), stop)
                if stop < length and trial.should_prune():
                    raise optuna.TrialPruned
            return float(score)
        finally:
            idle.put(worker)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seconds = []
    for seed in range(sizes["repeats"]):
        study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.RandomSampler(seed),
            pruner=optuna.pruners.SuccessiveHalvingPruner(first, sizes["reduction"]),
        )
        study.set_user_attr("seed", seed)
        began = time.perf_counter()
        study.optimize(objective, sizes["trials"], n_jobs=jax.device_count())
        seconds.append(time.perf_counter() - began)
    return {"seconds": seconds}


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))

"""Timing a search of Connect Four, guided by a 64×64 MLP with random weights."""

import functools
import itertools
import math
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_envs
from jaxrl import search
from jaxrl.bench.workloads import Timing, over_devices, seconds_of
from jaxrl.engine import devices
from jaxrl.networks.mlp import MLP
from jaxrl.search.planning import step_each

HIDDEN = (64, 64)
FLAT, PEAKED = 0.1, 20.0  # what the logits are multiplied by
RULES = {"puct": search.PUCT, "gumbel": search.Gumbel}


def time_search(
    rule: str, games: int, simulations: int, repeats: int, moves: int = 2, sharpness: float = FLAT
) -> Timing:
    """Steps are simulations. The games are divided among the devices."""
    devices.set_up()
    arguments = weights(), np.float32(sharpness), positions(games, moves)[1]
    began = time.perf_counter()
    program = _program(rule, games, simulations)
    compile_seconds = time.perf_counter() - began
    return Timing(
        games * simulations, seconds_of(lambda: program(*arguments), repeats), compile_seconds
    )


def weights() -> dict[str, np.ndarray]:
    random, params = np.random.default_rng(0), {}
    for layer, (inputs, outputs) in enumerate(itertools.pairwise((84, *HIDDEN, 8))):
        params[f"kernel_{layer}"] = random.normal(0, inputs**-0.5, (outputs, inputs)).astype(
            np.float32
        )
        params[f"bias_{layer}"] = np.zeros(outputs, np.float32)
    return params


@functools.cache
def positions(games: int, moves: int) -> tuple[np.ndarray, Any]:
    """[games, moves] of random games that have not ended, and the states that they reach."""
    env, key = jaxrl_envs.make("connect_four"), jaxrl_envs.key(moves)

    def move(states: Any, key: jax.Array) -> tuple[Any, tuple[jax.Array, jax.Array]]:
        action = search.random_action(key, env, states)
        step = step_each(key, env, states, action)
        return step.state, (action, step.done)

    start = jax.vmap(env.reset)(jax.random.split(key, 4 * games))
    states, (actions, done) = jax.device_get(
        jax.lax.scan(move, start, jax.random.split(key, moves))
    )
    kept = np.flatnonzero(~done.any(axis=0))[:games]
    return actions.T[kept], jax.tree.map(lambda x: x[kept], states)


@functools.cache
def _program(rule: str, games: int, simulations: int) -> Any:
    env, chosen = jaxrl_envs.make("connect_four"), RULES[rule]()

    def run(params: Any, sharpness: jax.Array, states: Any) -> search.Plan:
        def evaluate(key: jax.Array, states: Any) -> tuple[jax.Array, jax.Array]:
            seen = jnp.float32(jax.vmap(env.observe)(states))
            outputs = jnp.asarray(MLP(HIDDEN, 8).apply({"params": params}, seen))
            return sharpness * outputs[:, :-1], jnp.tanh(outputs[:, -1])

        return search.plan(jaxrl_envs.key(0), env, states, evaluate, chosen, simulations)

    divided = over_devices(run, math.gcd(games, jax.device_count()), common=2)
    lowered = jax.jit(divided).lower(weights(), np.float32(1), positions(games, 2)[1])
    return lowered.compile(devices.compiler_options(one_core_each=True))

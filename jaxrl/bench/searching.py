"""Timing a search of Connect Four, guided by an MLP or a residual tower with random weights."""

import functools
import itertools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_envs
from jaxrl import search
from jaxrl.bench.timing import Timing, time_divided
from jaxrl.engine import devices
from jaxrl.networks.mlp import MLP
from jaxrl.networks.two_headed import ResidualTower
from jaxrl_envs.batch import reset_each, step_each

HIDDEN = (64, 64)
FLAT, PEAKED = 0.1, 20.0  # what the logits are multiplied by
RULES = {"puct": search.PUCT, "gumbel": search.Gumbel}


def time_search(
    rule: str, games: int, simulations: int, repeats: int, moves: int = 2, sharpness: float = FLAT
) -> Timing:
    """With the MLP. Steps are simulations."""
    devices.set_up()
    arguments = (weights(), np.float32(sharpness))
    network = MLP(HIDDEN, 8)
    return _time(network, arguments, {"hidden": HIDDEN}, rule, games, simulations, repeats, moves)


def time_tower(games: int, simulations: int, repeats: int) -> Timing:
    """With the residual tower, whose convolutions are nearly all of the work."""
    devices.set_up()
    network = ResidualTower(channels=64, blocks=5, hidden=(256,), actions=7)  # the preset `large`
    shapes = jax.eval_shape(network.init, jaxrl_envs.key(0), np.zeros((1, 6, 7, 2), np.float32))
    random = np.random.default_rng(0)

    # Its own start has layers of zeros, which a chip multiplies with less heat.
    def drawn(x: Any) -> np.ndarray:
        return random.normal(0, (x.ndim > 1) * (x.shape[0] / x.size) ** 0.5, x.shape).astype(
            x.dtype
        )

    arguments = (jax.tree.map(drawn, shapes["params"]), np.float32(FLAT))
    sizes = {name: getattr(network, name) for name in ("channels", "blocks", "hidden")}
    return _time(network, arguments, sizes, "gumbel", games, simulations, repeats)


def _time(
    network: nn.Module,
    arguments: tuple[Any, ...],
    sizes: dict[str, Any],
    rule: str,
    games: int,
    simulations: int,
    repeats: int,
    moves: int = 2,
) -> Timing:
    """A CPU's cores share the games."""
    return time_divided(
        _search(network, rule, simulations),
        arguments,
        lambda: positions(games, moves)[1],
        parts=math.gcd(games, jax.device_count()) if devices.on_cpu() else 1,
        steps=games * simulations,
        repeats=repeats,
        sizes={"search": rule, **sizes, "num_envs": games, "simulations": simulations},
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

    start = reset_each(key, env, 4 * games)
    states, (actions, done) = jax.device_get(
        jax.lax.scan(move, start, jax.random.split(key, moves))
    )
    kept = np.flatnonzero(~done.any(axis=0))[:games]
    return actions.T[kept], jax.tree.map(lambda x: x[kept], states)


@functools.cache
def _search(network: nn.Module, rule: str, simulations: int) -> Any:
    env, chosen = jaxrl_envs.make("connect_four"), RULES[rule]()

    def run(params: Any, sharpness: jax.Array, states: Any) -> search.Plan:
        def evaluate(key: jax.Array, states: Any) -> tuple[jax.Array, jax.Array]:
            seen = jnp.float32(jax.vmap(env.observe)(states))
            outputs = jnp.asarray(network.apply({"params": params}, seen))
            return sharpness * outputs[:, :-1], jnp.tanh(outputs[:, -1])

        key = jaxrl_envs.key(0)
        return search.plan(key, env, states, evaluate, chosen, simulations, divisible=True)

    return run

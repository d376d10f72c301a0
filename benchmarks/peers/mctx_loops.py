"""Search and self-play with mctx and pgx, in the manner of pgx's AlphaZero example.

Prints times as JSON. With several devices, the games are divided among them.
"""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import fastest
import flax.linen as nn
import jax
import jax.numpy as jnp
import mctx
import numpy as np
import optax
import pgx
from pgx.experimental import auto_reset

GAME = pgx.make("connect_four")
POLICIES = {"puct": mctx.muzero_policy, "gumbel": mctx.gumbel_muzero_policy}
EACH, COMMON = jax.P("games"), jax.P()


class Network(nn.Module):
    hidden: Sequence[int]

    @nn.compact
    def __call__(self, boards: jax.Array, sharpness: Any = 1) -> tuple[jax.Array, jax.Array]:
        x = boards.reshape(len(boards), -1).astype(jnp.float32)
        for width in self.hidden:
            x = nn.relu(nn.Dense(width)(x))
        x = nn.Dense(8)(x)
        return sharpness * x[:, :7], jnp.tanh(x[:, 7])


def plan(key: jax.Array, apply: Callable[..., Any], state: Any, rule: str, simulations: int) -> Any:
    def expand(_: None, key: jax.Array, action: jax.Array, before: Any) -> Any:
        after = jax.vmap(GAME.step)(before, action)
        logits, value = apply(after.observation)
        return mctx.RecurrentFnOutput(
            reward=after.rewards[jnp.arange(len(action)), before.current_player],
            discount=jnp.where(after.terminated, 0.0, -1.0),
            prior_logits=jnp.where(after.legal_action_mask, logits, jnp.finfo(logits.dtype).min),
            value=value,
        ), after

    logits, value = apply(state.observation)
    root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=state)
    return POLICIES[rule](None, key, root, expand, simulations, ~state.legal_action_mask)


def divided(function: Callable[..., Any], inputs: Any, outputs: Any) -> Any:
    mesh = jax.sharding.Mesh(jax.devices(), "games")
    return jax.jit(
        jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)
    )


def search(file: str, rule: str, simulations: int, sharpnesses: list[float], repeats: int) -> Any:
    """`file` holds the weights, and the moves that lead to each set of positions."""
    given = np.load(Path(file))
    params = {
        f"Dense_{i}": {"kernel": given[f"kernel_{i}"].T, "bias": given[f"bias_{i}"]}
        for i in range(3)
    }

    def run(params: Any, sharpness: jax.Array, state: Any) -> Any:
        def apply(boards: jax.Array) -> Any:
            return Network((64, 64)).apply({"params": params}, boards, sharpness)

        found = plan(jax.random.key(0), apply, state, rule, simulations)
        return found.action, found.action_weights

    program, step, times = None, jax.jit(jax.vmap(GAME.step)), []
    for moves in (given["openings"], given["middle_games"]):
        state = jax.vmap(GAME.init)(jax.random.split(jax.random.key(0), len(moves)))
        for action in moves.T:
            state = step(state, action)
        for sharpness in sharpnesses:
            arguments = params, np.float32(sharpness), jax.device_get(state)
            function = divided(run, (COMMON, COMMON, EACH), EACH)
            program = program or fastest.compiled(function, *arguments).program
            times.append(fastest.seconds(program, repeats, arguments))
    return times


def self_play(
    rule: str,
    simulations: int,
    hidden: list[int],
    num_envs: int,
    rollout_steps: int,
    updates: int,
    batch_size: int,
    iterations: int,
    repeats: int,
) -> list[float]:
    """It learns from the latest rollout alone, which spares it our replay and symmetries."""
    games, size = num_envs // jax.device_count(), batch_size // jax.device_count()
    network, optimizer = Network(hidden), optax.adam(1e-3)

    def loss(params: Any, boards: Any, weights: Any, targets: Any, known: Any) -> jax.Array:
        logits, value = network.apply(params, boards)
        errors = known * (value - targets) ** 2
        return optax.softmax_cross_entropy(logits, weights).mean() + errors.mean()

    def update(learner: Any, batch: Any) -> Any:
        gradients = jax.lax.pmean(jax.grad(loss)(learner[0], *batch), "games")
        change, optimizer_state = optimizer.update(gradients, learner[1])
        return (optax.apply_updates(learner[0], change), optimizer_state), None

    def iteration(carry: Any, key: jax.Array) -> Any:
        learner, state = carry

        def move(before: Any, key: jax.Array) -> Any:
            found = plan(key, lambda x: network.apply(learner[0], x), before, rule, simulations)
            keys = jax.random.split(key, games)
            after = jax.vmap(auto_reset(GAME.step, GAME.init))(before, found.action, keys)
            reward = after.rewards[jnp.arange(games), before.current_player]
            return after, (before.observation, found.action_weights, reward, after.terminated)

        def earlier(later: Any, step: Any) -> Any:
            now = jnp.where(step[1], step[0], -later[0]), step[1] | later[1]
            return now, now

        state, played = jax.lax.scan(move, state, jax.random.split(key, rollout_steps))
        unknown = jnp.zeros(games), jnp.zeros(games, bool)
        outcomes = jax.lax.scan(earlier, unknown, played[2:], reverse=True)[1]
        chosen = jax.random.randint(key, (updates, size), 0, games * rollout_steps)
        batches = [x.reshape(-1, *x.shape[2:])[chosen] for x in (*played[:2], *outcomes)]
        return (jax.lax.scan(update, learner, batches)[0], state), None

    def train(key: jax.Array) -> Any:
        params = network.init(key, jnp.zeros((1, 6, 7, 2)))
        key = jax.random.fold_in(key, jax.lax.axis_index("games"))
        start = (params, optimizer.init(params)), jax.vmap(GAME.init)(jax.random.split(key, games))
        return jax.lax.scan(iteration, start, jax.random.split(key, iterations))[0][0][0]

    key = jax.random.key(0)
    program = fastest.compiled(divided(train, COMMON, COMMON), key).program
    return fastest.seconds(program, repeats, [key])


if __name__ == "__main__":
    asked = json.loads(sys.argv[1])
    print(json.dumps({"search": search, "self_play": self_play}[asked["name"]](**asked["work"])))

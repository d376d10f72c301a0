"""Playing runs with a submission's network, as the original's deepqlearn.js does."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.evaluation.scores import reported_scores
from jaxrl.evaluation.scoring import EpisodeSettings
from jaxrl.learning.episodes import Episodes
from jaxrl.netjs.reading import ACTIONS, VIEW, Submission, read
from jaxrl_envs import UsageError, fixed
from jaxrl_envs.batch import reset_each, step_each


class SubmissionSettings(EpisodeSettings):
    network_only: bool = fixed(False, "Score the network, though the learn function does more.")


def score(file: Path, env_params: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    own = {
        name: value for name, value in settings.items() if name not in SubmissionSettings.names()
    }
    chosen = SubmissionSettings(**{name: settings[name] for name in settings.keys() - own.keys()})
    submission, is_plain = read(file, own, env_params)
    if not is_plain and not chosen.network_only:
        raise UsageError(
            f"The learn function in {file} does more than ask the network, and is never run, so "
            "its score is unknown. To score the network alone, add network_only=true."
        )
    env = submission.env
    played = drive(submission, chosen.key, chosen.episodes_in(env))
    about = {name: getattr(env, name) for name in ("cars", *VIEW.values())}
    return about | submission.brain.values() | reported_scores(env, jax.device_get(played))


def network_input(observation: jax.Array, history: jax.Array) -> jax.Array:
    return jnp.concatenate([observation, history], axis=-1)


def remember(history: jax.Array, observation: jax.Array, action: jax.Array) -> jax.Array:
    """Earlier decisions, newest first: what was seen, then the action, one-hot and scaled up."""
    chosen = observation.shape[-1] * jax.nn.one_hot(action, ACTIONS, dtype=observation.dtype)
    return jnp.concatenate([observation, chosen, history], axis=-1)[..., : history.shape[-1]]


@jax.jit(static_argnums=2)
def drive(submission: Submission, key: jax.Array, runs: int) -> Episodes:
    env, brain, network = submission

    def decide(carry: tuple[Any, jax.Array], turn: tuple[jax.Array, jax.Array]) -> Any:
        (states, histories), (car, key) = carry, turn
        chance_key, action_key, step_key = jax.random.split(key, 3)
        seen = jax.vmap(env.observe)(states)
        action = jnp.where(
            jax.random.uniform(chance_key, (runs,)) < brain.epsilon_test_time,
            env.action_space.sample(action_key, (runs,)),
            network(network_input(seen, histories[car])).argmax(axis=-1),
        )
        histories = histories.at[car].set(remember(histories[car], seen, action))
        return (step_each(step_key, env, states, action).state, histories), None

    def run(histories: jax.Array, keys: jax.Array) -> tuple[jax.Array, Any]:
        states = reset_each(keys[0], env, runs)
        turns = (
            jnp.arange(env.decisions) % env.num_players,
            jax.random.split(keys[1], env.decisions),
        )
        (states, histories), _ = jax.lax.scan(decide, (states, histories), turns)
        return histories, jax.vmap(env.measures)(states)

    # The original never clears a car's history, so each scored run follows one that is not scored.
    histories = jnp.zeros((env.num_players, runs, network.inputs - env.view.size), jnp.float32)
    measures = jax.lax.scan(
        run, histories, jax.random.split(key, (1 + (brain.temporal_window > 0), 2))
    )[1]
    measures = jax.tree.map(lambda x: x[-1], measures)
    return Episodes(measures["mean_mph"], jnp.full(runs, env.decisions), measures)

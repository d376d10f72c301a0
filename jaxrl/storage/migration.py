"""Reading what format 1 stored, as today's settings and state."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.agents.agent import Agent
from jaxrl.agents.ddpg import DDPG
from jaxrl.agents.dqn import DQN
from jaxrl.engine.member import State
from jaxrl.files import archives
from jaxrl.learning.packing import LARGE
from jaxrl.networks.images import channels_come_first


def settings(
    stored: Mapping[str, Any], trials: Callable[[], list[dict[str, Any]]], policies: Iterable[Path]
) -> dict[str, Any]:
    """The settings that format 1 lacks, wherever their defaults are not what it did."""
    algorithm = stored["algorithm"]
    with_networks = ("dqn", "ddpg", "alphazero", "supervised", "vae")
    if "muon_min_size" in stored or algorithm not in with_networks:
        return {}
    added: dict[str, Any] = {}
    each = [{**stored, **trial} for trial in trials()]
    if any(trial.get("optimizer") == "muon" for trial in each):
        added["muon_min_size"] = LARGE
    if algorithm in ("dqn", "ddpg") and any(trial.get("updates") == 1 for trial in each):
        added["overlap"] = False
    if algorithm in ("dqn", "ddpg", "alphazero") and any(map(_looks_channel_first, policies)):
        added["channel_axis"] = "last"
    return added


def state(agent: Agent, like: State, read: Callable[[Any], Any]) -> State:
    """Today's state, placed as `like`. `read` fills in a tree of shapes from the checkpoint."""
    sharding = jax.tree.leaves(like)[0].sharding
    shapes = jax.eval_shape(jax.vmap(lambda state: _as_format_1(agent, state)), like)
    stored = read(jax.tree.map(lambda shape: shape.update(sharding=sharding), shapes))
    return jax.device_put(jax.vmap(lambda old: _from_format_1(agent, old))(stored), sharding)


def _looks_channel_first(policy: Path) -> bool:
    shape = archives.about(policy)["observation_space"].get("shape", ())
    return len(shape) in (3, 4) and channels_come_first(shape, "auto")


def _as_format_1(agent: Agent, state: State) -> State:
    """It kept no record of faults, its weights unpacked, and an array for each field of replay."""
    old = state.agent
    if isinstance(agent, DQN | DDPG):
        storage, columns = agent.buffer.storage, old.replay
        slots = jnp.arange(len(columns["rows"]))
        replay: dict[str, Any] = {
            x: storage.table.read(columns, x, slots) for x in storage.table.fields
        }
        replay["ending"] = jnp.int8(replay["ending"])
        replay["observations"] = columns.get("frames")
        if "frames" not in columns:
            replay["observations"] = replay.pop("observation"), replay.pop("next_observation")
        online, target = (weights and weights.unpack() for weights in old.learner[:2])
        old = old._replace(
            learner=type(old.learner)(online, target, *old.learner[2:]), replay=replay
        )
    return State(old, state.envs._replace(fault=None), state.metric_sums)  # type: ignore[arg-type]


def _from_format_1(agent: Agent, state: State) -> State:
    new = state.agent
    if isinstance(agent, DQN | DDPG):
        table, values = agent.buffer.storage.table, dict(new.replay)
        if "observation" in table.fields:
            values["observation"], values["next_observation"] = values["observations"]
            replay = table.columns(values)
        else:
            replay = table.columns(values) | {"frames": values["observations"]}
        online, target = (tree and agent.learner_of(tree)[0] for tree in new.learner[:2])
        new = new._replace(
            learner=type(new.learner)(online, target, *new.learner[2:]), replay=replay
        )
    faults = jnp.zeros_like(state.envs.finished_episodes)
    return State(new, state.envs._replace(fault=faults), state.metric_sums)

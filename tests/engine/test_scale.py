"""Data-parallel runs, and other numbers of devices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
import jaxrl_envs
from helpers import (
    RAINBOW,
    assert_close,
    command,
    interrupted,
    stored_state,
    tiny,
)
from jaxrl import Clock, UsageError
from jaxrl.agents.ddpg import DDPG
from jaxrl.agents.dqn import DQN
from jaxrl.agents.sac import SAC
from jaxrl.agents.tabular import QLearning
from jaxrl.networks.inputs import Normaliser
from jaxrl.replay import Sample
from jaxrl_envs import Box, Discrete, Transition

pytestmark = pytest.mark.cpu
RNG = np.random.default_rng(0)


def whole_and_sharded(update, batch):
    """`update(batch, clock)` on one device, and with the batch split over four."""
    clock = Clock(jnp.int32(0), jnp.float32(0))
    sharded = jax.shard_map(
        lambda part: update(part, clock.replace(shard_axes=("shards",))),
        mesh=jax.sharding.Mesh(jax.devices(), "shards"),
        in_specs=jax.P("shards"),
        out_specs=jax.P(),
        check_vma=False,
    )
    return jax.jit(update)(batch, clock), jax.jit(sharded)(batch)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_dqns_update_equals_the_single_device_update(optimizer):
    agent = DQN(hidden=(8,), optimizer=optimizer, max_grad_norm=1, replay_capacity=1)
    agent = agent.for_spaces(Box(-9, 9, (3,)), Discrete(2))
    learner = jax.jit(agent.init)(jaxrl_envs.key(0)).learner
    seen, after = RNG.normal(2, 3, (2, 32, 3)).astype(np.float32)
    batch = Sample(seen, RNG.integers(2, size=32), *RNG.random((2, 32), np.float32), after)

    def update(batch, clock):
        normaliser = Normaliser.init((3,)).update(batch.observation, clock.mean)
        batches = jax.tree.map(lambda x: x[None], batch.seen_through(normaliser.apply))
        return agent.learn(0.1, clock, learner, batches)[0], normaliser

    whole, sharded = whole_and_sharded(update, batch)
    assert_close(whole, sharded, 1e-4)
    after, before = (each.params.unpack().head["kernel_1"] for each in (whole[0], learner))
    assert np.abs(after - before).max() > 1e-3


@pytest.mark.parametrize(
    ("kind", "noises"), [(DDPG, 1), pytest.param(SAC, 2, marks=pytest.mark.slow)]
)
def test_an_actor_critics_update_does_too_with_batch_normalisation(kind, noises):
    agent = kind(
        hidden=(8, 8),
        batch_norm=True,
        action_layer=1,
        optimizer="sgd",
        output_init=0.5,
        policy_delay=1,
        updates=1,
        replay_capacity=1,
    )
    agent = agent.for_spaces(Box(-9, 9, (3,)), Box(0, 1, (2,)))
    learner = jax.jit(agent.init)(jaxrl_envs.key(0)).learner
    seen, after = RNG.normal(2, 3, (2, 32, 3)).astype(np.float32)
    batch = Sample(seen, RNG.random((32, 2), np.float32), *RNG.random((2, 32), np.float32), after)

    def update(batch, clock):
        batches = jax.tree.map(lambda x: x[None], batch)
        return agent.learn(0.1, clock, learner, (batches, *[0.1 * batches.action] * noises))[0]

    assert_close(*whole_and_sharded(update, batch), 1e-4)


def test_q_learnings_update_does_too():
    cells, ended = RNG.integers(3, size=(3, 32)), RNG.random(32) < 0.3
    steps = Transition(cells[0], cells[1], RNG.random(32, np.float32), cells[2], ended, ~ended)
    table = jnp.arange(9.0).reshape(3, 3)
    assert_close(*whole_and_sharded(lambda s, clock: QLearning().update(table, s, clock)[0], steps))


@pytest.mark.parametrize("settings", [{}, pytest.param(RAINBOW, marks=pytest.mark.slow)])
def test_shards_split_the_environments_and_replay_and_learn_as_one(tmp_path, settings):
    run = tiny(out=tmp_path, shards=0, **settings)
    assert (run.config["shards"], run.summary["env_steps"]) == (4, 1280)
    (state,) = stored_state(tmp_path).values()
    assert state["slots.observation"].shape == (4, 2, 4)
    assert len(np.unique(state["agent.replay.rows"][..., :4].reshape(320, 4), axis=0)) == 320
    for name in (name for name in state if "learner" in name or "normaliser" in name):
        assert (state[name] == state[name][0]).all()
    with pytest.raises(UsageError, match="num_envs = 8 cannot be divided among 3 shards"):
        tiny(shards=3)


@pytest.mark.slow
def test_a_data_parallel_run_solves_cartpole():
    assert jaxrl.train("dqn", "cartpole", shards=2, seeds=2, progress=False).returns.max() >= 475


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "devices"), [({"seeds": 7}, 1), ({"seeds": 7}, 2), ({"shards": 4}, 2)]
)
def test_what_four_devices_saved_resumes_on_fewer(tmp_path, settings, devices):
    settings = settings | {
        "checkpoint_every": 1216
    }  # two iterations remain, so rounding stays small
    interrupted(tmp_path / "moved", 1248, **settings)
    assert (
        "bit for bit"
        in command("resume", tmp_path / "moved", JAX_NUM_CPU_DEVICES=str(devices)).stderr
    )
    tiny(out=tmp_path / "whole", **settings)
    assert_close(stored_state(tmp_path / "moved"), stored_state(tmp_path / "whole"), 1e-3)

"""Data-parallel runs, other numbers of devices, and several hosts."""

import json
import os
import socket
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
import jaxrl_envs
from helpers import (
    assert_close,
    assert_same,
    assert_same_run,
    command,
    finish,
    interrupted,
    launch,
    stored_state,
    tiny,
    tiny_arguments,
    wait_for,
)
from jaxrl import Clock, UsageError
from jaxrl.agents.ddpg import DDPG
from jaxrl.agents.dqn import DQN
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
    return update(jax.tree.map(jnp.asarray, batch), clock), jax.jit(sharded)(batch)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_dqns_update_equals_the_single_device_update(optimizer):
    agent = DQN(hidden=(8,), optimizer=optimizer, max_grad_norm=1, replay_capacity=1)
    agent = agent.for_spaces(Box(-9, 9, (3,)), Discrete(2))
    learner = agent.init(jaxrl_envs.key(0)).learner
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


def test_ddpgs_update_does_too_with_batch_normalisation():
    agent = DDPG(
        hidden=(8, 8),
        batch_norm=True,
        action_layer=1,
        optimizer="sgd",
        output_init=0.5,
        updates=1,
        replay_capacity=1,
    )
    agent = agent.for_spaces(Box(-9, 9, (3,)), Box(0, 1, (2,)))
    learner = agent.init(jaxrl_envs.key(0)).learner
    seen, after = RNG.normal(2, 3, (2, 32, 3)).astype(np.float32)
    batch = Sample(seen, RNG.random((32, 2), np.float32), *RNG.random((2, 32), np.float32), after)

    def update(batch, clock):
        batches = jax.tree.map(lambda x: x[None], batch)
        return agent.learn(0.1, clock, learner, (batches, 0.1 * batches.action))[0]

    assert_close(*whole_and_sharded(update, batch), 1e-4)


def test_q_learnings_update_does_too():
    cells, ended = RNG.integers(3, size=(3, 32)), RNG.random(32) < 0.3
    steps = Transition(cells[0], cells[1], RNG.random(32, np.float32), cells[2], ended, ~ended)
    table = jnp.arange(9.0).reshape(3, 3)
    assert_close(*whole_and_sharded(lambda s, clock: QLearning().update(table, s, clock)[0], steps))


def test_shards_split_the_environments_and_replay_and_learn_as_one(tmp_path):
    run = tiny(out=tmp_path, shards=0)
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


@pytest.fixture
def hosts(monkeypatch):
    """Starts a command as two processes of two devices each, on loopback."""
    # JAX's CPU collectives listen at whatever the machine's own name stands for.
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("this machine's name is not a loopback address")
    for name in (name for name in list(os.environ) if "proxy" in name.lower()):
        monkeypatch.delenv(name)
    started = []

    def start(*arguments, program=("-m", "jaxrl")):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        flags = ["--coordinator", address, "--bind", address, "--processes", 2, "--process-id"]
        started.extend(
            launch(*program, *arguments, *flags, index, JAX_NUM_CPU_DEVICES="2") for index in (0, 1)
        )
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.wait()


def succeed(processes):
    first, second = map(finish, processes)
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert "Saved" not in second.stdout
    assert "steps/s" not in second.stderr
    return first


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_a_run_on_two_hosts_outlives_the_loss_of_one(hosts, tmp_path, victim):
    settings = {"total_steps": 16_000, "checkpoint_every": 1600, "shards": 2, "seeds": 2}
    folder = tmp_path / "run"
    processes = hosts("train", "dqn", "cartpole", *tiny_arguments(**settings), "--out", folder)
    wait_for(lambda: any(folder.glob("policies/*/progress.json")), processes[0])
    processes[victim].kill()
    killed = time.monotonic()
    assert finish(processes[1 - victim]).returncode != 0
    assert time.monotonic() - killed < 30
    assert not jaxrl.open_run(folder).summary["finished"]
    assert "devices of 2 hosts" in succeed(hosts("resume", folder)).stderr
    assert_same_run(folder, tiny(out=tmp_path / "one host", **settings).path)


@pytest.mark.slow
def test_an_extension_on_two_hosts_equals_one_on_one(hosts, tmp_path):
    for name in ("two", "one"):
        tiny(out=tmp_path / name, total_steps=64, shards=2, seeds=2)
    succeed(hosts("resume", tmp_path / "two", "total_steps=160"))
    jaxrl.resume(tmp_path / "one", total_steps=160, progress=False)
    assert_same_run(tmp_path / "two", tmp_path / "one")


@pytest.mark.slow
def test_a_sweep_on_two_hosts_equals_one_on_one(hosts, tmp_path):
    file, folder = tmp_path / "sweep.toml", tmp_path / "out"
    lines = ['algorithm = "dqn"', 'environment = "cartpole"', "seeds = 3", "final_seeds = 4"]
    file.write_text("\n".join([*lines, *tiny_arguments(), "[search]", "tau = [0.01, 0.1, 1]"]))
    stdout = succeed(hosts("sweep", file, "--out", folder, "--json")).stdout
    alone = jaxrl.sweep(file, progress=False)
    assert json.loads(stdout)["best"] == alone.summary["best"]
    assert (folder / "results.csv").read_text() == alone.tidy_csv()
    assert_same(jaxrl.load(folder, 8).parameters, alone.policy(8).parameters)
    refused = [finish(p) for p in hosts("train", "dqn", "cartpole", "--out", folder / "best")]
    assert [done.returncode for done in refused] == [2, 2]


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "succeeds"), [("time.sleep(12)", True), ("1 / 0", False)])
def test_a_host_waits_for_a_late_one_but_not_after_failing(hosts, ending, succeeds):
    script = f"""
import sys, time, jaxrl.engine.hosts as hosts
address, index = sys.argv[2], int(sys.argv[-1])
hosts._PATIENCE_SECONDS = 5
hosts.join_hosts(address, 2, index, bind=address)
hosts.wait_for_all()
if index: {ending}
elif not {succeeds}: hosts.wait_for_all()
"""
    for process in hosts(program=("-c", script)):
        done = finish(process, seconds=60)
        assert (done.returncode == 0) == succeeds, done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("127.0.0.1:1", 2), "--process-id"), (("127.0.0.1", 2, 0), "HOST:PORT")],
)
def test_incomplete_flags_are_refused_without_connecting(arguments, message):
    with pytest.raises(UsageError, match=message):
        jaxrl.join_hosts(*arguments)

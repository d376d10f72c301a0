"""Folders that a release wrote must go on opening, whole. Add a fixture for each new format."""

import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from helpers import assert_close, assert_same, tiny
from jaxrl.engine.layout import Layout
from jaxrl.engine.program import Program
from jaxrl.files import trees
from jaxrl.storage import checkpoints
from probes import ChannelsFirst

FIXTURES = Path(__file__).parents[1] / "data"
SLOW_TO_COMPILE = ["alphazero", "supervised", "vae", "encoder", "deeptraffic"]
STOPPED = ["plain", "frames", "td3"]  # beside each is the policy that format 1's code finished with


@pytest.fixture(scope="module")
def format_1(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    shutil.unpack_archive(FIXTURES / "format-1.zip", folder)
    shutil.unpack_archive(FIXTURES / "format-1-more.zip", folder)
    shutil.unpack_archive(FIXTURES / "format-1-stopped.zip", folder)
    return folder


@pytest.mark.cpu
@pytest.mark.parametrize("name", ["q_learning", "dqn", "ddpg", "sweep", *STOPPED, *SLOW_TO_COMPILE])
def test_a_stored_policy_acts_as_it_did(format_1, name):
    with np.load(format_1 / f"{name}.npz") as recorded:
        actions = jaxrl.load(format_1 / name).act(recorded["observations"])
        np.testing.assert_allclose(actions, recorded["actions"], atol=1e-4)


@pytest.mark.cpu
@pytest.mark.slow
@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_ends_where_it_would_have(format_1, name):
    run = jaxrl.resume(shutil.copytree(format_1 / name, format_1 / f"{name} on"), progress=False)
    before, after = (
        trees.flatten(x.parameters) for x in (jaxrl.load(format_1 / name), run.policy())
    )
    with np.load(format_1 / f"{name}-finished.npz") as finished:
        error, change = (sum(np.abs(x[k] - finished[k]).sum() for k in x) for x in (after, before))
    assert error < change * (0.1 if name == "td3" else 1e-3)  # DDPG's actor now steps first
    assert (run.summary["format"], run.summary["finished"]) == (3, True)


def test_ddpg_that_aimed_with_running_statistics_does_not_go_on(format_1):
    with pytest.raises(jaxrl.UsageError, match=r"version 1 to 2.*init_from"):
        jaxrl.resume(format_1 / "ddpg", total_steps=672, progress=False)


def test_images_that_were_read_with_channels_last_still_are(tmp_path):
    run = tiny(ChannelsFirst, out=tmp_path, total_steps=32, channel_axis="last")
    text = re.sub(r"(channel_axis|muon_min_size|overlap) .*\n", "", run.folder.config.read_text())
    run.folder.config.write_text(text)
    assert_same(jaxrl.load(tmp_path, trust=[ChannelsFirst]).parameters, run.policy().parameters)


@pytest.mark.parametrize("name", ["q_learning", "dqn"])
def test_a_stored_run_can_be_extended(format_1, name):
    rows = len(jaxrl.open_run(format_1 / name).metrics["env_steps"])
    run = jaxrl.resume(
        shutil.copytree(format_1 / name, format_1 / f"{name} again"),
        total_steps=672,
        progress=False,
    )
    assert list(run.metrics["env_steps"][rows - 1 :]) == [640, 672]
    assert run.summary["members"][0]["status"] == "finished"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ddpg", *SLOW_TO_COMPILE])
def test_a_stored_checkpoint_fits_todays_state(format_1, name):
    run = jaxrl.open_run(format_1 / name)
    member, shards = run.population.member(0), run.config["shards"]
    shapes = Program(member.signature(), Layout(1, 1, shards, 1), 2).state_shapes
    checkpoint = checkpoints.latest(run.folder.checkpoints(run.progress_of(0).wave))
    state = checkpoints.restore(checkpoint, member.agent, shapes, shards)
    stored = jax.tree.map(lambda x: np.asarray(x)[0], state.agent)
    assert_same(run.population.base.agent.policy(stored), run.policy().parameters)


def test_a_stored_sweep_ranks_as_it_did(format_1):
    sweep = jaxrl.open_run(format_1 / "sweep")
    assert sweep.tidy_csv() == (sweep.path / "results.csv").read_text()


@pytest.fixture
def format_2(tmp_path):
    shutil.unpack_archive(FIXTURES / "format-2.zip", tmp_path)
    return tmp_path


@pytest.mark.cpu
@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "ddpg", pytest.param("frames", marks=pytest.mark.extra)])
def test_a_run_stopped_in_format_2_ends_where_it_would_have(format_2, name):
    assert jaxrl.load(format_2 / name).env_steps == 128
    after = trees.flatten(jaxrl.resume(format_2 / name, progress=False).policy().parameters)
    with np.load(format_2 / f"{name}-finished.npz") as finished:
        assert_close(after, dict(finished), 1e-4)


def test_a_sweep_of_format_2_ranks_as_it_did_and_grows(format_2):
    before = jaxrl.open_run(format_2 / "sweep")
    assert before.tidy_csv() == (before.path / "results.csv").read_text()
    members, winner = before.summary["members"], before.best.returns
    after = jaxrl.resume(before.path, final_seeds=3, progress=False)
    assert (after.summary["members"], list(after.best.returns[:2])) == (members, list(winner))

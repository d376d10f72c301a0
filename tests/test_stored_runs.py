"""Folders that a release wrote must go on opening, whole. Add a fixture for each new format."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from helpers import assert_same
from jaxrl.engine.layout import Layout
from jaxrl.engine.program import Program
from jaxrl.runs import checkpoints

FIXTURES = Path(__file__).parent / "data"
SLOW_TO_COMPILE = ["alphazero", "supervised", "vae", "encoder", "deeptraffic"]


@pytest.fixture(scope="module")
def format_1(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    shutil.unpack_archive(FIXTURES / "format-1.zip", folder)
    shutil.unpack_archive(FIXTURES / "format-1-more.zip", folder)
    return folder


@pytest.mark.cpu
@pytest.mark.parametrize("name", ["q_learning", "dqn", "ddpg", "sweep", *SLOW_TO_COMPILE])
def test_a_stored_policy_acts_as_it_did(format_1, name):
    with np.load(format_1 / f"{name}.npz") as recorded:
        actions = jaxrl.load(format_1 / name).act(recorded["observations"])
        np.testing.assert_allclose(actions, recorded["actions"], atol=1e-4)


@pytest.mark.parametrize("name", ["q_learning", "dqn", "ddpg"])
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
@pytest.mark.parametrize("name", SLOW_TO_COMPILE)
def test_a_stored_checkpoint_fits_todays_state(format_1, name):
    run = jaxrl.open_run(format_1 / name)
    shapes = Program(run.population.member(0).signature(), Layout(1, 1, 1, 1), 2).state_shapes
    state = checkpoints.restore(
        checkpoints.latest(run.folder.checkpoints(run.wave_of(0))), shapes, 1
    )
    stored = jax.tree.map(lambda x: np.asarray(x)[0], state.agent)
    assert_same(run.population.base.agent.policy(stored), run.policy().parameters)


def test_a_stored_sweep_ranks_as_it_did(format_1):
    sweep = jaxrl.open_run(format_1 / "sweep")
    assert sweep.tidy_csv() == (sweep.path / "results.csv").read_text()

"""Runs without a folder of their own, and runs in other processes."""

import gc
import pickle

import numpy as np
import pytest

import jaxrl
import jaxrl_envs
from helpers import assert_same, finish, launch, tiny
from probes import Archer, Bandit, Constant, Target


def test_what_is_pickled_outlives_its_scratch_folder():
    settings = {"total_steps": 32, "eval_episodes": 4, "progress": False}
    sweep = jaxrl.sweep(Archer, Target, search={"aim": [0, 1]}, **settings)
    wrapped = jaxrl.train(Bandit, jaxrl_envs.ClipRewards(env=Constant()), **settings)
    policy = wrapped.policy()
    observations = np.zeros((1, *policy.input_space.shape))
    expected = sweep.tidy_csv(), sweep.best.returns, policy.act(observations)
    pickled, path = pickle.dumps((sweep, sweep.best, wrapped, policy)), sweep.path
    del sweep, wrapped
    gc.collect()
    assert not path.exists()

    sweep, best, wrapped, policy = pickle.loads(pickled)
    assert_same((sweep.tidy_csv(), best.returns, policy.act(observations)), expected)
    assert jaxrl.evaluate(wrapped, episodes=4)["return_mean"] == wrapped.returns[0]
    path = sweep.path
    del sweep
    assert not path.exists()


def test_a_scratch_folder_lasts_as_long_as_any_run_of_it():
    run = jaxrl.resume(tiny(total_steps=64), progress=False)
    gc.collect()
    assert run.policy().env_steps == 64


@pytest.mark.slow
def test_runs_cross_to_a_worker_and_back(tmp_path):
    run = tiny(out=tmp_path / "run", total_steps=64)
    (file := tmp_path / "crossing").write_bytes(pickle.dumps(run))
    script = f"""
import helpers, pathlib, pickle
file = pathlib.Path({str(file)!r})
given = pickle.loads(file.read_bytes())
file.write_bytes(pickle.dumps(helpers.tiny(total_steps=given.policy().env_steps)))
"""
    done = finish(launch("-c", script))
    assert done.returncode == 0, done.stderr
    assert pickle.loads(file.read_bytes()).policy().env_steps == 64

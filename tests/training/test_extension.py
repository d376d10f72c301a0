"""A run that is given a new length goes on learning, can be repeated, and keeps its result."""

import shutil
import signal

import numpy as np
import pytest

import jaxrl
from helpers import TINY, assert_same, assert_same_run, interrupted, stored_state, tiny
from jaxrl import UsageError
from jaxrl.config import toml

pytestmark = pytest.mark.cpu


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return tiny(out=tmp_path_factory.mktemp("finished"), total_steps=630, log_every=0)


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished.path, tmp_path / "run")


def extend(folder, total_steps=None, signal_at=None, **settings):
    def on_row(row):
        if row["env_steps"] == signal_at:
            signal.raise_signal(signal.SIGINT)

    settings |= {"total_steps": total_steps} if total_steps else {}
    return jaxrl.resume(folder, callback=on_row, progress=False, **settings)


def repeat(run, out):
    return jaxrl.train("dqn", "cartpole", config=run.folder.config, out=out, progress=False)


def test_an_extension_follows_the_schedule_of_its_new_length(folder):
    run = extend(folder, 1280, log_every=32)
    steps, rates = run.metrics["env_steps"], run.metrics["learning_rate"]
    left = 1 - (steps - 32) / np.where(steps <= 640, 630, 1280)
    np.testing.assert_allclose(rates, run.config["learning_rate"] * left, rtol=1e-4)


def test_its_config_repeats_a_run_that_was_extended_twice(folder, tmp_path):
    extend(folder, 1300)
    run = extend(folder, 2000)
    assert run.config["earlier_schedules"] == [[640, 630], [1312, 1300]]
    assert [each["env_steps"] for each in run.summary["earlier"]] == run.snapshots() == [640, 1312]
    assert_same_run(folder, repeat(run, tmp_path / "again").path)


@pytest.mark.parametrize(("seeds", "total_steps"), [(1, 960), (1, 1600), (6, 1600)])
def test_its_config_repeats_a_stopped_run_of_a_new_length(tmp_path, seeds, total_steps):
    interrupted(tmp_path / "run", 864, seeds=seeds, members_per_device=1, checkpoint_every=320)
    run = extend(tmp_path / "run", total_steps)
    assert run.summary["env_steps"] == total_steps
    assert_same(stored_state(run.path), stored_state(repeat(run, tmp_path / "again").path))


def test_the_result_stays_during_and_after_an_extension(finished, folder):
    def assert_as_finished(run):
        assert run.summary == finished.summary
        assert_same(run.metrics, finished.metrics)
        assert_same(run.policy().parameters, finished.policy().parameters)

    opened_before, scores = jaxrl.open_run(folder), jaxrl.evaluate(finished, episodes=4)
    with pytest.raises(KeyboardInterrupt):
        extend(folder, 1280, signal_at=768)
    assert_as_finished(jaxrl.open_run(folder))
    assert jaxrl.evaluate(folder, episodes=4) == scores
    assert 768 <= jaxrl.open_run(folder).extension.policy().env_steps < 1280
    with pytest.raises(UsageError, match=f"jaxrl resume {folder}$"):
        jaxrl.resume(folder / "extension")

    run = extend(folder)
    assert (run.extension, run.policy().env_steps) == (None, 1280)
    assert run.summary["earlier"] == [{"env_steps": 640, "members": finished.summary["members"]}]
    assert jaxrl.evaluate(folder, snapshot=640, episodes=4) == scores
    assert_as_finished(opened_before)


def test_an_unfinished_extension_can_be_lengthened_or_abandoned(folder, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        extend(folder, 1280, signal_at=768)
    abandoned = shutil.copytree(folder, tmp_path / "abandoned")
    shutil.rmtree(abandoned / "extension")
    for run in (extend(folder, 1600), extend(abandoned, 700)):
        again = repeat(run, tmp_path / f"{run.path.name} again")
        assert_same(stored_state(run.path), stored_state(again.path))


def test_a_signal_at_the_very_end_leaves_nothing_stale(finished, folder):
    with pytest.raises(KeyboardInterrupt):
        extend(folder, 1280, signal_at=1280)
    run = jaxrl.open_run(folder)
    assert (run.summary["finished"], run.summary["env_steps"], run.extension) == (True, 1280, None)
    assert run.folder.curve.read_bytes() != finished.folder.curve.read_bytes()


def test_a_run_without_a_checkpoint_is_not_said_to_be_extensible(folder, capsys):
    extend(folder, 700, checkpoints="while_running")
    jaxrl.resume(folder)
    assert f"kept no checkpoint, but a new run can go on from it with init_from={folder}" in (
        capsys.readouterr().err
    )
    with pytest.raises(UsageError, match="kept no checkpoint"):
        extend(folder, 1280)


def test_a_sweeps_winner_stays_the_one_that_was_scored():
    sweep = jaxrl.sweep(
        "dqn", "cartpole", search={"tau": [1]}, seeds=1, final_seeds=1, progress=False, **TINY
    )
    with pytest.raises(UsageError, match="reports this run's score"):
        extend(sweep.best, 2000)


def test_no_run_goes_on_at_a_learning_rate_of_zero(tmp_path):
    with pytest.raises(UsageError, match="learning rate would be zero"):
        tiny(schedule_steps=640)
    with pytest.raises(UsageError, match="learning rate would be zero"):
        jaxrl.sweep(
            "dqn", "cartpole", search={"lr_end_fraction": [0.1, 0]}, schedule_steps=640, **TINY
        )
    # As an earlier release left an extension that it had only begun.
    config = tiny(out=tmp_path, total_steps=640, schedule_steps=640).folder.config
    config.write_text(config.read_text().replace("total_steps = 640", "total_steps = 1280"))
    assert (extend(tmp_path).metrics["learning_rate"] > 0).all()


@pytest.mark.parametrize(("schedule_steps", "lr_end_fraction"), [(2000, 0), (320, 0.1)])
def test_a_schedule_that_was_asked_for_is_kept(tmp_path, schedule_steps, lr_end_fraction):
    settings = {"schedule_steps": schedule_steps, "lr_end_fraction": lr_end_fraction}
    tiny(out=tmp_path / "short", total_steps=640, **settings)
    run = extend(tmp_path / "short", 1280)
    assert toml.read(run.folder.config)["schedule_steps"] == schedule_steps
    assert_same(run.policy().parameters, tiny(**settings).policy().parameters)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "environment", "least"), [("ddpg", "pendulum", -200), ("dqn", "cartpole", 475)]
)
def test_a_good_policy_stays_good(tmp_path, algorithm, environment, least):
    run = jaxrl.train(algorithm, environment, seeds=2, out=tmp_path, progress=False)
    assert (extend(tmp_path, 5 * run.config["total_steps"]).returns > least).all()

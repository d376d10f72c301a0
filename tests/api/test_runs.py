import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import jaxrl
import jaxrl_envs
import probes
from helpers import TINY, assert_same, assert_same_run, tiny
from jaxrl import UsageError


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tiny(out=tmp_path_factory.mktemp("run"), seeds=2, seed=7, snapshot_every=640)


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run.path, tmp_path / "copy")


def test_the_folder_and_its_summary(run):
    names = {path.name for path in run.path.glob("[!.]*")} - {"uncommitted"}  # if we have changes
    assert names == {
        "config.toml",
        "metrics.csv",
        "checkpoints",
        "policies",
        "curve.png",
        "provenance.json",
        "summary.json",
    }
    summary = json.loads((run.path / "summary.json").read_text())
    assert (summary["format"], summary["env_steps"], summary["updates"]) == (3, 1280, 80)
    assert [(m["seed"], m["status"]) for m in summary["members"]] == [
        (7, "finished"),
        (8, "finished"),
    ]
    assert summary["hardware"]["device"]
    assert summary["train_seconds"] > 0
    assert run.config["members_per_device"] == summary["members_per_device"] > 0
    assert Image.open(run.path / "curve.png").format == "PNG"


def test_metrics(run):
    with (run.path / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["member"] == "1"]
    assert {"train_return", "eval_return", "loss", "q_mean", "grad_norm", "epsilon"} <= set(rows[0])
    assert [int(row["env_steps"]) for row in rows] == list(range(32, 1281, 32))
    assert sum(bool(row["eval_return"]) for row in rows) == 10
    assert float(rows[-1]["eval_return"]) == run.returns[1]


def test_returns_count_whole_unclipped_episodes_and_metrics_are_means():
    rows = []
    run = jaxrl.train(
        probes.Bandit,
        probes.generous,
        clip_rewards=True,
        total_steps=1600,
        log_every=160,
        callback=rows.append,
        progress=False,
    )
    assert run.returns[0] == 25
    assert {(row["train_return"], row["episodes"]) for row in rows} == {(25, 32)}
    assert [row["at"] for row in rows] == pytest.approx(np.arange(10) / 10 + 0.045)
    np.testing.assert_allclose(run.policy().parameters, 1, atol=1e-3)
    assert list(run.metrics["=best"]) == [row["=best"] for row in rows]
    assert ",'=best" in run.folder.metrics.read_text()


def test_warm_up_collects_without_learning():
    run = tiny(warmup_steps=100, snapshot_every=32)
    assert run.summary["updates"] == 2 * (40 - 4)
    assert np.isnan(run.metrics["loss"]).tolist() == [True] * 4 + [False] * 36
    first, last_idle, trained = (
        run.policy(0, steps).parameters.params.head for steps in (32, 128, 160)
    )
    assert_same(first, last_idle)
    assert (trained["bias_1"] != first["bias_1"]).any()


@pytest.mark.cpu
def test_its_config_repeats_a_run(run, tmp_path):
    again = jaxrl.train(
        "dqn", "cartpole", preset="none", config=run.folder.config, out=tmp_path, progress=False
    )
    assert_same_run(run.path, again.path)
    assert again.folder.config.read_text() == run.folder.config.read_text()


def test_a_policy_loads_without_the_checkpoints(run, copy):
    shutil.rmtree(copy / "checkpoints")
    observations = np.random.default_rng(0).normal(size=(7, 4))
    policy = jaxrl.load(copy, member=1)
    assert_same(policy.parameters, run.policies[1].parameters)
    assert_same(policy.act(observations), policy.action_values(observations).argmax(axis=1))
    with pytest.raises(UsageError, match=r"shape \[batch, 4\], not \[4\]"):
        policy.act(observations[0])
    with pytest.raises(UsageError, match="members 0 to 1, not 2"):
        jaxrl.load(copy, member=2)
    with pytest.raises(UsageError, match="kept no checkpoint"):
        jaxrl.resume(copy, total_steps=2000)


def test_snapshots(run):
    assert run.snapshots() == [640, 1280]
    assert jaxrl.load(run.path, snapshot=640).env_steps == 640
    assert_same(run.policy(1, 1280).parameters, run.policy(1).parameters)
    with pytest.raises(UsageError, match="There are: 640, 1280"):
        run.policy(0, 5)


def test_init_from_starts_from_the_policy(run):
    frozen = tiny(init_from=run.path, learning_rate=0, seeds=2)
    for policy, source in zip(frozen.policies, run.policies, strict=True):
        assert_same(policy.parameters.params, source.parameters.params)
    with pytest.raises(UsageError, match=r"bias_0 is \[8\], not \[9\]"):
        tiny(init_from=run.path, hidden=[9])


def test_evaluation_is_seeded_and_takes_parameters(run):
    scores = jaxrl.evaluate(run.path, episodes=64)
    assert (
        scores
        == jaxrl.evaluate(run.path, episodes=64)
        != jaxrl.evaluate(run.path, episodes=64, seed=1)
    )
    assert scores["return_mean"] == scores["length_mean"]
    assert jaxrl.evaluate(run, episodes=64, env_params={"max_steps": 3})["return_max"] == 3


def test_an_animation(run, tmp_path):
    with Image.open(jaxrl.render(run.path, tmp_path / "a.gif", episodes=2)) as animation:
        assert animation.n_frames > 4
        assert animation.size == (480, 220)


def test_a_diverged_member_harms_no_other():
    class Unlucky(probes.Bandit):
        def init(self, key):
            return super().init(key) + 0 / (jaxrl_envs.Discrete(2).sample(key) > 0)

    run = jaxrl.train(Unlucky, probes.Constant, seeds=8, total_steps=320, progress=False)
    statuses = [member["status"] for member in run.summary["members"]]
    assert set(statuses) == {"finished", "diverged"}
    np.testing.assert_array_equal(run.returns, [5 if s == "finished" else np.nan for s in statuses])
    with pytest.raises(UsageError, match="diverged"):
        jaxrl.evaluate(run, statuses.index("diverged"))


def test_a_run_ends_once_every_member_has_diverged(tmp_path):
    run = tiny(learning_rate=1e30, out=tmp_path)
    assert run.summary["members"][0]["status"] == "diverged"
    assert run.summary["env_steps"] < 1280
    assert jaxrl.resume(tmp_path, progress=False).summary == run.summary


def test_tensorboard_shows_each_step_once(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    tiny(out=tmp_path, tensorboard=True)
    run = jaxrl.resume(tmp_path, total_steps=1600, progress=False)
    events = EventAccumulator(str(tmp_path / "tensorboard/member-0")).Reload().Scalars("loss")
    assert [event.step for event in events] == list(run.metrics["env_steps"])
    assert [event.value for event in events] == pytest.approx(run.metrics["loss"])


def test_nothing_is_overwritten(run, tmp_path):
    before = run.folder.summary.read_text()
    with pytest.raises(UsageError, match="already holds a run"):
        tiny(out=run.path)
    assert run.folder.summary.read_text() == before
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(UsageError, match="not an empty folder"):
        tiny(out=tmp_path)


def test_many_short_waves_drop_their_checkpoints_and_say_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("jaxrl.training.plan._MOST_KEPT_BYTES", 1000)
    run = jaxrl.train("dqn", "cartpole", seeds=5, members_per_device=1, out=tmp_path, **TINY)
    assert "set checkpoints=keep" in capsys.readouterr().err
    assert not list(tmp_path.glob("checkpoints/*"))
    assert len(run.policies) == 5


def test_without_out_nothing_is_left_behind():
    run = tiny()
    path = run.path
    assert run.metrics["loss"].size
    del run
    assert not path.exists()

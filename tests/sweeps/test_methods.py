"""Halving, PBT, other metrics, and sweeps that grow."""

import collections
import contextlib
import csv
import io
import itertools
import shutil
import tomllib

import numpy as np
import pytest

import jaxrl
from helpers import TINY, assert_close, assert_same, finish, launch
from jaxrl import UsageError
from jaxrl.cli import printing
from jaxrl.engine.program import Program
from jaxrl.files import transactions
from jaxrl.storage import checkpoints, stored_arrays
from jaxrl_envs import fixed
from probes import Target, Walker

# 16 iterations, at whose end a pace of 1 arrives.
WALK = {"num_envs": 1, "rollout_steps": 1, "total_steps": 16, "eval_episodes": 4, "seeds": 2}
WALK |= {"env_params": {"centre": 16}, "progress": False, "eval_every": 4, "log_every": 4}
WALK |= {"members_per_device": 2, "final_seeds": 2}
PACES = [0.5, 0.125, 0.875, 0.25, 0.0625, 0.625, 1.0, 0.375, 0.75, 0.1875]
HALVING = {"search": {"pace": PACES}, "method": "halving", "reduction": 2}
PBT = {"search": {"pace": {"linear": [0, 1]}}, "method": "pbt", "trials": 4, "rounds": 8}
TRUST = {"trust": [Walker, Target], "progress": False}


def walk(**settings):
    return jaxrl.sweep(Walker, Target, **WALK | settings)


def position(sweep, member, snapshot=None):
    return float(sweep.policy(member, snapshot).parameters[0])


def timeless(sweep):
    rows = np.lexsort((sweep.metrics["env_steps"], sweep.metrics["member"]))
    columns = {name: x[rows] for name, x in sweep.metrics.items() if name != "seconds"}
    return sweep.tidy_csv(), sweep.summary["members"], sweep.summary["best"], columns


def assert_same_sweep(first, second):
    *texts, columns = timeless(first)
    assert texts == list(timeless(second)[:3])
    assert_same(columns, timeless(second)[3])


@pytest.fixture(scope="module")
def halved(tmp_path_factory):
    return walk(**HALVING, snapshot_every=4, out=tmp_path_factory.mktemp("halved"))


def test_halving_trains_only_the_best_on_from_where_they_stood(halved):
    reached = [16] * 3 + [8] * 2 + [4] * 5
    assert [trial.settings["pace"] for trial in halved.trials] == sorted(PACES, reverse=True)
    for trial, steps in zip(halved.trials, reached, strict=True):
        pace = trial.settings["pace"]
        assert trial.status == ("finished" if steps == 16 else "stopped")
        assert trial.score == pytest.approx(-((16 - steps * pace) ** 2), abs=0.01)
        assert np.isnan(trial.return_mean) == (steps < 16)
        for member in trial.members:
            own = halved.metrics["member"] == member
            assert list(halved.metrics["env_steps"][own]) == list(range(4, steps + 1, 4))
            assert (np.diff(halved.metrics["seconds"][own]) >= 0).all()
            assert (position(halved, member), position(halved, member, 4)) == (
                steps * pace,
                4 * pace,
            )
    assert halved.summary["best"]["settings"] == {"pace": 1}
    assert not any((halved.path / "checkpoints").iterdir())


@pytest.mark.cpu
def test_survivors_are_repacked_so_that_stopped_trials_cost_nothing(monkeypatch):
    places, advance = collections.Counter(), Program.advance

    def counting(program, members, state, chunk, *rest):
        places.update(dict.fromkeys(range(chunk.start, chunk.stop), program.layout.members))
        return advance(program, members, state, chunk, *rest)

    monkeypatch.setattr(Program, "advance", counting)
    walk(**HALVING | {"search": {"pace": np.arange(16) * 7 % 16 / 16}}, final_seeds=0)
    assert list(places.values()) == [32] * 4 + [16] * 4 + [8] * 8


def test_halving_keeps_tasks_apart_and_stops_what_diverges():
    search = {"pace": [0.5, 1], "reckless": [0, 1], "env.centre": [16, -16]}
    sweep = walk(**HALVING | {"search": search, "rounds": 2, "reduction": 4, "env_params": {}})
    finished = [trial.settings for trial in sweep.trials if trial.status == "finished"]
    assert sorted((x["env.centre"], x["pace"], x["reckless"]) for x in finished) == [
        (-16, 0.5, 0),
        (16, 1, 0),
    ]
    assert walk(**HALVING | {"search": {"reckless": [1, 2]}}).summary["best"] is None


def test_halving_says_so_if_its_survivors_diverge(capsys):
    sweep = walk(**HALVING | {"search": {"pace": [0.5, 1]}}, setting_schedule=[[8, "pace", 3e38]])
    printing.results(sweep, as_json=False)
    assert "Every trial that went on diverged, so there is no winner" in capsys.readouterr().out


def test_halving_needs_room_on_the_disk_for_every_member(monkeypatch):
    needed = sum(wave.checkpoint_bytes for wave in walk(**HALVING, dry_run=True).waves)
    usage = shutil.disk_usage(".")._replace(free=needed - 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UsageError, match="or trials, as all of them wait there"):
        walk(**HALVING, checkpoints="off")


@pytest.mark.cpu
@pytest.mark.slow
@pytest.mark.parametrize(
    "layout",
    [{"members_per_device": 1}, {"shards": 2}],
)
def test_a_survivor_is_the_run_that_it_would_have_been(layout, monkeypatch):
    monkeypatch.setattr(stored_arrays, "_PIECE_BYTES", 20_000)  # so that replay is cut up
    monkeypatch.setattr(checkpoints, "_MOST_ARCHIVED_BYTES", 0)
    settings = TINY | layout | {"total_steps": 256, "seeds": 1, "progress": False}
    search = {"learning_rate": [0.001, 0.1, 0.003, 0.01, 0.03]}
    whole, halved = (
        jaxrl.sweep("dqn", "cartpole", search=search, final_seeds=0, **settings, **how)
        for how in ({}, {"method": "halving", "reduction": 2, "metric": "learning_rate"})
    )
    assert any(len(x.wave) <= x.wave[-1] - x.wave[0] for x in halved.folder.progress())
    for trial in halved.trials[:2]:
        assert_same(*(sweep.policy(trial.number).parameters for sweep in (whole, halved)))


@pytest.fixture(scope="module")
def evolved(tmp_path_factory):
    return walk(**PBT, seed=3, out=tmp_path_factory.mktemp("evolved"))


def test_pbt_gives_each_trial_the_schedule_that_made_its_state(evolved):
    for trial in evolved.trials:
        paces = np.full(16, trial.settings["pace"])
        for steps, _, pace in trial.schedule:
            paces[steps:] = pace
        assert 0 <= paces.min() <= paces.max() <= 1
        assert [position(evolved, m) for m in trial.members] == pytest.approx([paces.sum()] * 2)
        assert evolved.policy(trial.members[0]).agent.pace == paces[-1]
    drawn = walk(**PBT, seed=3, dry_run=True).population.trials
    assert position(evolved, None) > 16 * max(trial["pace"] for trial in drawn)
    assert evolved.summary["best"]["schedule"] == evolved.trials[0].schedule != []
    again = jaxrl.train(Walker, Target, config=evolved.path / "best.toml", progress=False)
    assert position(again, 0) == position(evolved, evolved.trials[0].members[0])


def test_only_the_trials_that_change_are_built_again():
    before = walk(**PBT, seeds=1, dry_run=True).population
    after = before.with_trials([{"pace": 2}, *before.trials[1:]])
    assert (after.config(0).agent.pace, after.config(1) is before.config(1)) == (2, True)


def test_pbt_replaces_what_diverges():
    sweep = walk(**PBT | {"search": {"pace": [0.5, 1], "reckless": [0, 1]}})
    assert [trial.status for trial in sweep.trials] == ["finished"] * 4


@pytest.mark.cpu
@pytest.mark.slow
@pytest.mark.parametrize("shards", [1, 2])
def test_a_real_agents_schedule_replays_to_the_same_weights(shards):
    search = {"learning_rate": {"log": [1e-3, 1e-1]}, "target_period": [1, 2, 4]}
    settings = TINY | {"total_steps": 256, "seeds": 1, "shards": shards, "progress": False}
    asked = PBT | {"search": search, "trials": 4 // shards, "metric": "loss", "final_seeds": 0}
    sweep = jaxrl.sweep("dqn", "cartpole", **asked, **settings)
    trial = max(sweep.trials, key=lambda trial: len(trial.schedule))
    assert trial.schedule
    chosen = trial.settings | {"setting_schedule": trial.schedule}
    again = jaxrl.train("dqn", "cartpole", **settings, **chosen)
    assert_close(again.policy().parameters, sweep.policy(trial.number).parameters, 1e-4)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"direction": "minimize"},
        {"metric": "auc"},
        {"metric": "Position"},
        {"metric": "auc:position", "direction": "minimize"},
    ],
)
def test_trials_are_ranked_by_the_metric(how):
    """A row's position is its mean over four iterations."""
    sweep = walk(search={"pace": [0.875, 1.75, 1.25]}, **how)
    ends = {pace: pace * np.array([4, 8, 12, 16]) for pace in (0.875, 1.75, 1.25)}
    curves = {
        pace: at - 1.5 * pace if "osition" in how.get("metric", "") else -((at - 16) ** 2)
        for pace, at in ends.items()
    }
    scores = [x.mean() if "auc" in how.get("metric", "") else x[-1] for x in curves.values()]
    order = np.argsort(scores)[:: 1 if how.get("direction") else -1]
    assert [trial.number for trial in sweep.trials] == list(order)
    assert [trial.score for trial in sweep.trials] == pytest.approx(
        np.take(scores, order), abs=0.01
    )
    record = sweep.summary["best"]
    assert record.get("score_mean", record["return_mean"]) == pytest.approx(
        scores[order[0]], abs=0.01
    )


def test_an_environments_measure_is_a_metric():
    asked = {"search": {"learning_rate": [0.001]}, "dry_run": True}
    assert jaxrl.sweep("ddpg", "lane", metric="survival_rate", **asked).waves
    with pytest.raises(UsageError, match="Did you mean 'eval_survival_"):
        jaxrl.sweep("ddpg", "lane", metric="eval_survival", **asked)


def trained_by(action):
    """Which members' rows it logs, with how many."""
    rows = []
    return action(callback=rows.append), collections.Counter(row["member"] for row in rows)


def test_a_grid_grows_without_repeating_or_renumbering_anything(tmp_path):
    small = walk(search={"pace": [0.5, 0.75]}, out=tmp_path)
    before = small.summary["members"]
    larger = {"search": {"pace": [0.25, 0.5, 0.75, 1]}, "seeds": 3}
    sweep, trained = trained_by(lambda **x: walk(**larger, out=tmp_path, **x))
    assert trained == dict.fromkeys(range(4, 12), 4)
    assert sweep.summary["members"][:4] == before
    assert [tuple(x.members) for x in sweep.trials] == [
        (9, 10, 11),
        (2, 3, 5),
        (0, 1, 4),
        (6, 7, 8),
    ]

    def results(sweep):
        rows = csv.DictReader(io.StringIO(sweep.tidy_csv()))
        return [(row["pace"], row["seed"], row["return_mean"]) for row in rows]

    assert results(sweep) == results(walk(**larger))
    assert (sweep.summary["best"]["seeds"], position(sweep, None)) == ([3, 4], 16)
    assert position(jaxrl.open_run(tmp_path / "earlier/best.1", trust=[Walker]), 0) == 12

    kept = (policies := tmp_path / "best/policies/0-1/latest.npz").stat().st_mtime_ns
    sweep, trained = trained_by(lambda **x: jaxrl.resume(tmp_path, final_seeds=4, **TRUST, **x))
    assert (trained, sweep.summary["best"]["seeds"]) == ({}, [3, 4, 5, 6])
    assert policies.stat().st_mtime_ns == kept
    for change, message in (({"seeds": 2}, "has 3 already"), ({"aim": 1}, "aim cannot change")):
        with pytest.raises(UsageError, match=message):
            jaxrl.resume(tmp_path, **change, **TRUST)
    with pytest.raises(UsageError, match="another sweep"):
        walk(**larger | {"search": {"pace": [0.1, 0.25, 0.5, 0.75, 2]}}, out=tmp_path)


@pytest.mark.parametrize("method", ["random", pytest.param("optuna", marks=pytest.mark.extra)])
def test_a_search_goes_on_with_new_draws(tmp_path, method):
    asked = {"search": {"pace": {"linear": [0, 1]}}, "method": method, "batch": 2}
    walk(**asked, trials=2, out=tmp_path)
    sweep, trained = trained_by(lambda **x: jaxrl.resume(tmp_path, trials=4, **TRUST, **x))
    assert set(trained) == {4, 5, 6, 7}
    assert sweep.tidy_csv() == walk(**asked, trials=4).tidy_csv()


def test_halving_gives_new_seeds_to_its_finalists_and_new_trials_rounds_of_their_own(tmp_path):
    walk(**HALVING | {"search": {"pace": PACES[:4]}}, out=tmp_path)
    sweep, trained = trained_by(
        lambda **x: walk(**HALVING | {"search": {"pace": PACES[:8]}}, seeds=3, out=tmp_path, **x)
    )
    rows = {x.settings["pace"]: [trained[m] for m in x.members] for x in sweep.trials}
    assert {pace: each for pace, each in rows.items() if any(each)} == {
        **{0.875: [0, 0, 4], 1: [4, 4, 4], 0.625: [2, 2, 2], 0.375: [1, 1, 1], 0.0625: [1, 1, 1]}
    }
    assert position(sweep, None) == 16
    assert jaxrl.rerun(tmp_path, **TRUST).differences == []
    with pytest.raises(UsageError, match="added to a stopped trial"):
        sweep.policy(8)
    with pytest.raises(UsageError, match="more trials would repeat them"):
        jaxrl.resume(tmp_path, trials=9, **TRUST)


def test_the_former_winner_does_not_stand_for_a_sweep_that_is_growing(tmp_path):
    def stop(row):
        if row["env_steps"] == 16:
            raise jaxrl.StopTraining

    walk(search={"pace": [0.5]}, out=tmp_path)
    stopped = walk(search={"pace": [0.5, 1]}, out=tmp_path, callback=stop)
    assert (stopped.best, position(stopped, None)) == (None, 16)


class Planner(Walker):
    search: str = fixed("gumbel", "Named as in AlphaZero.")


def test_an_agent_may_have_a_setting_named_search(tmp_path):
    def planned(search, **settings):
        return jaxrl.sweep(Planner, Target, search=search, **WALK | settings)

    for paces in ([0.5], [0.5, 1]):
        sweep = planned({"pace": paces, "search": "puct"}, out=tmp_path, final_seeds=0)
    again = jaxrl.rerun(sweep, progress=False)
    assert (again.differences, again.run.policy(3).agent.search) == ([], "puct")
    both = planned({"search": ["gumbel", "puct"]}, dry_run=True)
    assert tomllib.loads(both.spec.as_toml())["search"] == {"search": ["gumbel", "puct"]}


class Killed(BaseException):
    pass


@pytest.mark.parametrize("name", ["halving", "pbt", "growth"])
def test_a_sweep_that_dies_at_any_change_resumes_exactly(tmp_path, monkeypatch, name):
    """Each attempt makes one more change to the folder, and dies just before or after the next."""
    asked = {"halving": HALVING, "pbt": PBT | {"checkpoint_every": 3}}.get(name, HALVING)
    asked = asked | ({"search": {"pace": PACES[:5]}} if name != "pbt" else {})
    stages = [asked] + [asked | {"search": {"pace": PACES[:7]}, "seeds": 3}] * (name == "growth")
    for stage in stages:
        whole = walk(**stage, out=tmp_path / "whole")
    if name == "growth":
        walk(**asked, out=tmp_path / "broken")
    commit = transactions.commit
    for attempt in itertools.count():
        changes = itertools.count(1)

        def dying(*folders, changes=changes, lasts=2 + attempt // 2, after=attempt % 2):
            is_fatal = next(changes) == lasts
            if after or not is_fatal:
                commit(*folders)
            if is_fatal:
                raise Killed

        monkeypatch.setattr(transactions, "commit", dying)
        with contextlib.suppress(Killed):
            broken = walk(**stages[-1], out=tmp_path / "broken")
            break
    assert attempt > 3
    assert_same_sweep(broken, whole)


@pytest.mark.slow
@pytest.mark.cpu
@pytest.mark.parametrize("asked", [HALVING, PBT], ids=["halving", "pbt"])
def test_a_killed_process_resumes_exactly(tmp_path, asked):
    settings = WALK | asked | {"checkpoint_every": 6}
    script = f"""
import os, jaxrl
jaxrl.sweep("probes:Walker", "probes:Target", out={str(tmp_path)!r}, **{settings},
            callback=lambda row: row["env_steps"] == 8 and os.kill(os.getpid(), 9))
"""
    assert finish(launch("-c", script, JAX_NUM_CPU_DEVICES="4")).returncode == -9
    assert_same_sweep(jaxrl.resume(tmp_path, **TRUST), walk(**settings))


def test_a_callback_knows_the_trial_and_can_stop_the_sweep(tmp_path, halved):
    rows = []

    def stop(row):
        rows.append(row)
        if row["env_steps"] == 8:
            raise jaxrl.StopTraining

    stopped = walk(**HALVING, snapshot_every=4, out=tmp_path, callback=stop)
    assert (stopped.summary["finished"], stopped.best, rows[-1]["env_steps"]) == (False, None, 8)
    assert all(row["trial"] == row["member"] // 2 for row in rows)
    assert_same_sweep(jaxrl.resume(tmp_path, **TRUST), halved)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (PBT | {"search": {"arrows": [1, 2]}}, "search.arrows: PBT can change only"),
        (PBT | {"search": {"env.centre": [1, 2]}}, "search.env.centre: PBT can change only"),
        (PBT | {"trials": 1}, "two trials or more"),
        (PBT | {"shards": 2, "num_envs": 2, "members_per_device": 0, "trials": 64}, "at once"),
        (PBT | {"metric": "auc"}, "has no auc"),
        (PBT | {"trials": 0}, "a grid needs points"),
        (HALVING | {"method": "grid", "rounds": 2}, "has no rounds"),
        (HALVING | {"metric": "positon"}, "Did you mean 'position'"),
        (HALVING | {"direction": "up"}, "'maximize' or 'minimize'"),
        (HALVING | {"setting_schedule": [[4, "arrows", 2]]}, "number of the agent 'arrows'"),
        (HALVING | {"setting_schedule": [[4, "gamma", 2]]}, "at step 4: gamma = 2"),
        (HALVING | {"setting_schedule": [[4, "aim", 1], [2, "aim", 0]]}, "in order"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        walk(**settings | {"env_params": {}}, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_pbt_repeats_and_can_gain_only_final_seeds(tmp_path):
    for final_seeds in (0, 2):
        walk(**PBT | {"search": {"pace": PACES[:4]}}, final_seeds=final_seeds, out=tmp_path)
    assert jaxrl.rerun(tmp_path, progress=False).differences == []
    with pytest.raises(UsageError, match="only its final_seeds"):
        jaxrl.resume(tmp_path, trials=5, **TRUST)

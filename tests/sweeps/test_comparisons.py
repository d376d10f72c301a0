import contextlib
import json
import pickle
import shutil
import sys
import tomllib

import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.cli import printing
from jaxrl.config import Code, toml
from jaxrl.config.configuring import configure
from jaxrl.sweeps.pairs import as_toml, pairs_of
from probes import Archer, Target

TRUST = ["probes:Archer", "probes:Target"]
FILE = """
algorithm = ["probes:Archer", "tuned"]
environment = ["probes:Target", "far/away"]
seeds = 2
total_steps = 32
eval_episodes = 4

[only.tuned]
algorithm = "probes:Archer"
search.aim = [0.3, 2]
final_seeds = 2

[only."far/away"]
environment = "probes:Target"
env.centre = 2
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    file = tmp_path_factory.mktemp("comparison") / "file.toml"
    file.write_text(FILE)
    return jaxrl.sweep(file, out=file.with_name("out"), trust=TRUST, progress=False)


def again(finished, out, **settings):
    """It gives the comparison, and the pair and seed of each member that was trained."""
    rows = []
    file, settings = finished.path.with_name("file.toml"), {"callback": rows.append} | settings
    comparison = jaxrl.sweep(file, out=out, trust=TRUST, progress=False, **settings)
    return comparison, {(comparison.pairs[row["pair"]].name, row["seed"]) for row in rows}


def resolved(text, **given):
    pairs, _ = pairs_of(toml.nested(tomllib.loads(text)), given, Code())
    return {pair[:2]: pair.settings for pair in pairs}


def test_each_pair_is_an_ordinary_run_or_sweep(finished):
    assert sorted(path.name for path in finished.path.glob("[!.]*")) == [
        *("comparison.toml", "probes_archer-far_away", "probes_archer-probes_target"),
        *("tuned-far_away", "tuned-probes_target"),
    ]
    means = {names: returns.mean() for names, returns in finished.returns.items()}
    assert list(means.values()) == pytest.approx([-0.09, 0, -4, 0], abs=0.01)  # the squared miss
    assert finished["tuned", "far/away"].best.config["aim"] == 2
    assert not finished.unfinished
    assert pickle.loads(pickle.dumps(finished)).pairs == finished.pairs
    with pytest.raises(UsageError, match="is a comparison"):
        jaxrl.load(finished.path)


def test_each_pair_starts_from_its_own_preset(tmp_path, capsys):
    only = {"q_learning": {"cartpole": {"skip": True}}, "dqn": {"tau": 0.25}}
    lists = ["dqn", "q_learning"], ["cartpole", "gridworld"]
    forecast = jaxrl.sweep(*lists, only=only, dry_run=True, out=tmp_path / "out")
    for planned, own in zip(forecast.pairs, [{"tau": 0.25}] * 2 + [{}], strict=True):
        alone = configure(*planned.pair[:2], own | {"preset_scale": 1})
        assert planned.config.agent.values() == alone.agent.values()
        assert planned.config.run == alone.run.replace(seeds=10)
    printing.forecast(forecast, as_json=False)
    assert "3 pairs, 30 members; programs of the new pairs: 3" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


def test_the_more_particular_table_wins_and_the_caller_over_all():
    text = """
    algorithm = ["a", "b"]
    environment = ["x", "y"]
    n = 0
    trials = 5
    search.rate = [1, 2]
    only.a = {n = 1, env.p = 1, y = {n = 3}}
    only.b = {rate = 7, final_seeds = 6}
    only.Y = {n = 2, env.q = 2}
    """
    found = resolved(text)
    assert [settings["n"] for settings in found.values()] == [1, 0, 3, 2]
    assert found["a", "y"].items() >= {"env.p": 1, "env.q": 2, "search": {"rate": [1, 2]}}.items()
    assert found["b", "x"] == {"algorithm": "b", "environment": "x", "n": 0, "rate": 7, "seeds": 6}
    assert {settings["n"] for settings in resolved(text, n=9).values()} == {9}
    assert list(resolved(text, algorithm="a")) == [("a", "x"), ("a", "y")]


def test_the_stored_file_gives_the_same_pairs(finished):
    some = finished.pairs[:3]
    assert resolved(as_toml(some, {})) == {pair[:2]: pair.settings for pair in some}


def test_all_pairs_that_cannot_work_are_refused_at_once(tmp_path):
    with pytest.raises(UsageError) as refusal:
        jaxrl.sweep(["dqn", "ddpg"], ["cartpole", "pendulum"], out=tmp_path / "out")
    assert str(refusal.value).startswith("2 of 4 pairs")
    assert "dqn on pendulum: DQN needs discrete actions" in str(refusal.value)
    assert "ddpg on cartpole: " in str(refusal.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": []}, "empty"),
        ({"algorithm": [Archer, Archer]}, "listed twice"),
        ({"algorithm": [Archer(aim=1)]}, "as a name, a class"),
        ({"environment": ["a:b", "a/b"]}, "would share the folder"),
        ({"only": {"tunde": {}}}, "Did you mean 'tuned'"),
        ({"only": {"tuned": 3}}, "a table for each name"),
        ({"skip": True}, "nothing to train"),
        ({"algorithm": [Archer], "trials": 3}, r"no \[search\]"),
        ({"search": {"env.centre": [0, 1]}}, "changes the task"),
        ({"only": {"tuned": {"env.centre": 5}}}, "makes two tasks"),
        ({"only": {"tuned": {"final_seeds": 0}}}, "between winners"),
        ({"reference": {"far/away": [0, 1]}}, "lacks probes:Target"),
        ({"reference": {"far/away": [1, 0]}}, "the lower first"),
        ({"aimm": 1}, "Did you mean 'aim'"),
    ],
)
def test_mistakes(finished, tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        again(finished, tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("line", ['algorithm = "planted:f"', 'network = "planted:f"'])
def test_code_that_a_table_names_is_not_imported_unasked(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "planted.py").write_text("")
    text = f'algorithm = ["dqn"]\nenvironment = "cartpole"\n[only.dqn.cartpole]\n{line}'
    (tmp_path / "comparison.toml").write_text(text)
    for command in (lambda: jaxrl.sweep("comparison.toml"), lambda: jaxrl.resume(tmp_path)):
        with pytest.raises(UsageError, match="--trust planted:f"):
            command()
    assert "planted" not in sys.modules


@pytest.mark.slow
@pytest.mark.parametrize(("stop_in", "by_resume"), [(1, True), (2, False)])
def test_a_stopped_comparison_goes_on_to_the_same_result(finished, tmp_path, stop_in, by_resume):
    def stop(row):
        if row["pair"] == stop_in:
            raise jaxrl.StopTraining if by_resume else KeyboardInterrupt

    with contextlib.nullcontext() if by_resume else pytest.raises(KeyboardInterrupt):
        again(finished, tmp_path, callback=stop)
    assert jaxrl.Comparison(tmp_path).unfinished == finished.pairs[stop_in:]
    rows = []
    if by_resume:
        done = jaxrl.resume(tmp_path, callback=rows.append, progress=False)
    else:
        done, _ = again(finished, tmp_path, callback=rows.append)
    assert {row["pair"] for row in rows} == set(range(stop_in, 4))
    np.testing.assert_equal(done.returns, finished.returns)


def test_added_seeds_and_pairs_repeat_nothing_and_nothing_is_overwritten(
    finished, tmp_path, capsys
):
    shutil.copytree(finished.path, out := tmp_path / "out")
    assert not again(finished, out)[1]
    only = {"high": {"algorithm": Archer, "aim": 1, "seeds": 2}}
    grown, trained = again(finished, out, algorithm=[Archer, "high"], seeds=4, only=only)
    assert trained == {
        (f"{algorithm}-{environment}", seed)
        for algorithm, seeds in (("probes_archer", (2, 3)), ("high", (0, 1)))
        for environment in ("probes_target", "far_away")
        for seed in seeds
    }
    assert [len(returns) for returns in grown.returns.values()] == [4, 2, 2] * 2
    printing.results(grown, as_json=True)
    scores = json.loads(capsys.readouterr().out)["scores"]
    assert [each["seeds"] for each in scores if each["algorithm"] == "probes:Archer"] == [4, 4]
    assert not again(finished, out, algorithm=[Archer], seeds=3)[1]
    for change in ({"aim": 1}, {"only": {"tuned": {"search": {"aim": [0, 1]}}}}):
        with pytest.raises(UsageError, match="never overwritten"):
            again(finished, out, **change)
    assert jaxrl.Comparison(out).pairs == grown.pairs


@pytest.mark.slow
def test_a_pairs_grid_grows(finished, tmp_path):
    shutil.copytree(finished.path, out := tmp_path / "out")
    grown, trained = again(finished, out, only={"tuned": {"search": {"aim": [0.3, 2, 5]}}})
    assert {name for name, _ in trained} == {"tuned-probes_target", "tuned-far_away"}
    assert len(grown["tuned", "far/away"].trials) == 3
    assert not grown.unfinished


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"method": "halving", "rounds": 2}, {"method": "pbt", "rounds": 2}, {"metric": "auc"}],
)
def test_any_search_can_tune_a_pair_and_is_reported(tmp_path, capsys, options):
    settings = {"seeds": 2, "final_seeds": 2, "total_steps": 256, "eval_episodes": 4} | options
    search = {"aim": [0.3, 1, 2, 3]}
    done = jaxrl.sweep([Archer], Target, search=search, out=tmp_path, progress=False, **settings)
    (sweep,) = done.runs.values()
    assert sweep.best.returns == pytest.approx([0, 0], abs=0.01)
    printing.results(sweep, as_json=False)
    printing.results(done, as_json=False)
    printed = capsys.readouterr().out
    text = jaxrl.report(done, out=tmp_path / "r.html").read_text("utf-8")
    for said in (printed, text):
        assert ("stopped early (6)" in said) == (options.get("method") == "halving")
    assert ("Its mean auc" in printed) == ("metric" in options)
    assert ("Each setting's effect" in text) == ("metric" in options)


def test_without_a_folder_it_lasts_as_long_as_its_runs():
    settings = {"seeds": 2, "total_steps": 32, "eval_episodes": 4, "progress": False}
    comparison = pickle.loads(pickle.dumps(jaxrl.sweep([Archer], Target, aim=0.3, **settings)))
    run = comparison["probes:Archer", "probes:Target"]
    del comparison
    assert run.policy().act(np.array([0])) == pytest.approx([0.3])

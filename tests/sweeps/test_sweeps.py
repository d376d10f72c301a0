import contextlib
import csv
import functools
import json
import shutil
import signal
from unittest.mock import Mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxrl
from helpers import RAINBOW, TINY, assert_close, finish, launch, tiny
from jaxrl import UsageError
from jaxrl.config.configuring import configure
from jaxrl.engine import devices
from jaxrl.sweeps.spec import Spec
from probes import Archer, Target

ARCHERY = {"total_steps": 32, "eval_episodes": 4, "progress": False}


def archery(search, **settings):
    return jaxrl.sweep(Archer, Target, search=search, **ARCHERY | settings)


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    search = {"aim": [0, 0.5, 1], "arrows": [1, 2], "env.centre": [0.4, 2], "reckless": [0, 1]}
    return archery(
        search, rank_across=["env.centre"], seeds=3, seed=5, out=tmp_path_factory.mktemp("grid")
    )


def test_each_member_has_its_trials_settings(grid):
    with (grid.path / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (
        len({(r["aim"], r["arrows"], r["env.centre"], r["reckless"], r["seed"]) for r in rows})
        == 72
    )
    for row in rows:
        assert row["status"] == ("diverged" if row["reckless"] == "1" else "finished")
        if row["status"] == "finished":
            miss = float(row["aim"]) - float(row["env.centre"])
            assert float(row["return_mean"]) == pytest.approx(-(miss**2), abs=0.005)
    for row in rows[:36:7]:
        policy = jaxrl.load(grid.path, int(row["member"]), trust=[Archer])
        assert list(policy.parameters) == [float(row["aim"])] * int(row["arrows"])
        scores = jaxrl.evaluate(grid, int(row["member"]))
        assert scores["return_mean"] == pytest.approx(float(row["return_mean"]), abs=0.005)


def test_the_ranking_and_the_winners_fresh_seeds(grid):
    assert [trial.status for trial in grid.trials] == ["finished"] * 12 + ["diverged"] * 12
    best = grid.summary["best"]
    assert (best["settings"]["aim"], best["settings"]["env.centre"]) == (0.5, 0.4)
    assert best["seeds"] == list(range(8, 18))
    assert best["return_mean"] == grid.best.returns.mean() != grid.trials[0].return_mean
    low, high = best["return_interval"]
    assert low < best["return_mean"] < high
    assert jaxrl.load(grid).parameters[0] == 0.5 != jaxrl.load(grid, 0).parameters[0]
    again = jaxrl.train(Archer, Target, config=grid.path / "best.toml", progress=False)
    assert again.returns == pytest.approx([-0.01], abs=0.005)


def test_each_task_has_its_own_winner(tmp_path):
    sweep = archery({"env.centre": [0.5, 3], "aim": [0.5, 1]}, out=tmp_path, final_seeds=2)
    ranks = [(t.task["env.centre"], t.settings["aim"], t.rank) for t in sweep.trials]
    assert ranks == [(0.5, 0.5, 1), (0.5, 1, 2), (3, 1, 1), (3, 0.5, 2)]
    assert (sweep.summary["best"], sweep.best) == (None, None)
    for record, aim in zip(sweep.summary["winners"], (0.5, 1), strict=True):
        assert record["settings"] == {"aim": aim}
        assert jaxrl.load(tmp_path / record["folder"], trust=[Archer]).parameters[0] == aim
        assert (tmp_path / f"{record['folder']}.toml").exists()
    with pytest.raises(UsageError, match=r"best-0 for env.centre=0.5; .*best-3 for env.centre=3"):
        jaxrl.load(sweep)


def test_a_sweep_stands_for_the_usual_tasks_winner_however_easy_another_is():
    sweep = archery({"env.centre": [2, 0.3], "aim": [1, 2]}, final_seeds=2)
    best = sweep.summary["best"]
    assert (best["task"], best["settings"]) == ({"env.centre": 0.3}, {"aim": 1})
    assert sweep.trials[0].number == best["trial"]
    assert jaxrl.load(sweep).parameters[0] == 1


def test_a_task_with_one_trial_has_no_winner():
    assert archery({"env.centre": [1, 2]}).summary["winners"] == []


@pytest.mark.parametrize(
    ("algorithm", "environment", "task", "others"),
    [
        ("alphazero", "tic_tac_toe", {"opponent": ["random"]}, {"simulations": [2]}),
        (
            "vae",
            "lane",
            {"kl_weight": [0], "max_angle": [1], "max_offset": [0.1]},
            {"latents": [2]},
        ),
        ("dqn", "deeptraffic", {"env.cars": [2]}, {"env.action_cost": [0], "env.lanes_side": [1]}),
    ],
)
def test_which_settings_change_the_task(algorithm, environment, task, others):
    spec = Spec.checked(configure(algorithm, environment, {}), task | others, {})
    assert list(spec.task_dimensions) == list(task)


def test_a_sweep_gives_one_policy_and_never_a_half_trained_one(grid, tmp_path):
    assert grid.policy().parameters[0] == jaxrl.load(grid).parameters[0] == 0.5
    stopped = shutil.copytree(grid.path, tmp_path / "stopped")

    def unfinish(folder):
        summary = json.loads((folder / "summary.json").read_text()) | {"finished": False}
        (folder / "summary.json").write_text(json.dumps(summary))

    summary = {k: value for k, value in grid.summary.items() if k not in ("best", "winners")}
    (stopped / "summary.json").write_text(json.dumps(summary))
    unfinish(stopped / "best")
    sweep = jaxrl.open_run(stopped, trust=[Archer, Target])
    assert sweep.choose(None) == (sweep, grid.trials[0].members[0])
    assert jaxrl.evaluate(sweep)["member"] == grid.trials[0].members[0]
    with pytest.raises(UsageError, match="no winner yet"):
        jaxrl.train(Archer, Target, init_from=stopped, **ARCHERY)
    unfinish(stopped)
    with pytest.raises(UsageError, match=r"no winner yet. Run: jaxrl resume"):
        jaxrl.load(stopped, trust=[Archer])


class Gambler(Archer):
    """A `reckless` share of its seeds diverge."""

    def init(self, key):
        return jnp.where(jax.random.uniform(key, (1,)) < self.reckless, jnp.nan, self.aim)


def test_a_diverged_seed_counts_against_its_trial_and_the_winner():
    search = {"aim": [0.3, 2.3]}
    gamble = functools.partial(jaxrl.sweep, Gambler, Target, search=search, reckless=0.5, **ARCHERY)
    many = gamble(seeds=8, final_seeds=0)
    lost = np.isnan(many.returns[:8])
    assert many.trials[0].return_mean == pytest.approx(-4 * lost.mean(), abs=0.01)
    lucky = next(seed for seed in range(7) if lost[seed + 1] and not lost[seed])
    sweep = gamble(seed=lucky, seeds=1, final_seeds=8)
    best = sweep.summary["best"]
    assert 0 < best["diverged"] < 8
    assert best["return_mean"] == pytest.approx(-4 * best["diverged"] / 8, abs=0.01)
    assert sweep.policy().parameters[0] == pytest.approx(0.3)  # its first seed diverged


def test_its_own_file_repeats_a_sweep_and_nothing_is_overwritten(grid):
    again = jaxrl.sweep(grid.folder.sweep, trust=[Archer, Target], progress=False)
    assert again.tidy_csv() == grid.tidy_csv()
    rows = []
    jaxrl.sweep(grid.folder.sweep, out=grid.path, trust=[Archer, Target], callback=rows.append)
    assert not rows
    with pytest.raises(UsageError, match="another sweep"):
        archery({"aim": [1]}, out=grid.path)
    with pytest.raises(UsageError, match="--trust probes:Archer"):
        jaxrl.sweep(grid.folder.sweep)


def test_numbers_share_one_compilation_even_with_the_winner(monkeypatch):
    compiled, real = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *a: compiled.append(1) or real(*a))
    archery({"aim": {"linear": [0, 1], "points": 5}, "env.centre": [0, 1]}, arrows=7)
    assert len(compiled) == 3  # init, learn and evaluate


@pytest.mark.parametrize(
    ("fixed", "search"),
    [
        ({}, {"learning_rate": [0.001, 0.01], "target_period": [1, 2], "env.gravity": [5]}),
        pytest.param(
            RAINBOW, {"priority_exponent": [0.2, 1], "value_max": [0, 50]}, marks=pytest.mark.slow
        ),
    ],
)
def test_a_dqn_trial_equals_its_solo_run(fixed, search):
    settings = TINY | fixed | {"total_steps": 96, "progress": False}
    sweep = jaxrl.sweep("dqn", "cartpole", search=search, seeds=1, final_seeds=1, **settings)
    for trial in sweep.trials:
        alone = tiny(total_steps=96, **fixed, **trial.settings)
        assert_close(sweep.policy(trial.members[0]).parameters, alone.policy().parameters, 1e-3)


def test_random_search_follows_its_ranges():
    search = {
        "step_size": {"log": [1e-4, 1]},
        "aim": {"linear": [-1, 3]},
        "arrows": {"linear": [1, 3]},
        "clip_rewards": [True, False],
    }
    forecast = archery(search, trials=600, seeds=1, dry_run=True)
    drawn = {name: [trial[name] for trial in forecast.population.trials] for name in search}
    assert stats.kstest(drawn["step_size"], stats.loguniform(1e-4, 1).cdf).pvalue > 1e-3
    assert stats.kstest(drawn["aim"], stats.uniform(-1, 4).cdf).pvalue > 1e-3
    assert stats.chisquare(np.bincount(drawn["arrows"])[1:], [200] * 3).pvalue > 1e-3
    assert forecast.programs == len(list(forecast.population.groups())) == 6


@pytest.mark.cpu
def test_waves_stay_within_memory(monkeypatch):
    search = {"learning_rate": {"log": [1e-3, 1e-1], "points": 25}}
    monkeypatch.setattr(devices, "free_memory", lambda: 10**9)
    tasks = jaxrl.sweep("dqn", "cartpole", search=search, replay_capacity=2e6, dry_run=True).waves
    assert [member for task in tasks for member in task.members] == list(range(100))
    assert all(4 <= task.layout.members <= 10**9 / 82e6 for task in tasks)


def test_when_every_trial_diverges_there_is_no_winner():
    sweep = archery({"reckless": [1, 2]})
    assert (sweep.summary["best"], sweep.best) == (None, None)


def test_values_may_depend_on_each_other_but_not_be_set_twice():
    search = {"updates": [6, 9], "policy_delay": [3]}
    assert len(jaxrl.sweep("ddpg", "pendulum", search=search, dry_run=True).population.trials) == 2
    with pytest.raises(UsageError, match="updates is searched over"):
        jaxrl.sweep("ddpg", "pendulum", search=search, updates=3, dry_run=True)


@pytest.mark.extra
def test_optuna_proposes_no_clashing_values():
    search = {"updates": [2, 4], "policy_delay": [1, 2, 4]}
    forecast = jaxrl.sweep("ddpg", "pendulum", search=search, dry_run=True, **ADAPTIVE)
    assert [t["updates"] % t["policy_delay"] for t in forecast.population.trials] == [0] * 12


ADAPTIVE = {"method": "optuna", "trials": 48, "batch": 12, "seeds": 1}


@pytest.mark.extra
def test_optuna_closes_in_and_resumes_as_if_unbroken(tmp_path):
    search = {"aim": {"linear": [-10, 10]}, "reckless": [0, 1], "arrows": [1]}
    whole = archery(search, **ADAPTIVE)
    misses = np.abs([trial["aim"] - 0.3 for trial in whole.population.trials])
    assert np.median(misses[-24:]) < 2.5  # random search would give 5
    assert sum(trial["reckless"] for trial in whole.population.trials[-24:]) < 8
    assert len(whole.folder.progress()) == 4

    def stop(row):
        if row["member"] == 30:
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        archery(search, out=tmp_path, callback=stop, **ADAPTIVE)
    assert jaxrl.resume(tmp_path, trust=[Archer, Target]).tidy_csv() == whole.tidy_csv()


@pytest.mark.extra
def test_optuna_serves_each_task_and_spreads_its_batches(monkeypatch):
    import optuna

    monkeypatch.setattr(
        optuna.samplers, "TPESampler", spy := Mock(wraps=optuna.samplers.TPESampler)
    )
    search = {"aim": {"linear": [-6, 6]}, "env.centre": [-4, 9]}
    trials = archery(search, final_seeds=0, **ADAPTIVE).population.trials
    for centre, best in ((-4, -4), (9, 6)):
        aims = np.array([trial["aim"] for trial in trials if trial["env.centre"] == centre])
        assert len(aims) == 24
        assert np.median(np.abs(aims[-12:] - best)) < 3
    assert spy.call_args.kwargs["constant_liar"]


@pytest.mark.slow
@pytest.mark.cpu
@pytest.mark.parametrize(
    "when", ["row['member'] == 9", "row['member'] == 11 and kill_the_winner()"]
)
def test_a_killed_sweep_repeats_no_finished_work(tmp_path, when):
    search, settings = {"aim": [0, 0.5, 1]}, ARCHERY | {"members_per_device": 1}
    script = f"""
import os, jaxrl, jaxrl.training.trainer as trainer
def kill(*_): os.kill(os.getpid(), 9)
def kill_the_winner(): trainer.Trainer._start = kill
jaxrl.sweep("probes:Archer", "probes:Target", search={search}, out={str(tmp_path)!r},
            callback=lambda row: {when} and kill(), **{settings})
"""
    assert finish(launch("-c", script, JAX_NUM_CPU_DEVICES="4")).returncode == -signal.SIGKILL
    rows = []
    sweep = jaxrl.resume(tmp_path, trust=[Archer, Target], callback=rows.append, progress=False)
    assert {row["member"] for row in rows} == (set() if "winner" in when else {8, 9, 10, 11})
    whole = archery(search, members_per_device=1)
    assert (sweep.tidy_csv(), sweep.summary["best"]) == (whole.tidy_csv(), whole.summary["best"])
    assert len(sweep.metrics["member"]) == len(whole.metrics["member"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"needs a \[search\] table"),
        ("trails = 3\n[search]\ntau = [1]", "Did you mean 'trials'"),
        ("[serach]\ntau = [1]", "Did you mean 'search'"),
        ("[search]\nlearning_rat = [1]", "search.learning_rat: .*Did you mean 'learning_rate'"),
        ("[search]\nenv.gravty = [1]", "search.env.gravty: .*Did you mean 'gravity'"),
        ("[search]\ntau = []", "search.tau: the list must have 1 to"),
        ("[search]\ntau = 0.5", "search.tau: it must be a list"),
        ("[search]\ntau = [0.5, 2]", "search.tau: tau = 2: input should be less"),
        ("[search]\ntau = [0.5, 0.5]", "search.tau: a value is listed twice"),
        ("[search]\ntau = {linear = [0.5, 0.1]}", "search.tau: .* is reversed"),
        ("[search]\ntau = {linear = [0.5, 0.5]}", "search.tau: .* is empty"),
        ("[search]\nupdates = {linear = [1.2, 1.8]}", "search.updates: .* is empty"),
        ("[search]\ntau = {linear = [0.1, inf]}", "search.tau: a range is two finite"),
        ("[search]\ntau = {log = [0, 1]}", "search.tau: a logarithmic range cannot start at 0"),
        ("[search]\ntau = {logg = [0, 1]}", "search.tau: .*Did you mean 'log'"),
        ("[search]\ntau = {log = [0.1, 1]}", "search.tau: a grid needs points"),
        ('rank_across = ["env.mass"]\n[search]\ntau = [1]', "rank_across 'env.mass'"),
        (
            'method = "optuna"\ntrials = 4\n[search]\nenv.gravity = {linear = [1, 2]}',
            "search.env.gravity changes the task",
        ),
        ("[search]\nseed = [1, 2]", "search.seed: it is common to all"),
        ('[search]\nnetwork = ["os:getcwd"]', "--trust os:getcwd"),
        ('method = "random"\n[search]\ntau = [1]', "needs trials"),
        ("trials = 1e9\n[search]\ntau = [1]", "trials = .*10000"),
        ("trials = 5000\nseeds = 100\n[search]\ntau = [1]", "500,000 members; the limit"),
        (
            "[search]\ntau = {log = [0.1, 1], points = 999}\n"
            "gamma = {log = [0.1, 1], points = 999}",
            "999 tau × 999 gamma has 998,001 trials; the limit is 10,000",
        ),
    ],
)
def test_a_bad_file_is_refused_naming_the_entry(tmp_path, text, message):
    (tmp_path / "sweep.toml").write_text(f'algorithm = "dqn"\nenvironment = "cartpole"\n{text}')
    with pytest.raises(UsageError, match=message):
        jaxrl.sweep(tmp_path / "sweep.toml", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()

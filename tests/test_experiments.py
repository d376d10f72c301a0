import ast
import math
from pathlib import Path

import numpy as np
import pytest

import jaxrl
from experiments.__main__ import HERE, NAMES
from experiments.findings import Claim, Findings, Interval, difference, markdown, mean
from experiments.lab import Lab
from helpers import TINY, finish, launch, tiny
from jaxrl_envs.gridworld import GridWorld, value_iteration


@pytest.mark.parametrize("seeds", [1, 2, 3, 5, 10])
def test_a_false_claim_seldom_holds(seeds):
    pairs = np.random.default_rng(0).exponential([[1], [0.1]], (1000, 2, seeds))
    for claims in (
        [Claim("", "", "", mean(first), below=1) for first, _ in pairs],
        [Claim("", "", "", difference(*pair), below=0.9) for pair in pairs],
    ):
        assert np.mean([claim.verdict == "holds" for claim in claims]) < 0.06


@pytest.mark.parametrize(("seeds", "verdict"), [(4, "inconclusive"), (5, "holds")])
def test_a_verdict_takes_five_seeds_in_every_arm(seeds, verdict):
    clear = 100 + np.arange(seeds)
    for measured in (mean(clear), difference(clear, np.arange(20))):
        assert measured.low > 0
        assert Claim("", "", "", measured, above=0).verdict == verdict


def test_the_page_gives_each_claims_interval_and_verdict():
    run = tiny(total_steps=32)
    gap = difference([11, 12, 13, 14, 15], [1, 2, 3, 4, 5])
    claims = [Claim("A", "", "gap", gap, above=0), Claim("B", "", "gap", mean([1, 1]), above=0)]
    page = markdown("x", "", Findings(claims, [["score"]], None), Lab(run.path, "default", [run]))
    assert "| A |  | gap, above 0 | 10 (3.65 to 16.3) | **holds** |" in page  # 10 ± 2.776 × 2.286
    assert "| B |  | gap, above 0 | 1 | **inconclusive** |" in page


@pytest.mark.parametrize(
    ("interval", "test", "verdict"),
    [
        ((2, 1, 3), {"above": 0}, "holds"),
        ((2, -1, 5), {"above": 0}, "inconclusive"),
        ((0, 0, 0), {"above": 0}, "inconclusive"),
        ((math.nan,) * 3, {"above": 0}, "inconclusive"),
        ((-2, -3, -1), {"above": 0}, "doesn't hold"),
        ((0, -1, 0.5), {"below": 1}, "holds"),
        ((3, 2, 4), {"below": 1}, "doesn't hold"),
        ((2, 1, 3), {"above": 0, "undertrained": True}, "inconclusive (undertrained)"),
    ],
)
def test_verdicts(interval, test, verdict):
    assert Claim("", "", "", Interval(*interval), **test).verdict == verdict


def test_an_experiment_resumes_and_counts_a_diverged_seed_as_the_worst(tmp_path):
    def arms(**settings):
        search = {"learning_rate": [0.01, 1e30]}
        lab = Lab(tmp_path, "quick")
        return lab.sweep("a", "dqn", "cartpole", search, seeds=1, **TINY | settings)

    first = arms()
    sweep = first[0.01].run
    written = (sweep.path / "metrics.csv").stat().st_mtime_ns
    assert not (sweep.path / "best").exists()
    assert first[0.01].scores() == pytest.approx(sweep.returns[:1])
    assert first[1e30].scores() == [np.nanmin(sweep.metrics["eval_return"])]
    assert arms()[0.01].run.path == sweep.path
    assert (sweep.path / "metrics.csv").stat().st_mtime_ns == written
    lost = Lab(tmp_path, "quick").train("b", "dqn", "cartpole", learning_rate=1e30, **TINY)
    assert np.isnan([lost.scores(), lost.evaluate("return_mean")]).all()
    assert arms(tau=0.5)[0.01].run.path != sweep.path


@pytest.mark.parametrize("name", NAMES)
def test_each_has_kept_results_and_uses_only_the_public_api(name):
    assert f"`python -m experiments {name}` " in (HERE / name / "results.md").read_text("utf-8")
    assert (HERE / name / "figure.png").exists()
    for node in ast.walk(ast.parse((HERE / name / "experiment.py").read_text("utf-8"))):
        assert not (isinstance(node, ast.ImportFrom) and node.module.startswith("jaxrl."))


def stored(folder, name):
    (path,) = folder.glob(f"{name}-??????")
    return jaxrl.open_run(path)


def last(run, column="eval_return", **settings):
    """Of the one seed that has these settings."""
    (member,) = (n for n, each in enumerate(run.population.trials) if each | settings == each)
    return run.metrics[column][run.metrics["member"] == member][-1]


def gridworld(folder):
    sweep = stored(folder, "q_learning")
    learned = sweep.policy(sweep.population.trials.index({"env.step_reward": -0.04}))
    free = [0, 1, 2, 4, 6, 8, 9, 10, 11]
    errors = learned.action_values(free).max(axis=1) - value_iteration(GridWorld()).values[free]
    return {
        "The utilities": 0.00044,
        "The best policy": 0.00005,
        "Q-learning finds the": max(abs(errors)),
    }


def dqn_ablation(folder):
    def score(replay, target):
        return last(stored(folder, "ablation"), replay=bool(replay), target_network=bool(target))

    return {
        "Replay helps": score(1, 0) - score(0, 0),
        "A target network helps": score(0, 1) - score(0, 0),
        "Both beat replay": score(1, 1) - score(1, 0),
        "Both beat a target": score(1, 1) - score(0, 1),
    }


def ddpg_ablation(folder):
    def loss_without(setting, name):
        run, both = stored(folder, name), {"target_network": True, "batch_norm": True}
        return last(run, **both) - last(run, **both | {setting: False})

    return {
        "Target networks help": loss_without("target_network", "pendulum"),
        "Batch normalisation": loss_without("batch_norm", "rescaled-pendulum"),
    }


def deeptraffic(folder):
    def mph(name, column="eval_mean_mph"):
        return last(stored(folder, name), column)

    return {
        "A longer view": mph("usual") - mph("env.patches_ahead"),
        "A higher discount": mph("usual") - mph("gamma"),
        "History": mph("frame_stack") - mph("usual"),
        "We pass the record with one": mph("one", "eval_median_mph"),
        "We pass the record with eleven": mph("eleven", "eval_median_mph"),
    }


def alphazero(folder):
    run = stored(folder, "self_play")
    match = {"opponent": run, "episodes": 8, "seed": 100, "simulations": 4}
    return {
        "It is stronger": jaxrl.evaluate(run, opponent_snapshot=4096, **match)["points"],
        "Search beats": jaxrl.evaluate(run, opponent_simulations=0, **match)["points"],
    }


def minatar(folder):
    dqn, pqn = (stored(folder, f"{agent}-Breakout").returns[0] for agent in ("DQN", "PQN"))
    return {"PQN keeps up": (pqn - dqn) / 80}


def lane_representations(folder):
    supervised, vae = (
        jaxrl.evaluate(stored(folder, f"{route}-100"), episodes=2, seed=100)["progress_mps"]
        for route in ("supervised", "VAE")
    )
    return {"The VAE is as good": vae - supervised}


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_quick_size_prints_what_its_runs_measured(name, tmp_path):
    process = launch("-m", "experiments", name, "--quick", cwd=tmp_path)
    done = finish(process, seconds=1200)
    assert done.returncode == 0, done.stderr
    assert "| inconclusive (undertrained) |" in done.stdout
    folder = Path(tmp_path, "runs/experiments", name, "quick")
    for claim, expected in globals()[name](folder).items():
        (row,) = (line for line in done.stdout.splitlines() if line.startswith(f"| {claim}"))
        printed = row.split("|")[4].strip()
        last_digit = 10.0 ** -len(printed.partition(".")[2])
        assert float(printed) == pytest.approx(expected, abs=0.6 * last_digit), claim
    assert all((folder / file).exists() for file in ("results.md", "figure.png", "report.html"))

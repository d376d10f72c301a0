import ast
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from experiments.__main__ import HERE, NAMES
from experiments.findings import Claim, Interval, difference, mean
from experiments.lab import Lab
from helpers import TINY, finish, launch


def test_intervals_are_students_and_welchs():
    first, second = [1.0, 4, 2, 9], [0.5, 0.7, -3]
    welch = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert difference(first, second)[1:] == pytest.approx(tuple(welch))
    assert mean(first)[1:] == pytest.approx(
        tuple(stats.ttest_1samp(first, 0).confidence_interval())
    )
    assert mean([3.0]) == (3, -math.inf, math.inf)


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


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_quick_size_runs(name, tmp_path):
    process = launch("-m", "experiments", name, "--quick", cwd=tmp_path, XLA_FLAGS="")
    done = finish(process, seconds=1200)
    assert done.returncode == 0, done.stderr
    assert "| inconclusive (undertrained) |" in done.stdout
    folder = Path(tmp_path, "runs/experiments", name, "quick")
    assert all((folder / file).exists() for file in ("results.md", "figure.png", "report.html"))

"""Reports on several tasks, and the figures and tables for a paper."""

import csv
import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import jaxrl
from jaxrl import UsageError
from jaxrl.cli import printing
from jaxrl.reports import words
from jaxrl.reports.comparisons import comparisons
from probes import Archer, Target

ODD = "=1+<b>$^$ & 5%"
ODD_TASK = r"_[a]\input{x}--"
MISSES = {"low": [0, 4], ODD: [1, 1], "tuned": [0, 0]}  # squared, in each task


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    only = {
        "low": {"algorithm": Archer, "aim": 0},
        ODD: {"algorithm": Archer, "aim": 1},
        "tuned": {"algorithm": Archer, "search": {"aim": [0, 2]}, "seeds": 2, "final_seeds": 4},
        "near": {"environment": Target, "env.centre": 0},
        ODD_TASK: {"environment": Target, "env.centre": 2},
    }
    settings = {"seeds": 4, "total_steps": 32, "eval_episodes": 4, "progress": False}
    out = tmp_path_factory.mktemp("parent") / "comparison"
    return jaxrl.sweep(list(MISSES), ["near", ODD_TASK], only=only, out=out, **settings)


@pytest.fixture
def table(tmp_path):
    def lines(*sources, **options):
        with jaxrl.report(*sources, out=tmp_path / "t.csv", **options).open() as file:
            return list(csv.DictReader(file))

    return lines


@pytest.fixture
def copy(comparison, tmp_path):
    return jaxrl.Comparison(shutil.copytree(comparison.path, tmp_path / "copy"))


def mark(run, status, members):
    summary = json.loads(run.folder.summary.read_text("utf-8"))
    for member in members:
        summary["members"][member] |= {"status": status, "return_mean": None}
    run.folder.summary.write_text(json.dumps(summary))


def by_algorithm(lines, column):
    return {line["algorithm"].lstrip("'"): float(line[column]) for line in lines}


def test_scores_are_normalised_between_the_worst_and_the_best_seed(comparison, table):
    means = by_algorithm(table(comparison.path.parent, part="aggregates"), "mean")
    assert means == pytest.approx({"tuned": 1, "low": (1 + 0) / 2, ODD: (0 + 0.75) / 2}, abs=0.01)
    chances = table(comparison, part="improvement")
    against_low = [line for line in chances if line["against"] == "low"]
    assert by_algorithm(against_low, "probability")[ODD] == 0.5  # it wins one task of the two


def test_scores_are_normalised_by_a_users_reference(comparison, table, tmp_path):
    (file := tmp_path / "reference.toml").write_text(f"NEAR = [-2, 0]\n'{ODD_TASK}' = [-2, -1]")
    found = by_algorithm(table(comparison, part="aggregates", reference=file), "interquartile_mean")
    for name, value in found.items():
        near, far = (comparison.returns[name, task] for task in ("near", ODD_TASK))
        assert value == pytest.approx(stats.trim_mean([*(near + 2) / 2, *(far + 2)], 0.25))
    with pytest.raises(UsageError, match="no reference"):
        table(comparison, part="aggregates", reference={"near": [0, 1]})


def test_a_diverged_seed_counts_as_the_worst_and_an_unfinished_one_not_at_all(copy, table, capsys):
    mark(copy["low", "near"], "diverged", [0])
    mark(copy[ODD, "near"], "unfinished", [0, 1])
    low, odd = (
        next(line for line in table(copy.path, part="aggregates") if name in line["algorithm"])
        for name in ("low", ODD)
    )
    assert float(low["mean"]) == pytest.approx((3 / 4 + 0) / 2, abs=0.01)
    assert (float(odd["mean"]), odd["mean_low"]) == (pytest.approx(0.375, abs=0.01), "")
    printing.results(jaxrl.Comparison(copy.path), as_json=False)
    printed = capsys.readouterr().out
    for note in ("diverged (1)", "not finished (2)", f"no interval for {ODD}", "seeds differ"):
        assert note in printed


def test_a_search_whose_trials_all_diverged_still_counts(copy, table):
    mark(copy["tuned", "near"], "diverged", range(4))
    means = by_algorithm(table(copy.path, part="aggregates"), "mean")
    assert means["tuned"] == pytest.approx((0 + 1) / 2, abs=0.01)


def test_a_task_that_an_algorithm_lacks_is_left_out(copy, table):
    shutil.rmtree(copy["low", "near"].path)
    with pytest.raises(UsageError, match=r"near \(no score of low\)"):
        table(copy.path, part="aggregates")
    rest = [path for path in copy.path.glob("*-*") if not path.name.startswith("low")]
    assert by_algorithm(table(*rest, part="aggregates"), "mean").keys() == {ODD, "tuned"}


def test_runs_outside_a_comparison_are_named_by_the_settings_that_differ(copy, table):
    (copy.path / "comparison.toml").unlink()
    found = by_algorithm(table(copy.path, part="aggregates"), "mean")
    assert list(found) == [f"probes:Archer{each}" for each in (" (tuned)", ", aim=0", ", aim=1")]


def test_the_terminal_gives_the_reports_statistic(copy, capsys):
    mark(copy["tuned", ODD_TASK], "diverged", [0])
    mark(copy["tuned", ODD_TASK].best, "diverged", [0, 1])
    comparison = jaxrl.Comparison(copy.path)
    run, sweep = comparison["low", ODD_TASK], comparison["tuned", ODD_TASK]
    for source in (run, sweep):
        printing.results(source, as_json=False)
        printed = capsys.readouterr().out
        for variant in comparisons([source])[0].variants:
            assert f"{variant.iqm.value:.5g}" in printed
    printing.results(run, as_json=False)
    assert f"mean {stats.trim_mean(run.returns, 0.25):.5g} (95%" in capsys.readouterr().out
    printing.results(comparison, as_json=False)
    assert words.with_interval(comparisons([run])[0].variants[0].iqm) in capsys.readouterr().out


def test_users_text_stays_text_in_tables(comparison, table, tmp_path):
    seeds = table(comparison, part="seeds")
    assert {line["algorithm"] for line in seeds} == {"low", f"'{ODD}", "tuned"}
    assert sum(line["compared"] == "True" for line in seeds) == 3 * 2 * 4
    text = jaxrl.report(comparison, out=tmp_path / "t.tex").read_text("utf-8")
    assert r"=1+\textless{}b\textgreater{}\$\textasciicircum{}\$ \& 5\%" in text
    assert r"\_{[}a]\textbackslash{}input\{x\}-{}- &" in text
    for part in ("aggregates", "improvement"):
        text = jaxrl.report(comparison, out=tmp_path / "t.tex", part=part).read_text("utf-8")
        assert text.count(r" \\") == 4


def texts(file):
    return {each.text for each in ElementTree.parse(file).iterfind(".//{*}text")}


def test_users_text_stays_text_in_a_figure(comparison, tmp_path):
    found = texts(jaxrl.report(comparison, out=tmp_path / "f.svg"))
    assert found >= {ODD, ODD_TASK, "interquartile mean", "performance profiles"}


def test_a_sweeps_figure_is_a_column_wide_with_its_settings_named(comparison, tmp_path):
    sweep = comparison["tuned", "near"]
    pdf = jaxrl.report(sweep, out=tmp_path / "f.pdf").read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 234 ", pdf)  # 3.25 inches, in points
    assert b"/FontFile2" in pdf  # an embedded TrueType font
    assert b"/Type3" not in pdf
    found = texts(jaxrl.report(sweep, out=tmp_path / "f.svg", part="scores"))
    assert found >= {"aim=0, fresh seeds", "aim=0", "aim=2"}
    assert " & aim & seeds & " in jaxrl.report(sweep, out=tmp_path / "t.tex").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("part", ["curves", "scores", "aggregates", "profiles", "improvement"])
def test_each_part_is_drawn_at_the_width_asked_for(comparison, tmp_path, part):
    picture = Image.open(jaxrl.report(comparison, out=tmp_path / "f.png", part=part, width=4))
    assert picture.width == 1200
    pixels = np.asarray(picture.convert("L"))
    assert pixels.min() < 50
    assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 255  # nothing runs off its edge


@pytest.mark.slow
def test_the_page_begins_with_the_aggregate(comparison, tmp_path):
    text = jaxrl.report(comparison.path, out=tmp_path / "r.html").read_text("utf-8")
    assert text.index("Across 2 tasks") < text.index("Learning curves")
    assert "<strong>tuned</strong> has the highest" in text
    assert "its worst seed has 0" in text
    assert "<b>" not in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "f.pdf", "part": "profile"}, "Did you mean 'profiles'"),
        ({"out": "f.pdf", "part": "profiles"}, "two tasks or more"),
        ({"out": "t.tex", "part": "curves"}, "part of such a table"),
        ({"out": "r.html", "part": "curves"}, "A page has every part"),
        ({"out": "t.csv", "width": 3}, "for a figure"),
        ({"out": "f.png", "width": 1e6}, "from 2 to 20"),
        ({"out": "t.csv", "reference": {"near": 3}}, "two numbers"),
        ({"out": "metrics.csv"}, "never overwritten"),
    ],
)
def test_mistakes(comparison, options, message):
    run = comparison["low", "near"]
    with pytest.raises(UsageError, match=message):
        jaxrl.report(run, **options | {"out": run.path / options["out"]})

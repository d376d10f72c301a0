import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import jaxrl
from helpers import TINY, tiny
from jaxrl import UsageError
from jaxrl.reports import charts
from jaxrl.reports.comparisons import comparisons
from probes import Archer, Target

HOSTILE = '<img src=x onerror="document.title=1">$^$'


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    search = {"learning_rate": [1e-4, 0.02, 1e30], "target_period": [1, 100]}
    sweep = jaxrl.sweep(
        "dqn", "cartpole", search=search, out=folder / "sweep", progress=False, **TINY
    )
    return sweep, tiny(out=folder / HOSTILE, seeds=2, tau=0.5)


@pytest.fixture(scope="module")
def report(sources, tmp_path_factory):
    return jaxrl.report(
        *(run.path for run in sources), out=tmp_path_factory.mktemp("report") / "r.html"
    )


def test_the_page_stands_alone_and_says_how_to_repeat_it(report, sources):
    text = report.read_text("utf-8")
    assert all(target.startswith("data:") for target in re.findall(r'(?:src|href)="([^"]*)', text))
    assert f"jaxrl sweep {shlex.quote(str(sources[0].folder.sweep))}" in text
    assert "Members that diverged (8)" in text
    assert "<img src=x" not in text


@pytest.mark.extra
@pytest.mark.slow
def test_in_a_browser(report, sources):
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.goto(report.as_uri())
        assert page.title() == "dqn on cartpole"
        widths = page.eval_on_selector_all("img", "images => images.map(i => i.naturalWidth)")
        assert len(widths) == 2 + 1 + 3 + 1  # curves, intervals, effects, the animation
        assert all(widths)

        def column(index):
            return page.locator(f".sortable td:nth-child({index})").all_text_contents()

        shown = dict(zip(column(1), map(float, column(2)), strict=True))
        assert HOSTILE in shown
        retrial = next(value for name, value in shown.items() if "fresh seeds" in name)
        assert retrial == pytest.approx(stats.trim_mean(sources[0].best.returns, 0.25), rel=1e-4)
        heading = page.get_by_role("button", name="learning_rate")
        index = page.locator(".sortable th").all_text_contents().index("learning_rate") + 1
        for descending in (False, True):
            heading.click()
            rates = list(map(float, column(index)))
            assert rates == sorted(rates, reverse=descending)
            assert len(set(rates)) == 3
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert not faults


def test_runs_that_differ_only_in_seeds_are_pooled_and_no_code_is_imported(tmp_path):
    for name, seed in (("a", 0), ("b", 1)):
        jaxrl.train(
            Archer, Target, seed=seed, seeds=2, total_steps=32, out=tmp_path / name, progress=False
        )
    text = jaxrl.report(tmp_path / "a", tmp_path / "b", out=tmp_path / "r.html").read_text("utf-8")
    assert "over 3 seeds" in text
    assert "There is no animation" in text


def archery(search, **settings):
    settings = {"total_steps": 32, "eval_episodes": 4, "final_seeds": 0} | settings
    return jaxrl.sweep(Archer, Target, search=search, progress=False, **settings)


def test_a_run_of_the_first_release_pools_with_todays_but_not_across_versions(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "data/format-1.zip", tmp_path)
    old = jaxrl.open_run(tmp_path / "dqn")
    new = jaxrl.train("dqn", "cartpole", config=old.folder.config, seed=1, progress=False)
    assert new.config.keys() > old.config.keys()
    (comparison,) = comparisons([old, new])
    assert [list(each.seeds) for each in comparison.variants] == [[1, 0]]

    old.folder.summary.write_text(json.dumps(old.summary | {"environment_version": 0}))
    (comparison,) = comparisons([jaxrl.open_run(old.path), new])
    assert [each.name[-8:] for each in comparison.variants] == ["(code 1)", "(code 2)"]
    assert not comparison.is_ranked


def test_only_configurations_of_one_task_are_compared(tmp_path):
    grid = archery({"aim": [0, 1], "env.centre": [0, 3]}, final_seeds=2)
    found = [(f.task, f.varied, f.variants[0].settings["aim"]) for f in comparisons([grid])]
    assert found == [({"env.centre": 0}, ["aim"], 0), ({"env.centre": 3}, ["aim"], 1)]
    assert [sum(each.is_retrial for each in f.variants) for f in comparisons([grid])] == [1, 1]
    alone = archery({"env.centre": [1, 2]})
    text = jaxrl.report(alone, out=tmp_path / "r.html").read_text("utf-8")
    assert "they are not ranked" in text
    assert "Which is better" not in text


@pytest.mark.parametrize("trials", [8, 12, 40])
def test_only_the_setting_that_matters_has_an_effect(trials):
    search = {"aim": {"linear": [-1, 1]}, "step_size": {"log": [0.01, 1]}, "reckless": [-1, -2, 0]}
    (comparison,) = comparisons([archery(search, trials=trials, seeds=3)])
    shares = {name: charts.effect(name, comparison.variants).share for name in search}
    assert shares.pop("aim") > 0.8
    assert not np.nan_to_num(list(shares.values())).any()


def test_in_a_grid_the_seeds_show_the_noise():
    (comparison,) = comparisons([archery({"aim": [0, 1], "step_size": [0.1, 1]})])
    shares = [charts.effect(name, comparison.variants).share for name in ("aim", "step_size")]
    assert shares == pytest.approx([1, 0], abs=0.01)


def test_mistakes(sources, tmp_path):
    with pytest.raises(UsageError, match="html"):
        jaxrl.report(sources[1], out=tmp_path / "report.docx")
    with pytest.raises(UsageError, match="not a run"):
        jaxrl.report(tmp_path, out=tmp_path / "r.html")

"""Files that were really measured: our references, and one of the suite's first version."""

import json
from pathlib import Path

import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.bench import intervals, suite
from jaxrl.cli import bench_table
from jaxrl.reports import bench_file, machines

FIRST_VERSION = Path(__file__).parents[1] / "data/bench-suite-1.json"
REFERENCE = bench_file.REFERENCES / "epyc-2-cores.json"


def test_each_reference_is_a_finished_run_of_todays_suite():
    references = bench_file.references(suite.VERSION)
    assert len(references) == len(list(bench_file.REFERENCES.iterdir())) > 0
    for each in references.values():
        ours = [x.name for x in suite.workloads() if x.quick or not each.quick]
        assert each.finished
        assert [x for x in each.rows if ", on " not in x] == [x for x in ours if ", on " not in x]
        assert each.score == pytest.approx(intervals.score(each.rows, suite.SCORED)[0])
        disturbed = intervals.disturbance(row.all_seconds for row in each.workloads)
        for row in (row for row in each.workloads if row.speed):
            interval = intervals.of_speed(row.steps, row.all_seconds, disturbed)
            assert row.interval == pytest.approx(interval)


@pytest.fixture
def twice_as_fast(tmp_path):
    results = json.loads(REFERENCE.read_text())
    results["workloads"] = [row := results["workloads"][0]]
    row |= {"steps_per_second": 2 * row["steps_per_second"], "seconds": row["seconds"] / 2}
    row["interval"] = [2 * end for end in row["interval"]]
    results["score"] *= 2
    results["score_interval"] = [2 * end for end in results["score_interval"]]
    (file := tmp_path / "mine.json").write_text(json.dumps(results))
    return file


def test_a_first_run_stands_beside_the_reference(twice_as_fast):
    results = json.loads(twice_as_fast.read_text())
    low, high = results["score_interval"]
    ratio = f"2.00× ({2 * low / high:#.3g}–{2 * high / low:#.3g})"
    shown = bench_table.text(results, twice_as_fast, None)
    assert f"This machine is at {ratio}." in shown
    assert "2.00× (" in shown.splitlines()[1]
    assert f"Solved cartpole in {results['workloads'][0]['seconds']:.2f}"[:-1] in shown
    assert "steps/J" not in shown
    page = machines.html(machines.read([twice_as_fast]))
    assert "to reference epyc-2-cores" in page
    assert "solve pendulum" not in page
    assert f'<span class="better">{ratio}</span>' in page


def test_a_file_of_the_first_version_opens_but_is_not_mixed_with_later_ones(tmp_path):
    (other := tmp_path / "other.json").write_bytes(FIRST_VERSION.read_bytes())
    assert list(machines.read([FIRST_VERSION])) == ["bench-suite-1"]
    page = jaxrl.report(FIRST_VERSION, other, out=tmp_path / "old.html").read_text("utf-8")
    assert page.count("<span>1.00×</span>") == 19
    assert "8.45M" in page
    assert "has no intervals" in page
    with pytest.raises(UsageError, match="bench-suite-1 is 1, epyc-2-cores is 2"):
        machines.read([FIRST_VERSION, REFERENCE])

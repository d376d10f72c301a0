"""A stored run is trained again, and the verdict says whether it repeats, or why not."""

import json
import shutil
from pathlib import Path

import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.reports import curve
from probes import Bandit, Coin

pytestmark = pytest.mark.cpu

SMALL = {"total_steps": 64, "eval_episodes": 4, "seeds": 2, "progress": False}


@pytest.fixture(autouse=True)
def _no_curves(monkeypatch):
    monkeypatch.setattr(curve, "draw", lambda path, *_: path.touch())


def train(out, **settings):
    return jaxrl.train(Bandit, Coin, out=out, **SMALL | settings)


def rerun(path, **options):
    return jaxrl.rerun(path, progress=False, **options)


def edit(file, change):
    change(content := json.loads(file.read_text()))
    file.write_text(json.dumps(content))


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "later", [{}, {"total_steps": 160}, {"total_steps": 160, "log_every": 32, "eval_episodes": 8}]
)
def test_a_run_repeats_however_it_was_continued(tmp_path, later):
    jaxrl.resume(train(tmp_path / "run").path, progress=False, **later)
    before = contents(tmp_path / "run")
    found = rerun(tmp_path / "run", out=tmp_path / "again")
    assert (bool(found), found.differences, len(found.causes)) == (True, [], len(later) // 3)
    assert found.run.policy().env_steps == later.get("total_steps", 64)
    assert found.run.path == tmp_path / "again"
    assert contents(tmp_path / "run") == before


def test_a_run_that_started_from_another(tmp_path):
    first = train(tmp_path / "first", seed=7).path
    second = train(tmp_path / "second", init_from=first).path
    assert rerun(second).same
    moved = first.rename(tmp_path / "moved")
    with pytest.raises(UsageError, match="init_from=DIR"):
        rerun(second)
    assert rerun(second, init_from=moved).same
    jaxrl.resume(moved, total_steps=96, progress=False)
    found = rerun(second, init_from=moved)
    assert "The last policy differs for 2 of 2 members." in found.differences
    assert found.causes == [f"The policies in {moved} are not those it started from."]


def test_every_recorded_cause_is_named_and_no_command_is_executed(tmp_path):
    folder = train(tmp_path / "run").folder
    folder.config.write_text(folder.config.read_text().replace("seed = 0", "seed = 1"))
    found = rerun(folder.path, trust=[Bandit, Coin])
    assert (bool(found), found.causes) == (False, [])
    assert "first differ at step 16, where member 0's seed was 0 and is now 1" in str(found)
    assert "Nothing that the folder records differs" in str(found)

    def elsewhere(records):
        records[0]["command"] = ["touch", str(tmp_path / "ran")]
        records[0]["versions"] |= {"jax": "0.0.1", "pytest": "1.0"}
        records[0]["hardware"]["platform"] = "gpu"
        records[0]["repositories"].append({"name": "lab", "used": ["lab.py"], "commit": "abc"})

    edit(folder.provenance, elsewhere)
    edit(folder.summary, lambda summary: summary["hardware"].update(platform="gpu"))
    edit(folder.summary, lambda summary: summary["members"][0].update(new_episodes_at=[32]))
    edit(next(folder.path.rglob("0-1/progress.json")), lambda x: x.update(members_per_device=2))
    verdict = str(rerun(folder.path, trust=[Bandit, Coin]))
    for cause in (
        *("jax was 0.0.1", "pytest was 1.0", "platform was gpu and is now cpu"),
        *("deterministic_gpu=true", "began new episodes", "members per device were 2"),
        "the repository lab at commit abc",
    ):
        assert cause in verdict
    assert not (tmp_path / "ran").exists()


def test_a_sweep_repeats_with_its_winner(tmp_path):
    search = {"step_size": {"linear": [0.1, 0.9]}}
    sweep = jaxrl.sweep(Bandit, Coin, search=search, trials=2, final_seeds=2, out=tmp_path, **SMALL)
    assert len(sweep.provenance) == len(sweep.best.provenance) == 1
    assert rerun(tmp_path).same
    assert rerun(tmp_path / "best").same
    with pytest.raises(UsageError, match="already holds a run"):
        rerun(tmp_path, out=tmp_path)
    edit(sweep.best.folder.summary, lambda summary: summary["members"][1].update(return_mean=9.0))
    (difference,) = rerun(tmp_path).differences
    assert difference.startswith("In best/: The result differs for 1 of 2 members. Member 1's was")


def test_what_cannot_be_rerun_is_refused_before_anything_is_written(tmp_path):
    def interrupt(row):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "stopped", callback=interrupt)
    run = train(tmp_path / "run").path
    sweep = jaxrl.sweep(Bandit, Coin, search={"step_size": [1]}, final_seeds=0, **SMALL)
    for path, options, message in [
        (tmp_path / "stopped", {}, "jaxrl resume"),
        (shutil.copytree(run, tmp_path / "theirs"), {}, "--trust probes:"),
        (shutil.copytree(sweep.path, tmp_path / "their sweep"), {}, "--trust probes:"),
        (run, {"init_from": run}, "takes no init_from"),
    ]:
        with pytest.raises(UsageError, match=message):
            rerun(path, out=tmp_path / "again", **options)
    assert not (tmp_path / "again").exists()


@pytest.mark.parametrize(
    "name", ["q_learning", *(pytest.param(x, marks=pytest.mark.slow) for x in ("sweep", "encoder"))]
)
def test_a_folder_of_an_earlier_release_gets_a_verdict(tmp_path, name):
    for archive in ("format-1.zip", "format-1-more.zip"):
        shutil.unpack_archive(Path(__file__).parents[1] / "data" / archive, tmp_path)
    found = rerun(tmp_path / name, out=tmp_path / "again")
    assert found.run.summary["env_steps"] == jaxrl.open_run(tmp_path / name).summary["env_steps"]
    assert "jaxrl was 0.1.0" in str(found)
    assert "does not record the commit" in str(found)
    assert rerun(tmp_path / "again").same

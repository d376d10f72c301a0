"""A run that this user trained needs no trust, and no other run gains any from that."""

import importlib
import pickle
import shutil
import sys

import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.reports import curve
from probes import Archer, Target

NAME = "my_archer:make"
SOURCE = "import probes\ndef make(): return probes.Archer()\n"
SMALL = {"total_steps": 32, "eval_episodes": 4, "progress": False}


@pytest.fixture
def start_in(tmp_path, monkeypatch):
    """Makes a project, and gives a function that acts as a new process in some folder."""
    path = [place for place in sys.path if place]

    def start(folder):
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "path", list(path))
        sys.modules.pop("my_archer", None)
        importlib.invalidate_caches()

    for name in ("mine", "theirs"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "my_archer.py").write_text(SOURCE + f"OWNER = {name!r}")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(curve, "draw", lambda path, *_: path.touch())
    start(tmp_path / "mine")
    yield start
    sys.modules.pop("my_archer", None)


@pytest.fixture
def run(start_in, tmp_path):
    jaxrl.train(NAME, Target, out="run", **SMALL)
    start_in(tmp_path)
    return tmp_path / "mine/run"


def assert_refused(folder):
    with pytest.raises(UsageError, match=f"--trust {NAME}"):
        jaxrl.load(folder)
    assert "my_archer" not in sys.modules


def test_it_opens_from_anywhere_with_the_module_that_trained_it(run, start_in, tmp_path):
    start_in(tmp_path / "theirs")
    assert pickle.loads(pickle.dumps(jaxrl.open_run(run))).policy().env_steps == 32
    assert sys.modules["my_archer"].OWNER == "mine"

    start_in(tmp_path / "theirs")
    sys.path.insert(0, str(tmp_path / "theirs"))  # as python -m does
    assert_refused(run)


def test_it_outlasts_new_settings_an_extension_edits_and_moves(run, start_in, tmp_path):
    def interrupt(row):
        raise KeyboardInterrupt

    jaxrl.resume(run, log_every=16, progress=False)
    with pytest.raises(KeyboardInterrupt):
        jaxrl.resume(run, total_steps=64, progress=False, callback=interrupt)
    jaxrl.resume(run, progress=False)
    moved = (tmp_path / "mine").rename(tmp_path / "moved")
    start_in(tmp_path)
    assert jaxrl.resume(moved / "run", total_steps=96, progress=False).policy().env_steps == 96
    (moved / "my_archer.py").write_text(SOURCE + "EDITED = True")
    start_in(tmp_path)
    assert jaxrl.load((moved / "run").rename(tmp_path / "renamed")).env_steps == 96


def test_a_copy_is_a_strangers_even_at_the_same_path(run, start_in, tmp_path):
    start_in(tmp_path / "mine")
    assert_refused(copy := shutil.copytree(run, tmp_path / "copy"))
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/config.toml").symlink_to(run / "config.toml")
    shutil.copytree(run / "policies", tmp_path / "linked/policies")
    assert_refused(tmp_path / "linked")
    own = jaxrl.open_run(run)
    with pytest.raises(UsageError, match=f"--trust {NAME}"):  # as an opponent is opened
        jaxrl.Run(copy, own.population.base.code).policy()

    shutil.copytree(copy, run, dirs_exist_ok=True)
    assert_refused(run)
    shutil.rmtree(run)
    assert_refused(shutil.copytree(copy, run))

    jaxrl.resume(copy, trust=[NAME, Target], progress=False)  # which trains nothing
    start_in(tmp_path / "mine")
    assert_refused(copy)


def test_a_sweep_and_its_winner_are_remembered_apart(start_in, tmp_path):
    search = {"search": {"aim": [0, 1]}, "seeds": 1, "final_seeds": 1}
    sweep = jaxrl.sweep(NAME, Target, out=tmp_path / "sweep", **search | SMALL).path
    start_in(tmp_path)
    assert jaxrl.load(sweep).parameters == jaxrl.load(sweep / "best").parameters == 0
    assert jaxrl.rerun(sweep, progress=False).same
    start_in(tmp_path)
    (sweep / "best/config.toml").touch()
    assert_refused(sweep)
    (sweep / "trials.jsonl").write_text('{"aim": 5}\n{"aim": 1}\n')
    with pytest.raises(UsageError, match=f"--trust {NAME}"):
        jaxrl.load(sweep, 0)


def test_it_can_be_forgotten_and_needs_no_home(run, start_in, tmp_path):
    (entry,) = (tmp_path / "state/jaxrl/trained").iterdir()
    assert entry.parent.stat().st_mode & 0o077 == 0
    entry.write_text("{")
    assert_refused(run)
    shutil.rmtree(tmp_path / "state")
    assert_refused(run)

    (tmp_path / "state").touch()  # so that nothing can be written beneath it
    start_in(tmp_path / "mine")
    assert jaxrl.train(NAME, Target, out="again", **SMALL).policy().env_steps == 32
    start_in(tmp_path / "mine")
    assert_refused("again")


def test_a_name_that_would_give_something_else_is_not_remembered(start_in):
    def make():
        return Archer(aim=1)

    make.__module__, make.__qualname__ = NAME.split(":")
    jaxrl.train(NAME, Target, **SMALL)  # which imports the module
    jaxrl.train(make, Target, out="run", **SMALL)
    del sys.modules["my_archer"]
    assert_refused("run")

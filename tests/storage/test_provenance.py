"""What a run records of the commands and the code that trained it, and what it must not."""

import importlib.metadata
import os
import subprocess
import sys

import pytest

import jaxrl
from jaxrl.reports import curve
from jaxrl.storage import commands, git
from probes import Archer

SMALL = {"total_steps": 32, "eval_episodes": 4, "progress": False}
TARGET = "import probes, my_centre\ndef make(): return probes.Target(centre=my_centre.CENTRE)\n"


def run_git(*arguments, cwd=None):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    variables = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.check_output(["git", *identity, *arguments], cwd=cwd, env=variables)
    return done.decode().strip()


@pytest.fixture
def project(tmp_path, monkeypatch):
    (root := tmp_path / "project").mkdir()
    monkeypatch.chdir(root)
    monkeypatch.syspath_prepend(root)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(curve, "draw", lambda path, *_: path.touch())
    (root / "my_target.py").write_text("old\n")
    (root / "a file.env").write_text("")
    (root / ".gitignore").write_text("my_keys.py\n")
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        run_git(*command)
    (root / "my_target.py").write_text(TARGET)
    (root / "my_centre.py").write_text("import my_keys\nCENTRE = 0.5")
    (root / "my_keys.py").write_text("KEY = 'hush'")
    yield root
    for name in ("my_target", "my_centre", "my_keys"):
        sys.modules.pop(name, None)


def test_the_record_restores_the_code_and_holds_no_secret(project, tmp_path, monkeypatch):
    (project / "a file.env").write_text("hush")
    (project / "unrelated.py").write_text("hush")
    run_git("remote", "add", "origin", "/srv/hush.git")
    monkeypatch.setenv("MY_TOKEN", "hush")
    monkeypatch.setattr(sys, "argv", ["go.py", "--api-key", "hush", "--fast"])
    run = jaxrl.train(Archer, "my_target:make", out=tmp_path / "run", **SMALL)

    ((record,), clone) = run.provenance, tmp_path / "clone"
    assert record["command"] == ["python", "go.py", "--api-key", "***", "--fast"]
    for name in ("jax", "pytest", "tomli-w"):
        assert record["versions"][name] == importlib.metadata.version(name)
    own = record["repositories"][0]
    assert (own["name"], own["commit"]) == ("project", run_git("rev-parse", "HEAD"))
    assert own["changed"] == ["a file.env", "my_target.py"]
    for file in (run.folder.provenance, run.path / own["diff"]):
        assert "hush" not in file.read_text()
    run_git("clone", "-q", project, clone)
    run_git("apply", run.path / own["diff"], cwd=clone)
    for name in ("my_target.py", "my_centre.py"):
        assert (clone / name).read_text() == (project / name).read_text()


def test_later_commands_add_to_the_record_and_a_rerun_names_the_change(project, monkeypatch):
    run = jaxrl.train(Archer, "my_target:make", out="run", **SMALL)
    (first,) = run.provenance
    run_git("commit", "-qam", "Second")
    monkeypatch.setattr(sys, "argv", ["/bin/jaxrl", "resume", "run"])
    jaxrl.resume("run", progress=False)  # which trains nothing
    kept, added = jaxrl.resume("run", total_steps=64, progress=False).provenance
    assert kept == first
    assert (added["command"], added["resumed"]) == (["jaxrl", "resume", "run"], True)
    then, now = (record["repositories"][0] for record in (first, added))
    assert all((run.path / each["diff"]).exists() for each in (then, now))

    (project / "my_centre.py").write_text("CENTRE = 0.25")
    del sys.modules["my_centre"], sys.modules["my_target"]
    verdict = str(jaxrl.rerun("run", progress=False))
    assert "first differ at step 16, where member 0's train_return was -0.2" in verdict
    assert "The environment's code has changed" in verdict
    assert f"at commit {then['commit'][:12]}, and is now at {now['commit'][:12]}" in verdict
    assert f"run/{now['diff']}" in verdict


@pytest.mark.parametrize(
    "setting",
    [
        *("core.fsmonitor", "diff.external", "diff.x.textconv", "diff.x.command"),
        *("filter.x.clean", "filter.x.process", "filter.x=y.clean", "hook"),
    ],
)
def test_a_repositorys_configuration_executes_nothing(project, tmp_path, setting):
    program = project / ".git/hooks/post-index-change" if setting == "hook" else tmp_path / "run"
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o755)
    os.utime(project / ".gitignore", (0, 0))  # which has git refresh its index
    driver = "x=y" if "=" in setting else "x"
    (project / ".gitattributes").write_text(f"* diff=x filter={driver}\n")
    if setting != "hook":
        run_git("config", setting, program)
    if setting == "filter.x.clean":
        run_git("config", "filter.x.required", "true")
    found, diff = git.describe(project, [project / "my_centre.py"])
    assert not (tmp_path / "ran").exists()
    assert found.left_out if "=" in setting else b"+CENTRE" in diff and b"-old" in diff

    subprocess.run(["git", "diff", "HEAD"], capture_output=True)
    assert (tmp_path / "ran").exists()


def test_what_cannot_be_recorded_is_said(project, tmp_path, monkeypatch):
    (project / "my_target.py").write_text("# generated\n" * 100_000)
    found, diff = git.describe(project, [])
    assert (found.changed, diff) == (["my_target.py"], b"")
    assert found.commit
    assert "1,048,576 bytes" in found.left_out

    (new := tmp_path / "new").mkdir()
    (new / "[a].py").write_text("first = 1\n")
    run_git("init", "-q", cwd=new)
    found, diff = git.describe(new, [new / "[a].py"])
    assert (found.commit, found.left_out, b"+first = 1" in diff) == (None, None, True)

    monkeypatch.setattr(git, "_SECONDS", 0)
    assert "took more than" in git.describe(project, [])[0].left_out
    monkeypatch.setenv("PATH", "")
    assert git.describe(project, [])[0].left_out == "git is not installed"


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("--hf-token=a --password b HF_TOKEN=c", "--hf-token=*** --password *** HF_TOKEN=***"),
        ("--db=postgres://me:a@host/x --no-auth --out x", "--db=postgres://*** --no-auth --out x"),
        ("train dqn my:Token env.tokens=3 monkey=1 key", None),
    ],
)
def test_secrets_are_taken_out_of_a_command(given, kept):
    assert commands.without_secrets(given.split()) == (kept or given).split()

import json
import os
import pty
import subprocess
import sys
import tomllib

import pytest
from PIL import Image

from helpers import command, finish, launch, tiny, tiny_arguments
from jaxrl.cli.main import main


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["jaxrl", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(arguments, stop.value.code, *capsys.readouterr())

    return run


def test_from_training_to_an_animation(cli, tmp_path):
    trained = cli("train", "dqn", "cartpole", *tiny_arguments(), "--seed", 3, "--seeds", 2)
    assert trained.returncode == 0
    assert "Saved in runs/dqn-cartpole-1" in trained.stdout
    assert "steps/s" in trained.stderr
    assert " devices (" in trained.stderr
    assert "\x1b" not in trained.stderr
    folder = tmp_path / "runs/dqn-cartpole-1"
    assert (
        json.loads(cli("resume", folder, "total_steps=2e3", "--json").stdout)["env_steps"] == 2016
    )
    scores = json.loads(
        cli("eval", folder, "episodes=64", "env.max_steps=3", "--member", 1, "--json").stdout
    )
    assert (scores["member"], scores["episodes"], scores["return_mean"]) == (1, 64, 3)
    assert cli("render", folder, "--out", "a.gif").returncode == 0
    assert (tmp_path / "a.gif").read_bytes().startswith(b"GIF")


def test_from_a_sweep_file_to_a_report(cli, tmp_path):
    lines = ['algorithm = "dqn"', 'environment = "cartpole"', "seeds = 1", "final_seeds = 2"]
    (tmp_path / "s.toml").write_text(
        "\n".join([*lines, *tiny_arguments(), "[search]", "tau = [0.1, 1]"])
    )
    assert (
        "2 trials × 1 seeds = 2 members; programs: 1" in cli("sweep", "s.toml", "--dry-run").stdout
    )
    assert not (tmp_path / "runs").exists()
    table = cli("sweep", "s.toml").stdout
    assert table.split()[:2] == ["rank", "trial"]
    assert "on 2 fresh seeds" in table
    assert cli("resume", "runs/s-1").stdout == table
    assert cli("train", "dqn", "cartpole", "--config", "runs/s-1/best.toml").returncode == 0
    assert cli("report", "runs/s-1", "runs/dqn-cartpole-1", "--out", "r.html").stdout == "r.html\n"


def test_an_environment_is_shown_unless_a_run_has_its_name(cli, tmp_path):
    (tmp_path / "gridworld").mkdir()
    assert cli("render", "gridworld", "steps=3").stdout == "gridworld-random.gif\n"
    cli("train", "dqn", "cartpole", *tiny_arguments(), "--out", "gridworld")
    assert cli("render", "gridworld", "steps=3").stdout == "gridworld/policy.gif\n"
    assert cli("render", "gridworld", "baseline=random").stdout == "gridworld/random.gif\n"
    with Image.open("gridworld/random.gif") as film, Image.open("gridworld-random.gif") as other:
        assert film.size == (480, 220) != other.size


@pytest.mark.cpu
def test_the_status_of_a_rerun_is_its_verdict(cli, tmp_path):
    cli("train", "probes:Bandit", "probes:Coin", "total_steps=32", "eval_episodes=4", "--out", "a")
    same = cli("rerun", "a")
    assert (same.returncode, same.stdout) == (0, "The result is the same, bit for bit.\n")
    summary = tmp_path / "a/summary.json"
    summary.write_text(summary.read_text().replace('"status": "finished"', '"status": "diverged"'))
    other = cli("rerun", "a", "--json")
    assert (other.returncode, json.loads(other.stdout)["same"]) == (1, False)


@pytest.mark.parametrize("arguments", [["train", "dqn"], ["config"], ["eval"], ["export", "."]])
def test_a_missing_argument_is_named(cli, arguments):
    done = cli(*arguments)
    assert done.returncode == 2
    assert "Missing" in done.stderr


def test_list_config_and_check(cli):
    assert {"dqn", "q_learning", "cartpole", "gridworld"} <= set(cli("list").stdout.split())
    assert tomllib.loads(cli("config", "dqn", "gridworld", "env.slip=0").stdout)["env"]["slip"] == 0
    assert "passes" in cli("check", "probes:generous", "reward=2").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train dqn cartpole gamma", "KEY=VALUE"),
        ("train dqn cartpole gama=1", "Did you mean 'gamma'"),
        ("train dqn cartpole out=x", "not a setting"),
        ("train dqn cartpole --config missing.toml", "missing.toml"),
        ("config q_learning cartpole", "discrete observations"),
        ("resume .", "no config.toml"),
        ("eval nowhere", "not a run"),
        ("eval nowhere episode=3", "Did you mean 'episodes'"),
        ("render . --out a.mp4", ".gif"),
        ("render cartpol", "Did you mean 'cartpole'"),
        ("render runs/nowhere", "not a run"),
        ("render cartpole baseline=rule", "baseline"),
        ("render cartpole env.gravty=1", "Did you mean 'gravity'"),
        ("render cartpole --member 1", "no members"),
        ("render probes:Constant", "no render method"),
        ("rerun . seed=1", "takes no seed"),
    ],
)
def test_a_mistake_is_one_line_and_exit_2(cli, tmp_path, arguments, message):
    done = cli(*arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_help_imports_no_jax_and_importing_changes_no_setting():
    script = """
import sys, jaxrl.cli.main
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
import jaxrl, jaxrl_envs
[getattr(jaxrl, name) for name in jaxrl.__all__], jaxrl_envs.make("gridworld")
assert before.items() <= jax.config.values.items()
jax.config.update("jax_num_cpu_devices", 3)  # it fails once JAX has started
"""
    done = finish(launch("-c", script))
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.cpu
def test_train_takes_every_core_unless_jax_has_started(tmp_path):
    command(
        "train",
        "probes:Bandit",
        "probes:Constant",
        "total_steps=64",
        "--seeds",
        64,
        "--out",
        tmp_path,
    )
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["hardware"]["devices"] == len(os.sched_getaffinity(0))
    script = "import jax, jaxrl; jax.devices()\n"
    script += "jaxrl.train('probes:Bandit', 'probes:Constant', total_steps=64, seeds=3)"
    assert "3 members, on 1 of 1 CPU devices" in finish(launch("-c", script)).stderr


@pytest.mark.slow
def test_the_current_folder_is_searched_only_for_code_that_was_named(tmp_path):
    tiny(out=tmp_path)
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins/planted.py").write_text("open('ran', 'w')")
    (tmp_path / "mine.py").write_text("from probes import Constant")
    assert finish(launch("-P", "-m", "jaxrl", "eval", ".", cwd=tmp_path)).returncode == 0
    assert not (tmp_path / "ran").exists()
    named = launch(
        "-P",
        "-m",
        "jaxrl",
        "config",
        "dqn",
        "mine:Constant",
        cwd=tmp_path,
        PYTHONIOENCODING="ascii",
    )
    assert "ε" in finish(named).stdout


@pytest.mark.slow
def test_a_terminal_gets_a_live_bar(tmp_path):
    reader, terminal = pty.openpty()
    arguments = ["train", "dqn", "cartpole", *tiny_arguments(), "--out", tmp_path]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        [sys.executable, "-m", "jaxrl", *arguments], stderr=terminal, env=environment
    ):
        os.close(terminal)
        shown = b""
        try:
            while chunk := os.read(reader, 4096):
                shown += chunk
        except OSError:  # how Linux says that the terminal has closed
            os.close(reader)
    assert all(part in shown.decode() for part in ("━", "return", "steps/s", "left"))


@pytest.mark.slow
def test_a_repeated_command_compiles_nothing(tmp_path):
    def misses(*arguments):
        said = command(*arguments, cwd=tmp_path, JAX_EXPLAIN_CACHE_MISSES="1").stderr
        return said.count("PERSISTENT COMPILATION CACHE MISS")

    training = ("train", "q_learning", "gridworld", "num_envs=37", "total_steps=370")
    for arguments in (training, ("eval", "runs/q_learning-gridworld-1", "episodes=37")):
        assert misses(*arguments) > 0
        assert misses(*arguments) == 0

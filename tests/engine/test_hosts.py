"""Several hosts, as processes on this one."""

import json
import os
import socket
import time

import pytest

import jaxrl
from helpers import (
    assert_same,
    assert_same_run,
    finish,
    launch,
    tiny,
    tiny_arguments,
    wait_for,
)
from jaxrl import UsageError

pytestmark = pytest.mark.cpu


@pytest.fixture
def hosts(monkeypatch):
    """Starts a command as two processes of two devices each, on loopback."""
    # JAX's CPU collectives listen at whatever the machine's own name stands for.
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("this machine's name is not a loopback address")
    for name in (name for name in list(os.environ) if "proxy" in name.lower()):
        monkeypatch.delenv(name)
    started = []

    def start(*arguments, program=("-m", "jaxrl")):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        flags = ["--coordinator", address, "--bind", address, "--processes", 2, "--process-id"]
        started.extend(
            launch(*program, *arguments, *flags, index, JAX_NUM_CPU_DEVICES="2") for index in (0, 1)
        )
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.wait()


def succeed(processes):
    first, second = map(finish, processes)
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert "Saved" not in second.stdout
    assert "steps/s" not in second.stderr
    return first


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_a_run_on_two_hosts_outlives_the_loss_of_one(hosts, tmp_path, victim):
    settings = {"total_steps": 16_000, "checkpoint_every": 1600, "shards": 2, "seeds": 2}
    settings["log_every"] = 320  # between hosts, a row takes far longer than an iteration
    folder = tmp_path / "run"
    processes = hosts("train", "dqn", "cartpole", *tiny_arguments(**settings), "--out", folder)
    wait_for(lambda: any(folder.glob("policies/*/progress.json")), processes[0])
    processes[victim].kill()
    killed = time.monotonic()
    assert finish(processes[1 - victim]).returncode != 0
    assert time.monotonic() - killed < 30
    assert not jaxrl.open_run(folder).summary["finished"]
    assert "devices of 2 hosts" in succeed(hosts("resume", folder)).stderr
    assert_same_run(folder, tiny(out=tmp_path / "one host", **settings).path)


@pytest.mark.slow
def test_an_extension_on_two_hosts_equals_one_on_one(hosts, tmp_path):
    for name in ("two", "one"):
        tiny(out=tmp_path / name, total_steps=64, shards=2, seeds=2)
    succeed(hosts("resume", tmp_path / "two", "total_steps=160"))
    jaxrl.resume(tmp_path / "one", total_steps=160, progress=False)
    assert_same_run(tmp_path / "two", tmp_path / "one")


@pytest.mark.slow
def test_a_sweep_on_two_hosts_equals_one_on_one(hosts, tmp_path):
    file, folder = tmp_path / "sweep.toml", tmp_path / "out"
    lines = ['algorithm = "dqn"', 'environment = "cartpole"', "seeds = 3", "final_seeds = 4"]
    file.write_text("\n".join([*lines, *tiny_arguments(), "[search]", "tau = [0.01, 0.1, 1]"]))
    stdout = succeed(hosts("sweep", file, "--out", folder, "--json")).stdout
    alone = jaxrl.sweep(file, progress=False)
    assert json.loads(stdout)["best"] == alone.summary["best"]
    assert (folder / "results.csv").read_text() == alone.tidy_csv()
    assert_same(jaxrl.load(folder, 8).parameters, alone.policy(8).parameters)
    refused = [finish(p) for p in hosts("train", "dqn", "cartpole", "--out", folder / "best")]
    assert [done.returncode for done in refused] == [2, 2]


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "succeeds"), [("time.sleep(12)", True), ("1 / 0", False)])
def test_a_host_waits_for_a_late_one_but_not_after_failing(hosts, ending, succeeds):
    script = f"""
import sys, time, jaxrl.engine.hosts as hosts
address, index = sys.argv[2], int(sys.argv[-1])
hosts._PATIENCE_SECONDS = 5
hosts.join_hosts(address, 2, index, bind=address)
hosts.wait_for_all()
if index: {ending}
elif not {succeeds}: hosts.wait_for_all()
"""
    for process in hosts(program=("-c", script)):
        done = finish(process, seconds=60)
        assert (done.returncode == 0) == succeeds, done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("127.0.0.1:1", 2), "--process-id"), (("127.0.0.1", 2, 0), "HOST:PORT")],
)
def test_incomplete_flags_are_refused_without_connecting(arguments, message):
    with pytest.raises(UsageError, match=message):
        jaxrl.join_hosts(*arguments)

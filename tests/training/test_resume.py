import signal

import jax
import jax.numpy as jnp
import pytest

import jaxrl
from helpers import (
    TINY,
    assert_same_run,
    command,
    finish,
    interrupted,
    launch,
    tiny,
    wait_for,
)
from jaxrl import UsageError
from jaxrl.storage import stored_arrays
from probes import Counter

pytestmark = pytest.mark.cpu

SETTINGS = TINY | {"seeds": 2, "members_per_device": 1, "checkpoint_every": 320, "log_every": 96}

# Trains slowly enough for a test to step in, after running the given line.
VICTIM = f"""
import os, pathlib, resource, signal, sys, time, jaxrl
def on_row(row):
    if row["env_steps"] == int(sys.argv[2]):
        exec(sys.argv[3])
jaxrl.train("dqn", "cartpole", out=sys.argv[1], callback=on_row, **{SETTINGS})
"""


def victim(folder, env_steps, line):
    return launch("-c", VICTIM, folder, env_steps, line, JAX_NUM_CPU_DEVICES="2")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return tiny(out=tmp_path_factory.mktemp("unbroken"), **SETTINGS).path


def saved_steps(folder):
    return [wave.env_steps for wave in jaxrl.open_run(folder).folder.progress()]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_a_second_writer_is_refused(unbroken, tmp_path, number):
    folder, flag = tmp_path / "run", tmp_path / "waiting"
    wait = f"if row['member']:\n f = pathlib.Path({str(flag)!r})\n f.touch()\n"
    wait += " while f.exists(): time.sleep(.01)"
    process = victim(folder, 480, wait)
    try:
        wait_for(flag.exists, process)
        with pytest.raises(UsageError, match="Another process is writing"):
            jaxrl.resume(folder)
        process.send_signal(number)
    finally:
        flag.unlink(missing_ok=True)
    done = finish(process)
    assert done.returncode == -number
    assert f"Stopped. Continue with: jaxrl resume {folder}" in done.stderr
    assert 480 < saved_steps(folder)[0] <= 576  # the next chunk was under way
    assert jaxrl.open_run(folder).summary["members"][0]["status"] == "unfinished"
    command("resume", folder, JAX_NUM_CPU_DEVICES="2")
    assert_same_run(folder, unbroken)


KILL = "os.kill(os.getpid(), signal.SIGKILL)"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_steps", "line", "kept"),
    [
        (192, KILL, []),
        (864, KILL, [640]),
        (864, f"import tensorstore; tensorstore.open = lambda *a, **k: {KILL}", [640]),
        (864, f"pathlib.Path.rename = lambda *a: {KILL}", [640]),
        (1280, f"import shutil; shutil.rmtree = lambda *a, **k: {KILL}", None),
    ],
    ids=["before any save", "between saves", "in a save", "before its commit", "in the last save"],
)
def test_kill_9(unbroken, tmp_path, env_steps, line, kept):
    assert finish(victim(tmp_path, env_steps, line)).returncode == -signal.SIGKILL
    assert kept is None or saved_steps(tmp_path) == kept
    with (tmp_path / "metrics.csv").open("a") as file:
        file.write("0,0,9")  # a row cut short
    assert jaxrl.resume(tmp_path, progress=False).summary["finished"]
    assert_same_run(tmp_path, unbroken)
    assert [path.name for path in tmp_path.glob("checkpoints/*/*")] == ["1280"]


@pytest.mark.slow
def test_a_full_disk_keeps_the_last_good_checkpoint(unbroken, tmp_path):
    fill = "resource.setrlimit(resource.RLIMIT_FSIZE, (4500, 4500))"
    done = finish(victim(tmp_path, 384, fill))
    assert "Cannot save a checkpoint" in done.stderr
    assert done.stderr.count("Traceback") == 1  # the script's own
    assert saved_steps(tmp_path) == [320]
    jaxrl.resume(tmp_path, progress=False)
    assert_same_run(tmp_path, unbroken)


def test_stopping_in_a_later_wave_repeats_no_earlier_one(tmp_path):
    settings = SETTINGS | {"seeds": 6}
    interrupted(tmp_path / "broken", 864, **settings)
    assert saved_steps(tmp_path / "broken") == [640, 1280]
    rows = []
    jaxrl.resume(tmp_path / "broken", callback=rows.append, progress=False)
    assert {row["member"] for row in rows} == {4, 5}
    assert_same_run(tmp_path / "broken", tiny(out=tmp_path / "whole", **settings).path)


def test_metrics_saved_by_a_spreadsheet_are_kept(unbroken, tmp_path):
    interrupted(tmp_path, 864, **SETTINGS)
    file = tmp_path / "metrics.csv"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    jaxrl.resume(tmp_path, progress=False)
    assert_same_run(tmp_path, unbroken)


class Hoarder(Counter):
    """Keeps a random key and an empty array in its state."""

    def reset(self, key):
        return super().reset(key), key, jnp.zeros((0, 2))

    def step(self, key, state, action):
        step = super().step(key, state[0], action)
        return step._replace(state=(step.state, *state[1:]), reward=jax.random.uniform(state[1]))

    def observe(self, state):
        return super().observe(state[0])


def test_keys_and_empty_arrays_in_a_state_are_restored(tmp_path):
    interrupted(tmp_path / "broken", 864, environment=Hoarder, **SETTINGS)
    jaxrl.resume(tmp_path / "broken", trust=[Hoarder], progress=False)
    assert_same_run(tmp_path / "broken", tiny(Hoarder, out=tmp_path / "whole", **SETTINGS).path)


def test_a_stopped_run_cannot_be_cut_to_where_it_stands(tmp_path):
    interrupted(tmp_path, 864, **SETTINGS)
    with pytest.raises(UsageError, match="taken 640 already"):
        jaxrl.resume(tmp_path, total_steps=640)
    assert jaxrl.resume(tmp_path, progress=False).summary["env_steps"] == 1280


def test_what_cannot_change(unbroken):
    for settings, message in [
        ({"gamma": 0.5}, "gamma cannot change"),
        ({"total_steps": 64}, "taken 1,280 already"),
        ({"total_step": 64}, "Did you mean 'total_steps'"),
    ]:
        with pytest.raises(UsageError, match=message):
            jaxrl.resume(unbroken, **settings)
    assert jaxrl.open_run(unbroken).config["total_steps"] == 1280


def test_large_arrays_are_saved_in_pieces_and_a_lost_piece_is_noticed(
    unbroken, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(stored_arrays, "_PIECE_BYTES", 3000)
        interrupted(tmp_path, 864, **SETTINGS)
    pieces = sorted(tmp_path.glob("checkpoints/*/640/agent.replay.rows@*"))
    assert len(pieces) == 10
    hidden = pieces[1].rename(tmp_path / "hidden")
    with pytest.raises(UsageError, match="does not fit"):
        jaxrl.resume(tmp_path, progress=False)
    hidden.rename(pieces[1])
    jaxrl.resume(tmp_path, progress=False)
    assert_same_run(tmp_path, unbroken)

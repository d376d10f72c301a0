"""The order in which the host gives the devices work and reads the results."""

import signal
import threading
import types

import pytest

import jaxrl
from helpers import assert_same_run, tiny
from jaxrl.engine.program import Program
from jaxrl.storage import checkpoints
from jaxrl.training import stopwatch
from jaxrl.training.recorder import Recorder
from probes import Bandit, Constant

# Each chunk is one iteration of 16 steps.
SETTINGS = {"total_steps": 80, "log_every": 16, "eval_every": 32, "progress": False}


def test_the_next_chunk_is_enqueued_before_a_report_is_read_unless_a_save_follows(
    tmp_path, monkeypatch
):
    calls = []

    def note(owner, name, describe):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: calls.append(describe(*a)) or original(*a))

    note(Program, "advance", lambda *given: f"train {given[3].stop}")
    note(Program, "evaluate", lambda *given: f"evaluate {given[3]}")
    note(checkpoints, "save", lambda *given: f"save {given[1].iteration}")
    note(Recorder, "record", lambda _, rows: f"row {rows[0]['env_steps'] // 16}")
    jaxrl.train(Bandit, Constant, out=tmp_path, checkpoint_every=48, **SETTINGS)
    assert ", ".join(calls) == (
        "train 1, train 2, evaluate 2, row 1, train 3, row 2, row 3, save 3, "
        "train 4, evaluate 4, train 5, evaluate 5, row 4, row 5, save 5"
    )


@pytest.mark.cpu
def test_a_signal_saves_the_chunk_that_was_under_way(tmp_path):
    def stop(row):
        if row["env_steps"] == 32:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        jaxrl.train(Bandit, Constant, out=tmp_path / "stopped", callback=stop, **SETTINGS)
    assert jaxrl.open_run(tmp_path / "stopped").summary["env_steps"] == 48
    jaxrl.resume(tmp_path / "stopped", trust=[Bandit, Constant], progress=False)
    whole = jaxrl.train(Bandit, Constant, out=tmp_path / "whole", **SETTINGS)
    assert_same_run(tmp_path / "stopped", whole.path)


def test_work_is_charged_neither_for_the_queue_nor_for_a_late_host(monkeypatch):
    clock = types.SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(stopwatch, "time", clock)
    all_ended = threading.Event()

    def ending_at(moment):
        return types.SimpleNamespace(block_until_ready=lambda: setattr(clock, "now", moment))

    with stopwatch.Stopwatch() as watch:
        first = watch.time(ending_at(3), enqueued_at=1)
        watch.time(ending_at(10), enqueued_at=1)  # an evaluation
        queued = watch.time(ending_at(14), enqueued_at=2)
        after_a_pause = watch.time(ending_at(25), enqueued_at=20)
        after_a_pause.add_done_callback(lambda _: all_ended.set())
        assert all_ended.wait(60)
        clock.now = 100  # a slow callback
        assert [each.result() for each in (first, queued, after_a_pause)] == [2, 4, 5]


def test_a_callback_stops_the_run_at_its_row_and_it_can_go_on(tmp_path):
    def stop(row):
        if row["env_steps"] == 320:
            raise jaxrl.StopTraining

    run = tiny(out=tmp_path / "stopped", callback=stop)
    assert (run.summary["finished"], run.metrics["env_steps"][-1]) == (False, 320)
    assert run.policy().env_steps == 320
    assert_same_run(jaxrl.resume(run.path, progress=False), tiny(out=tmp_path / "whole"))


def test_a_finished_run_takes_more_seeds(tmp_path):
    settings = {"total_steps": 96, "members_per_device": 1}
    rows, whole = [], tiny(seeds=2, **settings)
    tiny(out=tmp_path, **settings)
    run = jaxrl.resume(tmp_path, seeds=2, callback=rows.append, progress=False)
    assert {row["member"] for row in rows} == {1}
    assert run.summary["members"] == whole.summary["members"]
    with pytest.raises(jaxrl.UsageError, match="has 2 already"):
        jaxrl.resume(tmp_path, seeds=1)

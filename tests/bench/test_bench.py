import json
import time
import types
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from helpers import TINY, finish, launch
from jaxrl import UsageError, files
from jaxrl.bench import convolving, learning, limits, power, rounds, suite, timing
from jaxrl.bench.arithmetic import load_of
from jaxrl.bench.learning import time_training
from jaxrl.bench.searching import time_search, time_tower
from jaxrl.bench.stepping import time_environment
from jaxrl.bench.suite import Workload
from jaxrl.cli import bench_table
from jaxrl.config.configuring import configure
from jaxrl.engine import devices
from jaxrl.networks.torso import as_convolution, as_matrix_product
from jaxrl.reports import bench_file
from jaxrl.reports.bench_file import Limits
from jaxrl_envs import ENVIRONMENTS

HOSTILE = "<script>$^$"


def load(function, *shapes):
    return load_of(jax.make_jaxpr(function)(*map(jnp.ones, shapes)).jaxpr)


def test_products_are_counted_as_xla_counts_them_and_once_for_each_pass_of_a_loop():
    shapes = (3, 9, 9, 5), (4, 3, 3, 3)
    for form in (as_convolution, as_matrix_product):
        assert load(lambda x, k, form=form: form(x, k, 2), *shapes).flops == 2 * 27 * (4 * 16 * 5)
        gradient = jax.grad(lambda x, k, form=form: form(x, k, 2).sum(), (0, 1))
        assert load(gradient, *shapes).flops == pytest.approx(3 * 2 * 27 * (4 * 16 * 5))
    by_xla = jax.jit(jnp.matmul).lower(jnp.ones((7, 8)), jnp.ones((8, 8))).cost_analysis()

    def loop(x, w):
        return jax.lax.scan(lambda x, _: (x @ w, None), x, length=10)[0]

    assert load(jnp.matmul, (7, 8), (8, 8)) == (by_xla["flops"], by_xla["bytes accessed"])
    assert load(loop, (7, 8), (8, 8)).flops == 10 * by_xla["flops"]


def test_an_array_changed_in_place_does_not_count_as_moved():
    def fill(ring):
        return jax.lax.scan(lambda ring, i: (ring.at[i].set(1.0), None), ring, jnp.arange(5))[0]

    assert load(fill, (100_000,)).bytes == 5 * 2 * 4


def test_a_search_counts_its_network_at_the_root_and_at_every_simulation():
    assert time_search("gumbel", 4, 5, 1).load.flops == 4 * 6 * 2 * (84 * 64 + 64 * 64 + 64 * 8)


def test_the_tower_has_five_blocks_of_64_channels():
    convolutions = 42 * (9 * 2 * 64 + 5 * 2 * 9 * 64 * 64 + 64 * 4)
    assert time_tower(1, 2, 1).load.flops == 3 * 2 * (convolutions + 42 * 4 * 256 + 256 * 8)


def test_the_atari_sized_learner_has_the_network_of_mnih():
    job = convolving.atari_sized(256)
    assert (job.env.observation_space.shape, job.env.observation_space.dtype) == (
        (4, 84, 84, 1),
        "uint8",
    )
    weights = jax.eval_shape(lambda: job.agent.policy(job.agent.init(jax.random.key(0))).params)
    layers = ((8 * 8 * 4, 32), (4 * 4 * 32, 64), (3 * 3 * 64, 64), (7 * 7 * 64, 512), (512, 2))
    assert sum(x.size for x in jax.tree.leaves(weights)) == sum((i + 1) * o for i, o in layers)


def tiny_dqn(**settings):
    return lambda repeats: time_training("dqn", "cartpole", repeats, **TINY | settings)


def test_a_trainings_work_is_what_a_formula_gives():
    timing = tiny_dqn()(2)
    forward = 2 * (4 * 8 + 8 * 2)
    backward = forward + 2 * 8 * 2  # the first layer passes no gradient on
    samples = 1280 // 32 * 2 * 16
    assert timing.load.flops == 1280 * forward + samples * (2 * forward + backward)
    assert (timing.steps, len(timing.seconds), timing.sizes["updates_per_step"]) == (
        1280,
        2,
        1 / 16,
    )
    assert timing.peak_bytes > 320 * 41  # the replay


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    def stepping(copies):
        return lambda repeats: time_environment("cartpole", copies, 10, repeats)

    def rung(copies, cost):
        name = f"step/{copies}"
        return Workload(name, stepping(copies), curve="a", size=copies, cost=cost, series=HOSTILE)

    workloads = [
        *(rung(8, 1), rung(16, 1), rung(32, 1e9), rung(2**31 - 1, 1)),
        Workload("learns", tiny_dqn(), learned=5),
        Workload("fast and wrong", tiny_dqn(learning_rate=0), learned=400),
        Workload("diverges", tiny_dqn(learning_rate=1e30), learned=5),
    ]
    file = tmp_path_factory.mktemp("bench") / f"{HOSTILE}.json"
    written, called_back, write = [], [], files.write_text

    def write_text(path, text):
        write(path, text)
        if path == file and text:
            written.append(bench_file.read(file))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(suite, "workloads", lambda: workloads)
        patch.setattr(suite, "SCORED", ("step/8", "learns"))
        patch.setattr(rounds, "ROUNDS", 2)
        patch.setattr(rounds, "SHORTEST_REPEAT", 0.001)
        at_200_watts = power.Counter(lambda: 200 * time.perf_counter())
        patch.setattr(power, "find", lambda: power.Meter("a mock", [at_200_watts]))
        patch.setattr(files, "write_text", write_text)
        patch.setattr(
            limits, "measure", lambda: Limits(float32_flops=1e9, bfloat16_flops=1e9, bytes=1e9)
        )
        results = jaxrl.benchmark(
            out=file, profile=file.parent / "traces", callback=called_back.append, progress=False
        )
    assert called_back == results["workloads"]
    return file, results, written


def test_the_results_are_written_as_they_come(measured):
    file, results, written = measured
    assert [len(each.workloads) for each in written] == [1, 2, 3, 4, 5, 6, 7, 7, 7]
    assert [len(each.workloads[0].all_seconds) for each in written[-3:]] == [1, 2, 3]
    for stopped in written[:-1]:  # nothing in it can pass for a result
        assert (stopped.finished, stopped.score, stopped.workloads[0].status) == (
            *(False, None, "unsteady"),
        )
    assert json.loads(file.read_text()) == results
    assert results["finished"]
    assert results["versions"]["jax"] == jax.__version__
    assert jax.config.values["jax_enable_compilation_cache"]
    assert list(file.parent.glob("traces/learns/**/perfetto_trace.json.gz"))


def test_only_a_run_that_learned_has_a_score(measured):
    rows = measured[1]["workloads"]
    assert [row["status"].replace("unsteady", "ok") for row in rows] == [
        *("ok", "ok", "too slow here", "too large here", "ok", "did not learn", "did not learn")
    ]
    for row in rows:
        assert (row["steps_per_second"] is None) == (row["status"] not in ("ok", "unsteady"))
    learns = rows[4]
    assert learns["steps_per_second"] == 1280 / np.median(learns["all_seconds"])
    assert 0 < learns["matrix_share"] < learns["memory_share"]


def test_the_score_and_the_energy_follow_from_the_rows(measured):
    results = measured[1]
    first, second = (results["workloads"][i] for i in (0, 4))
    speeds = first["steps_per_second"], second["steps_per_second"]
    assert results["score"] == pytest.approx(np.sqrt(np.prod(speeds)) / 1000)
    ends = np.sqrt(np.multiply(first["interval"], second["interval"])) / 1000
    assert results["score_interval"] == pytest.approx(ends)
    assert results["power_source"] == "a mock"
    assert second["steps_per_joule"] == pytest.approx(speeds[1] / second["watts"])
    assert "steps/J" in bench_table.text(results, measured[0], None)


def test_a_report_sets_machines_side_by_side(measured, tmp_path):
    file = measured[0]
    faster = json.loads(file.read_text())
    row = faster["workloads"][0]
    row["steps_per_second"] *= 7
    row["interval"] = [7 * end for end in row["interval"]]
    del faster["workloads"][1:]
    other = tmp_path / "Faster.JSON"
    other.write_text(json.dumps(faster, indent=1), "utf-16", newline="\r\n")  # as PowerShell does
    page = jaxrl.report(file, other, out=tmp_path / "machines.html").read_text()
    assert ">7.00× (" in page
    assert "steps/J" in page
    assert "did not learn" in page
    assert "<script>" not in page
    assert jaxrl.report(file, out=tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-50], "damaged"),
        (lambda text: text.replace('"suite": ', '"suite": 1'), "Different versions"),
        (lambda text: text.replace('"suite"', '"other"'), "names no version"),
        (lambda text: text.replace('"spread": ', '"spread": -1'), "damaged"),
        (lambda text: text.replace('"score": ', '"score": 9999999'), "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: text + " " * 2**22, "over 4 MB"),
    ],
)
def test_a_bad_file_is_refused(measured, tmp_path, change, message):
    (bad := tmp_path / "bad.json").write_text(change(measured[0].read_text()))
    with pytest.raises(UsageError, match=message):
        jaxrl.report(measured[0], bad, out=tmp_path / "report.html")


def test_mistakes_are_refused_before_anything_runs(measured):
    with pytest.raises(UsageError, match=r"new \.json file"):
        jaxrl.benchmark(out=measured[0])
    with pytest.raises(UsageError, match="Cannot write"):
        jaxrl.benchmark(out=measured[0] / "inside a file.json")
    with pytest.raises(UsageError, match="No row"):
        jaxrl.benchmark(only="chess")
    with pytest.raises(UsageError, match="not on both"):
        jaxrl.report(measured[0], measured[0].parent, out="report.html")


def test_the_suite_covers_every_environment_under_distinct_names():
    names = [workload.name for workload in suite.workloads()]
    assert len(set(names)) == len(names)
    stepped = {name.split("/")[0].split()[1] for name in names if name.startswith("step")}
    assert stepped == set(ENVIRONMENTS)
    assert set(suite.SCORED) < {each.name for each in suite.workloads() if each.quick}


@pytest.mark.slow
def test_the_quick_suite_learns(tmp_path):
    """With the usual code generator: the simulators are slow under the one in conftest.py."""
    fewest_repeats = "from jaxrl.bench import rounds; rounds.ROW_SECONDS = 0"
    program = f"{fewest_repeats}; from jaxrl.cli.main import main; main()"
    done = finish(launch("-c", program, "bench", "--quick", "--json", cwd=tmp_path, XLA_FLAGS=""))
    assert done.returncode == 0, done.stderr
    assert "This machine is at" in done.stderr
    results = json.loads(done.stdout)
    assert {row["status"] for row in results["workloads"]} <= {"ok", "unsteady"}
    assert results["score"]
    assert results == json.loads((tmp_path / "runs/bench-1/bench-1.json").read_text())


def test_the_suites_version_changes_with_its_work():
    """If this fails, a preset or a row has changed: raise VERSION, and record the new digest."""
    work = [suite.SCORED]
    for workload in (each for each in suite.workloads() if each.curve != "devices"):
        call = workload.measure
        work.append((workload.name, call.args))
        if call.func is convolving.time_atari_sized:
            work.append(convolving.settings_for(*call.args))
        if call.func is time_training:
            settings = dict(call.keywords, preset_scale=1)
            config = configure(*call.args, settings, preset=settings.pop("preset", "default"))
            values = config.run.values() | config.unbound_agent.values()
            work += [values[name] for name in learning.SIZES if name in values]
    assert (suite.VERSION, zlib.crc32(repr(work).encode())) == (2, 2427839070)


def test_a_pass_in_place_holds_its_array_once():
    def timed(in_place):
        sizes = {"parts": 1, "steps": 0, "repeats": 2, "sizes": {}, "in_place": in_place}
        return timing.time_divided(lambda x: x + 1, (), lambda: jnp.zeros(1000), **sizes)

    assert (timed(False).peak_bytes, timed(True).peak_bytes) == (8000, 4000)
    assert timed(True).sample()[0] == 1


def test_a_short_program_is_called_until_its_repeat_is_long_enough(monkeypatch):
    """On a clock that each call moves by a millisecond."""
    calls = []

    def tick(x):
        jax.debug.callback(lambda: calls.append(1))
        return x + 1

    def clock():
        jax.effects_barrier()
        return len(calls) / 1024

    monkeypatch.setattr(timing, "time", types.SimpleNamespace(perf_counter=clock))
    timed = timing.time_program(tick, lambda: [jnp.zeros(())], steps=1, repeats=1, sizes={})
    assert timed.repeat(100 / 1024).seconds == 1 / 1024
    assert len(calls) == 2 + 100


@pytest.mark.cpu
def test_a_program_that_would_exhaust_the_host_is_not_run(monkeypatch):
    monkeypatch.setattr(devices, "free_memory", lambda: 7999)
    with pytest.raises(devices.OutOfMemory):
        timing.time_program(jnp.sin, lambda: [jnp.zeros(1000)], steps=1, repeats=1, sizes={})

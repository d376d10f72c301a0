"""Compiled for an H100 without one: what an iteration launches, and whether a wave fits."""

import pytest

from benchmarks import launches
from jaxrl.bench import census
from jaxrl.config.configuring import configure
from jaxrl.config.population import Population
from jaxrl.engine import devices, footprint, layout, offline
from jaxrl.storage.folder import Folder
from jaxrl.training.plan import plan

CASES = launches.cases()

PROGRAM = """
HloModule program

%fused_lookup (table: f32[1000,4], rows: s32[2,1]) -> f32[2,4] {
  %table = f32[1000,4] parameter(0)
  %rows = s32[2,1] parameter(1)
  ROOT %found = f32[2,4] gather(%table, %rows), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,4}
}

%test (x: f32[2,4]) -> pred[] {
  %x = f32[2,4] parameter(0)
  ROOT %again = pred[] constant(true)
}

%inner (x: f32[2,4]) -> f32[2,4] {
  %x = f32[2,4] parameter(0)
  %left = f32[2,4] negate(%x)
  %right = f32[2,4] abs(%x)
  ROOT %sum = f32[2,4] add(%left, %right)
}

%once (x: f32[2,4]) -> f32[2,4] {
  %x = f32[2,4] parameter(0)
  ROOT %twice = f32[2,4] add(%x, %x)
}

%iteration (x: f32[2,4]) -> f32[2,4] {
  %x = f32[2,4] parameter(0)
  %stored = f32[1000,4] constant({...})
  %chosen = s32[2,1] constant({{1},{2}})
  %sampled = f32[2,4] fusion(%stored, %chosen), kind=kLoop, calls=%fused_lookup
  %counted = f32[2,4] while(%sampled), condition=%test, body=%inner, backend_config={"known_trip_count":{"n":"5"}}
  ROOT %uncounted = f32[2,4] while(%counted), condition=%test, body=%once
}

ENTRY %main (x: f32[2,4]) -> f32[2,4] {
  %x = f32[2,4] parameter(0)
  %before = f32[2,4] negate(%x)
  ROOT %loop = f32[2,4] while(%before), condition=%test, body=%iteration
}
"""  # noqa: E501


def test_a_census_by_hand():
    counted = census.of_text(PROGRAM)
    assert counted[:4] == (1 + 5 * 3 + 1, 1 + 5 * 2 + 1, 1, 5 * 24 + 8)
    assert counted.bytes == pytest.approx(72 + 5 * 7 * 32 + 3 * 32, abs=64)  # not the whole table
    assert census.of_text(PROGRAM, block=5)[:3] == (3, 2, 0)


def test_every_preset_has_a_budget():
    assert list(launches.BUDGETS) == list(CASES)


@pytest.mark.offline_gpu
@pytest.mark.parametrize("name", CASES)
def test_an_iteration_keeps_to_its_budget(name):
    program = launches.learning_program(CASES[name])
    counted, budget = launches.count(program)._asdict(), launches.BUDGETS[name]
    slack = {"flops": 1.2, "bytes": 1.2}
    assert {k: x for k, x in counted.items() if x > budget[k] * slack.get(k, 1)} == {}
    assert counted["launches"] > 0.8 * budget["launches"], "Lower the budget."

    state = footprint.bytes_of(program.state_shapes)
    if CASES[name].algorithm in ("dqn", "ddpg", "td3", "sac"):
        working = program.executable("learn").memory_analysis().temp_size_in_bytes
        assert working < state / 2, "Replay has been copied."


def planned(folder, algorithm, environment, **settings):
    population = Population(configure(algorithm, environment, settings))
    tasks = plan(population, Folder(folder), [])
    assert sum(len(task.members) for task in tasks) == settings.get("seeds", 1)
    return tasks[0].layout.width, tasks[0].program(population).needed_bytes()


@pytest.mark.offline_gpu
def test_a_large_population_is_planned_in_waves_that_fit(tmp_path):
    with offline.compiling_for(offline.H100):
        _, needed = planned(tmp_path, "dqn", "cartpole", seeds=10_000)
        assert devices.free_memory() / 3 < needed <= layout.usable_memory()


@pytest.mark.offline_gpu
def test_a_wave_shrinks_or_is_refused_where_the_estimate_was_too_low(tmp_path, monkeypatch):
    measure = footprint.measure
    monkeypatch.setattr(footprint, "measure", lambda *x: measure(*x)._replace(working_bytes=1))
    settings = {"hidden": [256, 256], "layer_norm": False, "batch_size": 8192, "updates": 1}
    settings |= {"rollout_steps": 1, "n_step": 1, "replay_capacity": 200_000}
    with offline.compiling_for(offline.H100._replace(memory=2 * 10**9)):
        width, needed = planned(tmp_path, "dqn", "cartpole", seeds=64, **settings)
        assert 1 < width < 64
        assert needed <= layout.usable_memory()
    small = offline.H100._replace(memory=3 * 10**7)
    with offline.compiling_for(small), pytest.raises(devices.OutOfMemory, match="does not fit"):
        planned(tmp_path, "dqn", "cartpole", **settings)
    assert not any(tmp_path.iterdir())

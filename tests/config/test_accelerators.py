"""What is meant for a GPU or TPU, as far as any device can show it."""

import jax
import numpy as np
import pytest

import jaxrl
import jaxrl_envs
from helpers import TINY, assert_same, products, tiny
from jaxrl import UsageError
from jaxrl.agents import ALGORITHMS
from jaxrl.config import presets
from jaxrl.config.configuring import configure
from jaxrl.config.population import Population
from jaxrl.engine import devices, footprint, program
from jaxrl.engine.layout import Layout
from jaxrl.engine.member import Chunk
from jaxrl.training.timetable import Timetable


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(jax, "device_count", lambda: 2)


def sizes(config):
    return config.agent.num_envs, config.agent.batch_size, config.run.total_steps


@pytest.mark.parametrize(
    ("settings", "times"),
    [
        ({}, 16),
        ({"seeds": 2}, 16),
        ({"seeds": 8}, 4),
        ({"shards": 0}, 32),
        ({"seeds": 2048}, 1),
        ({"fused": True}, 1),
        ({"preset_scale": 1}, 1),
        ({"preset_scale": 3}, 3),
    ],
)
def test_a_preset_grows_to_fill_an_accelerator(accelerator, settings, times):
    config = configure("dqn", "cartpole", settings)
    assert sizes(config) == (1024 * times, 128 * times, 409_600 * times)
    assert Timetable(config.run, config.agent).end == 50


def test_sizes_that_were_chosen_stay(accelerator, tmp_path):
    assert sizes(configure("dqn", "cartpole", {"total_steps": 10**6})) == (1024, 128, 10**6)
    assert sizes(configure("dqn", "cartpole", {"num_envs": 8, "preset_scale": 2})) == (
        8,
        256,
        819_200,
    )
    assert configure("ddpg", "pendulum", {}, preset="paper").agent.num_envs == 1
    scaled = configure("dqn", "cartpole", {})
    (file := tmp_path / "config.toml").write_text(scaled.as_toml(), "utf-8")
    assert sizes(configure("dqn", "cartpole", {}, file=file)) == sizes(scaled)
    with pytest.raises(UsageError, match="scale"):
        configure("dqn", "cartpole", {"preset_scale": 0.5})


@pytest.mark.parametrize("count", [64, 4096, 2**20])
def test_a_preset_grows_no_further_than_its_settings_allow(accelerator, monkeypatch, count):
    monkeypatch.setattr(jax, "device_count", lambda: count)
    agent = configure("dqn", "cartpole", {"shards": 0}).agent
    assert agent.replay_capacity == 409_600 * min(16 * count, 2048)  # of at most 2³⁰
    with pytest.raises(UsageError, match=r"preset_scale = 4096 is too large.*replay_capacity"):
        configure("dqn", "cartpole", {"preset_scale": 4096})


@pytest.mark.cpu
def test_on_a_cpu_a_preset_stays_as_it_is():
    assert sizes(configure("dqn", "cartpole", {})) == (1024, 128, 409_600)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_preset_can_be_scaled(accelerator, algorithm):
    for environment, named in presets.tables(algorithm).items():
        for name in named if environment in jaxrl_envs.ENVIRONMENTS else ():
            small, large = (
                configure(algorithm, environment, {"preset_scale": scale}, preset=name)
                for scale in (1, 0)
            )
            ends = [Timetable(each.run, each.agent).end for each in (small, large)]
            assert ends[0] == ends[1]


@pytest.mark.cpu
def test_blocks_of_iterations_change_no_result(monkeypatch):
    member = Population(configure("dqn", "cartpole", TINY)).member(0)

    def trained(block):
        monkeypatch.setattr(program, "_block", lambda agent: block)
        compiled = program.Program(member.signature(), Layout(1, 1, 1, 1), 4)
        compiled.compile(["init", "learn"])
        placed = compiled.place([member.as_arrays()])
        state, _ = compiled.advance(placed, compiled.init(placed), Chunk(0, 3, 40, True))
        return jax.device_get(compiled.advance(placed, state, Chunk(3, 40, 40, False)))

    assert_same(trained(16), trained(1))


def test_a_deterministic_run_repeats():
    first, second = (tiny(deterministic_gpu=True).policy().parameters for _ in range(2))
    assert_same(first, second)
    assert devices.compiler_options(False, deterministic=True)["xla_gpu_deterministic_ops"]


def product_types(jaxpr):
    return ({operand.aval.dtype.name for operand in each.invars} for each in products(jaxpr))


@pytest.mark.parametrize(
    ("algorithm", "environment", "preset"),
    [
        ("ddpg", "pendulum", "pixels"),
        ("alphazero", "tic_tac_toe", "none"),
        ("vae", "lane", "default"),
    ],
)
def test_bfloat16_reaches_the_gradients_but_not_the_state(algorithm, environment, preset):
    settings = {"bfloat16": True, "optimizer": "adam"}
    member = Population(configure(algorithm, environment, settings, preset=preset)).member(0)
    needs = footprint.measure(member.signature(), 4)
    types = list(product_types(needs.iteration))
    assert all(len(each) == 1 for each in types)
    assert types.count({"bfloat16"}) > types.count({"float32"}) > 0
    assert "bfloat16" not in {leaf.dtype.name for leaf in jax.tree.leaves(needs.state)}


@pytest.mark.slow
def test_bfloat16_solves_cartpole_and_exports_in_float32(tmp_path):
    run = jaxrl.train("dqn", "cartpole", bfloat16=True, preset_scale=1, progress=False)
    assert run.returns[0] >= 475
    exported = jax.export.deserialize(
        bytearray(jaxrl.export(run, tmp_path / "policy", "stablehlo").read_bytes())
    )
    assert "bf16" not in exported.mlir_module()
    seen = np.random.default_rng(0).normal(0, 0.1, (500, 4)).astype(np.float32)
    assert np.array_equal(exported.call(seen), run.policy().act(seen))
    with pytest.raises(UsageError, match="built-in networks"):
        tiny(bfloat16=True, network=lambda outputs: None)

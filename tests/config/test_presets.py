"""How a preset grows on a GPU or TPU, as far as any device can show it."""

import jax
import pytest

import jaxrl_envs
from jaxrl import UsageError
from jaxrl.agents import ALGORITHMS
from jaxrl.config import presets
from jaxrl.config.configuring import configure
from jaxrl.engine import devices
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


def test_a_general_preset_builds_on_the_one_that_suits_the_task():
    given = {"env": {"cars": 11}}
    plain, rainbow = (presets.get("dqn", "deeptraffic", x, given) for x in ("default", "rainbow"))
    assert (rainbow["env"], rainbow["gamma"], rainbow["atoms"]) == (plain["env"], 0.88, 51)

import tomllib

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.agents import ALGORITHMS
from jaxrl.agents.dqn import DQN
from jaxrl.config import presets, toml
from jaxrl.config.configuring import configure


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[64,64]", [64, 64]),
        ("false", False),
        ("1e6", 1e6),
        ("adam", "adam"),
        ('"1"', "1"),
        ("+1#.S", "+1#.S"),
        ("a=b", "a=b"),
        ("1,2", "1,2"),
        ("", ""),
    ],
)
def test_values_on_the_command_line(text, value):
    assert toml.assignments([f"key={text}", f"env.key={text}"]) == {
        "key": value,
        "env": {"key": value},
    }


def test_settings_beat_the_file_which_beats_the_preset(tmp_path):
    file = tmp_path / "settings.toml"
    file.write_text("updates = 3\nbatch_size = 5\n[env]\ngravity = 1\nforce = 2")
    config = configure(
        "dqn", "cartpole", {"updates": np.int64(7), "env.force": 4, "total_steps": 1e6}, file=file
    )
    assert (config.agent.updates, config.agent.batch_size, config.agent.num_envs) == (7, 5, 1024)
    assert (config.env.unwrapped.gravity, config.env.unwrapped.force) == (1, 4)
    assert config.run.total_steps == 1_000_000


def test_settings_survive_repeated_saving(tmp_path):
    settings = {
        "gamma": 0.1 + 0.2,
        "hidden": [],
        "env.map": "S.+\n#.-",
        "init_from": '/C:\\a "b"\n#',
    }
    config, file = configure("dqn", "gridworld", settings), tmp_path / "config.toml"
    for _ in range(3):
        file.write_text(config.as_toml(), "utf-8")
        again = configure("dqn", "gridworld", {}, preset="none", file=file)
        assert (again.agent.values(), again.env.unwrapped.values(), again.run.values()) == (
            config.agent.values(),
            config.env.unwrapped.values(),
            config.run.values(),
        )
        config = again


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_preset_is_valid_and_every_setting_has_help(algorithm):
    for environment, names in presets.tables(algorithm).items():
        for name in names if ":" not in environment else ():  # the adapters' tests load those
            suited = environment.replace("any", "cartpole" if algorithm == "dqn" else "pendulum")
            config = configure(algorithm, suited, {}, preset=name)
            config.agent.check(config.env)
            text = config.as_toml()
            assert set(config.agent.names()) < set(tomllib.loads(text))
            assert all(" # " in line for line in text.splitlines()[2:] if " = " in line)


def test_a_file_as_people_save_it(tmp_path):
    file = tmp_path / "settings.toml"
    file.write_bytes(
        b'\xef\xbb\xbfAlgorithm = "DQN"\r\n\r\nDueling = True\r\n'
        b'LOSS = "Huber"\r\n[Env]\r\nGravity = 1\r\n'
    )
    config = configure("DQN", "CartPole", {}, file=file)
    assert (config.agent.dueling, config.agent.loss, config.env.unwrapped.gravity) == (
        True,
        "huber",
        1,
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"gamma = \n", "line 1"),
        ("gamma = 1".encode("utf-16"), "not UTF-8"),
        (b"gamma = 1\nGamma = 0", "set twice"),
        (b"x = " + b"[" * 100_000, "nested too deeply"),
        (b"#" * 2_000_000, "larger than the limit"),
        (b'algorithm = "q_learning"', "dqn was asked for"),
        (b"env = 3", "env holds parameters"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    (tmp_path / "settings.toml").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        configure("dqn", "cartpole", {}, file=tmp_path / "settings.toml")


@pytest.mark.parametrize(
    ("algorithm", "environment", "settings", "message"),
    [
        ("dqm", "cartpole", {}, "Did you mean 'dqn'"),
        ("dqn", "cartpole", {"learnig_rate": 1}, "Did you mean 'learning_rate'"),
        ("dqn", "cartpole", {"total_step": 1}, "Did you mean 'total_steps'"),
        ("dqn", "cartpole", {"gravity": 1}, "Did you mean 'env.gravity'"),
        ("dqn", "cartpole", {"preset": "defualt"}, "Did you mean 'default'"),
        ("dqn", "cartpole", {"gamma": 1.5}, "gamma = 1.5: input should be less than or equal to 1"),
        ("dqn", "cartpole", {"gamma": float("nan")}, "gamma = nan"),
        ("dqn", "cartpole", {"num_envs": 1.5}, "num_envs = 1.5"),
        ("dqn", "cartpole", {"num_envs": True}, "num_envs = True"),
        ("dqn", "cartpole", {"hidden": 64}, "should be a list"),
        ("dqn", "cartpole", {"hidden": [64, 0]}, "hidden"),
        ("dqn", "cartpole", {"optimizer": "adan"}, "'muon', 'rmsprop' or 'sgd'"),
        ("dqn", "cartpole", {"network": "mpl"}, "network = 'mpl'"),
        ("dqn", "cartpole", {"seed": -1}, "seed = -1"),
        ("dqn", "cartpole", {"seed": 2**32 - 1, "seeds": 2}, "past the largest"),
        ("dqn", "cartpole", {"warmup_steps": 1e7}, "nothing would be learned"),
        ("dqn", "cartpole", {"total_steps": 1e18}, "iterations; the limit"),
        ("dqn", "cartpole", {"replay_capacity": 1e12}, "replay_capacity"),
        ("dqn", "cartpole", {"replay_capacity": 1e9, "frame_stack": 500}, "does not fit in memory"),
        ("dqn", "cartpole", {"hidden": [1e6, 1e6]}, "does not fit in memory"),
        ("dqn", "cartpole", {"batch_size": 1e9, "updates": 100}, "fit|limit"),
        ("dqn", "cartpole", {"num_envs": 2e9, "rollout_steps": 1000}, "fit|limit"),
        (
            "dqn",
            "cartpole",
            {"replay_capacity": 1e7, "seeds": 1e5, "checkpoints": "keep"},
            "too large",
        ),
        ("dqn", "cartpole", {"init_from": "nowhere"}, "nowhere is not a run"),
        ("dqn", "gridworld", {"env.step_reward": 0.1}, "never finishes"),
        ("dqn", "probes:Steering", {}, "needs discrete actions"),
        ("dqn", "probes:Nim", {}, "game between opponents"),
        ("ddpg", "cartpole", {}, "needs continuous actions"),
        ("ddpg", "pendulum", {"policy_delay": 3}, "no multiple of policy_delay"),
        ("sac", "cartpole", {}, "needs continuous actions"),
        ("sac", "pendulum", {"target_entropy": 0.7}, "target_entropy = 0.7"),
        ("td3", "pendulum", {"updates": 3}, "no multiple of policy_delay"),
        ("ddpg", "pendulum", {"conv": [[8, 3, 1]]}, "conv needs images"),
        ("ddpg", "pendulum", {"preset": "pixels", "conv": [[8, 33, 1]]}, "kernel of 33"),
        ("q_learning", "cartpole", {}, "needs discrete observations"),
        ("probes:Constant", "cartpole", {}, "not a jaxrl.Agent"),
    ],
)
def test_mistakes_are_refused_before_anything_is_compiled_or_written(
    tmp_path, monkeypatch, algorithm, environment, settings, message
):
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("it compiled"))
    with pytest.raises(UsageError, match=message):
        jaxrl.train(algorithm, environment, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_an_agent_cannot_hide_a_setting_of_the_run():
    class Seeded(DQN):
        seed: int = 3

    with pytest.raises(UsageError, match="declares seed"):
        jaxrl.train(Seeded, "cartpole")

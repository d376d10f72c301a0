"""Users' own code, which a run's files name but never import unasked."""

import sys

import numpy as np
import pytest

import jaxrl
import jaxrl_envs
import probes
from helpers import tiny
from jaxrl import UsageError
from jaxrl.agents.dqn import DQN


def test_objects_serve_as_well_as_names(tmp_path):
    agent = DQN(network=probes.linear, num_envs=4, updates=1, batch_size=4, replay_capacity=64)
    run = jaxrl.train(
        agent, jaxrl_envs.make("cartpole", gravity=3), total_steps=64, out=tmp_path, progress=False
    )
    assert (run.config["environment"], run.config["env"]["gravity"]) == ("cartpole", 3)
    assert (run.config["network"], run.config["num_envs"]) == ("probes:linear", 4)
    assert set(jaxrl.load(tmp_path, trust=[probes.linear]).parameters.params.head) == {
        "kernel",
        "bias",
    }


def test_code_that_a_file_names_is_not_imported_unasked(tmp_path, monkeypatch):
    folder = tiny(out=tmp_path / "run").path
    (tmp_path / "stranger.py").write_text("from jaxrl_envs.cartpole import CartPole")
    monkeypatch.syspath_prepend(tmp_path)
    config = folder / "config.toml"
    original = config.read_text()

    for before, after in [('"mlp"', '"stranger:network"'), ('"dqn"', '"stranger:Agent"')]:
        config.write_text(original.replace(before, after))
        with pytest.raises(UsageError, match="--trust stranger:"):
            jaxrl.load(folder)
        with pytest.raises(UsageError, match="stranger:"):
            jaxrl.train("dqn", "cartpole", config=config)

    config.write_text(original.replace('"cartpole"', '"stranger:CartPole"'))
    assert jaxrl.load(folder).act(np.zeros((2, 4))).shape == (2,)
    for opening in (jaxrl.evaluate, jaxrl.resume):
        with pytest.raises(UsageError, match="--trust stranger:CartPole"):
            opening(folder)
    assert "stranger" not in sys.modules
    assert jaxrl.evaluate(folder, episodes=64, trust=["stranger:CartPole"])["return_mean"] > 0

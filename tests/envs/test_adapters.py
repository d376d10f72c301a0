import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
import jaxrl_envs
from helpers import TINY
from jaxrl import UsageError
from jaxrl.config import presets
from jaxrl.config.configuring import configure
from jaxrl.config.population import Population
from jaxrl.storage.folder import Folder
from jaxrl.training.plan import plan
from jaxrl_envs import Batch, Discrete

pytestmark = pytest.mark.extra


def play(env, steps, action):
    keys = jax.random.split(jaxrl_envs.key(1), steps)
    envs = jax.jit(lambda: Batch.reset(env, jaxrl_envs.key(0), 2))()
    return jax.device_get(
        jax.lax.scan(lambda e, key: e.step(key, jnp.array([action] * 2)), envs, keys)[1]
    )


def test_gymnax_keeps_the_last_observation_and_tells_the_endings_apart():
    import gymnax

    steps = play(jaxrl_envs.make("gymnax:CartPole-v1", gravity=5), 40, 1)
    theirs, params = gymnax.make("CartPole-v1")
    state_of = type(theirs.reset(jax.random.key(0), params)[1])
    for at in np.ndindex(40, 2):
        state = state_of(
            time=0,
            **dict(zip(("x", "x_dot", "theta", "theta_dot"), steps.observation[at], strict=True)),
        )
        *_, terminated, _, info = theirs.step(
            jax.random.key(0), state, 1, params.replace(gravity=5.0)
        )
        np.testing.assert_allclose(steps.next_observation[at], info["final_observation"], atol=1e-5)
        assert steps.terminated[at] == terminated
    assert (steps.terminated.any(), steps.truncated.any()) == (True, False)

    steps = play(jaxrl_envs.make("gymnax:CartPole-v1", max_steps=3), 12, 1)
    assert (steps.terminated.sum(), steps.truncated.sum()) == (0, 8)
    assert len(np.unique(steps.observation[::3, :, 0])) == 8


def test_replay_holds_each_of_gymnaxs_frames_once():
    agent = configure("dqn", "gymnax:Breakout-MinAtar", {"replay_capacity": 102_400}).agent
    assert len(jax.eval_shape(agent.buffer.storage.empty)["frames"]) < 1.02 * 102_400


def test_brax_does_too_and_starts_every_episode_afresh():
    env = jaxrl_envs.make("brax:inverted_pendulum", backend="spring", max_steps=20)
    steps = play(env, 30, [1.0])
    done = steps.terminated
    assert (np.abs(steps.next_observation[done][:, 1]) > 0.2).all()
    starts = steps.observation[1:][done[:-1]]
    assert len(np.unique(starts[:, 0])) == len(starts) > 4
    assert np.abs(starts).max() < 0.02
    steps = play(jaxrl_envs.TimeLimit(env.unwrapped, max_steps=2), 4, [0.0])
    assert (steps.terminated.sum(), steps.truncated.sum()) == (0, 4)
    assert env.render(jax.device_get(jax.jit(env.reset)(jaxrl_envs.key(0)))).std() > 0


def test_every_gymnax_environment_can_be_trained_or_says_why_not(tmp_path):
    """Tracing the training step shows that it fits."""
    import gymnax

    for name in gymnax.registered_envs:
        if name == "MNISTBandit-bsuite":
            with pytest.raises(UsageError, match="downloads MNIST"):
                jaxrl_envs.make(f"gymnax:{name}")
            continue
        discrete = isinstance(jaxrl_envs.make(f"gymnax:{name}").action_space, Discrete)
        config = configure("dqn" if discrete else "ddpg", f"gymnax:{name}", TINY)
        assert plan(Population(config), Folder(tmp_path), [])
        assert "max_steps" in config.as_toml()


@pytest.mark.parametrize(
    "name", ["gymnax:Breakout-MinAtar", "gymnax:Pendulum-v1", "gymnax:FrozenLake-misc"]
)
def test_gymnax_conforms(name):
    assert "drawing" in jaxrl_envs.check(name)


@pytest.mark.slow
def test_a_run_opens_without_any_trust(tmp_path):
    jaxrl.train("dqn", "gymnax:breakout-minatar", out=tmp_path, progress=False, **TINY)
    assert jaxrl.resume(tmp_path, total_steps=1400, progress=False).summary["finished"]
    assert jaxrl.render(tmp_path, tmp_path / "a.gif").stat().st_size


@pytest.mark.slow
def test_ddpg_trains_in_brax():
    settings = TINY | {"env.backend": "spring", "env.max_steps": 10}
    assert jaxrl.train("ddpg", "brax:inverted_pendulum", progress=False, **settings).returns[0] >= 1


def test_their_presets_are_valid():
    for algorithm in ("dqn", "ddpg"):
        for name in (name for name in presets.tables(algorithm) if ":" in name):
            name = name.replace("*", "breakout")
            config = configure(algorithm, name, {})
            assert (
                config.run.total_steps == presets.get(algorithm, name, "default", {})["total_steps"]
            )
            assert config.agent.action_space == config.env.action_space


def test_a_gymnax_option_changes_the_default_time_limit():
    assert jaxrl_envs.make("gymnax:DeepSea-bsuite", size=16).max_steps == 16
    assert jaxrl_envs.make("gymnax:DeepSea-bsuite", size=16, max_steps=5).max_steps == 5


def test_mistakes(monkeypatch):
    with pytest.raises(UsageError, match="cannot be made with"):
        jaxrl_envs.make("gymnax:FrozenLake-misc", map_name="9x9")
    with pytest.raises(UsageError, match="Did you mean 'Acrobot-v1'"):
        jaxrl_envs.make("gymnax:Acrobot")
    with pytest.raises(UsageError, match="Did you mean 'halfcheetah'"):
        jaxrl_envs.make("brax:half_cheetah")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r'pip install ".\[brax\]"'):
        jaxrl_envs.make("brax:ant")

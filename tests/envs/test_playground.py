import pickle

import jax
import numpy as np
import pytest

import jaxrl_envs
from helpers import assert_close
from jaxrl import UsageError
from jaxrl_envs import Batch, make

pytestmark = [pytest.mark.extra, pytest.mark.slow]
KEY = jaxrl_envs.key(0)


@pytest.fixture(scope="module")
def playground():
    return pytest.importorskip("mujoco_playground")


def test_steps_are_playgrounds_and_every_episode_starts_afresh(playground):
    env = make("playground:pendulumswingup", max_steps=2)
    theirs = playground.registry.load("PendulumSwingup", config_overrides={"impl": "jax"})

    def move(envs, key):
        action = env.action_space.sample(key, (2,))
        raw = jax.vmap(theirs.step)(envs.state.env_state.inner.inner, action)
        envs, ours = envs.step(key, action)
        return envs, (ours, raw.obs, raw.reward)

    keys = jax.random.split(KEY, 6)
    envs, (ours, *raw) = jax.jit(lambda: jax.lax.scan(move, Batch.reset(env, KEY, 2), keys))()
    assert_close([ours.next_observation, ours.reward], raw)
    assert (ours.terminated.sum(), ours.truncated.sum()) == (0, 6)
    assert len(np.unique(ours.observation[::2, :, 0])) == 6
    states = jax.device_get(envs.state.env_state)
    first, second = (env.render(jax.tree.map(lambda x, i=i: x[i], states)) for i in range(2))
    assert (first != second).any()


def test_an_object_in_its_wrappers_for_training(playground):
    def loaded():
        env = playground.registry.load("PointMass", config_overrides={"impl": "jax"})
        return playground.wrapper.wrap_for_brax_training(env, episode_length=30)

    env = make(loaded())
    assert (env.max_steps, jax.eval_shape(env.reset, KEY).inner.observation.shape) == (30, (4,))
    assert env == make(loaded())
    assert pickle.loads(pickle.dumps(env)).unwrapped.fingerprint == env.unwrapped.fingerprint


def test_no_clone_begins(playground, monkeypatch, tmp_path):
    from jaxrl_envs.adapters import playground as adapter

    monkeypatch.setattr(adapter, "MENAGERIE_PATH", tmp_path / "absent")
    monkeypatch.setattr(playground.registry, "load", None)
    for name in (*playground.locomotion.ALL_ENVS, *playground.manipulation.ALL_ENVS):
        with pytest.raises(UsageError, match="Menagerie, which Playground would download"):
            make(f"playground:{name}")

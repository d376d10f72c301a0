import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
import jaxrl_envs
from helpers import assert_close, tiny
from jaxrl import UsageError
from jaxrl_envs import Batch, MultiDiscrete, make, numbering
from jaxrl_envs.spaces import as_plain

pytestmark = pytest.mark.extra
KEY = jaxrl_envs.key(0)


@pytest.fixture(scope="module")
def jumanji():
    return pytest.importorskip("jumanji")


def beside_theirs(env, theirs, steps, choose):
    """Our steps through a `Batch`, and Jumanji's own from the same states."""

    def move(envs, key):
        state = envs.state.env_state.inner.inner
        action = choose(key, envs)
        envs, ours = envs.step(key, action)
        return envs, (ours, jax.vmap(theirs.step)(state, action)[1])

    keys = jax.random.split(KEY, steps)
    return jax.jit(lambda: jax.lax.scan(move, Batch.reset(env, KEY, 8), keys)[1])()


def legally(key, envs):
    numbers = jax.random.categorical(key, jnp.where(envs.legal_actions, 0, -jnp.inf))
    return numbering.value_of(envs.env.action_space, numbers)


def test_steps_are_jumanjis_but_for_the_time_limit(jumanji):
    env = make("jumanji:snake-v1", num_rows=3, num_cols=3, max_steps=3)
    theirs = jumanji.make("Snake-v1", num_rows=3, num_cols=3, time_limit=3)
    ours, raw = beside_theirs(env, theirs, 24, lambda key, _: env.action_space.sample(key, (8,)))
    assert_close(ours.next_observation, as_plain(raw.observation))
    assert_close(ours.reward, raw.reward)
    assert (ours.next_legal == raw.observation.action_mask)[~ours.terminated].all()
    assert ((ours.terminated | ours.truncated) == raw.last()).all()

    was_legal = np.take_along_axis(ours.observation["action_mask"], ours.action[..., None], -1)
    is_late = ours.next_observation["step_count"] == 3
    assert (ours.terminated == ~was_legal[..., 0]).all()
    assert (ours.truncated.any(), (ours.terminated & is_late).any()) == (True, True)
    assert (raw.discount[ours.truncated] == 0).all()


def test_a_mask_covers_joint_actions_or_has_a_row_for_each_agent(jumanji):
    for name, sizes in (("Minesweeper-v0", [10, 10]), ("MultiCVRP-v0", [21, 21])):
        env = make(f"jumanji:{name}")
        assert env.action_space == MultiDiscrete(sizes)
        state = jax.eval_shape(env.reset, KEY)
        mask = np.random.default_rng(0).random(state.inner.observation["action_mask"].shape) < 0.5
        state.inner.observation["action_mask"] = mask
        joint = mask if name == "Minesweeper-v0" else np.outer(*mask)
        assert (env.legal_actions(state) == joint.ravel()).all()
        state.inner.observation["action_mask"] = np.zeros_like(mask)
        assert env.legal_actions(state).all()  # where nothing is legal, anything passes the turn


def test_what_is_refused_and_no_download_begins(jumanji, monkeypatch):
    with pytest.raises(UsageError, match="10 agents have 16,679,880,978,201 joint actions"):
        make("jumanji:JobShop-v0")
    monkeypatch.setattr(jumanji, "make", None)
    with pytest.raises(UsageError, match="downloads its levels"):
        make("jumanji:sokoban-v0")
    with pytest.raises(UsageError, match="Did you mean 'Snake-v1'"):
        make("jumanji:Snake")


def test_an_object_loses_its_wrappers_for_training(jumanji):
    from jumanji.wrappers import MultiToSingleWrapper, VmapAutoResetWrapper

    snake = jumanji.environments.Snake(3, 3, time_limit=7)
    env = make(VmapAutoResetWrapper(snake))
    assert (env.max_steps, env.observation_space["grid"].shape) == (7, (3, 3, 5))
    assert env.unwrapped.fingerprint == make(snake).unwrapped.fingerprint
    with pytest.raises(UsageError, match="cannot be taken off"):
        make(MultiToSingleWrapper(VmapAutoResetWrapper(snake)))


@pytest.mark.slow
def test_a_teams_rewards_add_up_and_its_own_truncation_is_kept(jumanji):
    env = make("jumanji:LevelBasedForaging-v0", max_steps=4, penalty=1.0)
    theirs = jumanji.make("LevelBasedForaging-v0", time_limit=4, penalty=1.0)
    ours, raw = beside_theirs(env, theirs, 32, legally)
    assert_close(ours.reward, raw.reward.sum(axis=-1))
    assert ours.reward.any()
    assert (ours.truncated == raw.last()).all()


@pytest.mark.slow
def test_a_run_has_measures_resumes_and_is_drawn_without_a_window(jumanji, tmp_path):
    from matplotlib import pyplot

    settings = {"env.board_size": 2, "checkpoints": "keep"}
    tiny("jumanji:Game2048-v1", out=tmp_path, **settings)
    run = jaxrl.resume(tmp_path, total_steps=1600, progress=False)
    assert 4 <= run.metrics["eval_highest_tile"][-1] <= 32
    before = pyplot.get_fignums()
    assert jaxrl.render(tmp_path, tmp_path / "a.gif", steps=2).stat().st_size > 1000
    assert pyplot.get_fignums() == before

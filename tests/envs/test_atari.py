import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import jaxrl_envs
from helpers import assert_same
from jaxrl import UsageError
from jaxrl.config.configuring import configure
from jaxrl.engine.footprint import bytes_of
from jaxrl_envs import Batch, host, make

pytestmark = pytest.mark.extra

STEPS = 700
ACTIONS = np.random.default_rng(0).integers(6, size=(STEPS, 1), dtype=np.int32)


@jax.jit
def _play(env):
    key = jaxrl_envs.key(0)

    def step(envs, action):
        envs, taken = envs.step(key, action)
        return envs, (taken, envs.state.finished_score, envs.state.finished_episodes)

    return jax.lax.scan(step, Batch.reset(env, key, 1), ACTIONS)[1]


def play(env):
    with host.session():
        return jax.tree.map(lambda x: np.array(x)[:, 0], _play(env))


def test_a_lost_life_ends_the_episode_but_scores_are_whole_games_unclipped():
    """Beside ale-py's own environment, which is given the same seed and actions."""
    from ale_py.vector_env import AtariVectorEnv

    taken, score, games = play(configure("dqn", "atari:SpaceInvaders", {}).env)
    options = {"repeat_action_probability": 0.25, "reward_clipping": False, "use_fire_reset": False}
    plain = AtariVectorEnv("space_invaders", 1, **options)
    (key,) = jax.random.split(jaxrl_envs.key(0), 1)
    plain.reset(seed=int(jax.random.bits(key, dtype=jnp.uint32) >> 2))
    total, lives = 0, 3
    for step, action in enumerate(ACTIONS):
        frames, (reward,), (is_over,), _, info = plain.step(action)
        assert_same(taken.next_observation[step, -1, ..., 0], frames[0, -1])
        assert taken.reward[step] == np.sign(reward)
        assert taken.terminated[step] == (is_over or 0 < info["lives"][0] < lives)
        assert games[step] == is_over
        total, lives = total + reward, info["lives"][0]
        if is_over:
            break
    assert (is_over, taken.terminated[: step + 1].sum()) == (True, 3)
    assert score[step] == total > taken.reward[: step + 1].sum()
    assert not taken.terminated[step + 1 : step + 20].any()
    assert (taken.observation[step + 1, -1] != frames[0, -1, ..., None]).any()


def test_the_time_limit_counts_a_games_steps_and_no_thread_is_left():
    env = make("atari:space_invaders", max_steps=250)
    play(env)
    threads = psutil.Process().num_threads()
    taken, _, games = play(env)
    assert taken.terminated[:249].any()
    assert np.flatnonzero(taken.truncated).tolist() == [249, 499]
    assert games[-1] == 2
    assert psutil.Process().num_threads() <= threads


def test_replay_holds_each_frame_once():
    agent = configure("dqn", "atari:pong", {}).agent
    held = bytes_of(jax.eval_shape(agent.buffer.storage.empty))
    assert held < 1.01 * agent.replay_capacity * 84 * 84


@pytest.mark.slow
def test_it_passes_the_check_and_is_drawn_in_colour():
    assert jaxrl_envs.check("atari:pong")[-1] == "drawing"
    env = host.for_drawing(make("atari:pong"))
    with host.session():
        picture = env.render(env.reset(jaxrl_envs.key(0)))
    assert (picture[..., 0] != picture[..., 2]).any()


def test_mistakes_are_named():
    with pytest.raises(UsageError, match="Did you mean 'breakout'"):
        make("atari:brakeout")
    with pytest.raises(UsageError, match="for two players"):
        make("atari:combat")
    with pytest.raises(UsageError, match="set max_pool=false"):
        make("atari:pong", frame_skip=1)

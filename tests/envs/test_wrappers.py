import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_envs
from jaxrl_envs import ActionRepeat, Batch, ClipRewards, FrameStack, TimeLimit, UsageError
from probes import Constant, Counter, Nim


def play(env, steps, copies=3):
    def vector_step(envs, key):
        return envs.step(key, jnp.zeros(copies, jnp.int32))

    envs = Batch.reset(env, jaxrl_envs.key(0), copies)
    return jax.device_get(
        jax.lax.scan(vector_step, envs, jax.random.split(jaxrl_envs.key(1), steps))
    )


WRAPPERS = {
    "none": lambda env: env,
    "repeat": lambda env: ActionRepeat(env, repeat=2),
    "stack": lambda env: FrameStack(env, frames=3),
    "clip": ClipRewards,
    "all": lambda env: ClipRewards(FrameStack(ActionRepeat(env, repeat=3), frames=2)),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("terminates_at", [0, 5])
def test_the_last_observation_survives_auto_reset(wrap, terminates_at):
    envs, steps = play(wrap(TimeLimit(Counter(terminates_at=terminates_at))), 30)
    seen, following = (
        x.reshape(30, 3, -1)[..., -2:] for x in (steps.observation, steps.next_observation)
    )
    done = steps.terminated | steps.truncated
    assert (following[done][:, 1] == 5).all()
    assert (following[..., 0] == seen[..., 0]).all()
    assert (seen[1:][done[:-1]][:, 1] == 0).all()
    # Termination wins the tie with the time limit.
    assert (steps.terminated.any(), steps.truncated.any()) == (
        terminates_at == 5,
        terminates_at == 0,
    )
    # Returns are neither clipped nor run past the end.
    np.testing.assert_array_equal(envs.state.finished_score, 15 * done.sum(axis=0))
    np.testing.assert_array_equal(envs.state.finished_episodes, done.sum(axis=0))


def test_every_episode_starts_differently():
    starts = play(TimeLimit(Counter(max_steps=1)), 20)[1].observation[..., 0]
    assert len(np.unique(starts)) == starts.size


def test_action_repeat_adds_rewards_until_the_end():
    steps = play(ActionRepeat(TimeLimit(Counter()), repeat=2), 4)[1]
    assert list(steps.reward[:, 0]) == [1 + 2, 3 + 4, 5, 1 + 2]


def test_a_stack_never_holds_another_episodes_frames():
    steps = play(FrameStack(TimeLimit(Counter(max_steps=3)), frames=3), 4)[1]
    assert steps.observation[:, 0, :, 1].tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [0, 0, 0]]


@pytest.mark.parametrize(("reward", "clipped"), [(5, 1), (-3, -1), (0.25, 0.25)])
def test_clipping(reward, clipped):
    assert (play(ClipRewards(Constant(reward=reward)), 2)[1].reward == clipped).all()


@pytest.mark.parametrize("wrapper", [ActionRepeat, FrameStack])
def test_turns_are_not_mixed(wrapper):
    with pytest.raises(UsageError, match="turns of 2 players"):
        wrapper(Nim())


def test_wrappers_pass_on_the_player_and_the_legal_moves():
    env = ClipRewards(TimeLimit(Nim()))
    state = env.reset(None)
    for action, player in [(1, 0), (2, 1)]:
        state = env.step(None, state, action).state
        assert env.player(state) == player
    assert list(env.legal_actions(state)) == [True, True, False]

import gymnasium
import jax
import numpy as np
import pytest

import jaxrl_envs
from jaxrl_envs.cartpole import CartPole, CartPoleState
from jaxrl_envs.wrappers import Timed


def balance(observation, rng, noise):
    steady = int(observation @ [0.1, 0.3, 3, 1] > 0)
    return int(rng.integers(2)) if rng.random() < noise else steady


@pytest.mark.parametrize("noise", [0, 0.4, 1])
def test_each_step_equals_gymnasiums(noise):
    theirs, ours, rng = (
        gymnasium.make("CartPole-v1"),
        jaxrl_envs.make("cartpole"),
        np.random.default_rng(0),
    )
    step, key, endings = jax.jit(ours.step), jaxrl_envs.key(0), set()
    for seed in range(8):
        (observation, _), steps, done = theirs.reset(seed=seed), 0, False
        while not done:
            action = balance(observation, rng, noise)
            mine = step(key, Timed(CartPoleState(*observation), np.int32(steps)), action)
            observation, reward, terminated, truncated, _ = theirs.step(action)
            np.testing.assert_allclose(np.array(mine.state.inner), observation, atol=2e-6)
            assert (mine.reward, mine.terminated, mine.truncated) == (reward, terminated, truncated)
            steps, done = steps + 1, terminated or truncated
        endings.add("fell" if terminated else steps)
    assert (500 if noise == 0 else "fell") in endings


def test_whole_episodes_equal_gymnasiums_in_float64():
    theirs, rng = gymnasium.make("CartPole-v1"), np.random.default_rng(1)
    with jax.enable_x64():
        step = jax.jit(CartPole().step)
        for seed in range(20):
            theirs.reset(seed=seed)
            state, terminated = CartPoleState(*theirs.unwrapped.state), False
            while not terminated:
                action = int(rng.integers(2))
                mine, terminated = step(None, state, action), theirs.step(action)[2]
                state = mine.state
                np.testing.assert_allclose(state, theirs.unwrapped.state, atol=1e-9)
                assert mine.terminated == terminated


def test_spaces_and_starts_are_gymnasiums():
    view, theirs = jaxrl_envs.to_gymnasium("cartpole"), gymnasium.make("CartPole-v1")
    assert view.observation_space == theirs.observation_space
    assert view.action_space == theirs.action_space
    starts = np.array(jaxrl_envs.Batch.reset(CartPole(), jaxrl_envs.key(0), 10_000).observation)
    assert np.abs(starts).max() <= 0.05
    np.testing.assert_allclose(np.cov(starts.T), np.eye(4) * 0.1**2 / 12, atol=4e-5)


def test_parameters_can_be_mapped_over():
    state = CartPoleState(0.0, 0.0, 0.1, 0.0)

    def fall(gravity):
        return (
            CartPole(force=0).replace(gravity=gravity).step(None, state, 0).state.angular_velocity
        )

    slow, fast = jax.vmap(fall)(np.array([1.0, 10.0]))
    assert fast == pytest.approx(10 * float(slow), rel=1e-5)


def test_a_subclass_takes_its_own_parameters_once_its_parent_has_been_used():
    class Windy(type(jaxrl_envs.make("cartpole").unwrapped)):
        wind: float = jaxrl_envs.number(0.0, "")

    assert jaxrl_envs.make(Windy, wind=2).unwrapped.wind == 2

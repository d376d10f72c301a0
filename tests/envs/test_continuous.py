import gymnasium
import jax
import numpy as np
import pytest

import jaxrl_envs
from jaxrl_envs.cartpole import CartPole, CartPoleState, ContinuousCartPole
from jaxrl_envs.pendulum import Pendulum, PendulumState
from jaxrl_envs.wrappers import Timed


def test_each_pendulum_step_equals_gymnasiums():
    theirs, ours, rng = (
        gymnasium.make("Pendulum-v1"),
        jaxrl_envs.make("pendulum"),
        np.random.default_rng(0),
    )
    step, observe = jax.jit(ours.step), jax.jit(ours.observe)
    for seed, pump in enumerate([0, 0, 3, -3]):  # the last two spin at the speed limit
        theirs.reset(seed=seed)
        for steps in range(200):
            state = Timed(PendulumState(*np.float32(theirs.unwrapped.state)), np.int32(steps))
            action = np.float32(rng.uniform(-3, 3, 1) + abs(pump) * np.sign(state.inner.speed))
            mine = step(None, state, action)
            observation, reward, terminated, truncated, _ = theirs.step(action)
            np.testing.assert_allclose(observe(mine.state), observation, atol=2e-5)
            assert float(mine.reward) == pytest.approx(reward, abs=1e-4)
            assert (mine.terminated, mine.truncated) == (terminated, truncated)
    view = jaxrl_envs.to_gymnasium(ours)
    assert (view.observation_space, view.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )


def test_pendulum_starts_are_gymnasiums():
    starts = jaxrl_envs.Batch.reset(Pendulum(), jaxrl_envs.key(0), 20_000).state.env_state
    np.testing.assert_allclose(
        np.quantile(starts, [0, 0.25, 1], axis=1), np.outer([-1, -0.5, 1], [np.pi, 1]), atol=0.06
    )


def test_a_full_push_is_the_discrete_cartpoles():
    state = CartPoleState(0.1, -0.3, 0.05, 0.4)
    for push, action in ((-1.0, 0), (7.0, 1)):
        continuous = ContinuousCartPole().step(None, state, np.array([push]))
        np.testing.assert_allclose(continuous.state, CartPole().step(None, state, action).state)


def test_the_swing_up_starts_hanging_and_pays_for_height():
    env, rest = ContinuousCartPole(task="swingup"), np.zeros(1)
    assert "random play" in jaxrl_envs.check(env)
    hanging = env.step(None, env.reset(jaxrl_envs.key(0)), rest)
    assert (hanging.reward < 0.01, hanging.terminated) == (True, False)
    assert env.step(None, CartPoleState(0.0, 0.0, 0.0, 0.0), rest).reward == 1
    assert env.step(None, CartPoleState(2.5, 0.0, 0.0, 0.0), rest).terminated


def centre_of_light(env, state):
    image = np.asarray(env.observe(state), float)[..., 0]
    rows, columns = np.indices(image.shape) + 0.5 - np.array(image.shape)[:, None, None] / 2
    return (image * columns).sum() / image.sum(), -(image * rows).sum() / image.sum()


def test_the_pendulums_pixels_give_its_angle_to_a_fraction_of_a_pixel():
    for angle in np.linspace(-3, 3, 23):
        x, y = centre_of_light(Pendulum(observation="pixels"), PendulumState(angle, 0.0))
        assert np.arctan2(-x, y) == pytest.approx(angle, abs=0.01)


def test_the_cartpoles_pixels_follow_the_cart_and_the_pole():
    def x(position, angle):
        return centre_of_light(
            CartPole(observation="pixels"), CartPoleState(position, 0, angle, 0)
        )[0]

    assert x(-2.4, 0) < x(0, -0.02) < x(0, 0.02) < x(0.05, 0.02) < x(2.4, 0)

"""A search must average over what it cannot foresee, wherever the draws come from."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
import jaxrl_envs
from jaxrl import UsageError, search
from jaxrl_envs import Step, Wrapper, chance, fixed
from jaxrl_envs.wrappers import ActionRepeat, TimeLimit
from probes import Coin, Nim

KEY = jaxrl_envs.key(0)


class Gamble(Coin):
    """Action 0 pays 0.6, and action 1 pays 1 with a chance of 0.4."""

    def step(self, key, side, action):
        return Step(side, jnp.where(action == 0, 0.6, jax.random.bernoulli(key, 0.4)), True)


class KeepsItsKey(Gamble):
    """Beside the key lies a pair of integers that only looks like one."""

    kind: str = fixed("typed", "")

    def reset(self, key):
        words = jax.random.bits(key, (2,), jnp.uint32)
        return {"typed": key, "plain": words, "seed": words[0]}[self.kind], jnp.uint32([1, 2])

    def step(self, _, state, action):
        @jax.jit
        def paid(key, pair):
            key = jax.random.key(key) if self.kind == "seed" else key
            return Gamble.step(self, key, state, action).reward * (pair[1] - pair[0])

        return Step(state, paid(*state), True)

    def observe(self, state):
        return jnp.zeros(2)


class Sticky(Wrapper):
    def step(self, key, state, action):
        return self.env.step(key, state, action * jax.random.bernoulli(key))


class Guess(Nim):
    """A toss earns 0 or 1, and shows a side. Then the opponent earns 1 by naming that side."""

    def reset(self, key):
        return jnp.int32(-1), jnp.int32(0)

    def legal_actions(self, state):
        return (jnp.arange(3) < 2) | (state[0] < 0)

    def step(self, key, state, action):
        side, prize = jax.random.bernoulli(key, shape=(2,))
        reward = jnp.where(state[0] < 0, prize, action == state[0])
        return Step((jnp.int32(side), jnp.int32(1)), reward, state[0] >= 0)


def searched(env, rule, simulations, size):
    def evaluate(key, states):
        return jnp.zeros((size, env.action_space.n)), jnp.zeros(size)

    @jax.jit
    def plan(key):
        states = jax.vmap(env.reset)(jax.random.split(key, size))
        return search.plan(key, env, states, evaluate, rule.greedy(), simulations)

    return jax.device_get(plan(KEY))


@pytest.mark.parametrize(
    "env",
    [Gamble(), pytest.param(KeepsItsKey(), marks=pytest.mark.slow), KeepsItsKey(kind="plain")],
    ids=["the step's key", "a typed key", "a plain key"],
)
def test_an_action_is_worth_the_mean_of_its_outcomes(env):
    found = searched(env, search.Gumbel(), 512, 64)
    assert not found.action.any()
    np.testing.assert_allclose(found.action_values.mean(axis=0), [0.6, 0.4], atol=0.015)
    assert found.action_values[:, 1].std() == pytest.approx((0.4 * 0.6 / 256) ** 0.5, rel=0.3)


def test_later_moves_answer_each_outcome_and_rewards_are_drawn_anew():
    """An opponent who could not tell the sides apart would be right only half the time."""
    found = searched(Guess(), search.PUCT(), 600, 32)
    np.testing.assert_allclose(found.value.mean(), 0.5 - 1, atol=0.1)
    assert found.value.std() < 0.06


def test_every_first_action_meets_the_same_luck():
    found = searched(Guess(), search.Gumbel(), 3, 32)
    assert not np.ptp(found.action_values, axis=1).any()
    assert set(found.action_values[:, 0]) == {0, 1}


def test_chance_is_found_wherever_it_is():
    for env in (Gamble(), KeepsItsKey(), Sticky(Coin()), jaxrl_envs.make("gridworld")):
        assert TimeLimit(env).has_chance
    for env in (Coin(), jaxrl_envs.make("gridworld", slip=0)):
        assert not ActionRepeat(env).has_chance


def test_draws_that_no_key_decides_are_refused():
    with pytest.raises(UsageError, match="would foresee"):
        jaxrl.build("alphazero", KeepsItsKey(kind="seed"))


def test_a_fingerprint_tells_all_but_keys_apart():
    cells = np.int8(np.indices((3,) * 8).reshape(8, -1).T)
    keys = jax.random.split(KEY, len(cells))

    @jax.jit
    @jax.vmap
    def of(cells, key):
        state = cells[:4], cells[4] > 1, cells[4] > 0, jnp.float32(cells[5:]) / 8, key
        return chance.fingerprint(state, [False] * 4 + [True])

    assert len(np.unique(of(cells, keys))) == len(cells)
    np.testing.assert_array_equal(of(cells, keys), of(cells, keys[::-1]))


@pytest.mark.slow
def test_training_takes_the_sure_prize():
    settings = {"num_envs": 64, "total_steps": 51_200, "eval_episodes": 4096, "progress": False}
    assert jaxrl.train("alphazero", Gamble, **settings).returns == pytest.approx([0.6], abs=0.005)

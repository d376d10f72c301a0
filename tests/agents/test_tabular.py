import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from helpers import assert_close
from jaxrl import Clock
from jaxrl.agents.tabular import QLearning
from jaxrl_envs import Transition
from jaxrl_envs.gridworld import GridWorld

START = Clock(jnp.int32(0), jnp.float32(0))
pytestmark = pytest.mark.usefixtures("_full_precision")


@pytest.mark.parametrize("visits", [1, 3, 1000])
@pytest.mark.parametrize("rate", [0.1, 1.0])
def test_many_visits_to_a_cell_act_like_visits_in_turn(visits, rate):
    rewards = jnp.linspace(0, 4, visits)
    zeros, ended = jnp.zeros(visits, jnp.int32), jnp.ones(visits, bool)
    steps = Transition(zeros, zeros, rewards, zeros, ended, ~ended)
    after, _ = jax.jit(QLearning.update)(
        QLearning(learning_rate=rate), jnp.full((2, 2), 5.0), steps, START
    )
    in_turn = 5.0
    for _ in range(visits):
        in_turn += rate * (float(rewards.mean()) - in_turn)
    assert_close(after, np.array([[in_turn, 5], [5, 5]]), 1e-4)


@pytest.mark.slow
def test_a_positive_step_reward_teaches_the_agent_to_stay():
    run = jaxrl.train(
        "q_learning", "gridworld", env_params={"step_reward": 0.2}, gamma=0.9, progress=False
    )
    assert jaxrl.evaluate(run)["length_mean"] == GridWorld().max_steps

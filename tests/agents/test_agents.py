import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
import jaxrl_envs
from helpers import assert_same
from jaxrl.agents import ALGORITHMS
from jaxrl.agents.dqn import DQN
from jaxrl.agents.tabular import QLearning
from jaxrl.pretraining import KINDS
from jaxrl_envs import Batch
from jaxrl_envs.gridworld import GridWorld, policy_values, value_iteration
from jaxrl_envs.registry import find
from probes import Constant, Counter

pytestmark = pytest.mark.usefixtures("_full_precision")


@pytest.mark.parametrize("name", sorted(ALGORITHMS.keys() - set(KINDS)))
def test_an_agent_has_one_base_and_its_own_step(name):
    agent = type(find("algorithm", name, ALGORITHMS)())
    assert agent.__bases__ == (jaxrl.Agent,)
    assert "step" in vars(agent)


def test_a_group_of_settings_is_given_read_and_traced_as_the_agents_own():
    agent = DQN(learning_rate=0.5, hidden=[3], tau=0.25)
    assert (agent.learning_rate, agent.optimizing.learning_rate, agent.hidden) == (0.5, 0.5, (3,))
    assert agent.given_values() == {"learning_rate": 0.5, "hidden": (3,), "tau": 0.25}
    assert "optimizing" not in agent.values()
    assert jax.jit(lambda x: x.replace(learning_rate=2 * x.learning_rate))(agent).learning_rate == 1
    with pytest.raises(jaxrl.UsageError, match=r"learning_rate = -1"):
        DQN(learning_rate=-1)
    with pytest.raises(jaxrl.UsageError, match="declares learning_rate"):

        class Twice(DQN):
            learning_rate: float = 1.0


@pytest.mark.parametrize("steps", [1, 7])
def test_collect_carries_an_actors_state_through_each_episode_and_stacks_its_extras(steps):
    def count(key, seen_so_far, observations):
        extras = {"before": seen_so_far, "wide": jnp.tile(observations, 40), "whole": 2**30 + 1}
        extras["whole"] = jnp.full(len(observations), extras["whole"])
        return jnp.zeros(len(observations), jnp.int32), seen_so_far + 1, extras

    envs = Batch.reset(jaxrl_envs.make(Counter, max_steps=3), jaxrl_envs.key(0), 2)
    _, rollout, state, extras = QLearning(rollout_steps=steps).collect(
        jaxrl_envs.key(1), envs, count, jnp.zeros(2)
    )
    assert extras["before"][:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0][:steps]
    assert_same(extras["before"], rollout.observation[..., 1])
    assert_same(extras["wide"][..., :2], rollout.observation)
    assert (extras["whole"] == 2**30 + 1).all()
    assert (
        rollout.truncated[:, 0].tolist() == [False, False, True, False, False, True, False][:steps]
    )
    assert state.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("q_learning", {}),
        ("dqn", {"n_step": 1}),
        pytest.param("dqn", {"preset": "rainbow"}, marks=pytest.mark.slow),
        ("dqn", {"n_step": 3, "replay": False, "target_network": False}),
    ],
)
@pytest.mark.parametrize(("terminates_at", "value"), [(0, 1 / (1 - 0.75)), (1, 1)])
def test_only_termination_stops_the_bootstrap(algorithm, settings, terminates_at, value):
    if algorithm == "dqn":
        settings = settings | {"hidden": [], "learning_rate": 0.05, "updates": 4, "batch_size": 32}
    env = Constant(max_steps=2 - terminates_at, terminates_at=terminates_at)
    run = jaxrl.train(
        algorithm, env, gamma=0.75, num_envs=8, total_steps=20_000, progress=False, **settings
    )
    np.testing.assert_allclose(run.policy().action_values([0]), value, atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["q_learning", "dqn"])
def test_the_gridworld_presets_reach_the_best_policys_value(algorithm):
    best = value_iteration(GridWorld()).start_value
    for policy in jaxrl.train(algorithm, "gridworld", seeds=4, progress=False).policies:
        assert policy_values(GridWorld(), policy.act(np.arange(12)))[8] > best - 0.02
        assert policy.action_values([8]).max() == pytest.approx(best, abs=0.02)

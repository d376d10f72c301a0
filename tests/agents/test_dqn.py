import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxrl
import jaxrl_envs
from helpers import assert_same, tiny
from jaxrl import Clock
from jaxrl.agents.dqn import DQN, QNetwork, QPolicy
from jaxrl.replay import Sample
from jaxrl_envs import Batch, Box, Discrete
from probes import Constant, Convoy, Lamp

START = Clock(jnp.int32(0), jnp.float32(0))
pytestmark = pytest.mark.usefixtures("_full_precision")


def linear_dqn(**settings):
    """Over one-hot observations and without hidden layers, the kernel is a table of values."""
    agent = DQN(hidden=(), num_envs=2, replay_capacity=1, **settings)
    agent = agent.for_spaces(Discrete(2), Discrete(2))
    return agent, agent.init(jaxrl_envs.key(0)).learner


def table(*rows):
    kernel = jnp.array(rows, jnp.float32).T
    return QNetwork({}, {"kernel_0": kernel, "bias_0": jnp.zeros(len(kernel))})


def updated(agent, rate, learner, **changes):
    batches = jax.tree.map(lambda x: x[None], BATCH._replace(**changes))
    return agent.learn(rate, START, learner, batches)


def with_tables(learner, online, target):
    return learner._replace(
        params=learner.params.like(online), target_params=learner.params.like(target)
    )


BATCH = Sample(*map(jnp.array, ([0, 1], [1, 0], [1.0, 2.0], [0.5, 0.0], [1, 0])))


@pytest.mark.parametrize(
    ("settings", "future"),
    [({"double": False}, 30), ({"double": True}, 10), ({"target_network": False}, 4)],
)
def test_targets_by_hand(settings, future):
    agent, learner = linear_dqn(**settings)
    learner = with_tables(learner, table([0, 0], [3, 4]), table([7, 7], [30, 10]))
    learner = learner if agent.target_network else learner._replace(target_params=None)
    assert list(agent.targets(learner, BATCH)) == [1 + 0.5 * future, 2]


@pytest.mark.parametrize(
    ("settings", "loss", "steps"),
    [
        ({"loss": "squared"}, (9 + 0.25) / 4, (3, 0.5)),
        ({"loss": "huber"}, (2.5 + 0.125) / 2, (1, 0.5)),
        (
            {"loss": "squared", "max_grad_norm": 0.1},
            (9 + 0.25) / 4,
            np.array([3, 0.5]) * 0.2 / 18.5**0.5,
        ),
    ],
)
def test_a_gradient_step_by_hand(settings, loss, steps):
    agent, learner = linear_dqn(optimizer="sgd", **settings)
    before = table([0, -2], [1.5, 0])
    learner = with_tables(learner, before, table([0, 0], [0, 0]))
    after, metrics = updated(agent, 1.0, learner)
    assert metrics["loss"] == pytest.approx(loss)
    moved = after.params.unpack().head["kernel_0"] - before.head["kernel_0"]
    np.testing.assert_allclose(moved.T, np.array([[0, steps[0]], [steps[1], 0]]) / 2, atol=1e-6)


def test_weights_scale_a_step_but_not_the_errors_that_it_reports():
    agent, learner = linear_dqn(optimizer="sgd", prioritized=True)
    learner = with_tables(learner, *[table([0, 0], [0, 0])] * 2)
    after, metrics = updated(agent, 1.0, learner, weight=jnp.array([1, 0.25]), slot=BATCH.action)
    assert after.params.unpack().head["kernel_0"].T.tolist() == [[0, 0.5], [0.25, 0]]
    assert metrics["errors"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("double", "legal", "expected"),
    [
        (False, [True, True], [0, 0.2, 0.8]),
        (True, [True, True], [0, 0.7, 0.3]),
        (True, [True, False], [0, 0.2, 0.8]),
        (False, [False, False], [0, 1, 0]),
    ],
)
def test_a_distribution_by_hand(double, legal, expected):
    """Over 0, 1 and 2. The first sample's target is 1 + half of a return from state 1."""
    agent, learner = linear_dqn(atoms=3, value_max=2, double=double)

    def network(*actions):
        return table(*[np.log(np.multiply(actions, [1, 2, 3])).ravel()] * 2)

    low, high = [0.6, 0.2, 0.2], [0.1, 0.2, 0.7]
    learner = with_tables(learner, network(low, high), network(high, low))
    batch = BATCH._replace(next_legal=np.array([legal] * 2), slot=BATCH.action)

    @jax.jit
    def outcomes():
        values = agent.action_values(QPolicy(learner.params.unpack(), None), jnp.arange(1))
        return values, agent.targets(learner, batch), agent.gradient(learner, batch)[1]["errors"]

    values, targets, errors = outcomes()
    np.testing.assert_allclose(values, [[0.6, 1.6]], atol=1e-6)
    np.testing.assert_allclose(targets, [expected, [0, 0, 1]], atol=1e-6)
    np.testing.assert_allclose(errors, stats.entropy(targets, [high, low], axis=1), atol=1e-6)


def test_dueling_by_hand():
    agent, _ = linear_dqn(dueling=True)
    policy = QPolicy(table([10, 1, 3], [0, 5, 5]), None)
    assert agent.action_values(policy, jnp.arange(2)).tolist() == [[9, 11], [0, 0]]


@pytest.mark.parametrize(("period", "updates", "num_envs"), [(7, 3, 2), (3, 10, 64)])
def test_the_target_moves_once_a_period(period, updates, num_envs):
    env = jaxrl_envs.make(Constant)
    agent = DQN(
        hidden=(),
        target_period=period,
        tau=1,
        updates=updates,
        num_envs=num_envs,
        replay_capacity=1,
    )
    agent = agent.for_spaces(env.observation_space, env.action_space)
    key, step = jaxrl_envs.key(0), jax.jit(agent.step)
    state, envs = agent.init(key), Batch.reset(env, key, num_envs)
    for done in range(updates, 11 * updates, updates):
        before = state.learner.target_params.unpack().head["bias_0"]
        state, envs, _ = step(key, state, envs, START)
        online, target = (
            state.learner.params.unpack().head["bias_0"],
            state.learner.target_params.unpack().head["bias_0"],
        )
        assert state.learner.target_age == done % period
        assert (target != before).any() == (done // period > (done - updates) // period)
        assert (target == online).all() == (done % period == 0)


def test_a_soft_target_moves_part_of_the_way():
    agent, learner = linear_dqn(tau=0.25)
    learner = with_tables(learner, table([4, 4], [4, 4]), table([0, 0], [8, 8]))
    after, _ = updated(agent, 0.0, learner)
    assert_same(after.target_params.unpack(), table([1, 1], [7, 7]))


def test_a_sample_without_a_target_teaches_nothing():
    agent, learner = linear_dqn(optimizer="sgd")
    learner = with_tables(learner, *[table([0, 0], [0, 0])] * 2)
    after, _ = updated(agent, 1.0, learner, has_target=jnp.array([True, False]))
    assert after.params.unpack().head["kernel_0"].T.tolist() == [[0, 0.5], [0, 0]]


def test_without_replay_only_a_rollout_is_kept():
    agent = DQN(replay=False).for_spaces(Box(0, 1, (2,)), Discrete(2))
    assert (
        len(jax.eval_shape(agent.init, jaxrl_envs.key(0)).replay["rows"])
        == agent.steps_per_iteration
    )


@pytest.mark.parametrize(("env", "best"), [(Lamp, 1), (Convoy, 6)])
def test_dqn_learns_from_images_and_for_several_cars(env, best):
    assert tiny(env, total_steps=6400, learning_rate=0.02, gamma=0.5, n_step=1).returns[0] == best


@pytest.mark.slow
def test_the_cartpole_preset_solves_gymnasiums_cartpole():
    import gymnasium

    run = jaxrl.train("dqn", "cartpole", seeds=4, progress=False)
    assert np.sum(run.returns >= 475) >= 3
    policy, env = run.policy(int(run.returns.argmax())), gymnasium.make("CartPole-v1")
    observation, done = env.reset(seed=0)[0], False
    while not done:
        observation, _, terminated, truncated, _ = env.step(policy.act(observation[None])[0])
        done = terminated or truncated
    assert not terminated

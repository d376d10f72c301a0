import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
import jaxrl_envs
from helpers import assert_close, assert_same, tiny
from jaxrl import Clock
from jaxrl.agents.dqn import DQN, QNetwork, QPolicy
from jaxrl.agents.tabular import QLearning
from jaxrl.networks.inputs import Normaliser
from jaxrl.networks.mlp import MLP
from jaxrl.replay import Sample
from jaxrl_envs import Batch, Box, Discrete, Transition
from jaxrl_envs.gridworld import GridWorld, policy_values, value_iteration
from probes import Constant, Convoy, Lamp

START = Clock(jnp.int32(0), jnp.float32(0))
pytestmark = pytest.mark.usefixtures("_full_precision")


@pytest.fixture
def _full_precision():
    with jax.default_matmul_precision("highest" if jax.default_backend() != "cpu" else None):
        yield


def linear_dqn(**settings):
    """Over one-hot observations and without hidden layers, the kernel is a table of values."""
    agent = DQN(hidden=(), num_envs=2, replay_capacity=1, **settings)
    agent = agent.for_spaces(Discrete(2), Discrete(2))
    return agent, agent.init(jaxrl_envs.key(0)).learner


def table(*rows):
    kernel = jnp.array(rows, jnp.float32).T
    return QNetwork({}, {"kernel_0": kernel, "bias_0": jnp.zeros(len(kernel))})


BATCH = Sample(*map(jnp.array, ([0, 1], [1, 0], [1.0, 2.0], [0.5, 0.0], [1, 0])))


@pytest.mark.parametrize(
    ("settings", "future"),
    [({"double": False}, 30), ({"double": True}, 10), ({"target_network": False}, 4)],
)
def test_targets_by_hand(settings, future):
    agent, learner = linear_dqn(**settings)
    learner = learner._replace(params=table([0, 0], [3, 4]), target_params=table([7, 7], [30, 10]))
    assert list(agent.targets(learner, None, BATCH)) == [1 + 0.5 * future, 2]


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
    agent, learner = linear_dqn(optimizer="sgd", learning_rate=1, **settings)
    before = table([0, -2], [1.5, 0])
    learner = learner._replace(params=before, target_params=table([0, 0], [0, 0]))
    after, metrics = agent.update(learner, None, BATCH, START)
    assert metrics["loss"] == pytest.approx(loss)
    moved = after.params.head["kernel_0"] - before.head["kernel_0"]
    np.testing.assert_allclose(moved.T, np.array([[0, steps[0]], [steps[1], 0]]) / 2, atol=1e-6)


def test_dueling_by_hand():
    agent, _ = linear_dqn(dueling=True)
    policy = QPolicy(table([10, 1, 3], [0, 5, 5]), None)
    assert agent.action_values(policy, jnp.arange(2)).tolist() == [[9, 11], [0, 0]]


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("adam", optax.adamw(0.1, weight_decay=0.2)),
        ("rmsprop", optax.rmsprop(0.1, decay=0.999)),
        ("sgd", optax.sgd(0.1, momentum=0.9)),
    ],
)
def test_optimisers_equal_optaxs(name, reference):
    ours = DQN(optimizer=name, weight_decay=0.2 * (name == "adam")).make_optimizer(0.1)

    def descend(optimizer):
        x = jnp.array([1.0, -2.0])
        state = optimizer.init(x)
        for _ in range(4):
            change, state = optimizer.update(jnp.sin(x), state, x)
            x += change
        return x

    assert_close(descend(ours), descend(reference), 1e-4)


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
        before = state.learner.target_params.head["bias_0"]
        state, envs, _ = step(key, state, envs, START)
        online, target = (
            state.learner.params.head["bias_0"],
            state.learner.target_params.head["bias_0"],
        )
        assert state.learner.target_age == done % period
        assert (target != before).any() == (done // period > (done - updates) // period)
        assert (target == online).all() == (done % period == 0)


def test_a_soft_target_moves_part_of_the_way():
    agent, learner = linear_dqn(tau=0.25, learning_rate=0)
    learner = learner._replace(params=table([4, 4], [4, 4]), target_params=table([0, 0], [8, 8]))
    assert_same(agent.update(learner, None, BATCH, START)[0].target_params, table([1, 1], [7, 7]))


def test_schedules():
    def at(progress, **settings):
        agent = DQN(learning_rate=1, lr_end_fraction=0.2, epsilon_end=0.2, **settings)
        clock = START.replace(progress=jnp.float32(progress))
        return float(agent.current_learning_rate(clock)), float(agent.epsilon(clock))

    assert at(0) == (1, 1)
    assert at(0.25) == pytest.approx((0.8, 0.6))
    assert at(1) == pytest.approx((0.2, 0.2))
    assert at(0, epsilon_fraction=0, lr_schedule="constant") == pytest.approx((1, 0.2))
    cosine = optax.cosine_decay_schedule(1, 100, alpha=0.2)
    assert at(0.3, lr_schedule="cosine")[0] == pytest.approx(cosine(30))


def test_the_mlp_equals_flaxs_layers():
    inputs, mlp = jax.random.normal(jaxrl_envs.key(0), (5, 3)), MLP((4,), 2, layer_norm=True)
    p = jax.tree.map(
        lambda x: x + jnp.sin(jnp.arange(x.size).reshape(x.shape)),
        mlp.init(jaxrl_envs.key(1), inputs),
    )["params"]
    x = nn.Dense(4).apply({"params": {"kernel": p["kernel_0"].T, "bias": p["bias_0"]}}, inputs)
    x = nn.relu(nn.LayerNorm().apply({"params": {"scale": p["scale_0"], "bias": p["shift_0"]}}, x))
    assert_close(mlp.apply({"params": p}, inputs), x @ p["kernel_1"].T + p["bias_1"])


def test_the_normaliser_equals_numpy():
    data = np.random.default_rng(0).normal([1000, 0], [1, 0.01], (20, 3, 2)).astype(np.float32)
    normaliser = Normaliser.init((2,))
    for batch in data:
        normaliser = normaliser.update(jnp.asarray(batch), lambda x: x)
    assert_close(
        normaliser.apply(data), (data - data.mean((0, 1), float)) / data.std((0, 1), float), 1e-3
    )


@pytest.mark.parametrize("visits", [1, 3, 1000])
@pytest.mark.parametrize("rate", [0.1, 1.0])
def test_many_visits_to_a_cell_act_like_visits_in_turn(visits, rate):
    rewards = jnp.linspace(0, 4, visits)
    zeros, ended = jnp.zeros(visits, jnp.int32), jnp.ones(visits, bool)
    steps = Transition(zeros, zeros, rewards, zeros, ended, ~ended)
    after, _ = QLearning(learning_rate=rate).update(jnp.full((2, 2), 5.0), steps, START)
    in_turn = 5.0
    for _ in range(visits):
        in_turn += rate * (float(rewards.mean()) - in_turn)
    assert_close(after, np.array([[in_turn, 5], [5, 5]]), 1e-4)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("q_learning", {}),
        ("dqn", {"n_step": 1}),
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


def test_without_replay_only_a_rollout_is_kept():
    agent = DQN(replay=False).for_spaces(Box(0, 1, (2,)), Discrete(2))
    assert (
        len(jax.eval_shape(agent.init, jaxrl_envs.key(0)).replay.reward)
        == agent.steps_per_iteration
    )


@pytest.mark.parametrize(("env", "best"), [(Lamp, 1), (Convoy, 6)])
def test_dqn_learns_from_images_and_for_several_cars(env, best):
    assert tiny(env, total_steps=6400, learning_rate=0.02, gamma=0.5, n_step=1).returns[0] == best


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["q_learning", "dqn"])
def test_the_gridworld_presets_reach_the_best_policys_value(algorithm):
    best = value_iteration(GridWorld()).start_value
    for policy in jaxrl.train(algorithm, "gridworld", seeds=4, progress=False).policies:
        assert policy_values(GridWorld(), policy.act(np.arange(12)))[8] > best - 0.02
        assert policy.action_values([8]).max() == pytest.approx(best, abs=0.02)


@pytest.mark.slow
def test_a_positive_step_reward_teaches_the_agent_to_stay():
    run = jaxrl.train(
        "q_learning", "gridworld", env_params={"step_reward": 0.2}, gamma=0.9, progress=False
    )
    assert jaxrl.evaluate(run)["length_mean"] == GridWorld().max_steps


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

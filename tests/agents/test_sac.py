import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxrl
import jaxrl_envs
from helpers import TINY, assert_close, assert_same
from jaxrl import Clock
from jaxrl.agents.sac import SAC
from jaxrl.learning import squashed
from jaxrl.networks.actor_critic import Head
from jaxrl.replay import Sample
from jaxrl_envs import Box, Step, number
from probes import Constant, Steering

KEY, START = jaxrl_envs.key(0), Clock(jnp.int32(0), jnp.float32(0))
RNG = np.random.default_rng(0)


def linear(kernel, bias):
    return Head({"kernel_0": np.float32(kernel), "bias_0": np.float32(bias)}, {})


def by_scipy(mean, spread, noise):
    """An action, and the logarithm of its density by the change of variables."""
    std = np.exp(-1.5 + 3.5 * np.tanh(spread + np.arctanh(1.5 / 3.5)))
    drawn = mean + std * noise
    return np.tanh(drawn), stats.norm.logpdf(drawn, mean, std) + 2 * np.log(np.cosh(drawn))


def test_a_squashed_gaussians_density_even_where_tanh_rounds_to_one():
    mean, spread, noise = RNG.normal(size=(3, 50, 2)) * np.array([10, 0.5, 1])[:, None, None]
    actions, log_densities = by_scipy(mean, spread, noise)
    found = jax.jit(squashed.sample)(np.hstack([mean, spread]), noise)
    assert_close(found, (actions, log_densities.sum(axis=1)), 1e-4)
    assert (np.abs(found[0]) == 1).any()


@pytest.mark.cpu
def test_a_cycle_by_hand():
    """The critics cross, so each is the lower on some samples, and the target networks differ."""
    plain = {"optimizer": "sgd", "max_grad_norm": 0, "actor_lr_scale": 0.5, "tau": 0.25}
    agent = SAC(
        hidden=(), updates=1, policy_delay=1, temperature_lr_scale=2, replay_capacity=1, **plain
    )
    agent = agent.for_spaces(Box(-9, 9, (1,)), Box(0, 4, (1,)))
    seen, after, reward, *noises = RNG.normal(size=(5, 32))
    action, discount = RNG.uniform(-1, 1, 32), RNG.choice([0, 0.9], 32)
    online, target = RNG.normal(size=(2, 2, 2))  # each critic's weights on the state and action

    def learner(actor, critics):
        heads = {"actor": linear(actor[:2, None], actor[2:])}
        heads["critics"] = tuple(linear([each], [0]) for each in critics)
        networks = jax.eval_shape(lambda: agent.model.init(KEY, 2))._replace(**heads)
        return agent.learner_of(networks, np.log(0.3))

    def soft_value(actor, critics, state, noise, temperature):
        chosen, log_density = by_scipy(*(actor[:2, None] * state + actor[2:, None]), noise)
        return (critics @ [state, chosen]).min(axis=0) - temperature * log_density

    actor = np.array([0, 0, 0.2, -0.2])  # the weights, then the biases
    ascent = optimize.approx_fprime(
        actor, lambda x: soft_value(x, online, seen, noises[0], 0.3).mean()
    )
    next_actor = actor + 0.05 * ascent
    entropy = -by_scipy(*actor[2:], noises[0])[1].mean()
    temperature = 0.3 * np.exp(-0.2)  # Adam's first step is its rate, and the entropy is too high
    aim = reward + discount * soft_value(next_actor, target, after, noises[1], temperature)
    inputs = np.array([seen, action])
    critics = online - 0.1 * 2 * (online @ inputs - aim) @ inputs.T / 32

    @jax.jit
    def learn():
        start = learner(actor, online)._replace(target=learner(-actor, target).online)
        batch = Sample(seen[:, None], 2 + 2 * action[:, None], reward, discount, after[:, None])
        drawn = jax.tree.map(lambda x: jnp.float32(x)[None], (batch, *np.array(noises)[..., None]))
        end, metrics = agent.learn(0.1, START, start, drawn)
        return end.online.unpack(), end.target.unpack(), metrics

    found, moved, metrics = learn()
    assert entropy > -0.5
    assert_close((metrics["entropy"], metrics["temperature"]), (entropy, temperature), 1e-4)
    assert_close(found.actor.params["bias_0"], next_actor[2:], 1e-4)
    for networks, expected in ((found, critics), (moved, 0.75 * target + 0.25 * critics)):
        assert_close(np.vstack([x.params["kernel_0"] for x in networks.critics]), expected, 1e-4)


@pytest.mark.cpu
def test_categorical_critics_aim_at_the_distribution_with_the_lower_mean():
    agent = SAC(hidden=(), atoms=3, value_min=0, value_max=2)
    model = agent.for_spaces(Box(-9, 9, (1,)), Box(-1, 1, (1,))).model
    prior, low, high = -np.log1p([0, 1, 2]), [0.5, 0.25, 0.25], [0.1, 0.1, 0.8]
    outputs = np.log([[low, high], [high, low]]) - prior
    batch = Sample(np.ones((2, 1)), np.zeros((2, 1)), np.array([0.5, 1]), np.array([0.5, 1]), None)

    @jax.jit
    def learn():
        targets = model.targets(batch.reward, batch.discount, outputs)
        critics = tuple(linear(np.zeros((3, 2)), each) for each in outputs[0])
        networks = model.init(KEY, 2)._replace(critics=critics)
        weights = model.learner_of(networks, has_target=False).online
        return targets, *model.critics_gradient(weights, batch, targets, START.mean)

    targets, (_, gradients), (_, metrics) = learn()
    expected = np.array([[0.25, 0.625, 0.125], [0, 0.5, 0.5]])  # of 0.5, 1, 1.5; and of 1, 2, 3
    assert_close(targets, expected)
    assert_close(metrics["loss"], -special.xlogy(expected.mean(axis=0), [low, high]).sum())
    assert_close(metrics["q_mean"], 0.75)
    assert_close(np.array([x["bias_0"] for x in gradients]), [low, high] - expected.mean(axis=0))


class Hill(Constant):
    """The best action is far from zero, in ranges of very different widths."""

    steepness: float = number(20.0, "")

    @property
    def action_space(self):
        return Box([-0.03, 100], [-0.01, 500])

    def step(self, key, state, action):
        unit = (action - np.array([-0.02, 300])) / np.array([0.01, 200])
        return Step(state, -self.steepness * jnp.square(unit - 0.3).sum(), True)


@pytest.mark.slow
@pytest.mark.parametrize("target", [-1.0, 0.0])
def test_the_entropy_reaches_its_target_whatever_the_bounds(target):
    sizes = {"num_envs": 16, "total_steps": 40_000, "hidden": [32], "batch_size": 64}
    job = jaxrl.build("sac", Hill, target_entropy=target, temperature_lr_scale=2, **sizes)
    state, _ = job.train(0)
    outputs = job.agent.model.actor_outputs(job.policy(state).networks, None, np.zeros(1, int))
    actions, _ = squashed.sample(outputs.repeat(20_000, 0), jax.random.normal(KEY, (20_000, 2)))
    assert stats.differential_entropy(actions).mean() == pytest.approx(target, abs=0.1)
    unit = job.agent.heads.to_unit(job.act(state, np.zeros(1, int)))
    np.testing.assert_allclose(unit, 0.3, atol=0.07)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "settings", "reward", "bonus"),
    [
        ("td3", {"atoms": 51}, 1, 0),
        ("td3", {"atoms": 51}, -300, 0),
        ("sac", {"n_step": 1}, 1, 0.75 / (1 - 0.75)),
        ("sac", {"n_step": 1, "atoms": 51}, 1, 0.75 / (1 - 0.75)),
    ],
)
@pytest.mark.parametrize("terminates_at", [0, 1])
def test_only_termination_stops_the_bootstrap(algorithm, settings, reward, bonus, terminates_at):
    """No action matters, so SAC's comes near to uniform, whose two parts have log 2 nats each."""
    if algorithm == "sac":
        settings = settings | {"temperature": 0.5, "temperature_lr_scale": 0}
    env = Steering(max_steps=2 - terminates_at, terminates_at=terminates_at, reward=reward)
    sizes = {"num_envs": 8, "total_steps": 40_000, "hidden": [16], "updates": 4, "batch_size": 32}
    job = jaxrl.build(algorithm, env, gamma=0.75, learning_rate=0.02, **sizes | settings)
    value = reward if terminates_at else reward / (1 - 0.75) + bonus * 0.5 * 2 * np.log(2)
    assert job.train(0)[1]["q_mean"][-1] == pytest.approx(value, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0, 1])
def test_a_run_starts_from_anothers_networks_and_learned_temperature(scale, tmp_path):
    first = jaxrl.train("sac", "pendulum", out=tmp_path, progress=False, **TINY).policy().parameters
    frozen = {"learning_rate": 0, "temperature": 2, "temperature_lr_scale": scale}
    run = jaxrl.train("sac", "pendulum", init_from=tmp_path, progress=False, **TINY | frozen)
    second = run.policy().parameters
    assert_same(second.networks, first.networks)
    assert_close(second.log_temperature, first.log_temperature if scale else np.log(2))

import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
import jaxrl_envs
from helpers import TINY, assert_close, assert_same_run, interrupted
from jaxrl import Clock
from jaxrl.agents.ddpg import DDPG
from jaxrl.config.configuring import configure
from jaxrl.networks.actor_critic import Head
from jaxrl.networks.torso import as_convolution, as_matrix_product
from jaxrl.replay import Sample
from jaxrl_envs import Batch, Box, Step, TimeLimit
from probes import Constant, Steering

KEY, START = jaxrl_envs.key(0), Clock(jnp.int32(0), jnp.float32(0))
RNG = np.random.default_rng(0)


def made(env=None, **settings):
    agent = DDPG(**{"replay_capacity": 1, "hidden": (8, 8)} | settings)
    agent = agent.for_env(env) if env else agent.for_spaces(Box(-9, 9, (3,)), Box(0, 4, (1,)))
    return agent, jax.jit(agent.init)(KEY)


def batch(size=64):
    seen, after = RNG.normal(5, 2, (2, size, 3)).astype(np.float32)
    reward, discount = RNG.random((2, size), np.float32)
    return Sample(
        *map(jnp.asarray, (seen, 4 * RNG.random((size, 1), np.float32), reward, discount, after))
    )


@jax.jit
def learn(agent, learner, samples, rate):
    drawn = samples, jnp.zeros_like(samples.action)
    batches = jax.tree.map(lambda x: x.reshape(agent.updates, -1, *x.shape[1:]), drawn)
    return agent.learn(rate, START, learner, batches)[0]


def linear(*weights, bias=0.0):
    return Head({"kernel_0": jnp.array([weights], jnp.float32), "bias_0": jnp.array([bias])}, {})


@pytest.mark.cpu
def test_twin_targets_with_smoothing_by_hand():
    agent, state = made(hidden=(), critics=2, target_noise_clip=0.25)
    critics = (linear(1, 0, 0, 2), linear(0, 1, 0, 2))
    target = state.learner.target.unpack()._replace(
        actor=linear(0, 0, 0, bias=np.arctanh(0.9)), critics=critics
    )
    sample = batch()
    targets = jax.jit(agent.targets)(START, target, sample, 100 * jax.random.normal(KEY, (64, 1)))
    action = (
        (targets - sample.reward) / sample.discount - sample.next_observation[:, :2].min(axis=1)
    ) / 2
    assert set(np.round(np.array(action, float), 2)) == {0.65, 1.0}  # 0.9 ± 0.25, within ±1


@pytest.mark.cpu
def test_both_gradients_by_hand():
    plain = {"optimizer": "sgd", "actor_lr_scale": 0.5, "max_grad_norm": 0}
    agent, state = made(hidden=(), updates=1, critic_l2=0.1, saturation_penalty=0, **plain)
    online = state.learner.online.unpack()._replace(
        actor=linear(0, 0, 0), critics=(linear(1, 0, 0, 3),)
    )
    learner, sample = (
        agent.learner_of(online),
        batch()._replace(discount=jnp.zeros(64)),
    )
    inputs = np.hstack([sample.observation, sample.action / 2 - 1])
    weights = np.array([1, 0, 0, 3])
    gradient = 2 * (inputs @ weights - sample.reward) @ inputs / 64 + 0.1 * weights
    after = learn(agent, learner, sample, 1.0).online.unpack()
    assert_close(after.critics[0].params["kernel_0"][0], weights - gradient, 1e-4)
    assert_close(after.actor.params["kernel_0"][0], 0.5 * 3 * sample.observation.mean(axis=0))


def test_the_policy_and_the_targets_wait_for_the_delay():
    agent, state = made(updates=6, policy_delay=3, tau=0.5)
    zeros = jax.tree.map(jnp.zeros_like, state.learner.target)
    after = learn(agent, state.learner._replace(target=zeros), batch(24), 0.0)
    assert (after.critic_optimizer[1].count, after.actor_optimizer[1].count) == (6, 2)
    assert_close(after.target, jax.tree.map(lambda x: 0.75 * x, after.online))


def test_batch_normalisation_acts_with_running_statistics_and_aims_with_the_batchs():
    agent, state = made(batch_norm=True, action_layer=1, updates=600, normalize_observations=False)
    learner = learn(agent, state.learner, batch(600 * 32), 5e-3)
    online, target = learner.online.unpack(), learner.target.unpack()
    for head in (online.actor, online.critics[0], target.actor):
        assert_close(
            (head.statistics["mean_inputs"], head.statistics["variance_inputs"]), (5, 4), 0.06
        )
    assert set(online.critics[0].statistics) == {
        "mean_inputs",
        "variance_inputs",
        "mean_0",
        "variance_0",
    }

    sample, policy = batch(), agent.policy(state._replace(learner=learner))
    first = jax.tree.map(lambda x: x[:1], sample)
    act, targets = jax.jit(agent.act), jax.jit(agent.targets)
    assert_close(act(policy, first.observation), act(policy, sample.observation)[:1], 1e-2)
    first = state.learner.target
    stale = learner.target._replace(
        actor_statistics=first.actor_statistics, critic_statistics=first.critic_statistics
    )
    aimed = (targets(START, x, sample, sample.action) for x in (target, stale.unpack()))
    assert_close(*aimed, 1e-6)


def test_several_critics_as_one_product_equal_each_alone():
    agent, state = made(critics=3, batch_norm=True, action_layer=1, output_init=1.0)
    critics, sample = state.learner.online.unpack().critics, batch()
    apply = jax.jit(agent.heads.critics, static_argnums=3)
    inputs = sample.observation, sample.action, lambda x: x
    values, statistics = apply(critics, *inputs)
    for i, critic in enumerate(critics):
        assert_close((values[i : i + 1], statistics[i : i + 1]), apply((critic,), *inputs))


def test_batch_normalisation_does_not_magnify_a_feature_that_never_varied():
    agent, state = made(batch_norm=True, updates=1500, normalize_observations=False)
    samples = batch(1500 * 8)
    samples = samples._replace(observation=samples.observation.at[:, 0].set(0.3))
    learner = learn(agent, state.learner, samples, 0.0)
    assert learner.online.actor_statistics["variance_inputs"][0] == 1


@pytest.mark.parametrize(("noise", "memory"), [("ou", 0.85), ("gaussian", 0)])
def test_noise_is_each_environments_own_and_starts_again_with_the_episode(noise, memory):
    env = TimeLimit(Steering(max_steps=4))
    agent, state = made(
        env, noise=noise, noise_scale=0.05, num_envs=20_000, rollout_steps=3, output_init=1e-9
    )
    envs, actions = Batch.reset(env, KEY, 20_000), []
    for key in jax.random.split(KEY, 2):
        behave = functools.partial(agent.explore, state, START)
        envs, rollout, explorer, _ = agent.collect(key, envs, behave, state.explorer)
        state = state._replace(explorer=explorer)
        actions += list((rollout.action - 0.5) / 1.5 / 0.05)
    variances = np.cumsum(memory ** (2.0 * np.arange(4)))[[0, 1, 2, 3, 0, 1]]
    np.testing.assert_allclose(np.var(actions, axis=(1, 2)), variances, rtol=0.03)
    following = [np.mean(actions[t] * actions[t + 1]) for t in range(5)]
    np.testing.assert_allclose(following, memory * variances[:5] * [1, 1, 1, 0, 1], atol=0.06)


class Lopsided(Constant):
    """The best action is at one bound, and inside the other's range, far from zero."""

    @property
    def action_space(self):
        return Box([[-3], [10]], [[-1], [50]])

    def step(self, key, state, action):
        return Step(state, action[0, 0] - ((action[1, 0] - 20) / 10) ** 2, True)


@pytest.mark.parametrize("settings", [{}, {"preset": "td3", "warmup_steps": 500}])
@pytest.mark.slow
def test_actions_scale_to_asymmetric_bounds(settings):
    run = jaxrl.train(
        "ddpg", Lopsided, num_envs=16, total_steps=20_000, hidden=[16], progress=False, **settings
    )
    (action,) = run.policy().act([0])
    assert -1.1 < action[0, 0] <= -1
    assert action[1, 0] == pytest.approx(20, abs=2)


def test_the_papers_preset_has_the_papers_networks():
    agent = configure("ddpg", "pendulum", {"replay_capacity": 1}, preset="paper").agent
    online = jax.jit(lambda key: agent.init(key).learner.online.unpack())(KEY)
    actor, critic = online.actor.params, online.critics[0].params
    assert [actor[f"kernel_{i}"].shape for i in range(3)] == [(400, 3), (300, 400), (1, 300)]
    assert [critic[f"kernel_{i}"].shape for i in range(3)] == [(400, 3), (300, 401), (1, 300)]
    for layer, limit in enumerate([3**-0.5, 401**-0.5, 3e-3]):
        assert 0.95 * limit < np.abs(critic[f"kernel_{layer}"]).max() <= limit
    assert {"mean_inputs", "mean_0", "mean_1"} < set(online.actor.statistics)
    assert "scale_1" not in critic
    assert (agent.learning_rate * agent.actor_lr_scale, agent.tau, agent.batch_size) == (
        1e-4,
        1e-3,
        64,
    )


@pytest.mark.parametrize("preset", ["paper", "paper_pixels"])
def test_the_papers_presets_inherit_no_tuning(preset):
    def settings(environment, **given):
        config = configure("ddpg", environment, given, preset=preset)
        return config.unbound_agent.values() | config.run.values() | {"eval_episodes": 0}

    assert settings("lane") == settings("pendulum") == settings("gymnax:Pendulum-v1")


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (3, 1), (3, 2), (4, 4), (2, 3), (8, 4)])
def test_the_cpus_convolution_equals_xlas(size, stride):
    x, kernel = (
        RNG.normal(size=shape).astype(np.float32) for shape in ((3, 13, 16, 2), (5, size, size, 3))
    )

    def value_and_gradients(convolve):
        both = jax.value_and_grad(lambda *a: jnp.sin(convolve(*a, stride) / 9).sum(), (0, 1))
        return jax.jit(both)(x, kernel)

    with jax.default_matmul_precision("highest"):
        assert_close(
            value_and_gradients(as_matrix_product), value_and_gradients(as_convolution), 1e-4
        )


@pytest.mark.cpu
@pytest.mark.slow
def test_ddpg_on_pixels_resumes_bit_for_bit(tmp_path):
    settings = {
        "env.observation": "pixels",
        "env.image_height": 8,
        "env.max_steps": 7,
        "frame_stack": 2,
    }
    settings |= {"batch_norm": True, "checkpoint_every": 320}
    interrupted(tmp_path / "broken", 864, algorithm="ddpg", environment="pendulum", **settings)
    jaxrl.resume(tmp_path / "broken", progress=False)
    jaxrl.train("ddpg", "pendulum", out=tmp_path / "whole", progress=False, **TINY | settings)
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


@pytest.mark.slow
def test_the_pendulum_preset_swings_up_gymnasiums_pendulum():
    run, envs = (
        jaxrl.train("ddpg", "pendulum", progress=False),
        gymnasium.make_vec("Pendulum-v1", 256),
    )
    policy, (observations, _), total = run.policy(), envs.reset(seed=0), 0
    for _ in range(200):
        observations, rewards, *_ = envs.step(policy.act(observations))
        total += rewards.mean()
    assert min(total, run.returns[0]) > -175

"""`jaxrl.build`: training as a pure function."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from helpers import GAMES, TINY, assert_close, assert_same, tiny
from jaxrl import UsageError
from jaxrl.agents import ALGORITHMS
from probes import Bandit, Constant

SHORT = TINY | {"total_steps": 256}
SMALL = {"total_steps": 256, "num_envs": 8, "rollout_steps": 4}
SEARCH = {"simulations": 2, "eval_simulations": 0, "updates": 2, "batch_size": 8, "hidden": [8]}
FRAMES = {"total_steps": 16, "updates": 2, "batch_size": 4, "env.image_height": 24, "hidden": [8]}
RECORDED = {"games": GAMES, "eval_simulations": 0, "updates": 2, "batch_size": 8, "hidden": [8]}
EVERY_AGENT = {
    "q_learning": ("gridworld", SMALL),
    "dqn": ("cartpole", TINY),
    "pqn": ("cartpole", SMALL | {"hidden": [8], "recurrent": 4}),
    "ppo": ("pendulum", SMALL | {"hidden": [8]}),
    "ddpg": ("pendulum", TINY | {"warmup_steps": 64}),
    "td3": ("pendulum", TINY | {"atoms": 11}),
    "sac": ("pendulum", TINY | {"warmup_steps": 64}),
    "alphazero": ("tic_tac_toe", SMALL | SEARCH | {"replay_capacity": 64}),
    "imitation": ("tic_tac_toe", SMALL | RECORDED),
    "supervised": ("lane", FRAMES | {"conv": [[4, 4, 4]], "eval_episodes": 2}),
    "vae": ("lane", FRAMES | {"conv": [[4, 4, 4]], "eval_episodes": 2}),
}


@pytest.fixture(scope="module")
def job():
    return jaxrl.build("dqn", "cartpole", **SHORT)


@pytest.mark.cpu
@pytest.mark.parametrize(
    "algorithm",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ("q_learning", "dqn")))
        for name in ALGORITHMS
    ],
)
def test_a_job_learns_what_a_run_learns(algorithm):
    environment, settings = EVERY_AGENT[algorithm]
    run = jaxrl.train(algorithm, environment, seed=5, progress=False, **settings)
    job = jaxrl.build(algorithm, environment, **settings)
    state, metrics = job.train(5)
    assert_close(job.policy(state), run.policy().parameters, 1e-6)
    learning = run.metrics["updates"] > 0
    for name in metrics.keys() - {"episodes", "train_return"}:
        assert_close(metrics[name], run.metrics[name][learning])
    assert metrics["episodes"].sum() == run.metrics["episodes"].sum()
    if learning.all() and "train_return" in run.metrics:
        assert_close(metrics["train_return"], run.metrics["train_return"])


def test_steps_make_up_a_training(job):
    stepped, metrics = jax.lax.scan(lambda s, _: job.step(s), job.init(1), length=job.iterations)
    assert_close((stepped, metrics["loss"]), ((whole := job.train(1))[0], whole[1]["loss"]), 1e-4)
    assert jax.eval_shape(job.train, 0)[1]["loss"].shape == (8,)


def test_it_maps_over_seeds_learning_rates_and_environments(job):
    def trained(seed, rate, gravity):
        changed = job.replace(learning_rate=rate, env_params={"gravity": gravity})
        return changed.policy(changed.train(seed)[0])

    cases = np.array([[0, 0.01, 9.8], [1, 0.01, 9.8], [0, 0.001, 9.8], [0, 0.01, 30]], np.float32)
    together = jax.jit(jax.vmap(trained))(np.int32(cases[:, 0]), cases[:, 1], cases[:, 2])
    assert len(np.unique(together.params.head["kernel_0"], axis=0)) == 4
    for index, (seed, rate, gravity) in enumerate(cases.tolist()):
        alone = jaxrl.build(
            "dqn", "cartpole", env_params={"gravity": gravity}, learning_rate=rate, **SHORT
        )
        mapped = jax.tree.map(lambda x, i=index: x[i], together)
        assert_close(mapped, alone.policy(alone.train(int(seed))[0]), 1e-3)


@pytest.mark.slow
def test_a_stack_of_jobs_is_a_job_and_each_state_keeps_its_own_iteration(job):
    jobs = jax.tree.map(lambda *x: jnp.stack(x), job, job.replace(**{"env.force": 3, "tau": 0.5}))
    states = jax.tree.map(lambda *x: jnp.stack(x), job.init(0), job.step(job.init(0))[0])
    after, _ = jax.vmap(jaxrl.Job.step)(jobs, states)
    assert after.iteration.tolist() == [1, 2]
    assert_close(jax.tree.map(lambda x: x[0], after), job.step(job.init(0))[0], 1e-4)


def test_build_takes_traced_numbers_and_keys():
    def mean_reward(key, reward):
        job = jaxrl.build(Bandit, Constant, env_params={"reward": reward}, total_steps=1600)
        return job.train(key)[0].agent

    for key in (jax.random.key(0), jax.random.PRNGKey(0)):
        found = jax.vmap(mean_reward)(jax.random.split(key), jnp.array([1.0, 3.0]))
        assert_close(found, np.array([[1, 1], [3, 3]]), 1e-3)


def smooth(outputs):
    """A ReLU makes a gradient step jump as the weights change, which no derivative can follow."""
    return nn.Sequential([nn.Dense(8), nn.tanh, nn.Dense(outputs)])


@pytest.mark.cpu
@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "environment", "settings", "step"),
    [("dqn", "cartpole", {}, 5e-5), ("ddpg", "pendulum", {"network": smooth, "updates": 1}, 2e-4)],
)
def test_a_final_loss_has_a_gradient_in_the_learning_rate(algorithm, environment, settings, step):
    job = jaxrl.build(algorithm, environment, **SHORT | settings)
    loss = jax.jit(
        jax.value_and_grad(lambda x: job.replace(learning_rate=x).train(0)[1]["loss"][-1])
    )
    difference = float(loss(1e-3 + step)[0] - loss(1e-3 - step)[0]) / (2 * step)
    assert abs(difference) > 10
    assert float(loss(1e-3)[1]) == pytest.approx(difference, rel=0.01)


def test_acting_and_evaluating():
    run, job = tiny(), jaxrl.build("dqn", "cartpole", **TINY)
    (state, _), policy = job.train(0), run.policy()
    seen = np.random.default_rng(0).normal(0, 0.1, (2, 9, 4)).astype(np.float32)
    wanted = policy.act(seen.reshape(-1, 4)).reshape(2, 9)
    assert len(np.unique(wanted)) == 2
    for act in (run.policy().act, lambda x: job.act(state, x)):
        for mapped in (jax.jit(act), jax.vmap(act), jax.jit(jax.vmap(jax.vmap(act)))):
            assert_same(np.asarray(mapped(seen)), wanted)
    assert_same(np.asarray(jax.jit(lambda: run.policy().act(seen[0]))()), wanted[0])
    assert (jax.vmap(policy.act)(seen[0], np.tile([False, True], (9, 1))) == 1).all()

    returns = jax.vmap(lambda seed: job.evaluate(state, seed, episodes=20))(jnp.arange(2))
    assert returns.shape == (2, 20)
    assert returns[1].mean() == pytest.approx(
        jaxrl.evaluate(run, episodes=20, seed=1)["return_mean"]
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda job: job.replace(hidden=[4]), "hidden shapes the program"),
        (lambda job: job.replace(gravity=3), "env.gravity"),
        (lambda job: job.replace(env_params={"gravty": 3}), "gravity"),
        (lambda job: job.replace(learning_rate=-1), "greater than or equal to 0"),
        (lambda job: job.replace(tau=np.ones(3)), "vmap"),
        (lambda job: job.train(np.arange(3)), "vmap"),
        (lambda job: job.train(-1), "A seed is"),
        (lambda job: job.act(job.init(0), np.zeros((4, 3))), r"\[batch, 4\]"),
        (lambda _: jaxrl.build("dqn", "cartpole", seeds=4), "vmap"),
        (lambda _: jaxrl.build("dqn", "pendulum"), "discrete actions"),
    ],
)
def test_mistakes_are_named(job, mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake(job)

"""PPO and PQN on probes, and a policy's memory wherever the policy goes."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxrl
from helpers import assert_close
from jaxrl import UsageError
from jaxrl.config.configuring import configure
from jaxrl.training.launch import with_shards_resolved
from jaxrl_envs import Box, MultiDiscrete, Step
from probes import Constant, Convoy, Counter, Target

pytestmark = pytest.mark.usefixtures("_full_precision")

SMALL = {"preset": "none", "num_envs": 16, "rollout_steps": 6, "minibatches": 2, "epochs": 2}
SMALL |= {"hidden": [16], "learning_rate": 0.02, "total_steps": 9600}


class Cue(Constant):
    """The first observation shows a side, and the fourth action must name it."""

    @property
    def observation_space(self):
        return Box(-1, 1, (2,))

    def reset(self, key):
        return jax.random.randint(key, (), 0, 2), jnp.int32(0), jnp.bool_(False)

    def step(self, key, state, action):
        side, steps, _ = state
        is_right = (steps == 3) & (action == side)
        return Step((side, steps + 1, is_right), is_right, steps == 3)

    def observe(self, state):
        return jnp.float32([(2 * state[0] - 1) * (state[1] == 0), state[1] / 4])

    def render(self, state):
        return np.full((4, 4, 3), 255 * int(state[2]), np.uint8)


class Switches(Constant):
    """One step: set 20 switches to a pattern. That is too many combinations to number."""

    @property
    def action_space(self):
        return MultiDiscrete([2, 3] * 10, start=1)

    def step(self, key, state, action):
        return Step(state, (action == np.tile([1, 3], 10)).sum(), True)


class Rivals(Convoy):
    @property
    def own_rewards(self):
        return True


def half_precision(outputs):
    return nn.Dense(outputs, dtype=jnp.bfloat16)


def value(policy, observations):
    if type(policy.agent).__name__ == "PQN":
        return policy.action_values(observations).max(axis=1)
    return policy.agent.read(policy.parameters, np.array(observations))[1]


@pytest.mark.parametrize(("algorithm", "own"), [("pqn", {}), ("ppo", {"normalize_rewards": False})])
@pytest.mark.parametrize("terminates_at", [0, 4])
def test_only_termination_stops_the_bootstrap(algorithm, own, terminates_at):
    """Termination wins a tie, and one state then has the mean return of an episode's steps."""
    env = Constant(max_steps=4, terminates_at=terminates_at)
    trace = {"td_lambda" if algorithm == "pqn" else "gae_lambda": 1}
    settings = SMALL | own | trace | {"gamma": 0.75, "rollout_steps": 8, "hidden": []}
    run = jaxrl.train(algorithm, env, progress=False, **settings | {"learning_rate": 0.1})
    wanted = np.cumsum(0.75 ** np.arange(4)).mean() if terminates_at else 1 / (1 - 0.75)
    np.testing.assert_allclose(value(run.policy(), [0]), wanted, atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(("env", "least"), [(Target, -0.01), (Switches, 20)])
def test_ppo_learns_continuous_actions_and_many_discrete_ones(env, least):
    assert jaxrl.train("ppo", env, progress=False, **SMALL).returns[0] >= least


def test_learning_replays_the_memory_that_acting_had():
    """Before any change, each action's chance is what it was, across episodes and rollouts."""
    settings = {"recurrent": 4, "learning_rate": 0, "normalize_observations": False}
    job = jaxrl.build("ppo", Counter(max_steps=4), **SMALL | settings)
    state = job.init(0)
    learner = state.agent.learner  # larger weights, so that the memory matters
    learner = learner._replace(params=jax.tree.map(lambda x: 8 * x, learner.params))
    state = state._replace(agent=state.agent._replace(learner=learner))
    for _ in range(3):
        state, metrics = job.step(state)
        assert abs(metrics["kl"]) < 1e-6
    assert (state.agent.memory != 0).any()
    assert not job.step(state)[0].agent.memory.any()  # 24 steps are six whole episodes


@pytest.fixture(scope="module", params=["ppo", "pqn"])
def run(request, tmp_path_factory):
    out = tmp_path_factory.mktemp(request.param)
    return jaxrl.train(request.param, Cue, recurrent=8, out=out, progress=False, **SMALL)


def episode(act, memory):
    """The last actions, after either side was shown."""
    for step in range(4):
        seen = np.float32([[-(step == 0), step / 4], [step == 0, step / 4]])
        actions, memory = act(seen, memory)
    return actions, memory


def test_a_memory_is_carried_in_evaluation_acting_and_rendering(run, tmp_path):
    assert run.returns.tolist() == [1]
    assert jaxrl.evaluate(run)["return_min"] == 1
    policy = run.policy()
    wanted = episode(lambda x, memory: policy.act(x, memory=memory), policy.blank_memory(2))
    assert wanted[0].tolist() == [0, 1]
    each = jax.jit(jax.vmap(lambda x, memory: policy.act(x, memory=memory)))
    assert_close(episode(each, policy.blank_memory(2)), wanted)
    film = Image.open(jaxrl.render(run, out=tmp_path / "cue.gif", episodes=12))
    assert film.n_frames == 24  # like frames are merged, so each episode has a dark and a light one
    with pytest.raises(UsageError, match="recurrent, so it needs its memory"):
        policy.act(np.zeros((2, 2)))
    with pytest.raises(UsageError, match=r"memory must be of shape \[2, 8\], not \[1, 8\]"):
        policy.act(np.zeros((2, 2)), memory=policy.blank_memory(1))


@pytest.mark.cpu
@pytest.mark.parametrize("format", ["stablehlo", "onnx"])
def test_an_export_carries_the_memory(run, format, tmp_path):
    policy, file = run.policy(), jaxrl.export(run, tmp_path / "policy", format)
    if format == "onnx":
        import onnxruntime

        def act(seen, memory):
            given = {"observations": seen, "memory": memory}
            return onnxruntime.InferenceSession(file).run(["actions", "next_memory"], given)
    else:
        act = jax.export.deserialize(bytearray(file.read_bytes())).call
    wanted = episode(lambda x, memory: policy.act(x, memory=memory), policy.blank_memory(2))
    assert_close(episode(act, policy.blank_memory(2)), wanted)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "pqn"])
def test_without_a_memory_the_cue_is_lost(algorithm):
    run = jaxrl.train(algorithm, Cue, eval_episodes=1000, progress=False, **SMALL)
    assert run.returns[0] == pytest.approx(0.5, abs=0.06)


@pytest.mark.slow
@pytest.mark.cpu
def test_shards_learn_alike_and_a_new_run_starts_from_an_old_one(run, tmp_path):
    settings = SMALL | {"recurrent": 8, "shards": 2, "progress": False}
    name = run.config["algorithm"]
    assert jaxrl.train(name, Cue, **settings).returns.tolist() == [1]
    settings |= {"init_from": run.path, "learning_rate": 1e-9, "total_steps": 96}
    assert jaxrl.train(name, Cue, **settings).returns.tolist() == [1]


@pytest.mark.parametrize("algorithm", ["ppo", "pqn"])
@pytest.mark.parametrize(
    ("environment", "settings", "message"),
    [
        ("cartpole", {"minibatches": 7}, "rollout_steps, which is 96 .* no multiple of mini"),
        ("cartpole", {"minibatches": 3, "recurrent": 4}, "^num_envs, which is 16"),
        (Rivals, {}, "rewards of their own"),
        (Convoy, {"recurrent": 4}, "memory would mix the turns of 3 players"),
        ("tic_tac_toe", {}, "between opponents"),
    ],
)
def test_mistakes(algorithm, environment, settings, message):
    for start in (jaxrl.build, jaxrl.train):
        with pytest.raises(UsageError, match=message):
            start(algorithm, environment, **SMALL | settings)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "pqn"])
def test_a_simulator_on_the_host_trains_and_resumes_with_a_blank_memory(algorithm, tmp_path):
    settings = SMALL | {"recurrent": 4, "total_steps": 192, "eval_episodes": 2, "progress": False}
    jaxrl.train(algorithm, "gymnasium:CartPole-v1", out=tmp_path, **settings)
    run = jaxrl.resume(tmp_path, total_steps=384, progress=False)
    assert run.summary["members"][0]["new_episodes_at"] == [192]
    agent = run.policy().agent
    state = jax.tree.map(jnp.ones_like, agent.init(jax.random.key(0)))
    assert not agent.break_off(state, 0).memory.any()


@pytest.mark.cpu
def test_shards_of_zero_leave_whole_minibatches():
    config = configure("ppo", "cartpole", {"num_envs": 8, "recurrent": 2, "shards": 0})
    assert with_shards_resolved(config).run.shards == 2  # of four devices


@pytest.mark.parametrize("algorithm", ["ppo", "pqn"])
def test_a_users_network_may_give_bfloat16(algorithm):
    job = jaxrl.build(algorithm, "cartpole", network=half_precision, **SMALL)
    assert jax.eval_shape(job.train, 0)[1]["loss"].dtype == jnp.float32

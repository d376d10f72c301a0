"""Environments as people write them, from which training must not learn the wrong thing."""

import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
import jaxrl_envs
from helpers import TINY, assert_same, products, tiny
from jaxrl import UsageError
from jaxrl.config.configuring import configure
from jaxrl_envs import Box, Discrete, Step, TimeLimit, number
from jaxrl_envs.conformance import check_shapes
from probes import ChannelsFirst, Coin, Constant, Convoy, Steering

LEARNING = {"total_steps": 3200, "learning_rate": 0.02, "eval_episodes": 32}


class Wreck(Coin):
    """It blows up as its episode ends, by termination unless it is cut off."""

    last: float = number(1.0, "Of 0 the last observation is NaN, and of 1 infinite.")
    is_cut_off: int = number(0, "")
    reward_divisor: float = number(1.0, "")

    def step(self, key, side, action):
        reward = (action == side) / self.reward_divisor
        return Step(side - 2, reward, self.is_cut_off == 0, self.is_cut_off == 1)

    def observe(self, side):
        return jnp.where(side < 0, self.last / jnp.float32(0), super().observe(side))


@pytest.mark.parametrize("last", [0, 1])
def test_an_observation_that_is_never_needed_spoils_nothing(last):
    assert tiny(Wreck(last=last), **LEARNING).returns[0] == 1


@pytest.mark.slow
def test_nor_does_it_spoil_a_search():
    settings = {"simulations": 4, "eval_simulations": 4, "hidden": [8], "num_envs": 8, "updates": 1}
    run = jaxrl.train("alphazero", Wreck(last=0), total_steps=128, progress=False, **settings)
    assert run.returns[0] == 1


@pytest.mark.parametrize(
    ("env", "what"),
    [(Wreck(is_cut_off=1), "an observation"), (Wreck(reward_divisor=0), "a reward")],
)
def test_one_that_is_needed_stops_the_member_and_names_the_environment(env, what):
    (member,) = tiny(env, **LEARNING).summary["members"]
    assert (member["status"], member["diverged_at"]) == ("diverged", 32)
    assert re.match(f"The environment, .*Wreck, gave {what} that is not finite", member["cause"])


def test_nor_does_one_that_is_merely_huge():
    class Huge(Coin):
        def observe(self, side):
            return jnp.where(side < 0, 1e30, super().observe(side))

    assert tiny(Huge, normalize_observations=False, **LEARNING).returns[0] == 1


@pytest.mark.slow
def test_a_first_observation_is_the_environments_doing_whatever_the_action():
    class Stillborn(Steering):
        observation_space = property(lambda _: Box(-1, 1, ()))

        def reset(self, key):
            return jnp.where(jax.random.uniform(key) < 0.05, jnp.nan, 0)

        def observe(self, state):
            return state * 0

    (member,) = tiny(Stillborn, "ddpg").summary["members"]
    assert "gave an observation" in member["cause"]


@pytest.mark.slow
def test_it_stops_no_other_member():
    search = {"env.is_cut_off": [0, 1]}
    sweep = jaxrl.sweep("dqn", Wreck, search=search, final_seeds=0, seeds=1, progress=False, **TINY)
    assert [each["status"] for each in sweep.summary["members"]] == ["finished", "diverged"]


def test_a_job_gives_no_result_from_it():
    job = jaxrl.build("dqn", Wreck(is_cut_off=1), **TINY)
    state, metrics = job.step(job.init(0))
    assert np.isnan([metrics["epsilon"], *job.evaluate(state, 0, 2)]).all()


@pytest.mark.slow
def test_an_agent_that_diverges_does_not_blame_the_environment():
    run = tiny("pendulum", "ddpg", learning_rate=1e30, max_grad_norm=0)
    assert run.summary["members"][0].keys() == {"seed", "status", "return_mean", "diverged_at"}


class Shifted(Coin):
    by: int = number(0, "")

    @property
    def observation_space(self):
        return Discrete(2)

    def observe(self, side):
        return jnp.where(side < 0, 99, side + self.by)  # nothing needs the last one


@pytest.mark.parametrize("by", [-1, 1, 2])
def test_an_observation_outside_its_space_is_neither_clipped_nor_wrapped(by):
    settings = {"total_steps": 640, "num_envs": 16, "progress": False}
    assert jaxrl.train("q_learning", Shifted(by=0), **settings).returns[0] == 1
    with pytest.raises(UsageError, match=r"observation outside Discrete\(n=2\)"):
        jaxrl.train("q_learning", Shifted(by=by), **settings)


def test_nor_is_it_hidden_in_evaluation_or_in_a_stack():
    class Unfair(Shifted):
        def for_evaluation(self):
            return self.replace(by=2)

    settings = {"total_steps": 640, "num_envs": 16, "progress": False}
    with pytest.raises(UsageError, match="observation outside"):
        jaxrl.train("q_learning", Unfair, **settings)
    with pytest.raises(UsageError, match="observation outside"):
        jaxrl.evaluate(jaxrl.train("q_learning", Shifted, **settings), env_params={"by": 1})
    assert "observation" in tiny(Shifted(by=2), frame_stack=2).summary["members"][0]["cause"]


def test_a_table_does_not_mix_the_rewards_of_players_who_have_their_own():
    class Rivals(Convoy):
        own_rewards = property(lambda _: True)

    with pytest.raises(UsageError, match="rewards of their own"):
        jaxrl.build("q_learning", Rivals)


@pytest.mark.parametrize(
    ("high", "dtype"),
    [
        (np.finfo("f").max, "float32"),
        (np.finfo("d").max, "float32"),
        (1e30, "float32"),
        (65504, "float16"),
    ],
)
def test_the_largest_float_is_no_bound(high, dtype):
    class Wide(Coin):
        action_space = property(lambda _: Box(-high, high, (1,), dtype))

    assert Wide().action_space == Box(-np.inf, np.inf, (1,), dtype)
    with pytest.raises(UsageError, match="needs bounds"):
        configure("ddpg", Wide, {}).agent.check(Wide())


def test_integers_are_bounded_by_their_type():
    assert Box(0, np.inf, (2,), "uint8") == Box(0, 255, (2,), "uint8")
    drawn = Box(-np.inf, np.inf, (100,), "int32").sample(jaxrl_envs.key(0))
    assert drawn.min() < -(2**29) < 2**29 < drawn.max()


class Grey(ChannelsFirst):
    @property
    def observation_space(self):
        return Box(0, 255, (8, 9), "uint8")

    def observe(self, side):
        return super().observe(side)[0]


@pytest.mark.parametrize(
    ("env", "stack", "channels"),
    [(ChannelsFirst, 1, 3), (ChannelsFirst, 2, 6), (Grey, 4, 4), (Grey, 1, 1)],
)
def test_frames_are_channels_wherever_they_stand(env, stack, channels):
    job = jaxrl.build("dqn", env, conv=[[5, 3, 1]], hidden=[], frame_stack=stack, replay_capacity=1)
    torso, head = jax.eval_shape(lambda: job.policy(job.init(0))).params
    assert torso["kernel_0"].shape == (5, 3, 3, channels)
    assert head["kernel_0"].shape == (2, 5 * 6 * 7)


def test_channels_first_are_read_as_the_same_image_with_channels_last():
    def values(shape, images):
        agent = configure("dqn", "cartpole", {"replay_capacity": 1}).unbound_agent
        agent = agent.for_spaces(Box(0, 255, shape, "uint8"), Discrete(2))
        policy = jax.jit(lambda: agent.policy(agent.init(jaxrl_envs.key(0))))()
        return jax.jit(agent.action_values)(policy, images)

    images = np.random.default_rng(0).integers(256, size=(2, 3, 8, 9), dtype=np.uint8)
    assert_same(values((3, 8, 9), images), values((8, 9, 3), images.transpose(0, 2, 3, 1)))


def test_a_stack_that_could_be_read_in_two_ways_is_asked_about():
    with pytest.raises(UsageError, match="channel_axis=first"):
        jaxrl.build("dqn", Grey, frame_stack=9, replay_capacity=1)
    jaxrl.build("dqn", Grey, frame_stack=9, replay_capacity=1, channel_axis="first")


class LongerTest(Constant):
    def for_evaluation(self):
        return self.replace(max_steps=50)


@pytest.mark.parametrize("wrappers", [{}, {"action_repeat": 2, "clip_rewards": True}])
def test_evaluation_may_have_its_own_time_limit(wrappers):
    run = jaxrl.train("q_learning", LongerTest, total_steps=2560, progress=False, **wrappers)
    assert (np.nanmax(run.metrics["train_return"]), run.returns[0]) == (5, 50)
    assert TimeLimit(Constant(), max_steps=3).for_evaluation().max_steps == 3


class Linear(Coin):
    def reset(self, key):
        return jnp.eye(2) @ jnp.ones(2)

    def step(self, key, state, action):
        return Step(jnp.eye(2) @ state, 0, False)

    def observe(self, state):
        return state


def is_exact(product):
    return set(product.params["precision"] or [None]) == {jax.lax.Precision.HIGHEST}


@pytest.mark.parametrize(
    "name",
    [Linear, pytest.param("brax:inverted_pendulum", marks=[pytest.mark.extra, pytest.mark.slow])],
)
def test_physics_keeps_full_precision_on_an_accelerator(name):
    env, key = jaxrl_envs.make(name), jaxrl_envs.key(0)
    traced = jax.make_jaxpr(lambda: env.step(key, env.reset(key), env.action_space.sample(key)))()
    assert {is_exact(each) for each in products(traced.jaxpr)} == {True}


def test_so_do_last_layers_and_exports(tmp_path):
    run = tiny(total_steps=32, hidden=[16, 16], bfloat16=True)
    policy, seen = run.policy(), np.zeros((3, 4), np.float32)
    trained = jax.make_jaxpr(policy.agent.act)(policy.parameters, seen)
    assert {is_exact(x) for x in products(trained.jaxpr) if x.outvars[0].aval.shape[0] == 2} == {
        True
    }
    exported = jaxrl.export(run, tmp_path / "policy", "stablehlo").read_bytes()
    exported = jax.export.deserialize(bytearray(exported))
    lines = re.findall(r".*stablehlo.dot_general.*", exported.mlir_module())
    assert {"HIGHEST" in line and "bf16" not in line for line in lines} == {True}
    seen = np.random.default_rng(0).normal(0, 0.1, (5000, 4)).astype(np.float32)
    assert_same(np.asarray(exported.call(seen)), policy.act(seen))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_acting_on_what_is_not_finite_is_refused(value):
    policy = tiny().policy()
    for method in (policy.act, policy.action_values):
        with pytest.raises(UsageError, match="finite"):
            method([[value, 0, 0, 0]])


class Untyped(Shifted):
    def observe(self, side):
        return side


@pytest.mark.parametrize(
    "name", [Untyped, *jaxrl_envs.ENVIRONMENTS, pytest.param("pgx:go_9x9", marks=pytest.mark.extra)]
)
def test_64_bit_mode_refuses_no_environment(name):
    with jax.enable_x64():
        check_shapes(env := jaxrl_envs.make(name))
        if name is Untyped:
            assert jaxrl.train("q_learning", env, total_steps=2560, progress=False).returns[0] == 1


@pytest.mark.extra
@pytest.mark.parametrize(("name", "steps"), [("gymnax:Acrobot-v1", 7), ("pgx:tic_tac_toe", 5)])
def test_an_adapted_environment_can_cross_to_another_process(name, steps):
    env = jaxrl_envs.make(name, max_steps=steps)
    assert pickle.loads(pickle.dumps(env)) == env


def test_so_can_a_key():
    key = jaxrl_envs.key(3)
    assert_same(*(jax.random.uniform(k, (3,)) for k in (key, pickle.loads(pickle.dumps(key)))))

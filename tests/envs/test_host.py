import multiprocessing
import os
import pickle
import shutil
import signal
import threading

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from PIL import Image
from simulators import Assorted, Counter, Mortal, Screen, vector

import jaxrl
import jaxrl_envs
from helpers import TINY, assert_same, finish, launch, stored_state, tiny, wait_for
from jaxrl import UsageError
from jaxrl.config import presets
from jaxrl.config.configuring import configure
from jaxrl.replay import ReplayBuffer, ReplaySettings
from jaxrl_envs import Batch, FrameStack, Transition, host, make
from jaxrl_envs.history import history

NAME = "gymnasium:simulators:Counter-v0"
COPIES, STEPS = 3, 24


@pytest.fixture(autouse=True)
def _leaves_nothing_behind():
    Counter.fault, Counter.running = None, 0
    yield
    Counter.fault = None
    assert not multiprocessing.active_children()


@jax.jit(static_argnums=2)
def _rollout(env, seed, steps=STEPS):
    def step(envs, key):
        return envs.step(key, env.action_space.sample(key, (COPIES,)))

    key = jaxrl_envs.key(seed)
    envs, taken = jax.lax.scan(step, Batch.reset(env, key, COPIES), jax.random.split(key, steps))
    return envs.state, taken


def rollout(env, seed=0, steps=STEPS):
    with host.session():
        return jax.device_get(_rollout(env, seed, steps))


def assert_counts(taken, limit=100):
    """Each step is one that a `Counter` takes, and each follows the last."""
    (tag, steps, _), (next_tag, next_steps, action) = (
        np.moveaxis(x, -1, 0) for x in (taken.observation, taken.next_observation)
    )
    assert_same((next_tag, next_steps, action), (tag, steps + 1, np.float32(taken.action)))
    assert_same(taken.reward, next_steps)
    is_over = next_steps == 2 + tag % 4
    assert_same(taken.terminated, is_over & (tag % 2 == 0))
    assert_same(taken.truncated, (is_over | (next_steps == limit)) & ~taken.terminated)
    done = taken.terminated | taken.truncated
    assert_same(steps[1:], np.where(done, 0, next_steps)[:-1])
    assert (tag[1:] != tag[:-1])[done[:-1]].mean() > 0.8


@pytest.mark.parametrize(
    ("factory", "limit"),
    [
        (Counter, 3),
        (Counter(), 100),
        (vector("NextStep"), 3),
        (vector("SameStep"), 3),
        (vector("Disabled", size=2), 100),
        (vector("NextStep", wrapped=True, size=2), 3),
        (vector("SameStep", wrapped=True), 100),
    ],
    ids=["class", "object", "next", "same", "disabled, fixed", "next, opaque", "same, opaque"],
)
def test_no_step_spans_two_episodes(factory, limit):
    env = configure("dqn", factory, {"env.max_steps": limit}).env
    state, taken = rollout(env)
    assert_counts(taken, limit)
    done = taken.terminated | taken.truncated
    assert_same(state.finished_episodes, done.sum(axis=0, dtype=np.int32))
    assert_same(state.finished_score + state.score, taken.reward.sum(axis=0))
    assert len(set(taken.observation[0, :, 0])) == COPIES
    assert_same(rollout(env)[1], taken)
    assert (rollout(env, seed=1)[1].observation != taken.observation).any()
    assert env.unwrapped.interface.measures == ("success",)
    assert Counter.running == 0


def test_steps_are_those_of_gymnasium_itself():
    taken, plain = rollout(make("gymnasium:pendulum-v1", g=3.0))[1], gymnasium.make("Pendulum-v1")
    plain.reset()
    plain.unwrapped.g = 3.0
    for seen, action, reward, after, *_ in zip(*(x[:, 0] for x in taken[:4]), strict=True):
        plain.unwrapped.state = np.array([np.arctan2(seen[1], seen[0]), seen[2]])
        np.testing.assert_allclose(np.append(*plain.step(action)[:2]), [*after, reward], atol=1e-4)


def test_members_have_simulators_of_their_own_however_they_are_mapped():
    env, seeds = make(Counter), jnp.array([0, 0, 1])
    alone = jax.tree.map(lambda *x: np.stack(x), *(rollout(env, int(seed))[1] for seed in seeds))
    for mapped in (jax.vmap, lambda f: lambda xs: jax.lax.map(f, xs)):
        with host.session():
            assert_same(jax.device_get(mapped(lambda s: _rollout(env, s)[1])(seeds)), alone)


def test_stepping_twice_from_one_state_is_noticed():
    key, actions = jaxrl_envs.key(0), jnp.ones(2, int)
    step = jax.jit(lambda envs: envs.step(key, actions))

    def twice():
        envs = jax.jit(lambda: Batch.reset(make(Counter), key, 2))()
        jax.block_until_ready((step(envs), step(envs)))

    with pytest.raises(UsageError, match="a state that it had left"), host.session():
        twice()


def test_a_diverged_agents_actions_do_not_reach_the_simulator():
    key, env = jaxrl_envs.key(0), make("gymnasium:Pendulum-v1")
    with host.session():
        taken = jax.jit(lambda: Batch.reset(env, key, 1).step(key, jnp.full((1, 1), jnp.nan))[1])()
        assert np.isfinite(taken.next_observation).all()


def test_every_kind_of_space_and_a_mask():
    env = make(Assorted)
    assert env.action_space == jaxrl_envs.MultiDiscrete([3, 2])
    assert env.observation_space["pair"]["0"] == jaxrl_envs.Discrete(4, start=-1)
    assert jaxrl_envs.check(env.unwrapped.replace(max_steps=5))[1:] == ["seeding", "random play"]
    assert make("gymnasium:Taxi-v4").unwrapped.interface.choices == 6


def test_the_check_finds_unseeded_chance():
    class Unseeded(Counter):
        def shown(self, action):
            return np.random.default_rng().random(3)

    with pytest.raises(UsageError, match="one seed gave two results"):
        jaxrl_envs.check(Unseeded)


@pytest.mark.parametrize("factory", [Counter, Screen])
def test_replay_ends_the_episodes_that_a_resume_breaks_off(factory):
    """Twice in quick succession, and where the time limit leaves few rows for last frames."""
    env = FrameStack(make(factory), frames=2)
    past = history(env)._replace(truncation_gap=100)
    settings = ReplaySettings(replay_capacity=90, n_step=3, updates=1, batch_size=512)
    spaces = env.observation_space, env.action_space
    storage = ReplayBuffer(settings, *spaces, 1, COPIES, past).storage
    add, break_off = jax.jit(storage.add), jax.jit(storage.break_off)
    stored, iteration = storage.empty(), 0
    for seed, length in enumerate([7, 1, 2, 8]):
        taken = rollout(env, seed)[1]
        taken = taken._replace(terminated=taken.terminated | taken.truncated)
        taken = taken._replace(truncated=np.zeros_like(taken.truncated))
        for step in range(length):
            one = Transition(*(x[step : step + 1] for x in taken[:6]))
            stored, iteration = add(stored, one, iteration), iteration + 1
        stored = break_off(stored, iteration - 1)
    drawn = jax.jit(
        lambda: storage.sample(
            stored, jaxrl_envs.key(0), iteration - 1, shape=(512,), n_step=3, gamma=0.5
        )
    )()
    kept = np.ones(512, bool) if drawn.has_target is None else np.array(drawn.has_target)
    assert kept.mean() > 0.7
    drawn = jax.tree.map(lambda x: np.array(x)[kept], drawn)
    # [samples, frames, numbers]
    before, after = (np.int32(x).reshape(len(x), 2, -1) for x in (drawn[0], drawn[4]))
    tag, start = before[:, 1, :2].T
    end = np.where(drawn.discount > 0, after[:, 1, 1], 2 + tag % 4)
    paid = [
        sum(0.5**i * (a + i + 1) for i in range(b - a)) for a, b in zip(start, end, strict=True)
    ]
    np.testing.assert_allclose(drawn.reward, paid)
    assert_same(before[:, 0, :2], np.stack([tag, np.maximum(start - 1, 0)], axis=1))
    goes_on = drawn.discount > 0
    assert_same(after[goes_on, :, 0], np.stack([tag, tag], axis=1)[goes_on])
    assert_same(after[goes_on, 0, 1], end[goes_on] - 1)
    np.testing.assert_allclose(drawn.discount[goes_on], 0.5 ** (end - start)[goes_on])


def boom():
    raise RuntimeError("the motor\nis on fire")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (boom, r"raised RuntimeError: the motor is on fire \(.*test_host.py:\d+\)"),
        (lambda: np.zeros(4), r"gave an observation of shape \[4\], not \[3\]"),
    ],
)
def test_a_failure_leaves_a_checkpoint_from_before_it(fault, message, tmp_path):
    settings = {"eval_every": 1280, "trust": [NAME]}
    whole = tiny(NAME, out=tmp_path / "whole", snapshot_every=32, **settings)
    threads = threading.active_count()
    Counter.fault, Counter.steps_left = fault, 333
    with pytest.raises(UsageError, match=f"{message}. Step 320 is saved. Continue with: jaxrl re"):
        tiny(NAME, out=tmp_path / "run", **settings)
    assert (Counter.running, threading.active_count()) == (0, threads)
    saved = jaxrl.load(tmp_path / "run")
    assert_same(saved.parameters, whole.policy(snapshot=320).parameters)

    Counter.fault = None
    with pytest.raises(UsageError, match=f"--trust {NAME}"):
        jaxrl.resume(shutil.copytree(tmp_path / "run", tmp_path / "copy"), progress=False)
    run = jaxrl.resume(tmp_path / "run", progress=False)
    assert run.summary["members"][0]["new_episodes_at"] == [320]
    assert_same(run.metrics["env_steps"], whole.metrics["env_steps"])


def test_a_resumed_run_stores_no_window_across_the_break(tmp_path):
    settings = {"eval_every": 1280, "out": tmp_path / "run"}
    tiny(NAME, **settings | {"total_steps": 1120})
    jaxrl.resume(settings["out"], total_steps=1280, progress=False, trust=[NAME])
    ((rows,),) = (wave["agent.replay.rows"] for wave in stored_state(settings["out"]).values())
    # It has gone round exactly four times. A row has both observations first, and its ending last.
    steps = rows.reshape(-1, TINY["num_envs"], rows.shape[-1])
    goes_on = steps[:-1, :, -1] == 0
    assert_same(steps[1:, :, :3][goes_on], steps[:-1, :, 3:6][goes_on])
    assert not goes_on[19].any()


def test_a_run_is_scored_and_drawn(tmp_path):
    run = tiny(NAME, eval_every=1280)
    scores = jaxrl.evaluate(run, episodes=4, env_params={"pay": 0.0})
    assert scores["return_mean"] == 0
    assert 0 <= run.summary["members"][0]["measures"]["success"] <= 1
    with Image.open(jaxrl.render(run, out=tmp_path / "policy.gif")) as film:
        film.seek(film.n_frames - 1)
        assert film.convert("RGB").getpixel((0, 0)) == (40 * (film.n_frames - 1),) * 3
    assert Counter.running == 0
    assert pickle.loads(pickle.dumps(env := make(Counter, pay=2))) == env


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make("gymnasium:CartPol-v1"), "Did you mean 'CartPole-v1'"),
        (lambda: make("gymnasium:ALE/Pong-v5"), "use atari:Pong"),
        (lambda: make("gymnasium:nowhere:Pong-v5"), "Cannot import the module 'nowhere'"),
        (lambda: make("gymnasium:Pendulum-v1", gg=1), "Did you mean 'g'"),
        (lambda: make("gymnasium:Pendulum-v1", max_steps=0), "max_steps = 0"),
        (lambda: make("gymnasium:Pendulum-v1", render_mode="human"), "use jaxrl render"),
        (lambda: make("gymnasium:FrozenLake-v1", map_name="5x5"), "cannot be made with"),
        (lambda: make(vector("NextStep"), parallel=True), "has no env.parallel"),
        (lambda: tiny(Counter, action_repeat=2), "action_repeat cannot be used on the host"),
        (lambda: jaxrl.train("alphazero", "gymnasium:CartPole-v1"), "a search cannot"),
        (lambda: jaxrl.build("dqn", Counter), "A job is pure"),
        (lambda: rollout(make(vector("SameStep", True), max_steps=2)), "raise env.max_steps"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_an_object_that_cannot_be_copied_is_refused():
    (locked := Counter()).lock = threading.Lock()
    with pytest.raises(UsageError, match="Give a function that makes a new one"):
        tiny(locked)


def test_a_name_that_imports_code_needs_trust():
    names = [NAME, "gymnasium:GymV26Environment-v0", "gymnasium:CartPole-v1", "atari:pong"]
    needs = [jaxrl_envs.registry.is_users_code("environment", name) for name in names]
    assert needs == [True, True, False, False]


def test_any_simulator_gets_the_defaults_of_its_family():
    for environment in (Counter, lambda: gymnasium.make("Acrobot-v1"), "gymnasium:Acrobot-v1"):
        config = configure("dqn", environment, {})
        assert (config.agent.num_envs, config.run.total_steps) == (16, 200_000)
    assert make("gymnasium:Acrobot-v1").max_steps == 500
    assert configure("dqn", make("gymnasium:Acrobot-v1", max_steps=7), {}).env.max_steps == 7


@pytest.mark.extra
@pytest.mark.parametrize("algorithm", ["dqn", "ddpg", "td3", "sac", "q_learning", "ppo", "pqn"])
def test_the_presets_are_valid(algorithm):
    any_task = {"dqn": "Acrobot-v1", "ddpg": "MountainCarContinuous-v0", "q_learning": "Taxi-v4"}
    any_task |= dict.fromkeys(["td3", "sac"], any_task["ddpg"])
    any_task |= dict.fromkeys(["ppo", "pqn"], any_task["dqn"])
    for environment, names in presets.on_host(algorithm).items():
        environment = environment.replace("atari:*", "atari:pong").replace("*", any_task[algorithm])
        for name, settings in names.items():
            config = configure(algorithm, environment, {}, preset=name)
            config.agent.check(config.env)
            assert config.agent.learning_rate == settings["learning_rate"]


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"seeds": 3, "members_per_device": 2}, {"shards": 2}])
def test_populations_and_shards_obey_masks_through_every_wrapper(settings):
    run = tiny(Assorted, frame_stack=2, clip_rewards=True, total_steps=256, **settings)
    assert min(run.returns) >= 1


@pytest.mark.slow
def test_a_sweep_over_a_simulators_parameter(tmp_path):
    search = {"env.pay": [0.0, 1.0]}
    settings = TINY | {"eval_every": 1280, "rank_across": ["env.pay"], "final_seeds": 1}
    sweep = jaxrl.sweep(
        "dqn", NAME, search=search, out=tmp_path / "sweep", progress=False, **settings
    )
    assert sweep.best.config["env"]["pay"] == 1


@pytest.mark.slow
def test_a_worker_that_dies_takes_the_others_with_it(tmp_path):
    parameters = {"parent": os.getpid(), "life": 50, "parallel": True}
    with pytest.raises(UsageError, match=r"hung up: one of its processes has died. Step \d+ is"):
        tiny(Mortal, out=tmp_path / "run", num_envs=2, env_params=parameters)


@pytest.mark.slow
def test_ctrl_c_reaches_the_workers_too_but_the_run_is_saved(tmp_path):
    settings = ["num_envs=2", "total_steps=100_000_000", "log_every=160", "env.parallel=true"]
    train = ["train", "q_learning", "gymnasium:Taxi-v4", "--out", tmp_path / "run"]
    process = launch("-m", "jaxrl", *train, *settings)
    metrics = tmp_path / "run" / "metrics.csv"
    wait_for(lambda: metrics.exists() and metrics.read_text().count("\n") > 2, process)
    family = psutil.Process(process.pid).children(recursive=True)
    for member in (*family, process):
        member.send_signal(signal.SIGINT)
    said = finish(process).stderr
    assert "Stopped. Continue with" in said
    assert "Traceback" not in said
    alive = psutil.wait_procs(family, timeout=1)[1]
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)
    assert stored_state(tmp_path / "run")


@pytest.mark.slow
def test_dqn_balances_gymnasiums_cartpole():
    assert jaxrl.train("dqn", "gymnasium:CartPole-v1", seed=100, progress=False).returns[0] > 200

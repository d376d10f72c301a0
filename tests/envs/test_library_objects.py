"""A user's own object of another library's trains as it is."""

import importlib
import pickle
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
import jaxrl_envs
from helpers import TINY, assert_close, finish, launch, tiny
from jaxrl import UsageError
from jaxrl.config import Population
from jaxrl.config.configuring import configure
from jaxrl.storage import code_versions
from jaxrl_envs import Box, Dict, Discrete, MultiDiscrete, make
from jaxrl_envs.adapters.snapshots import Snapshot
from jaxrl_envs.conformance import check_shapes

pytestmark = pytest.mark.extra
KEY = jaxrl_envs.key(0)


@pytest.fixture(scope="module")
def users():
    return importlib.import_module("users_objects")


def episode(env, actions):
    """Each step, with the observation after it in place of its state."""

    def move(state, action):
        step = env.step(KEY, state, action)
        return step.state, step._replace(state=env.observe(step.state))

    return jax.jit(lambda: jax.lax.scan(move, env.reset(KEY), jnp.array(actions))[1])()


def endings(steps):
    return [np.flatnonzero(flags)[:1].tolist() for flags in (steps.terminated, steps.truncated)]


def test_a_gymnax_object_keeps_its_dictionary_and_its_time_limit_is_no_termination(users):
    env = make(users.Corridor())
    clock = Dict({"0": Box(-np.inf, np.inf, ()), "1": Box(-np.inf, np.inf, (3,))})
    assert env.observation_space == Dict(x=Discrete(4), clock=clock)
    assert endings(episode(env, [0] * 6)) == [[], [5]]
    steps = episode(env, [0, 0, 0, 1, 1, 1])
    assert endings(steps) == [[5], []]
    assert (steps.state["x"][-1], steps.reward[-1]) == (3, 1)


def test_a_pair_from_gymnax_steps_as_gymnax_does():
    import gymnax

    theirs, params = gymnax.make("CartPole-v1")
    env = make((theirs, params := params.replace(gravity=3, max_steps_in_episode=50)))
    assert (env.max_steps, jax.tree.leaves(env)[0]) == (50, 3.0)  # a number, which can be swept
    state = theirs.reset_env(KEY, params)[1]
    for seen in episode(env, [1] * 6).state:
        expected, state, *_ = theirs.step(KEY, state, 1, params)
        assert_close(seen, expected)
    named, given = make("gymnax:Breakout-MinAtar"), make(gymnax.make("Breakout-MinAtar"))
    assert named.observation_space == given.observation_space


def test_joint_actions_and_code_that_needs_threefry(users):
    env = make(users.Dials())
    assert env.action_space == MultiDiscrete([5, 2])
    steps = episode(env, [[4, 0], [2, 1]])
    assert (steps.reward.tolist(), steps.state["x"].tolist()) == ([4, 2], [0, 1])


def test_gymnax_wrappers_are_applied_or_refused(users):
    from gymnax.wrappers import LogWrapper

    assert make(LogWrapper(users.SHORT)).unwrapped.fingerprint == make(users.SHORT).env.fingerprint
    env = make(users.Doubled(users.SHORT))
    steps = episode(pickle.loads(pickle.dumps(make(users.Doubled(users.Corridor(1, abs))))), [1])
    assert (steps.reward[0], steps.state["x"][0], steps.terminated[0]) == (2, 1, True)
    assert endings(episode(env, [0] * 6)) == [[], [5]]
    for wrapper, cause in ((users.Shifted, "changes the observation"), (users.Dated, "1.1's")):
        with pytest.raises(UsageError, match=cause):
            make(wrapper(users.SHORT))


def test_objects_share_a_program_only_if_they_hold_the_same(users):
    def paying(amount):
        return users.Corridor(1, lambda arrived: amount * arrived)

    reward = jax.jit(lambda env: env.step(KEY, env.reset(KEY), 1).reward)
    first = make(mine := paying(5))
    mine.length = 2
    envs = first, make(mine), make(paying(7)), make((paying(5), users.Rules(Prize=3.0)))
    assert [reward(env) for env in envs] == [5, 0, 7, 15]
    assert [env.observation_space["x"].n for env in envs] == [2, 3, 2, 2]
    assert make(paying(5)) == first


def test_a_snapshot_sees_what_is_nested_and_keeps_what_cannot_be_copied(users):
    def holding(**attributes):
        vars(env := users.Corridor()).update(attributes, itself=env)
        return Snapshot(env)

    lock, table = threading.Lock(), np.zeros(3)
    before = holding(lock=lock, nested={"a": [table]})
    assert before.copy().lock is lock
    assert before == holding(lock=lock, nested={"a": [np.zeros(3)]})
    other = holding(lock=threading.Lock(), nested={"a": [table]})
    assert (before != other, before.fingerprint) == (True, other.fingerprint)
    table[1] = 1
    assert before.fingerprint != holding(lock=lock, nested={"a": [table]}).fingerprint
    assert before.copy().nested["a"][0][1] == 0
    with pytest.raises(UsageError, match="traced value"):
        jax.jit(lambda x: holding(x=x))(1.0)


def test_factories_classes_and_names_take_their_own_parameters_and_the_objects(users):
    for source in (users.corridor, users.Corridor, "users_objects:corridor"):
        env = make(source, length=5, prize=4, max_steps=9)
        assert (env.observation_space["x"].n, env.unwrapped.Prize, env.max_steps) == (6, 4, 9)
    assert make("users_objects:SHORT") == make(users.SHORT)
    with pytest.raises(UsageError, match="Did you mean 'max_steps'"):
        make(users.corridor, max_step=3)


def test_brax_wrappers_for_training_are_taken_off(users):
    from brax.envs.wrappers import training

    env = make(training.wrap(users.Slider(), episode_length=4))
    assert env == make(pickle.loads(pickle.dumps(type(env.env))))
    assert endings(episode(env, [[0.0]] * 4)) == [[], [3]]
    steps = episode(env, [[1.0]] * 3)
    assert (endings(steps), steps.state["x"][-1, 0] > 3) == ([[2], []], True)
    assert len(np.unique(jaxrl_envs.Batch.reset(env, KEY, 3).observation["x"])) == 3
    state = env.reset(KEY)
    assert env.measures(env.step(KEY, state, jnp.array([3.0])).state) == {"success": 1}
    assert env.measures(state) == {"success": 0}

    buried = users.Passing(training.EpisodeWrapper(users.Slider(), 2, 1))
    assert endings(episode(make(buried), [[0.0]] * 2)) == [[], [1]]
    with pytest.raises(UsageError, match="max_steps = 3"):
        make(buried, max_steps=3)
    with pytest.raises(UsageError, match="AutoResetWrapper cannot be taken off"):
        make(users.Passing(training.AutoResetWrapper(users.Slider())))
    with pytest.raises(UsageError, match="give action_repeat=2 to jaxrl"):
        make(training.wrap(users.Slider(), action_repeat=2))


def test_pgx_objects(users):
    import pgx.go

    env = make(users.Nim())
    steps = episode(env, [0, 0, 1])
    assert (steps.state[:, 0].tolist(), steps.score.tolist()) == ([3, 2, 0], [0, 0, 1])
    assert (env.competitive, endings(steps)) == (True, [[2], []])
    assert make(pgx.go.Go(size=5)).board.rows == 5
    with pytest.raises(UsageError, match="hidden"):
        make(pgx.make("kuhn_poker"))


def test_a_game_for_one_steps_as_in_pgx():
    import pgx

    env, game = make("pgx:minatar-breakout"), pgx.make("minatar-breakout")
    steps, state, step = episode(env, [1] * 20), game.init(KEY), jax.jit(game.step)
    for at in range(endings(steps)[0][0] + 1):
        state = step(state, 1, KEY)
        assert_close(steps.state[at], state.observation)
        assert (steps.reward[at], steps.terminated[at]) == (state.rewards[0], state.terminated)


def test_the_source_hash_covers_what_an_object_is_made_of(users, tmp_path, monkeypatch):
    def versions(factor):
        (tmp_path / "my_pay.py").write_text(f"def pay(arrived): return arrived * {factor}")
        sys.modules.pop("my_pay", None)
        importlib.invalidate_caches()
        env = users.Corridor(pay=importlib.import_module("my_pay").pay)
        return code_versions.of_today(Population(configure("dqn", env, {})))

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert versions(1) == versions(1) != versions(2)


def test_a_job_is_built_from_an_object_inside_jit(users):
    def train(prize):
        env = users.Corridor(7)
        return jaxrl.build("dqn", env, env_params={"Prize": prize}, **TINY).train(0)[1]

    assert jax.eval_shape(train, 1.0)["loss"].ndim == 1


@pytest.mark.slow
def test_the_life_of_a_run_on_an_object(users, tmp_path):
    def mine():
        return users.Corridor(pay=abs), users.Rules(Prize=2.0)

    run = tiny(mine(), out=tmp_path / "run", learning_rate=0.02, gamma=0.8)
    assert run.returns[0] == 2
    assert jaxrl.evaluate(pickle.loads(pickle.dumps(run)), episodes=4)["return_mean"] == 2
    with pytest.raises(UsageError, match="--trust users_objects:Corridor"):
        jaxrl.evaluate(run.path)
    for other in (users.Corridor(4, abs), "users_objects:Corridor"):
        with pytest.raises(UsageError, match="holds other values"):
            jaxrl.resume(run.path, total_steps=1600, trust=[other])
    run = jaxrl.resume(run.path, total_steps=1600, trust=mine(), progress=False)
    assert run.summary["env_steps"] == 1600
    assert jaxrl.render(run, tmp_path / "a.gif").stat().st_size
    assert jaxrl.export(run, tmp_path / "policy", "stablehlo").stat().st_size


@pytest.mark.slow
def test_its_class_stands_for_an_object_made_without_arguments(users, tmp_path):
    tiny((users.Corridor(), users.Rules(Prize=2.0)), out=tmp_path)
    run = jaxrl.resume(tmp_path, total_steps=1600, trust=["users_objects:Corridor"], progress=False)
    assert run.config["env"]["Prize"] == 2


@pytest.mark.slow
def test_the_trials_of_a_sweep_over_a_factory_share_a_program(users):
    settings = TINY | {"seeds": 1, "final_seeds": 0, "search": {"env.prize": [1, 3]}}
    sweep = jaxrl.sweep("dqn", users.corridor, learning_rate=0.02, progress=False, **settings)
    assert list(sweep.population.groups()) == [range(2)]
    assert sweep.returns.tolist() == [1, 3]


@pytest.mark.slow
def test_objects_conform(users):
    for thing in (users.Corridor(), users.Slider(), users.Nim()):
        assert "drawing" in jaxrl_envs.check(thing)
    check_shapes(make("pgx:2048"))


@pytest.mark.slow
def test_another_process_finds_the_same_fingerprint_and_imports_no_other_library():
    import pgx

    script = """
import sys, jaxrl_envs, pgx
print(jaxrl_envs.make(pgx.make("hex")).unwrapped.fingerprint)
print(*{"gymnax", "brax", "jumanji", "mujoco"} & sys.modules.keys())
"""
    done = finish(launch("-c", script))
    assert (done.returncode, done.stdout.strip()) == (0, make(pgx.make("hex")).env.fingerprint)

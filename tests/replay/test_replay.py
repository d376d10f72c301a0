import collections
import functools

import jax
import numpy as np
import pytest
from scipy import stats

import jaxrl_envs
from helpers import assert_close, assert_same
from jaxrl.replay import FrameReplay, Replay, ReplayBuffer, ReplaySettings
from jaxrl.replay.table import Table
from jaxrl_envs import ActionRepeat, Batch, Box, Discrete, FrameStack, Step, TimeLimit, Transition
from jaxrl_envs.history import History, history
from probes import Constant

GAMMA = 0.5


def rollout(replay, iteration, rng):
    """Each step's observation is its own number."""
    shape = (replay.rollout_steps, replay.num_envs)
    name = (iteration * replay.rollout_size + np.arange(replay.rollout_size)).reshape(shape)
    ending = rng.choice(3, shape, p=[0.7, 0.15, 0.15])
    seen, reward = name[..., None].astype(np.float32), rng.random(shape, np.float32)
    return Transition(seen, name % 3, reward, seen + 0.5, ending == 1, ending == 2)


def expected_window(kept, start, num_envs, n_step):
    reward = 0
    for taken, step in enumerate(list(kept)[start::num_envs][:n_step]):
        reward += GAMMA**taken * step.reward
        if step.terminated or step.truncated:
            break
    return reward, 0 if step.terminated else GAMMA ** (taken + 1), step.next_observation


def hold_against_a_deque(replay, rollouts, n_step, name_of):
    stored, kept = replay.empty(), collections.deque(maxlen=replay.capacity)

    @jax.jit
    def add_and_sample(stored, steps, iteration):
        stored, key = replay.add(stored, steps, iteration), jaxrl_envs.key(iteration)
        return stored, replay.sample(
            stored, key, iteration, shape=(2000,), n_step=n_step, gamma=GAMMA
        )

    for iteration, steps in enumerate(rollouts):
        kept.extend(
            Transition(*(x[at] for x in steps[:6])) for at in np.ndindex(steps.reward.shape)
        )
        stored, sample = jax.device_get(add_and_sample(stored, steps, iteration))
        names, first, counts = np.unique(name_of(sample), return_index=True, return_counts=True)
        assert list(names) == [name_of(step) for step in kept]
        assert len(kept) == 1 or stats.chisquare(counts).pvalue > 1e-6
        for start, row in enumerate(first):
            reward, discount, following = expected_window(kept, start, replay.num_envs, n_step)
            assert (sample.reward[row], sample.discount[row]) == pytest.approx((reward, discount))
            assert sample.action[row] == kept[start].action
            np.testing.assert_array_equal(sample.observation[row], kept[start].observation)
            if discount or not isinstance(replay, FrameReplay):
                np.testing.assert_array_equal(sample.next_observation[row], following)


SHAPES = [((3, 5, 2), 4), ((7, 1, 3), 3), ((1, 4, 3), 9), ((5, 1, 1), 2), ((2, 2, 2), 1)]


@pytest.mark.parametrize(("shape", "n_step"), SHAPES)
def test_samples_match_a_deque_over_several_wraps(shape, n_step):
    replay, rng = Replay(Box(0, 1e6, (1,)), Discrete(3), *shape), np.random.default_rng(0)
    rollouts = [rollout(replay, iteration, rng) for iteration in range(3 * replay.rollouts + 2)]
    hold_against_a_deque(replay, rollouts, n_step, lambda step: step.observation[..., 0])


def test_players_who_take_turns_each_follow_their_own_steps():
    turns, n_step, rng = 3, 2, np.random.default_rng(0)
    replay = Replay(Box(0, 1e6, (1,)), Discrete(3), 5, 8, 2)
    stored, kept = replay.empty(), collections.deque(maxlen=replay.capacity)
    add = jax.jit(replay.add)
    for iteration in range(7):
        steps = rollout(replay, iteration, rng)
        rare = rng.random(steps.reward.shape) < 0.4
        steps = steps._replace(terminated=steps.terminated & rare, truncated=steps.truncated & rare)
        kept.extend(Transition(*(x[at] for x in steps[:6])) for at in np.ndindex(rare.shape))
        stored = add(stored, steps, iteration)
    draw = functools.partial(replay.sample, shape=(2000,), n_step=n_step, gamma=GAMMA, turns=turns)
    sample = jax.device_get(jax.jit(draw)(stored, jaxrl_envs.key(0), 6))
    names, rows = np.unique(sample.observation, return_index=True)
    assert len(names) == len(kept) - (turns - 1) * replay.num_envs
    for start, row in enumerate(rows):
        window = list(kept)[start :: replay.num_envs][: n_step * turns]
        ends = [i for i, step in enumerate(window) if step.terminated or step.truncated]
        window = window[: ends[0] + 1] if ends else window
        own = window[turns - 1 :: turns]  # the steps that hand the turn back
        assert sample.reward[row] == pytest.approx(
            sum(GAMMA**i * s.reward for i, s in enumerate(own))
        )
        assert sample.discount[row] == (0 if window[-1].terminated else GAMMA ** len(own))
        assert sample.has_target[row] == bool(window[-1].terminated or own)
        if own and not window[-1].terminated:
            assert sample.next_observation[row] == own[-1].next_observation
    assert 0 < sample.has_target.mean() < 1


@pytest.mark.parametrize("shape", [(3, 2, 2), (2, 1, 1)])
def test_a_lone_update_samples_all_but_the_rollout_under_way(shape):
    kept, steps, envs = shape
    size, rng = steps * envs, np.random.default_rng(0)
    settings = ReplaySettings(updates=1, batch_size=500, replay_capacity=kept * size, n_step=2)
    buffer = ReplayBuffer(settings, Box(0, 1e6, (1,)), Discrete(3), steps, envs, History())
    stored, add_and_sample = buffer.storage.empty(), jax.jit(buffer.add_and_sample)
    as_on_a_gpu = jax.jit(
        functools.partial(
            buffer.storage.sample, shape=(1, 500), n_step=2, gamma=GAMMA, spared_rollouts=1
        )
    )
    for iteration in range(8):
        key, new, before = (
            jaxrl_envs.key(iteration),
            rollout(buffer.storage, iteration, rng),
            stored,
        )
        stored, sample = add_and_sample(key, stored, new, iteration, GAMMA)
        assert (sample.has_target == (iteration > 0)).all()
        if iteration:
            oldest = max(iteration - kept + 1, 0)
            assert set(sample.observation.ravel().tolist()) == set(
                range(oldest * size, iteration * size)
            )
            expected = as_on_a_gpu(before, key, iteration - 1)
            assert_close(sample._replace(has_target=None), expected, 1e-6)


def test_a_table_gives_back_every_kind_of_field_exactly():
    fields = {
        "class": Discrete(5),
        "many": Discrete(2**30),
        "whole": Box(-(2**30), 2**30, (2,), "int32"),
        "bytes": Box(0, 255, (2, 3), "uint8"),
        "half": Box(-1, 1, (), "float16"),
        "wide": Box(-1, 1, (40,)),
    }
    draw = jax.jit(lambda key: {name: space.sample(key, (9,)) for name, space in fields.items()})
    values = jax.device_get(draw(jaxrl_envs.key(0)))
    table = Table(fields)
    columns = jax.jit(table.columns)(values)
    assert set(columns) == {"rows", "many", "whole", "wide"}
    for slots in (np.array([8, 0]), np.array([[1, 2], [3, 3]])):
        for name, space in fields.items():
            read = table.read(columns, name, slots)
            assert read.dtype == space.dtype
            assert_same(read, values[name][slots])


class Static(Constant):
    """Every frame is fresh noise, and episodes end at random."""

    cuts_itself_off: bool = jaxrl_envs.fixed(False, "")

    @property
    def observation_space(self):
        return Box(0, 255, (2, 3, 1), "uint8")

    def reset(self, key):
        return self.observation_space.sample(key)

    def step(self, key, state, action):
        terminated, truncated = jax.random.uniform(jax.random.fold_in(key, 1), (2,)) < 0.1
        return Step(self.reset(key), state[0, 0, 0], terminated, self.cuts_itself_off and truncated)

    def observe(self, state):
        return state


@jax.jit
def played(env):
    """Enough steps of enough copies for every shape. Each step's action is its own number."""
    names = np.arange(135 * 3).reshape(135, 3)
    envs, keys = Batch.reset(env, jaxrl_envs.key(0), 3), jax.random.split(jaxrl_envs.key(1), 135)
    return jax.lax.scan(lambda e, x: e.step(*x), envs, (keys, names))[1]


@pytest.mark.parametrize(("shape", "n_step"), SHAPES)
@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (TimeLimit(Static(max_steps=4)), (0, 4)),
        (FrameStack(ActionRepeat(TimeLimit(Static(max_steps=5)), repeat=2), frames=4), (4, 3)),
        (FrameStack(TimeLimit(Static(cuts_itself_off=True)), frames=2), (2, 1)),
    ],
    ids=["plain", "stacked", "truncating"],
)
def test_frames_are_put_back_together_exactly(shape, n_step, env, expected):
    assert history(env)[:2] == expected
    replay = FrameReplay(env.observation_space, Discrete(10**6), *shape, history(env))
    count = 6 * replay.rollouts + 9
    steps = [
        field[: count * replay.rollout_steps, : replay.num_envs]
        for field in jax.tree.leaves(jax.device_get(played(env)))
    ]
    rollouts = zip(*(np.split(field, count) for field in steps), strict=True)
    hold_against_a_deque(replay, [Transition(*r) for r in rollouts], n_step, lambda s: s.action)


def test_each_frame_is_held_once():
    env = FrameStack(jaxrl_envs.make("pendulum", observation="pixels"), frames=4)
    replay = FrameReplay(env.observation_space, env.action_space, 1000, 4, 16, history(env))
    held = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(jax.eval_shape(replay.empty)))
    assert held < 1.03 * replay.capacity * 32 * 32


def test_a_population_writes_as_its_members_would():
    replay, rng = Replay(Box(0, 1e6, (1,)), Discrete(3), 3, 2, 2), np.random.default_rng(0)
    stored, each = replay.empty(), [rollout(replay, member, rng) for member in range(3)]
    stacked = jax.tree.map(lambda *x: np.stack(x), *each)
    together = jax.vmap(replay.add, (None, 0, None))(stored, stacked, 4)
    for member, steps in enumerate(each):
        assert_same(jax.tree.map(lambda x, m=member: x[m], together), replay.add(stored, steps, 4))
    apart = jax.vmap(replay.add, (None, 0, 0))(stored, stacked, np.arange(3))
    assert_same(jax.tree.map(lambda x: x[2], apart), replay.add(stored, each[2], 2))

import collections

import jax
import numpy as np
import pytest
from scipy import stats

import jaxrl_envs
from jaxrl.replay import Replay
from jaxrl_envs import Box, Discrete, Transition

GAMMA = 0.5


def rollout(replay, iteration, rng):
    """Each step's observation is its own number."""
    shape = (replay.rollout_steps, replay.num_envs)
    name = (iteration * replay.rollout_size + np.arange(replay.rollout_size)).reshape(shape)
    ending = rng.choice(3, shape, p=[0.7, 0.15, 0.15])
    seen = name[..., None].astype(np.float32)
    return Transition(
        seen, name % 3, rng.random(shape, np.float32), seen + 0.5, ending == 1, ending == 2
    )


def expected_window(kept, start, num_envs, n_step):
    reward = 0
    for taken, step in enumerate(list(kept)[start::num_envs][:n_step]):
        reward += GAMMA**taken * step.reward
        if step.terminated or step.truncated:
            break
    return reward, 0 if step.terminated else GAMMA ** (taken + 1), step.next_observation[0]


@pytest.mark.parametrize(
    ("shape", "n_step"),
    [((3, 5, 2), 4), ((7, 1, 3), 3), ((1, 4, 3), 9), ((5, 1, 1), 2), ((2, 2, 2), 1)],
)
def test_samples_match_a_deque_over_several_wraps(shape, n_step):
    replay, rng = Replay(*shape), np.random.default_rng(0)
    ring, kept = (
        replay.empty(Box(0, 1e6, (1,)), Discrete(3)),
        collections.deque(maxlen=replay.capacity),
    )

    @jax.jit
    def add_and_sample(ring, steps, iteration):
        ring, key = replay.add(ring, steps, iteration), jaxrl_envs.key(iteration)
        return ring, replay.sample(ring, key, iteration, size=2000, n_step=n_step, gamma=GAMMA)

    for iteration in range(3 * replay.rollouts + 2):
        steps = rollout(replay, iteration, rng)
        kept.extend(Transition(*(x[at] for x in steps)) for at in np.ndindex(steps.reward.shape))
        ring, sample = jax.device_get(add_and_sample(ring, steps, iteration))
        names, first, counts = np.unique(sample.observation, return_index=True, return_counts=True)
        assert list(names) == [step.observation[0] for step in kept]
        assert len(kept) == 1 or stats.chisquare(counts).pvalue > 1e-5
        for start, row in enumerate(first):
            got = sample.reward[row], sample.discount[row], sample.next_observation[row, 0]
            assert got == pytest.approx(expected_window(kept, start, replay.num_envs, n_step))
            assert sample.action[row] == kept[start].action


def test_a_population_writes_as_its_members_would():
    replay, rng = Replay(3, 2, 2), np.random.default_rng(0)
    ring = replay.empty(Box(0, 1e6, (1,)), Discrete(3))
    each = [rollout(replay, member, rng) for member in range(3)]
    together = jax.vmap(replay.add, (None, 0, None))(
        ring, jax.tree.map(lambda *x: np.stack(x), *each), 4
    )
    for member, steps in enumerate(each):
        for column, alone in zip(together, replay.add(ring, steps, 4), strict=True):
            np.testing.assert_array_equal(column[member], alone)

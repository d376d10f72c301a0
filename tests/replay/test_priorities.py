import jax
import numpy as np
import pytest
from scipy import stats

import jaxrl_envs
from jaxrl.replay import ReplaySettings, priorities
from jaxrl.replay.priorities import PrioritizedBuffer, PrioritySettings
from jaxrl_envs import Box, Discrete, Transition
from jaxrl_envs.history import History

SETTINGS = PrioritySettings(priority_exponent=0.7, priority_floor=0.5, importance_start=0.2)
NUMBERS, FRAMES = Box(0, 1, (1,)), Box(0, 255, (2, 2, 2, 1), "uint8")
DRAWN, JUDGED = 20_000, 40  # only the first few get errors, so that some steps stay new

CASES = {
    "three levels": (NUMBERS, (5, 7, 9), 2, History()),
    "overlap": (NUMBERS, (4, 1, 1), 1, History()),
    "turns": (NUMBERS, (7, 1, 3), 2, History(turns=3)),
    "frames": (FRAMES, (4, 2, 3), 1, History(stacked=2, may_break_off=True)),
}


@pytest.mark.parametrize(("space", "shape", "updates", "past"), CASES.values(), ids=CASES)
def test_draws_and_weights_follow_the_formula_over_several_wraps(space, shape, updates, past):
    """Each step's action is its own number. The reference is a dictionary of their priorities."""
    (kept, steps, envs), rng = shape, np.random.default_rng(0)
    size = steps * envs
    sizes = ReplaySettings(updates=updates, batch_size=DRAWN, replay_capacity=kept * size)
    buffer = PrioritizedBuffer(
        sizes, space, Discrete(9999), steps, envs, past, prioritizing=SETTINGS
    )

    @jax.jit
    def iterate(stored, rollout, iteration, errors):
        key = jaxrl_envs.key(iteration)
        stored, drawn = buffer.add_and_sample(key, stored, rollout, iteration, 0.5)
        judged = jax.tree.map(lambda x: x[0, :JUDGED], drawn)
        drawn = priorities.annealed(SETTINGS, drawn, 0.5)
        return buffer.reprioritize(stored, judged, errors), drawn

    stored, known, greatest = jax.jit(buffer.empty)(), {}, 1
    for iteration in range(2 * kept + 2):
        names = iteration * size + np.arange(size).reshape(steps, envs)
        seen, ending = np.zeros((steps, envs, *space.shape), space.dtype), rng.random(names.shape)
        rollout = Transition(seen, names, np.float32(names), seen, ending < 0.1, ending > 0.9)
        errors = np.float32(rng.normal(0, 2 + iteration, JUDGED))
        stored, drawn = iterate(stored, rollout, iteration, errors)
        if past.may_break_off and iteration == 2:
            stored = jax.jit(buffer.storage.break_off)(stored, iteration)

        drawn = jax.tree.map(np.ravel, jax.device_get(drawn))
        oldest = max(iteration + 1 - kept, 0) * size
        end = (iteration + 1 - buffer.overlaps) * size - (past.turns - 1) * envs
        known = {name: known.get(name, greatest) for name in range(oldest, end)}
        if not known:
            assert not drawn.has_target.any()
            assert np.isfinite(drawn.weight).all()
            continue
        chances = np.array(list(known.values())) / sum(known.values())
        counts, live = np.bincount(drawn.action - oldest, minlength=len(known)), chances > 0
        assert counts[live].sum() == len(drawn.action)
        assert (
            live.sum() == 1 or stats.chisquare(counts[live], chances[live] * counts.sum())[1] > 1e-5
        )
        weights = (len(known) * chances[drawn.action - oldest]) ** -0.6
        np.testing.assert_allclose(drawn.weight, weights / weights.max(), rtol=1e-4)

        new = (np.abs(np.float64(errors)) + 0.5) ** 0.7
        new *= True if drawn.has_target is None else drawn.has_target[:JUDGED]
        judged = drawn.action[:JUDGED]
        known |= {name: new[judged == name].max() for name in judged}
        greatest = max(greatest, new.max())

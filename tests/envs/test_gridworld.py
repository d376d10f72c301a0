import jax
import numpy as np
import pytest

import jaxrl_envs
from jaxrl_envs import UsageError
from jaxrl_envs.gridworld import GridWorld, policy_values, value_iteration

UP, RIGHT, DOWN, LEFT = range(4)


def cell(column, row):
    """Russell and Norvig count from the bottom left."""
    return (3 - row) * 4 + column - 1


def test_the_textbook_utilities_and_policy():
    solution, free = value_iteration(jaxrl_envs.make("gridworld")), GridWorld().layout.free
    published = [0.812, 0.868, 0.918, 1, 0.762, 0, 0.660, -1, 0.705, 0.655, 0.611, 0.388]
    np.testing.assert_allclose(solution.values, published, atol=5e-4)
    assert list(solution.policy[free]) == [RIGHT, RIGHT, RIGHT, UP, UP, UP, LEFT, LEFT, LEFT]
    assert solution.start_value == pytest.approx(0.7053, abs=5e-5)
    assert solution.finishes


CHANGES = [
    (-1.6497, (3, 2), RIGHT, UP),
    (-1.5643, (3, 1), RIGHT, UP),
    (-0.7311, (1, 1), RIGHT, UP),
    (-0.4526, (4, 1), UP, LEFT),
    (-0.0850, (2, 1), RIGHT, LEFT),
    (-0.0448, (3, 1), UP, LEFT),
    (-0.0274, (3, 2), UP, LEFT),
    (-0.0221, (4, 1), LEFT, DOWN),
]


def best_policy(step_reward):
    return value_iteration(GridWorld(step_reward=step_reward)).policy * GridWorld().layout.free


@pytest.mark.parametrize(("threshold", "place", "before", "after"), CHANGES)
def test_the_policy_changes_at_each_threshold(threshold, place, before, after):
    below, above = best_policy(threshold - 1e-4), best_policy(threshold + 1e-4)
    assert list(np.flatnonzero(below != above)) == [cell(*place)]
    assert (below[cell(*place)], above[cell(*place)]) == (before, after)


def test_it_changes_nowhere_else():
    policies = np.array([best_policy(reward) for reward in -np.geomspace(3, 0.005, 150)])
    assert np.count_nonzero(np.diff(policies, axis=0)) == len(CHANGES)


def test_a_positive_step_reward_never_finishes():
    world = GridWorld(step_reward=0.2)
    solution = value_iteration(world, gamma=0.9)
    assert not solution.finishes
    np.testing.assert_allclose(solution.values[world.layout.free], 0.2 / (1 - 0.9))
    with pytest.raises(UsageError, match="never finishes"):
        value_iteration(world, gamma=1)


def test_free_steps_tie_with_standing_still_but_the_policy_finishes():
    world = GridWorld(map="S..+", step_reward=0, slip=0)
    assert list(value_iteration(world).policy[:3]) == [RIGHT] * 3


def test_a_cell_without_a_way_out_is_refused_undiscounted():
    world = GridWorld(map="S+#.")
    with pytest.raises(UsageError, match="row 1, column 4"):
        value_iteration(world)
    assert value_iteration(world, 0.5).values[3] == pytest.approx(-0.08)


def test_a_policy_that_can_get_stuck_is_worth_minus_infinity():
    values = policy_values(GridWorld(map="S..+", slip=0), np.array([RIGHT, LEFT, RIGHT, UP]))
    np.testing.assert_allclose(values[:3], [-np.inf, -np.inf, 0.96])


def test_simulation_agrees_with_the_solver():
    world = GridWorld(map="S.#+2/...-0.5/S#..", slip=0.4, step_reward=-0.1)
    solution = value_iteration(world)
    policy = jax.numpy.asarray(solution.policy)

    def play(envs, key):
        envs, step = envs.step(key, policy[envs.observation])
        return envs, step

    envs = jaxrl_envs.Batch.reset(world, jaxrl_envs.key(0), 20_000)
    steps = jax.device_get(jax.lax.scan(play, envs, jax.random.split(jaxrl_envs.key(1), 100))[1])
    first_episode = np.cumsum(steps.terminated, axis=0) - steps.terminated == 0
    returns = (steps.reward * first_episode).sum(axis=0)
    assert returns.mean() == pytest.approx(solution.start_value, abs=4 * float(returns.std()) / 141)
    np.testing.assert_allclose(policy_values(world, solution.policy), solution.values, atol=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        "...+\n.#.-\nS...",
        "\ufeff...+\r\n\r\n.#.-\r\ns...\r\n",
        "\n  . . . +1\n  . # . −1.0\n  S\t.\t.\t.\n",
    ],
)
def test_maps_as_people_type_them(text):
    for typed, clean in zip(GridWorld(map=text).layout, GridWorld().layout, strict=True):
        np.testing.assert_array_equal(typed, clean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("S.+/..", "row 2 of the map has 2 cells, but row 1 has 3"),
        ("S.+/.x.", "row 2, column 2 of the map is 'x'"),
        ("S.1", "exits with a sign"),
        ("..+", "no start"),
        ("", "no start"),
        ("S..", "no exit"),
        ("S+" + "." * 10_000, "the limit is 10,000"),
    ],
    ids=range(7),
)
def test_bad_maps_say_where(text, message):
    with pytest.raises(UsageError, match=message):
        GridWorld(map=text)


def test_the_picture_shows_values_and_arrows():
    world = GridWorld()
    values, policy, *_ = value_iteration(world)
    changed = np.arange(12) == cell(2, 3)
    picture = world.draw(values, policy)
    for other in (world.draw(values - changed / 4, policy), world.draw(values, policy + changed)):
        rows, columns = np.nonzero((picture != other).any(axis=2))
        assert set(rows // 96) == {0}
        assert set(columns // 96) <= {0, 1, 2}

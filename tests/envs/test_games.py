import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_envs
from jaxrl import search
from jaxrl_envs import Batch, UsageError

KEY = jaxrl_envs.key(0)


def starts(env, games):
    return jax.jit(jax.vmap(env.reset))(jax.random.split(KEY, games))


def play(env, actions):
    """What is seen before each of [steps, games] actions, and what comes of it."""

    def move(states, action):
        step = jax.vmap(lambda *x: env.step(KEY, *x).completed())(states, action)
        seen = jax.vmap(lambda s: (env.observe(s), env.legal_actions(s), env.player(s)))(states)
        return step.state, (*seen, step.reward, step.score, step.terminated)

    return jax.device_get(jax.lax.scan(move, starts(env, actions.shape[1]), actions)[1])


def random_games(env, games):
    def move(states, key):
        action = search.random_action(key, env, states)
        return jax.vmap(lambda *x: env.step(key, *x).state)(states, action), action

    return jax.lax.scan(move, starts(env, games), jax.random.split(KEY, env.max_steps))[1]


def under_way(terminated):
    return np.cumsum(terminated, axis=0) - terminated == 0


@pytest.mark.extra
@pytest.mark.parametrize("name", ["tic_tac_toe", "connect_four"])
def test_random_games_go_as_in_pgx(name):
    import pgx

    env, game = jaxrl_envs.make(name), pgx.make(name)
    actions = random_games(env, 5000)
    observation, legal, player, reward, score, terminated = play(env, actions)

    def move(state, action):
        after = jax.vmap(game.step)(state, action)
        earned = after.rewards[jnp.arange(5000), state.current_player]
        return after, (state.observation, state.legal_action_mask, earned, after.terminated)

    start = jax.jit(jax.vmap(game.init))(jax.random.split(jax.random.key(0), 5000))
    theirs, going = jax.lax.scan(move, start, actions)[1], under_way(terminated)
    for mine, other in zip((observation, legal, reward, terminated), theirs, strict=True):
        np.testing.assert_array_equal(mine[going], np.asarray(other)[going])
    assert terminated.any(axis=0).all()
    assert (player == np.arange(env.max_steps)[:, None] % 2)[going].all()
    assert set(score[going & terminated]) == {-1, 0, 1}
    assert (score == reward * (1 - 2 * player))[going].all()


@pytest.mark.parametrize(
    "name",
    [
        "tic_tac_toe",
        "connect_four",
        *(pytest.param(f"pgx:{n}", marks=pytest.mark.extra) for n in ("go_9x9", "hex")),
    ],
)
def test_a_symmetry_maps_games_to_games(name):
    env = jaxrl_envs.make(name)
    actions = np.array(random_games(env, 6))
    cells, moves = env.board.symmetries()
    assert len({tuple(each) for each in cells}) == len(cells) > 1
    if name == "pgx:go_9x9":  # its steps are slow
        cells, moves, actions = cells[[0, 1, 6]], moves[[0, 1, 6]], actions[:80]
    turned = np.concatenate([np.argsort(source)[actions] for source in moves], axis=1)
    seen, legal, player, reward, _, terminated = (
        x.reshape(len(actions), len(cells), 6, *x.shape[2:]) for x in play(env, turned)
    )
    going = under_way(terminated[:, 0])
    seen = seen.reshape(*seen.shape[:3], cells.shape[1], -1)
    for index in range(len(cells)):
        assert (seen[:, index] == seen[:, 0][:, :, cells[index]])[going].all()
        assert (legal[:, index] == legal[:, 0][:, :, moves[index]])[going].all()
        assert (reward[:, index] == reward[:, 0])[going].all()
    assert not player[0].any()
    needs_cell = np.array(env.board.cells) >= 0
    taken = seen[:, 0][:, :, env.board.cells, :2].any(axis=-1) & needs_cell
    assert not (taken & legal[:, 0])[going].any()


@pytest.mark.parametrize(("name", "moves"), [("tic_tac_toe", 2), ("connect_four", 7)])
def test_an_illegal_move_loses_and_the_next_game_is_fresh(name, moves):
    env = jaxrl_envs.make(name)
    fresh = envs = Batch.reset(env, KEY, 1)
    for _ in range(moves):
        envs, step = jax.jit(Batch.step)(envs, KEY, jnp.array([0]))
    assert (step.reward[0], step.terminated[0]) == (-1, True)
    jax.tree.map(np.testing.assert_array_equal, envs.state[:2], fresh.state[:2])


@pytest.mark.extra
@pytest.mark.slow
def test_pgx_games_conform():
    from jaxrl_envs.conformance import check_shapes

    assert "drawing" in jaxrl_envs.check("pgx:Othello")
    check_shapes(jaxrl_envs.make("pgx:animal_shogi"))
    backgammon = jaxrl_envs.make("pgx:backgammon")
    check_shapes(backgammon)
    assert backgammon.has_chance
    assert np.all(backgammon.observation_space.low < 0)  # the opponent's pieces


@pytest.mark.extra
@pytest.mark.parametrize(
    ("name", "reason"),
    [("kuhn_poker", "hidden"), ("go", "Unknown")],
)
def test_other_pgx_games_are_refused_with_the_reason(name, reason):
    with pytest.raises(UsageError, match=reason):
        jaxrl_envs.make(f"pgx:{name}")

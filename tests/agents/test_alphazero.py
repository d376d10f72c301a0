import io
import json

import jax
import numpy as np
import pytest
from PIL import Image

import jaxrl
import jaxrl_envs
from helpers import assert_same, assert_same_run, command
from jaxrl import Clock, UsageError
from jaxrl.agents.alphazero import AlphaZero
from jaxrl.evaluation import positions
from jaxrl.learning.episodes import play_match
from jaxrl.search.opponents import opponent
from jaxrl_envs import Batch
from probes import Constant, Nim
from solved import can_lose, marks, minimax, tic_tac_toe_positions

KEY = jaxrl_envs.key(0)
GAME = jaxrl_envs.make("tic_tac_toe")
SMALL = {
    "preset": "none",
    "network": "mlp",
    "hidden": [8],
    "num_envs": 4,
    "rollout_steps": 2,
    "simulations": 4,
    "eval_simulations": 0,
    "eval_episodes": 4,
    "updates": 1,
    "batch_size": 8,
    "replay_capacity": 40,
    "total_steps": 160,
    "log_every": 8,
    "progress": False,
}
POSITIONS = (
    "phase\tmoves\t" + "\t".join(f"col{n}" for n in range(1, 10)) + "\n"
    "early\t1\tfull\t-1\t-1\t-1\t0\t-1\t-1\t-1\t-1\n"
    "late\t1425\tfull\tfull\t1\tfull\tfull\t0\t-1\t-1\t-1\n"
)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "game"
    return jaxrl.train("alphazero", "tic_tac_toe", out=folder, shards=1, progress=False)


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    return jaxrl.train(
        "alphazero", "tic_tac_toe", out=tmp_path_factory.mktemp("runs") / "a", **SMALL
    )


def self_play(env, iterations, **settings):
    """The replay after some iterations, and whether each step ended a game."""
    env = jaxrl_envs.wrappers.time_limited(env)
    agent = AlphaZero(
        **{"network": "mlp", "num_envs": 32, "updates": 1, "simulations": 4} | settings
    )
    agent = agent.for_env(env)

    def iterate(carry, iteration):
        key = jax.random.fold_in(KEY, iteration)
        state, envs, _ = agent.step(key, *carry, Clock(iteration, 0.0))
        return (state, envs), None

    start = jax.jit(lambda key: (agent.init(key), Batch.reset(env, key, 32)))(KEY)
    return jax.device_get(jax.lax.scan(iterate, start, np.arange(iterations))[0][0].replay)


@pytest.mark.parametrize("rule", ["gumbel", "puct"])
def test_a_game_that_outlasts_iterations_and_wraps_the_ring_keeps_its_outcome(rule):
    replay = self_play(
        GAME, 21, rollout_steps=2, replay_capacity=32 * 26, search=rule, learning_rate=0
    )
    seen, targets = (np.roll(x, -(42 % 26), axis=0) for x in (replay.observation, replay.target))
    stones, checked = seen.sum(axis=(2, 3, 4)).astype(int), set()
    for last, game in zip(*np.nonzero(stones[1:] == 0), strict=True):
        own, other = (int(seen[last, game, ..., p].ravel() @ 2 ** np.arange(9)) for p in (0, 1))
        outcome = 1 if stones[last, game] < 8 else np.nanmax(minimax(own, other))
        for age in range(min(stones[last, game], last) + 1):
            assert targets[last - age, game] == outcome * (-1) ** age
        checked.add(outcome)
    assert checked == {0, 1}
    assert not replay.weights[replay.observation.any(axis=-1).reshape(26, 32, 9)].any()
    # The same network in the same position: only fresh noise can make the first moves differ.
    firsts = seen[stones == 1][..., 1].reshape(-1, 9).argmax(axis=1)
    in_first_slot = seen[:, 0][stones[:, 0] == 1][..., 1].reshape(-1, 9).argmax(axis=1)
    assert len(set(firsts)) > 4
    assert len(set(in_first_slot)) > 1


def test_targets_follow_a_player_who_moves_twice():
    replay = self_play(Nim(), 2, rollout_steps=8, replay_capacity=32 * 16)
    stones, targets = replay.observation[:9], replay.target[:9]
    taken = stones[:-1] - stones[1:]
    np.testing.assert_array_equal(targets[:-1][taken == 2], targets[1:][taken == 2])
    np.testing.assert_array_equal(
        targets[:-1][taken % 2 * taken > 0], -targets[1:][taken % 2 * taken > 0]
    )
    assert (taken == 2).any()
    assert set(targets.ravel()) == {-1, 1}


@pytest.mark.parametrize(("terminates_at", "value"), [(0, 2), (1, 1)])
def test_a_time_limit_is_not_the_end(terminates_at, value):
    env = Constant(max_steps=1, terminates_at=terminates_at)
    replay = self_play(
        env, 300, rollout_steps=1, replay_capacity=32, gamma=0.5, learning_rate=0.02, hidden=[]
    )
    np.testing.assert_allclose(replay.target, value, atol=0.02)


def test_augmentation_turns_the_policy_with_the_board():
    agent = AlphaZero(network="mlp", num_envs=1, rollout_steps=1, replay_capacity=1).for_env(GAME)
    replay, board = jax.eval_shape(agent.init, KEY).replay, np.zeros((1, 1, 3, 3, 2), np.uint8)
    board[0, 0, 0, :2, 0] = 1
    replay = type(replay)(board, np.eye(9)[2][None, None], *np.zeros((3, 1, 1)))
    seen, weights, _ = jax.jit(agent.draw_batch)(KEY, replay, 1)
    lines = np.array(seen[..., 0] + weights.reshape(-1, 3, 3))
    assert (np.maximum(lines.sum(axis=1), lines.sum(axis=2)).max(axis=1) == 3).all()
    assert len(np.unique(np.array(seen), axis=0)) == 8


@pytest.mark.slow
def test_it_finds_the_best_way_through_a_grid_world_with_and_without_slip():
    """Both share a program, in which the slip decides how to search."""
    for slip, best, margin in ((0.0, 0.8, 1e-5), (0.2, 0.705, 0.02)):
        settings = {"env.slip": slip, "eval_every": 81_920, "progress": False}
        run = jaxrl.train("alphazero", "gridworld", **settings)
        assert run.returns == pytest.approx([best], abs=margin)


@pytest.mark.slow
def test_the_bare_network_never_loses_at_tic_tac_toe(trained):
    every = tic_tac_toe_positions()
    moves = trained.policy().act(jax.vmap(GAME.unwrapped.observe)(marks(every)))
    move_in = dict(zip(every, map(int, moves), strict=True))
    assert not can_lose(move_in)
    assert not can_lose(move_in, its_turn=False)
    assert trained.metrics["eval_losses"][-1] == 0
    assert trained.metrics["eval_elo"][-1] > 300


def test_act_avoids_taken_cells_and_takes_a_mask(untrained):
    every = marks(tic_tac_toe_positions())
    seen = jax.vmap(GAME.unwrapped.observe)(every)
    legal, policy = (
        np.array(jax.vmap(GAME.unwrapped.legal_actions)(every)),
        jaxrl.load(untrained.path),
    )
    assert legal[np.arange(len(seen)), policy.act(seen)].all()
    assert policy.act(seen[:1], legal=np.eye(9)[[7]]) == [7]
    with pytest.raises(UsageError, match="a true in every row"):
        policy.act(seen[:1], legal=np.zeros((1, 9)))


@pytest.mark.cpu
@pytest.mark.slow
def test_resuming_and_populations_change_no_bit(untrained, tmp_path):
    def stop(row):
        if row["env_steps"] == 56:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jaxrl.train(
            "alphazero",
            "tic_tac_toe",
            out=tmp_path / "b",
            callback=stop,
            checkpoint_every=24,
            **SMALL,
        )
    jaxrl.resume(tmp_path / "b", progress=False)
    assert_same_run(untrained.path, tmp_path / "b")
    two = jaxrl.train("alphazero", "tic_tac_toe", seeds=2, members_per_device=2, **SMALL)
    assert_same(two.policy(0).parameters, untrained.policy().parameters)
    assert two.metrics["value_loss"][-1] != two.metrics["value_loss"][-2]


def test_a_match_gives_each_side_to_each_player():
    def first_free(key, states):
        return jax.vmap(GAME.legal_actions)(states).argmax(axis=1)

    played = play_match(KEY, GAME, first_free, first_free, 5, 0)
    assert (played.returns.tolist(), played.lengths.tolist()) == ([1, -1, 1, -1, 1], [7] * 5)
    varied = play_match(KEY, GAME, first_free, first_free, 64, 3)
    assert (varied.returns[::2] == -varied.returns[1::2]).all()
    assert len(set(varied.lengths.tolist())) > 2


def test_rollout_mcts_is_a_sound_opponent():
    played = play_match(KEY, GAME, opponent("MCTS:500", GAME), opponent("random", GAME), 64, 1)
    assert played.returns.min() == 0
    assert played.returns.mean() > 0.75


@pytest.mark.slow
def test_eval_plays_other_runs_and_reports_elo(trained, untrained):
    scores = jaxrl.evaluate(trained, opponent=untrained, simulations=0, episodes=100)
    assert (scores["wins"] + scores["draws"], scores["losses"]) == (100, 0)
    assert scores["points"] == (scores["wins"] + scores["draws"] / 2) / 100
    assert 1 / (1 + 10 ** (-scores["elo"] / 400)) == pytest.approx(min(scores["points"], 0.995))
    assert scores["elo_interval"][0] < scores["elo"]
    itself = jaxrl.evaluate(untrained, opponent=untrained.path, simulations=0, episodes=100)
    assert itself["wins"] == itself["losses"]
    assert itself["elo_interval"] == pytest.approx([-71.65, 71.65], abs=0.1)


@pytest.mark.slow
def test_eval_scores_positions_from_the_command_line(trained, tmp_path):
    (file := tmp_path / "positions.tsv").write_text(POSITIONS + "late\t1\tfull\t1" + "\t-1" * 7)
    scores = json.loads(
        command("eval", trained.path, f"positions={file}", "simulations=0", "--json").stdout
    )
    assert scores["accuracy"] == pytest.approx(2 / 3)
    assert scores["accuracy_by_phase"] == {"early": 1, "late": 0.5}


def test_positions_read_the_same_however_they_were_saved(tmp_path):
    (tmp_path / "a").write_text(POSITIONS)
    messy = "\n" + POSITIONS.upper().replace("EARLY", "early").replace("LATE", "late").replace(
        "\n", " \t\n\n"
    ).replace("1425", '"1 4 2 5"')
    (tmp_path / "b").write_text(messy, "utf-8-sig", newline="\r\n")
    assert_same(positions.read(tmp_path / "a", GAME), positions.read(tmp_path / "b", GAME))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1425", "1421", "line 3: move 4 is illegal"),
        ("1425", "14253", "line 3: move 5 ends the game"),
        ("1425", "1405", "line 3: '0' is not a move"),
        ("1425", "1" * 10, "line 3: it has 10 moves"),
        ("1425", "1426", "line 3: col5 is a legal move, but has no score"),
        ("\t0\t", "\tnan\t", "line 2: col5 is 'nan'"),
        ("\t0\t", "\t", "line 2: it has 10 columns, not 11"),
        ("early", '"early', "line 2: it has 1 columns"),
        ("1425", "1.4E+03", "format them as text"),
        ("\t", ",", "split by tabs"),
        (POSITIONS, "", "no positions"),
    ],
)
def test_a_faulty_line_is_refused_with_its_number(tmp_path, old, new, message):
    (tmp_path / "a").write_text(POSITIONS.replace(old, new))
    with pytest.raises(UsageError, match=message):
        positions.read(tmp_path / "a", GAME)


@pytest.mark.slow
def test_play_survives_mistyped_moves(trained, monkeypatch, capsys):
    typed = ["undo", "", "ten", "0", "hint", " 1 ", "1", "UNDO", *"123456789"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(typed)))
    assert jaxrl.play(trained, simulations=16) == -1
    shown = capsys.readouterr().out
    for text in (
        "no move yet",
        "'ten' is not a move",
        "'1' is not legal",
        "O plays 5",
        "visits",
        "You lose",
    ):
        assert text in shown
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    assert jaxrl.play(trained, simulations=16, first=False) is None
    assert "X plays" in capsys.readouterr().out


def test_render_animates_a_whole_game(untrained, tmp_path):
    assert 4 < Image.open(jaxrl.render(untrained, tmp_path / "game.gif")).n_frames < 10


@pytest.mark.parametrize(
    ("environment", "settings", "message"),
    [
        ("pendulum", {}, "discrete actions"),
        ("cartpole", {"network": "resnet"}, "rows × columns"),
        ("tic_tac_toe", {"opponent": "mcts:0"}, "random or mcts:N"),
        ("tic_tac_toe", {"frame_stack": 2}, "mix the turns"),
    ],
)
def test_training_refuses_what_cannot_work(environment, settings, message):
    with pytest.raises(UsageError, match=message):
        jaxrl.train("alphazero", environment, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"opponent": "nobody"}, "not random, mcts:SIMULATIONS, gtp:COMMAND or"),
        ({"opponent": "mcts"}, "random or mcts:N"),
        ({"opponent_member": 1}, "an opponent that is a run"),
        ({"positions": "nowhere.tsv"}, "nowhere.tsv is missing"),
        ({"positions": "a.tsv", "opponent": "random"}, "no games are played"),
        ({"simulations": -1}, "greater than or equal to 0"),
    ],
)
def test_eval_refuses_what_cannot_work(untrained, settings, message):
    with pytest.raises(UsageError, match=message):
        jaxrl.evaluate(untrained, **settings)

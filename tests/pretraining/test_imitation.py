import json
import shutil

import jax
import numpy as np
import pytest

import jaxrl
import jaxrl_envs
from helpers import assert_close, assert_same_run
from jaxrl import UsageError
from jaxrl.config.configuring import configure
from jaxrl.pretraining import records

# X takes the top row, O takes the middle one, and O resigns.
GAMES = "14253\n941576\n5 2 1 1-0\n"
SMALL = {"total_steps": 4096, "num_envs": 8, "updates": 4, "batch_size": 32, "hidden": [32]}
SMALL |= {"replay_capacity": 256, "eval_simulations": 0, "eval_episodes": 8, "augment": False}
SMALL |= {"learning_rate": 0.02, "progress": False}


def read(tmp_path, content, name="games.txt", environment="tic_tac_toe"):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return records.read(path, jaxrl_envs.make(environment), 2)


def imitate(games, **settings):
    return jaxrl.pretrain("imitation", "tic_tac_toe", games=games, **SMALL | settings)


@pytest.mark.parametrize(
    "content",
    [
        GAMES,
        '\ufeff# mine\r\n1,4,2,5,3,,,1-0\r\n,,,\r\n"941576";0–1\r\n521\t1-0 # resigned',
        "14253 *\r9 4 1 5 7 6\r521 1-0\r",
    ],
)
def test_lists_of_moves_as_people_save_them(content, tmp_path):
    found = read(tmp_path, content)
    moves = [row[row >= 0].tolist() for row in found.games.moves]
    assert moves == [[0, 3, 1, 4, 2], [8, 3, 0, 4, 6, 5], [4, 1, 0]]
    assert (found.games.results.tolist(), found.about.skipped) == ([1, -1, 1], {})


def test_unusable_games_are_counted_by_cause(tmp_path):
    lines = ["moves,result", "11 1-0", "55 0-1", "142536", "12", "14253 0-1", "1-0", "1.4E+4"]
    found = read(
        tmp_path, "\n".join([*lines, "1425,3", "1234567891", "1,,2,1-0", "#N/A,1-0", GAMES])
    )
    assert found.about.games == 3
    assert {k: (x.games, int(x.first.split()[-1])) for k, x in found.about.skipped.items()} == {
        "with a word that is neither a move nor a result": (3, 1),
        "with an empty cell among their moves": (1, 11),
        "with an illegal move": (2, 2),
        "that go on after their end": (1, 4),
        "that are unfinished and have no result": (1, 5),
        "whose result is not that of their moves": (1, 6),
        "with no moves": (1, 7),
        "whose moves a spreadsheet has rounded (format them as text)": (1, 8),
        "that are longer than env.max_steps": (1, 10),
    }


def test_a_folder_is_read_in_depth_and_afresh(tmp_path):
    (tmp_path / "2020").mkdir()
    for name in ("a.TXT", "2020/b.csv", "._a.txt", "notes.md"):
        (tmp_path / name).write_text(GAMES)
    env = jaxrl_envs.make("tic_tac_toe")
    assert records.read(tmp_path, env, 2).about.games == 6
    (tmp_path / "a.TXT").write_text("14253")
    assert records.read(tmp_path, env, 2).about.games == 4


def test_bad_input_is_refused_before_a_folder_is_made(tmp_path, monkeypatch):
    for name, content in {"a.txt": GAMES.encode("utf-16"), "a.sgf": b"(;)", "a.npz": b"?"}.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "empty").mkdir()
    for name, message in {
        "a.txt": "no usable game(.|\n)*not UTF-8",
        "a.sgf": "is for Go",
        "a.npz": "damaged",
        "empty": "holds no file",
        "absent": "no such file",
    }.items():
        with pytest.raises(UsageError, match=message):
            imitate(tmp_path / name, out=tmp_path / "run")
    with pytest.raises(UsageError, match="Add games="):
        imitate("")
    with pytest.raises(UsageError, match="between opponents"):
        jaxrl.pretrain("imitation", "cartpole", games=tmp_path)
    assert not (tmp_path / "run").exists()
    for limit, message in (("MAX_CELLS", "too many games"), ("MAX_FILE_BYTES", "Split it")):
        monkeypatch.setattr(records, limit, 10)
        with pytest.raises(UsageError, match=message):
            read(tmp_path, GAMES)


def test_copies_of_a_game_are_held_out_together(tmp_path):
    lessons, tests = read(tmp_path, GAMES * 3).split(0.5)
    assert len(lessons.moves) + len(tests.moves) == 9
    assert not {*map(bytes, lessons.moves)} & {*map(bytes, tests.moves)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its games are gone once it has trained."""
    folder = tmp_path_factory.mktemp("imitation")
    (games := folder / "games.txt").write_text(f"{GAMES}55")
    trained = imitate(games, out=folder / "run", held_out=0)
    games.unlink()
    return trained


@pytest.mark.slow
def test_it_learns_the_moves_and_who_wins(run):
    env, policy = jaxrl_envs.make("tic_tac_toe"), run.policy()
    games = records.read(run.folder.games, env, 2).games
    marks = jax.jit(lambda key: policy.agent.marks(key, policy.parameters, env, games))(
        jaxrl_envs.key(0)
    )
    # The empty board has three answers, so one game is foreseen whole and two but for that move.
    assert np.sum((1 - marks["held_out_accuracy"]) * np.array([5, 6, 3])) == pytest.approx(2)
    # After X's 9, the board is a loss for X: O is to move, and will win.
    seen = np.zeros((2, 3, 3, 2), np.uint8)
    seen[0, 2, 2, 1] = seen[1, 1, 1, 1] = 1
    _, head = policy.agent.model.apply(policy.parameters, seen)
    np.testing.assert_allclose(np.tanh(head), [1, -1], atol=0.2)
    assert policy.act(seen).tolist() == [3, 1]
    about = json.loads((run.path / "games.json").read_text())
    assert (about["games"], about["skipped"]["with an illegal move"]["games"]) == (3, 1)


@pytest.mark.slow
def test_a_moved_folder_needs_no_games_file(run, tmp_path, monkeypatch):
    moved = shutil.copytree(run.path, tmp_path / "moved")
    assert jaxrl.rerun(moved, progress=False).same
    assert jaxrl.resume(moved, total_steps=5120, progress=False).summary["env_steps"] == 5120
    (moved / "games.npz").unlink()
    with pytest.raises(UsageError, match="no such file"):
        jaxrl.resume(moved, total_steps=6144, progress=False)
    assert jaxrl.evaluate(moved, episodes=2, opening_moves=0)["episodes"] == 2
    assert jaxrl.export(moved, tmp_path / "policy.onnx", "onnx").exists()
    monkeypatch.setattr("builtins.input", lambda prompt: "quit")
    assert jaxrl.play(moved, first=False, simulations=0) is None


@pytest.mark.slow
def test_a_stopped_run_goes_on_with_the_games_that_it_began_with(run, tmp_path):
    def stop(row):
        raise jaxrl.StopTraining

    (games := tmp_path / "games.txt").write_text(GAMES)
    stopped = imitate(games, out=tmp_path / "run", held_out=0, callback=stop)
    assert not stopped.summary["finished"]
    games.write_text("14253")
    assert_same_run(jaxrl.resume(stopped, progress=False).path, run.path)


@pytest.mark.slow
def test_self_play_starts_from_it(run):
    sizes = {
        "total_steps": 32,
        "num_envs": 8,
        "simulations": 1,
        "rollout_steps": 1,
        "updates": 1,
        "hidden": [32],
    }
    sizes |= {"learning_rate": 1e-9, "eval_simulations": 0, "eval_episodes": 2, "progress": False}
    after = jaxrl.train("alphazero", "tic_tac_toe", init_from=run.path, **sizes)
    assert_close(after.policy().parameters, run.policy().parameters)


@pytest.mark.slow
def test_a_sweep_with_seeds_ranks_by_held_out_games(tmp_path):
    (tmp_path / "games.txt").write_text(GAMES)
    (file := tmp_path / "sweep.toml").write_text(
        'algorithm = "imitation"\nenvironment = "tic_tac_toe"\ngames = "games.txt"\n'
        'held_out = 0.5\nmetric = "eval_held_out_accuracy"\nseeds = 2\nfinal_seeds = 2\n'
        "[search]\nlearning_rate = [0.01]\n"
    )
    sizes = {k: x for k, x in SMALL.items() if k != "learning_rate"} | {"total_steps": 256}
    sweep = jaxrl.sweep(file, out=tmp_path / "sweep", **sizes)
    assert 0 <= sweep.summary["best"]["score_mean"] <= 1
    assert sweep.best.folder.games.exists()


@pytest.mark.parametrize("preset", ["default", "large"])
def test_its_presets_have_the_networks_of_alphazeros(preset):
    student, player = (
        configure(name, "connect_four", {}, preset=preset).unbound_agent.architecture
        for name in ("imitation", "alphazero")
    )
    assert student.values() == player.values()

import contextlib
import io
import shlex
import shutil
import sys
import time
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest

import jaxrl
import jaxrl_envs
from jaxrl import UsageError, go
from jaxrl.evaluation.subject import SubjectSettings
from jaxrl.go import Rules
from jaxrl.learning.episodes import Episodes
from jaxrl.pretraining.imitation import Imitation

pytest.importorskip("sgfmill")
pytest.importorskip("pgx")

from sgfmill import sgf, sgf_moves

from jaxrl.go import engine, match, serving
from jaxrl.go.game import OTHER, Game, IllegalMove, Move, point_of
from jaxrl.go.player import Player

pytestmark = pytest.mark.extra

GNU_GO = shutil.which("gnugo") or shutil.which("/usr/games/gnugo")
needs_gnu_go = pytest.mark.skipif(not GNU_GO, reason="needs GNU Go")
RULES = Rules(9, 7.5)
KO = "play b b1; play b a2; play w b2; play w c1; play w a1"  # which has just taken b1


class OneStone:
    """Plays the centre once, and then passes."""

    value = 0.0

    def choose(self, game, colour, game_number=0):
        return Move(colour, None if game.board.get(4, 4) else (4, 4)), self.value


def talk(commands, player=None, resign_below=-0.95, rules=RULES):
    session = serving.Session(rules, lambda komi: player or OneStone(), resign_below)
    return [answer.strip() for answer in serving.answers(commands.split(";"), session)]


def mock(*arguments):
    script = Path(__file__).with_name("engines.py")
    return shlex.join(map(str, [sys.executable, "-S", script, *arguments]))


def play(command, folder, games=2, patience=30):
    with engine.running(command, 30) as other:
        against = match.Match(OneStone(), other, RULES, 162)
        other._timeout = patience  # now that it has started
        return [against.play(number, 0, 0, folder) for number in range(games)]


def wait_until_gone(pid):
    deadline = time.monotonic() + 20
    with contextlib.suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_lines_are_read_as_the_protocol_says():
    lines = ["# hello\n", "\n", "7\tname # who\r\n", "na\x01me\n", "8 _point a1\n", "9\n", "quit\n"]
    answers = serving.answers([*lines, "name\n"], serving.Session(RULES, None, -1))
    assert "".join(answers) == (
        "=7 jaxrl\n\n= jaxrl\n\n?8 unknown command\n\n?9 unknown command\n\n= \n\n"
    )


@pytest.mark.parametrize(
    ("commands", "last"),
    [
        ("known_command undo", "= true"),
        ("known_command time_left", "= false"),
        ("boardsize 19", "? unacceptable size"),
        ("boardsize nine", "? syntax error"),
        ("komi nan", "? syntax error"),
        ("play b", "? syntax error"),
        ("play red a1", "? invalid color"),
        ("play b i5", "? invalid coordinate"),
        ("play b a1; play W A1", "? illegal move"),
        ("play b a2; play b b1; play w a1", "? illegal move"),
        (f"{KO}; play b b1", "? illegal move"),
        (f"{KO}; play b j9; play w j8; play b b1; final_status_list alive", "= B1 C1 A2 B2 J8 J9"),
        (f"{KO}; undo; final_status_list alive", "= B1 C1 A2 B2"),
        ("undo", "? cannot undo"),
        ("genmove white; komi 0.5; final_score", "= W+81.5"),
        ("reg_genmove b; komi 0; final_score", "= 0"),
        ("play b a1; boardsize 9; final_score", "= W+7.5"),
        ("fixed_handicap 2; undo", "? cannot undo"),
        ("fixed_handicap 10", "? invalid number of stones"),
        ("play b a1; fixed_handicap 2", "? board not empty"),
        ("set_free_handicap a1 a1", "? bad vertex list"),
        ("place_free_handicap 12; final_score", "= B+73.5"),
    ],
)
def test_commands(commands, last):
    assert talk(commands)[-1] == last


def test_it_resigns_only_a_familiar_game_that_is_well_under_way():
    (lost := OneStone()).value, late = -1.0, "play b pass;" * 27 + "genmove w"
    assert talk(late, lost)[-1] == "= resign"
    assert talk(late, lost, resign_below=-1)[-1] == "= E5"
    for commands in ("genmove w", f"komi 0.5;{late}", f"fixed_handicap 2;{late}"):
        assert talk(commands, lost)[-1] == "= E5"


@needs_gnu_go
@pytest.mark.parametrize("size", [9, 13, 19])
def test_handicap_stones_lie_where_gnu_go_puts_them(size):
    with engine.running(f"{GNU_GO} --mode gtp", 30) as gnu:
        for stones in range(2, 10):
            gnu.ask(f"boardsize {size}")
            (ours,) = talk(command := f"fixed_handicap {stones}", rules=Rules(size, 7.5))
            assert set(ours.split()[1:]) == set(gnu.ask(command).split())


@pytest.mark.parametrize(
    ("manner", "earned", "results"),
    [
        ("passes", [1, 1], ["B+73.5", "W+88.5"]),
        ("resigns", [1, 1], ["B+R", "W+R"]),
        ("claims", [-1, 1], ["W+7.5", "W+7.5"]),
    ],
)
def test_a_match_is_counted_and_recorded(manner, earned, results, tmp_path):
    outcomes = play(mock(manner), tmp_path)
    assert [each.earned for each in outcomes] == earned
    assert [each.hung_on_dead_stones for each in outcomes] == [manner == "claims", False]
    assert [each.is_disputed for each in outcomes] == [manner == "claims"] * 2
    first, second = (sgf.Sgf_game.from_bytes(x.read_bytes()) for x in sorted(tmp_path.iterdir()))
    assert [game.get_root().get("RE") for game in (first, second)] == results
    assert (first.get_player_name("w"), second.get_player_name("w")) == ("Mock]", "jaxrl")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("dies", "ended with status 1 before it answered 'genmove w'.*'out of memory'"),
        ("stalls", "did not answer 'genmove w' within engine_timeout"),
        ("repeats", "move E5 is on a stone"),
        ("strays", "'Z9' is no point of the board"),
        ("babbles", "'hello', which is not GTP"),
        ("floods", "which is not GTP"),
        ("refuses", "refused 'genmove w'"),
    ],
)
def test_a_faulty_engine_is_named_and_leaves_only_its_game(fault, message, tmp_path):
    before = set(psutil.Process().children())
    with pytest.raises(UsageError, match=f"{message}.*0001.sgf"):
        play(mock(fault, tmp_path / "pid"), tmp_path, patience=0.2 if fault == "stalls" else 30)
    assert b"RE[Void]" in (tmp_path / "0001.sgf").read_bytes()
    assert set(psutil.Process().children()) <= before
    wait_until_gone(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(
    ("command", "message"),
    [("", "it is empty"), ("'a", "No closing quotation"), ("no-such-engine", "Cannot start")],
)
def test_a_bad_command(command, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        play(command, tmp_path)


def test_no_settings_file_names_an_engine(tmp_path):
    (file := tmp_path / "settings.toml").write_text(f'opponent = "gtp:touch {tmp_path}/ran"')
    with pytest.raises(UsageError, match="must be random or mcts"):
        jaxrl.train("alphazero", "tic_tac_toe", config=file)
    assert list(tmp_path.iterdir()) == [file]


def test_other_games_are_refused():
    with pytest.raises(UsageError, match="gtp is for Go"):
        go.require(jaxrl_envs.make("connect_four"), "gtp")


@pytest.fixture(scope="module")
def run():
    """From games that GNU Go played against itself. It spares itself compiling an evaluation."""
    sizes = {"total_steps": 64, "num_envs": 4, "updates": 1, "batch_size": 8, "replay_capacity": 64}
    sizes |= {"network": "mlp", "eval_simulations": 0, "eval_episodes": 2, "augment": False}
    games = Path(__file__).parent.parent / "data" / "gnugo_9x9.sgf"
    with pytest.MonkeyPatch.context() as patch:
        drawn = Episodes(np.zeros(2, np.float32), np.ones(2, np.int32), {})
        patch.setattr(Imitation, "play_episodes", lambda *_: drawn)
        return jaxrl.pretrain("imitation", "pgx:go_9x9", games=games, progress=False, **sizes)


def player_of(run, komi=7.5, **settings):
    subject, policy = SubjectSettings(**settings).subject(run, 0, None, None)
    return Player(subject, policy.parameters, komi)


@pytest.mark.slow
def test_the_network_sees_any_position_and_answers_within_every_rule_set(run):
    """Random play with suicides, repeats, passes and turns out of order, far past pgx's limit."""
    random, player, game = np.random.default_rng(0), player_of(run), Game.new(9, [(2, 2), (6, 6)])
    observe = jax.jit(run.population.base.env.observe)
    while len(game.moves) < 250:
        colour = "bw"[random.integers(2)]
        with contextlib.suppress(IllegalMove):
            game = game.after(Move(colour, point_of(int(random.integers(95)), 9)))
        if random.random() < 0.05:
            seen, stones = observe(player.state_of(game, colour)), np.array(game.board.board[::-1])
            assert np.array_equal(seen[..., 0], stones == colour)
            assert np.array_equal(seen[..., 1], stones == OTHER[colour])
            assert np.all(seen[..., -1] == (colour == "w"))
            assert game.is_safe(player.choose(game, colour)[0])


@pytest.mark.slow
def test_it_answers_on_standard_output(run, monkeypatch, capsys):
    commands = "komi 6.5\nkomi 7.5\n1 genmove b\nfinal_status_list alive\n"
    monkeypatch.setattr(sys, "stdin", io.StringIO(commands))
    jaxrl.gtp(run, simulations=0)
    out, err = capsys.readouterr()
    empty = np.zeros((1, 9, 9, 17), np.uint8)
    row, column = divmod(int(run.policy().act(empty)[0]), 9)
    vertex = f"{'ABCDEFGHJ'[column]}{9 - row}"
    assert out == f"= \n\n= \n\n=1 {vertex}\n\n= {vertex}\n\n"
    assert "as if it were 7.5" in err
    assert go.rules_of(player_of(run, komi=6.5)._member.env) == (9, 6.5)


@pytest.mark.slow
@needs_gnu_go
def test_a_match_against_gnu_go(run):
    command = f"gtp:{GNU_GO} --mode gtp --level 1 --chinese-rules --never-resign --seed 1"
    scores = jaxrl.evaluate(run, opponent=command, episodes=2)
    assert (scores["opponent"][:6], scores["losses"]) == ("GNU Go", 2)
    saved = [sgf.Sgf_game.from_bytes(x.read_bytes()) for x in sorted(Path(scores["sgf"]).iterdir())]
    assert [game.get_winner() for game in saved] == ["w", "b"]
    first, second = (sgf_moves.get_setup_and_moves(game)[1] for game in saved)
    assert first[:4] == second[:4]
    assert (len(first) + len(second)) / 2 == scores["length_mean"] + 4
    with pytest.raises(UsageError, match="never overwritten"):
        jaxrl.evaluate(run, opponent=command, sgf=scores["sgf"])

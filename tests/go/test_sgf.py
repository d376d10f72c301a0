from pathlib import Path

import pytest

from jaxrl.go import Rules, Unusable

pytest.importorskip("sgfmill")

from jaxrl.go import sgf

pytestmark = pytest.mark.extra

MOVES, ACTIONS = ";B[ba];W[ac];B[]", [1, 18, 81]


def read(content):
    found = []
    for nodes in sgf.main_lines(content if isinstance(content, bytes) else content.encode()):
        try:
            if isinstance(nodes, Unusable):
                raise nodes
            found.append(sgf.actions_and_result(nodes, Rules(9, 7.5), 2))
        except Unusable as cause:
            found.append(str(cause))
    return found


@pytest.mark.parametrize(
    "content",
    [
        f"(;GM[1]SZ[9]KM[7.5]RE[W+R]{MOVES})",
        "(;SZ[9]RE[W+Resign];B[ba];W[ac];B[tt])",
        "(;SZ[9]RE[W+0.5];B[ba](;W[ac](;B[])(;B[ii]))(;W[dd];B[ee]))",
        f"\ufeffFrom: a friend\r\n(\r\n;SiZe[9:9]KoMi[6,5]HA[0]AB[];REsult[w+]{MOVES}\r\n)\r\nBye",
        f"(;SZ[9]KM[375]RE[White+3]C[a \\] (;B[aa\\])]{MOVES})",
        f"(;SZ[9]KM[650]RE[W+1]PB[Mü]{MOVES})".encode("latin-1"),
        f"(;CA[Shift_JIS]SZ[9]PB[十]RE[W+R]C[評;]{MOVES})".encode("shift_jis"),
        f"(;CA[gb2312]SZ[9]PB[乗]RE[W+R]{MOVES})".encode("gbk"),
        f"(;CA[no-such]SZ[9]RE[W+R]{MOVES})",
        f"(;SZ[9]RE[W+R]{MOVES}{'(;' * 20_000}{')' * 20_000})",
    ],
    ids=range(10),
)
def test_one_game_as_people_save_it(content):
    assert read(content) == [(ACTIONS, -1)]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("", "another size"),
        ("SZ[9:13]", "another size"),
        ("GM[2]SZ[9]", "not Go"),
        ("SZ[9]HA[2]AB[cc][gg]", "handicap"),
        ("SZ[9]KM[0.5]", "komi_margin"),
        ("SZ[9]KM[nan]", "not a number"),
        ("SZ[9]RE[B+Time]", "on time"),
        ("SZ[9]RE[Void]", "void"),
        ("SZ[9];B[ee]", "take turns"),
        ("SZ[9];B[jj]", "not on the board"),
    ],
)
def test_an_unusable_game_has_its_cause(header, cause):
    (found,) = read(f"(;{header}{MOVES})")
    assert cause in found


def test_results_and_a_third_pass():
    games = "".join(f"(;SZ[9]{x};B[];W[];B[])" for x in ("RE[B+2]", "RE[Jigo]", "RE[0]", ""))
    assert read(games) == [([81, 81], result) for result in (1, 0, 0, None)]


def test_damage_costs_a_collection_only_the_damaged_games():
    whole, huge = f"(;SZ[9]RE[B+R]{MOVES})", f"(;SZ[9]C[{'x' * sgf.MAX_GAME_BYTES}])"
    damaged = "that are damaged, or larger than 1 MB"
    assert read(whole + whole[:-1] + huge + whole) == [(ACTIONS, 1), damaged, damaged, (ACTIONS, 1)]
    assert len(read("(;SZ[9]" * 1000)) == 21
    assert "UTF-16" in read(whole.encode("utf-16"))[0]


def test_gnu_gos_own_records():
    games = read((Path(__file__).parent.parent / "data" / "gnugo_9x9.sgf").read_bytes())
    assert len(games) == 3
    assert all(actions[-2:] == [81, 81] and abs(result) == 1 for actions, result in games)

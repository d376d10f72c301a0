"""Games of Go as SGF, through sgfmill."""

import codecs
import contextlib
import re
from collections.abc import Iterator, Mapping

from sgfmill import sgf, sgf_grammar, sgf_properties

import jaxrl
from jaxrl.go import Rules, Unusable
from jaxrl.go.game import BLACK, WHITE, Game, action_of

Node = dict[str, list[bytes]]

MAX_GAME_BYTES = 2**20
_MOST_DAMAGED = 20  # games in a file. Each may cost a scan of MAX_GAME_BYTES.
_GAME = re.compile(rb"\(\s*;")
_SURELY_A_GAME = re.compile(rb"\(\s*;[^;]*?(GM|FF|SZ)\s*\[")  # and not a variation
# In these, a character's second byte can be ] or \. Each is read as its usual superset.
_TWO_BYTES = {"shift_jis": "cp932", "gb2312": "gb18030", "gbk": "gb18030", "big5": "cp950"}
_TWO_BYTES |= {name: name for name in _TWO_BYTES.values()}
_DRAWS = ("0", "draw", "jigo", "d")


def written(game: Game, rules: Rules, names: Mapping[str, str], result: str) -> bytes:
    record = sgf.Sgf_game(rules.size)
    about = {"KM": rules.komi, "RU": "Chinese", "PB": names[BLACK], "PW": names[WHITE]}
    for name, value in (about | {"RE": result, "AP": ("jaxrl", jaxrl.__version__)}).items():
        record.get_root().set(name, value)
    for move in game.moves:
        record.extend_main_sequence().set_move(*move)
    return record.serialise()


def main_lines(content: bytes) -> Iterator[list[Node] | Unusable]:
    """The nodes of each game in a file, taking the first of any variations."""
    content, damaged = _as_declared(content), 0
    if not (start := _GAME.search(content)):
        yield Unusable("that are not SGF, or are saved as UTF-16")
    while start and damaged < _MOST_DAMAGED:
        rest = content[start.start() : start.start() + MAX_GAME_BYTES]
        try:
            end = sgf_grammar.tokenise(rest)[1]
            tree = sgf_grammar.parse_sgf_game(rest[:end])
        except ValueError:
            yield Unusable(f"that are damaged, or larger than {MAX_GAME_BYTES >> 20} MB")
            start, damaged = _SURELY_A_GAME.search(content, start.end()), damaged + 1
        else:
            yield list(sgf_grammar.main_sequence_iter(tree))
            start = _GAME.search(content, start.start() + end)
    if start:
        yield Unusable(f"that stand for the rest of a file with {_MOST_DAMAGED} damaged games")


def actions_and_result(
    nodes: list[Node], rules: Rules, komi_margin: float
) -> tuple[list[int], float | None]:
    """The result is Black's, or None if the record has none."""
    if _text(nodes, "GM") not in ("", "1"):
        raise Unusable("that are not Go")
    if set(re.split(r"\s*:\s*", _text(nodes, "SZ") or "19")) != {str(rules.size)}:
        raise Unusable("on a board of another size")
    if any(any(node.get(name, ())) for node in nodes for name in ("AB", "AW", "AE")):
        raise Unusable("with handicap or set-up stones")
    actions = _actions(nodes, rules.size)
    if (komi := _komi(_text(nodes, "KM"))) is not None and abs(komi - rules.komi) > komi_margin:
        raise Unusable(f"with a komi more than komi_margin = {komi_margin:g} from {rules.komi:g}")
    result = _text(nodes, "RE").replace(" ", "")
    if re.match(r"[bw]\w*\+[tf]", result):
        raise Unusable("that were won on time or by forfeit")
    if winner := re.match(r"(b|black|w|white)(\+|$)", result):
        return actions, 1 if winner[1][0] == BLACK else -1
    if result not in (*_DRAWS, ""):
        raise Unusable("whose result is void or unknown")
    return actions, 0 if result else None


def _actions(nodes: list[Node], size: int) -> list[int]:
    actions: list[int] = []
    for colour, values in ((x, node[x]) for node in nodes for x in "BW" if x in node):
        if colour != "BW"[len(actions) % 2] or len(values) > 1:
            raise Unusable("in which Black and White do not take turns")
        try:
            point = sgf_properties.interpret_go_point(values[0].strip().lower(), size)
        except ValueError:
            raise Unusable("with a move that is not on the board") from None
        actions.append(action_of(point, size))
    while actions[-3:] == [size**2] * 3:  # some rules end a game only at the third pass
        actions.pop()
    return actions


def _komi(text: str) -> float | None:
    if not text:
        return None
    if not re.fullmatch(r"[-+]?[0-9]{1,4}([.,][0-9]*)?", text):
        raise Unusable("whose komi is not a number")
    komi = float(text.replace(",", "."))
    komi /= 100 if komi >= 100 else 1  # some servers write hundredths,
    return komi * 2 if komi % 0.5 == 0.25 else komi  # or count in stones, which are two points


def _text(nodes: list[Node], name: str) -> str:
    """Facts about the game need not be in its first node."""
    values = next((node[name] for node in nodes if name in node), [b""])
    return values[0].decode(errors="replace").strip().lower()


def _as_declared(content: bytes) -> bytes:
    if declared := re.search(rb"(?<![A-Z])CA\[([\w-]{1,20})\]", content):
        with contextlib.suppress(LookupError):
            encoding = _TWO_BYTES[codecs.lookup(declared[1].decode()).name]
            return content.decode(encoding, errors="replace").encode()
    return content

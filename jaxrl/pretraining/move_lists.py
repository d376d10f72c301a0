"""Games as lines of text: the moves by name, and then perhaps the result."""

import re
from collections.abc import Iterator

from jaxrl.go import Unusable
from jaxrl_envs import Env, numbering

_RESULTS = {"1-0": 1, "0-1": -1, "1/2-1/2": 0, "½-½": 0, "0.5-0.5": 0, "*": None}
_WORD = re.compile(r"""[^\s,;"']+""")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")  # and not a spreadsheet's error
_EMPTY_CELL = re.compile(r"(^|[,;]) *[,;]")


def lines(content: bytes) -> Iterator[tuple[int, str | Unusable]]:
    """Those that hold a game, each with its number."""
    if b"\0" in content:
        yield 1, Unusable("in a file that is not UTF-8 text")
        return
    for number, line in enumerate(content.splitlines(), 1):
        text = _COMMENT.split(line.decode("utf-8-sig", errors="replace"), maxsplit=1)[0]
        if _WORD.search(text):
            yield number, text


def actions_by_name(env: Env) -> dict[str, int]:
    """Where moves have no names, they are the actions' numbers."""
    numbers = range(int(numbering.size(env.action_space)))
    return dict(zip(env.board.move_names if env.board else map(str, numbers), numbers, strict=True))


def actions_and_result(
    line: str, actions: dict[str, int], are_digits: bool, most_moves: int
) -> tuple[list[int], float | None]:
    """The result is the first player's, or None if the line has none."""
    if len(line) > 20 * (most_moves + 10):
        raise Unusable("that are longer than env.max_steps")
    found = list(_WORD.finditer(line := line.lower().replace("–", "-")))
    result = _RESULTS[found.pop()[0]] if found[-1][0] in _RESULTS else None
    words = [word[0] for word in found]
    if found and _EMPTY_CELL.search(line, 0, found[-1].start()):
        raise Unusable("with an empty cell among their moves")
    if any("e+" in word for word in words):
        raise Unusable("whose moves a spreadsheet has rounded (format them as text)")
    names = list(words[0]) if are_digits and len(words) == 1 else words
    if not actions.keys() >= set(names):
        raise Unusable("with a word that is neither a move nor a result")
    return [actions[name] for name in names], result

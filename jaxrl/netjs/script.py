"""What can be learned of a JavaScript program from its tokens alone."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

MAX_TOKENS = 1_000_000  # outside the weights

_TOKEN = re.compile(
    r"""(?P<skip>\s+|//[^\n]*|/\*.*?(?:\*/|\Z)|<!\[CDATA\[|\]\]>(?=\s*(?:\Z|<|/))|<!--[^\n]*|\ufeff)
    |(?P<string>"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|`(?:[^`\\]|\\.)*+`?)
    |(?P<number>(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?(?![\w$]))
    |(?P<name>[\w$]+)
    |(?P<mark>[-+*/%&|^<>=!]=+|\+\+|--|=>|.)""",
    re.VERBOSE | re.DOTALL,
)
_REGULAR_EXPRESSION = re.compile(r"/(?:[^/\\\n\[]|\\.|\[[^\]\n]{0,200}\]){1,200}+/")
_CHANGES = {"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "++", "--"}
_GLOBAL_OBJECTS = {"window", "self", "globalThis"}
_DECLARATIONS = {"var", "let", "const"}


class Token(NamedTuple):
    kind: str
    text: str
    line: int
    depth: int  # of braces
    guards: bool = False  # it is the bracket that ends the head of an if, for or while


_END = Token("mark", ";", 0, 0)


class Unknown(NamedTuple):
    """A value that only running the program would give."""

    line: int


class Script:
    def __init__(self, text: str) -> None:
        self.weights: Any = None  # the last JSON given to value_net.fromJSON
        self._tokens = _with_dots([_END, *self._scan(text), _END, _END, _END])

    def variable(self, name: str, before: int | None = None) -> float | Unknown | None:
        """The last value given to a global. A helper function's own variable is not one."""
        value: float | Unknown | None = None
        is_shadowed = False
        for index, token in enumerate(self._tokens[:before]):
            is_shadowed &= token.depth > 0
            if token.text != name:
                continue
            earlier, later = self._tokens[index - 1].text, self._tokens[index + 1].text
            if earlier == "." and self._tokens[index - 2].text not in _GLOBAL_OBJECTS:
                continue
            is_shadowed |= token.depth > 0 and earlier in _DECLARATIONS
            if not is_shadowed and (later in _CHANGES or earlier in ("++", "--")):
                is_plain = later == "=" and self._always_runs(index)
                value = self._number(index + 2) if is_plain else Unknown(token.line)
        return value

    def option(self, name: str) -> float | Unknown | None:
        """The last value given to a property, as in `opt.name = 3` or `{name: variable}`."""
        for index in reversed(range(len(self._tokens))):
            if self._tokens[index].text.strip("\"'") != name:
                continue
            around = self._tokens[index - 1].text + self._tokens[index + 1].text
            if around in ("{,", ",,", "{}", ",}") and self._tokens[index].depth:
                return self.variable(name, index)
            if around == ".=" and not self._always_runs(index):
                return Unknown(self._tokens[index].line)
            if around in (".=", "{:", ",:"):
                given = self._tokens[index + 2]
                if given.kind != "name" or not self._ends_at(index + 2):
                    return self._number(index + 2)
                value = self.variable(given.text, index)
                return Unknown(given.line) if value is None else value
        return None

    def only_asks_the_network(self) -> bool:
        """Whether `learn` returns what `forward` makes of its first argument, with no branch."""
        texts = [token.text for token in self._tokens]
        starts = [i for i, text in enumerate(texts) if text == "learn" and texts[i + 1] in "=("]
        if not starts:
            return "learn" not in texts
        if "(" not in texts[starts[-1] :] or "{" not in texts[starts[-1] :]:
            return False
        state, opening = texts[texts.index("(", starts[-1]) + 1], texts.index("{", starts[-1])
        depth, body = self._tokens[opening].depth, []
        for token in self._tokens[opening + 1 :]:
            if token.depth < depth:
                break
            body.append(token.text)
        code, asks = " ".join(body), rf"brain \. forward \( {re.escape(state)} \)"
        if {"if", "for", "while", "switch", "?"} & set(body) or body.count(state) != 1:
            return False
        if kept := re.search(rf"(?<![\w$])([\w$]+) = {asks}(?= ;| [\w$])", code):
            asks = re.escape(kept[1])
            if len(re.findall(rf"(?<![\w$]){asks} (?:\S?=|\+\+|--) ", code)) > 1:
                return False
        return bool(re.search(rf"\breturn {asks}(?: ;|$)", code))

    def _number(self, index: int) -> float | Unknown:
        sign = self._tokens[index].text if self._tokens[index].text in ("+", "-") else ""
        token = self._tokens[index + len(sign)]
        is_octal = re.fullmatch(r"0\d+", token.text)
        if token.kind == "number" and not is_octal and self._ends_at(index + len(sign)):
            return float(sign + token.text)
        return Unknown(token.line)

    def _ends_at(self, index: int) -> bool:
        token, following = self._tokens[index : index + 2]
        starts_anew = following.line > token.line and following.kind == "name"
        return following.text in (";", ",", "}") or starts_anew

    def _always_runs(self, index: int) -> bool:
        """Whether the assignment to this name, or to a path that ends in it, is unconditional."""
        while self._tokens[index - 1].text == ".":
            index -= 2
        earlier = self._tokens[index - 1]
        is_guarded = earlier.guards or earlier.text in ("else", "?", ":", "&", "|", "=>")
        return not is_guarded and not self._tokens[index].depth

    def _scan(self, text: str) -> Iterator[Token]:
        position, line, depth, recent = 0, 1, 0, [";"] * 4
        heads: list[bool] = []
        for _ in range(MAX_TOKENS):
            if not (match := _TOKEN.match(text, position)):
                return
            kind, found, end = match.lastgroup or "", match[0], match.end()
            if found == "{" and recent == ["value_net", ".", "fromJSON", "("]:
                self.weights, end = json.JSONDecoder().raw_decode(text, position)
                kind, found = "string", "{…}"
            elif (
                found == "/"
                and recent[-1] in "(,=:[!&|?;{"
                and (match := _REGULAR_EXPRESSION.match(text, position))
            ):
                kind, found, end = "string", match[0], match.end()
            if kind != "skip":
                if found == "(":
                    heads.append(recent[-1] in ("if", "for", "while"))
                guards = found == ")" and bool(heads) and heads.pop()
                depth = max(depth + (found == "{") - (found == "}"), 0)
                recent = [*recent[1:], found]
                yield Token(kind, found, line, depth, guards)
            line, position = line + text.count("\n", position, end), end
        raise ValueError(f"it has more than {MAX_TOKENS:,} tokens beside its weights")


def _with_dots(tokens: list[Token]) -> list[Token]:
    """`a["b"]` as `a.b`."""
    result: list[Token] = []
    for token in tokens:
        if (
            token.text == "]"
            and result[-1].kind == "string"
            and result[-2].text == "["
            and result[-3].kind == "name"
        ):
            key = result.pop()
            result[-1:] = [
                key._replace(kind="mark", text="."),
                key._replace(kind="name", text=key.text[1:-1]),
            ]
        else:
            result.append(token)
    return result

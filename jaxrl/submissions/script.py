"""What can be learned of a JavaScript program from its tokens alone."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

MAX_TOKENS = 1_000_000  # outside the weights

_TOKEN = re.compile(
    r"""(?P<skip>\s+|//[^\n]*|/\*.*?(?:\*/|\Z)|<!\[CDATA\[|\]\]>(?=\s*(?:\Z|<|/))|<!--[^\n]*|\ufeff)
    |(?P<string>"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|`(?:[^`\\]|\\.)*+`?)
    |(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w$]))
    |(?P<name>[\w$]+)
    |(?P<mark>[-+*/%&|^<>=!]=+|\+\+|--|=>|.)""",
    re.VERBOSE | re.DOTALL,
)
_REGULAR_EXPRESSION = re.compile(r"/(?:[^/\\\n\[]|\\.|\[[^\]\n]{0,200}\]){1,200}+/")
_CHANGES = {"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "++", "--"}
_DECLARATIONS = {"var", "let", "const"}


class Token(NamedTuple):
    kind: str
    text: str
    line: int
    depth: int  # of braces


_END = Token("mark", ";", 0, 0)


class Unknown(NamedTuple):
    """A value that only running the program would give."""

    line: int


class Script:
    def __init__(self, text: str) -> None:
        self.weights: Any = None  # the last JSON given to value_net.fromJSON
        self._tokens = [_END, *self._scan(text), _END, _END, _END]

    def variable(self, name: str, before: int | None = None) -> float | Unknown | None:
        """The last value given to a global. A helper function's own variable is not one."""
        value: float | Unknown | None = None
        is_shadowed = False
        for index, token in enumerate(self._tokens[:before]):
            is_shadowed &= token.depth > 0
            if token.text != name or self._tokens[index - 1].text == ".":
                continue
            earlier, later = self._tokens[index - 1].text, self._tokens[index + 1].text
            is_shadowed |= token.depth > 0 and earlier in _DECLARATIONS
            if not is_shadowed and (later in _CHANGES or earlier in ("++", "--")):
                is_plain = later == "=" and not token.depth and not self._is_conditional(index)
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
            if around in (".=", "{:", ",:"):
                given = self._tokens[index + 2]
                if given.kind != "name" or not self._ends_at(index + 2):
                    return self._number(index + 2)
                value = self.variable(given.text, index)
                return Unknown(given.line) if value is None else value
        return None

    def only_asks_the_network(self) -> bool:
        """Whether `learn` hands its first argument to `forward`, and has no branch or loop."""
        texts = [token.text for token in self._tokens]
        starts = [i for i, text in enumerate(texts) if text == "learn" and texts[i + 1] in "=("]
        if not starts or "(" not in texts[starts[-1] :] or "{" not in texts[starts[-1] :]:
            return False
        state, opening = texts[texts.index("(", starts[-1]) + 1], texts.index("{", starts[-1])
        depth, body = self._tokens[opening].depth, []
        for token in self._tokens[opening + 1 :]:
            if token.depth < depth:
                break
            body.append(token.text)
        is_straight = not {"if", "for", "while", "switch", "?"} & set(body)
        return is_straight and f"forward({state})" in "".join(body) and body.count(state) == 1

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

    def _is_conditional(self, index: int) -> bool:
        earlier, token = self._tokens[index - 1 : index + 1]
        return earlier.text in ("else", "?", ":", "&", "|", "=>") or (
            earlier.text == ")" and earlier.line == token.line
        )

    def _scan(self, text: str) -> Iterator[Token]:
        position, line, depth, recent = 0, 1, 0, [";"] * 4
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
                depth = max(depth + (found == "{") - (found == "}"), 0)
                recent = [*recent[1:], found]
                yield Token(kind, found, line, depth)
            line, position = line + text.count("\n", position, end), end
        raise ValueError(f"it has more than {MAX_TOKENS:,} tokens beside its weights")

"""Settings as text: files, and KEY=VALUE on the command line."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from jaxrl_envs import UsageError

MAX_BYTES = 2**20
# The parser takes a kilobyte for each part of a key, and memory with the square of a key's length.
_MAX_KEY_PARTS, _MAX_PARTS = 8, 50_000
Document = dict[str, Any]  # settings by name, with the environment's parameters under "env"

_ZERO = " = 0\n"
_BOOLEAN = re.compile(r"(?<=[=\[,])([ \t]*)(true|false)(?=[ \t]*([,\]#\r\n]|$))", re.IGNORECASE)
_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?"""
_TOKEN = re.compile(
    r"\#.*"
    r'|"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    rf"|(?P<parts>(?:{_PART})(?:[ \t]*+\.[ \t]*+(?:{_PART}))*+)[ \t]*+(?P<ends_key>[=\]])?"
)


def read(path: Path | str) -> Document:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UsageError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        return _parse(content.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise UsageError(f"Cannot read {path}: it is nested too deeply.") from None
    except ValueError as error:
        raise UsageError(f"Cannot read {path}: {error}.") from None


def read_settings(path: Path | str) -> Document:
    """As `nested` gives them. Inputs are relative to the file, since runs keep a copy there."""
    document = nested(read(path))
    imitates = str(document.get("algorithm", "imitation")).lower() == "imitation"
    for name in ("encoder", "games") if imitates else ("encoder",):
        if document.get(name) and isinstance(document[name], str):
            document[name] = str(Path(path).absolute().parent / Path(document[name]).expanduser())
    return document


def _parse(text: str) -> Document:
    _require_plain_keys(text)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:  # True and FALSE, as Python and spreadsheets spell them
        return tomllib.loads(_BOOLEAN.sub(lambda match: match[0].lower(), text))


def _require_plain_keys(text: str) -> None:
    in_all = 0
    for token in _TOKEN.finditer(text):
        parts = len(re.findall(_PART, token["parts"] or ""))
        in_all += parts if token["ends_key"] else 0
        if parts > _MAX_KEY_PARTS:
            raise UsageError(f"a key has {parts:,} dotted parts; the limit is {_MAX_KEY_PARTS}")
        if in_all > _MAX_PARTS:
            raise UsageError(f"it has more keys than the limit of {_MAX_PARTS:,}")


def assignments(arguments: Iterable[str]) -> Document:
    """`KEY=VALUE` and `env.KEY=VALUE`. A value that is not TOML is a string."""
    document: Document = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals or not key:
            raise UsageError(f"{argument!r} is not of the form KEY=VALUE.")
        try:
            _require_plain_keys(text)
            # Inside brackets, the # of a grid map cannot pass for a comment.
            (value,) = tomllib.loads(f"value = [{text}]")["value"]
        except (ValueError, RecursionError):
            value = text
        document = merged(document, nested({key.strip(): value}))
    return document


def nested(settings: Mapping[str, Any]) -> Document:
    """Keys in lower case, with each `env.KEY` moved under "env"."""
    document: Document = {}
    for key, value in settings.items():
        name, dot, parameter = key.partition(".")
        name = name.lower() if name.lower() == "env" or not dot else key
        if name != "env":
            if name in document:
                raise UsageError(f"{name} is set twice, in different letter case.")
            document[name] = value
        elif dot or isinstance(value, Mapping):
            document["env"] = document.get("env", {}) | ({parameter: value} if dot else dict(value))
        else:
            raise UsageError(f"env = {value!r}: env holds parameters, as in env.max_steps=200.")
    return document


def merged(*layers: Mapping[str, Any]) -> Document:
    """Later layers win, setting by setting."""
    document: Document = {key: value for layer in layers for key, value in layer.items()}
    if "env" in document:
        document["env"] = {k: v for layer in layers for k, v in layer.get("env", {}).items()}
    return document


def line(key: str, value: Any) -> str:
    try:
        return f"{tomli_w.dumps({key: 0}).removesuffix(_ZERO)} = {spelled(value)}"
    except (TypeError, ValueError):
        raise UsageError(f"{key} = {value!r} cannot be recorded in a TOML file.") from None


def spelled(value: Any) -> str:
    """A value as TOML, on one line."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spelled, value))}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(line(*item) for item in value.items())}}}"
    plain = value.item() if hasattr(value, "item") else value
    return tomli_w.dumps({"_": plain}).removeprefix("_ = ").strip()

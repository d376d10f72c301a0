"""The one exception that stands for a caller's mistake, and its common messages."""

import difflib
import importlib.util
from collections.abc import Iterable

_PLUGINS = {"cuda": "jax_cuda13_plugin", "cuda12": "jax_cuda12_plugin", "tpu": "libtpu"}


class UsageError(ValueError):
    """Bad input, with a message that names the cause. The CLI prints it and exits with 2."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """An error for a misspelt name that suggests the nearest one, or else lists them all."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Known: {', '.join(choices) or 'none'}."
    return UsageError(f"Unknown {kind} {name!r}. {hint}")


def require_extra(module: str, extra: str) -> None:
    """Refuse, with the install command, if an optional dependency is missing."""
    if importlib.util.find_spec(module) is None:
        # An extra may change JAX's version, and the accelerator's plugin must change with it.
        extra += "".join(
            f",{name}" for name in _PLUGINS if importlib.util.find_spec(_PLUGINS[name])
        )
        raise UsageError(f'This needs {module}. In a clone of jaxrl, run: pip install ".[{extra}]"')

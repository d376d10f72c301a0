"""Which of a user's code may be run.

A run folder or a settings file can name code as `module:factory`. Opening a downloaded one must
execute nothing, so such a name is imported only if the caller has given it too.
"""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxrl.agents import ALGORITHMS
from jaxrl_envs import ENVIRONMENTS, Env, UsageError
from jaxrl_envs.adapters.objects import as_factory, library_of
from jaxrl_envs.host.adoption import is_gymnasiums
from jaxrl_envs.registry import find, is_users_code, name_of


class Code:
    """The names and objects that the caller has given."""

    def __init__(self, trusted: Iterable[Any] | str = ()) -> None:
        self._given: dict[str, Any] = {}
        is_one = isinstance(trusted, str) or library_of(trusted) or is_gymnasiums(trusted)
        for thing in [trusted] if is_one else trusted:
            self.add(thing)

    def add(self, thing: Any) -> str:
        """Allow a name, a factory or an environment, and give the name to record for it."""
        if isinstance(thing, str):
            self._given.setdefault(thing, None)
            return thing if ":" in thing else thing.lower()
        thing = as_factory(thing)
        is_made = isinstance(thing, Env) or is_gymnasiums(thing)
        if not callable(thing) and not is_made:
            raise UsageError(f"{thing!r} is neither a name nor a factory.")
        name = name_of(thing, ALGORITHMS | ENVIRONMENTS)
        self._given[name] = functools.partial(_itself, thing) if is_made else thing
        return name

    def require_allowed(self, kind: str, name: Any) -> None:
        if not isinstance(name, str):
            raise UsageError(f"The {kind} must be a name, not {name!r}.")
        if is_users_code(kind, name) and name not in self._given:
            raise UsageError(
                f"The {kind} {name!r} is code that a file names, so it is not imported unasked. "
                f"If you trust it, add --trust {name} (in Python: trust=[{name!r}], or the object)."
            )

    def get(self, kind: str, name: Any, built_in: Mapping[str, str]) -> Callable[..., Any]:
        self.require_allowed(kind, name)
        return self._given.get(name) or find(kind, name, built_in)


def _itself(env: Env) -> Env:
    """A factory that, unlike a lambda, can be sent to another process."""
    return env

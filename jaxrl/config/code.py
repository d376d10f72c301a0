"""Which of a user's code may be run.

A run folder or a settings file can name code as `module:factory`. Opening a downloaded one must
execute nothing, so such a name is imported only if the caller has given it too, or if this user
is known to have trained that very folder with it.
"""

import copy
import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxrl.agents import ALGORITHMS
from jaxrl_envs import ENVIRONMENTS, Env, UsageError
from jaxrl_envs.adapters.objects import as_factory, library_of
from jaxrl_envs.host.adoption import FAMILIES, is_gymnasiums
from jaxrl_envs.registry import find, is_users_code, name_of


class Code:
    """The names and objects that the caller has given."""

    def __init__(self, trusted: "Iterable[Any] | str | Code" = ()) -> None:
        self._given: dict[str, Any] = {}
        self.recalled: Iterable[str] = ()  # names that only one folder may use
        if isinstance(trusted, Code):  # what it recalled then holds for a new folder too
            self._given = dict.fromkeys(trusted.recalled) | trusted._given
            return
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
        if is_users_code(kind, name) and name not in self._given and name not in self.recalled:
            raise UsageError(
                f"The {kind} {name!r} is code that a file names, so it is not imported unasked. "
                f"If you trust it, add --trust {name} (in Python: trust=[{name!r}], or the object)."
            )

    def get(self, kind: str, name: Any, built_in: Mapping[str, str]) -> Callable[..., Any]:
        self.require_allowed(kind, name)
        return self._given.get(name) or find(kind, name, built_in)

    def recalling(self, names: Iterable[str]) -> "Code":
        """The same, with these in place of any names that were recalled for another folder."""
        code = copy.copy(self)
        code.recalled = names
        return code

    def importable(self) -> list[str]:
        """The names that alone would give what they give now. An object's name does not."""
        given = [name for name, x in self._given.items() if x is None or x is _imported(name)]
        recalled = (name for name in self.recalled if name not in self._given)
        return [name for name in (*given, *recalled) if module_of(name)]


def module_of(name: str) -> str:
    """The user's module in `module:factory` or `gymnasium:module:ID`, or an empty string."""
    *modules, _ = name.split(":")
    if not modules or not is_users_code("environment", name) or modules[-1].lower() in FAMILIES:
        return ""
    return modules[-1]


def _imported(name: str) -> Any:
    module, _, attribute = name.partition(":")
    parts = attribute.split(".")
    return functools.reduce(lambda x, part: getattr(x, part, None), parts, sys.modules.get(module))


def _itself(env: Env) -> Env:
    """A factory that, unlike a lambda, can be sent to another process."""
    return env

"""An object as it was when it was given, compared by what it holds.

A compiled program is found again by equality. Another library's environment is equal only to
itself, and stays so when its attributes change, which would be wrong in both directions.
"""

import functools
import hashlib
import importlib
import io
import pickle
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_envs.errors import UsageError

# Their objects are compared whole, since their attributes are caches and handles.
_OPAQUE = {*sys.stdlib_module_names, "jax", "jaxlib", "matplotlib", "mujoco._structs", "numpy"}


class Snapshot:
    """Two are equal if their objects have the same code and the same values."""

    def __init__(self, thing: Any) -> None:
        self._thing = thing
        self._plain, self._rest = hashlib.sha256(), hashlib.sha256()
        self._identities: list[int] = []
        self._shared: dict[int, Any] = {}  # with a copy, which also keeps each id in use
        self._read(thing, ())
        self._key = self._plain.digest(), self._rest.digest(), tuple(self._identities)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def fingerprint(self) -> str:
        """Of its numbers, arrays and text alone, so that another process finds the same."""
        return self._plain.hexdigest()[:16]

    @property
    def code(self) -> list[Any]:
        """The classes and functions that it is made of."""
        return [x for x in self._shared.values() if isinstance(x, type | types.FunctionType)]

    def copy(self) -> Any:
        """Every copy comes from the first, which no later change to the object reaches."""
        unpickler: Any = _Unpickler(io.BytesIO(self._pickled))
        unpickler.persistent_load = self._shared.__getitem__
        with jax.ensure_compile_time_eval():  # it is kept, so it must hold no tracer
            return unpickler.load()

    def __reduce__(self) -> Any:
        _Pickler(file := io.BytesIO()).dump(self.copy())
        return _unpickled, (file.getvalue(),)

    @functools.cached_property
    def _pickled(self) -> bytes:
        pickler: Any = _Pickler(file := io.BytesIO())
        pickler.persistent_id = lambda thing: id(thing) if id(thing) in self._shared else None
        pickler.dump(self._thing)
        return file.getvalue()

    def _read(self, thing: Any, holders: tuple[int, ...]) -> None:
        if isinstance(thing, jax.core.Tracer):
            raise UsageError("An environment holds a traced value. Give that in env_params.")
        if id(thing) in holders:
            self._plain.update(b"holder %d" % holders.index(id(thing)))
        elif isinstance(thing, int | float | str | None):
            is_path = isinstance(thing, str) and Path(thing).is_absolute()
            (self._rest if is_path else self._plain).update(f"{thing!r},".encode())
        elif isinstance(thing, np.ndarray | np.generic | jax.Array) and thing.dtype != object:
            self._read_array(thing)
        elif (parts := self._parts(thing)) is not None:
            self._plain.update(b"(")
            for part in parts:
                self._read(part, (*holders, id(thing)))
            self._plain.update(b")")
        else:
            try:
                self._rest.update(pickle.dumps(thing))
            except Exception:  # a lock, a file or a compiled function
                self._identify(thing)

    def _read_array(self, array: Any) -> None:
        if isinstance(array, jax.Array):
            self._shared[id(array)] = array
            is_key = jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key)
            with jax.ensure_compile_time_eval():
                array = np.asarray(jax.random.key_data(array) if is_key else array)
        self._rest.update(str(array.dtype).encode() + array.tobytes())
        if array.dtype.kind == "f":  # another machine may compute the last digits otherwise
            fractions, exponents = np.frexp(array.astype(float))
            array = np.ldexp(fractions.round(4), exponents).round(9) + 0.0
        self._plain.update(str(array.shape).encode() + array.tobytes())

    def _parts(self, thing: Any) -> list[Any] | None:
        """What it holds, or None if that cannot be seen."""
        if isinstance(thing, type | types.ModuleType | types.CodeType) or type(thing) is object:
            self._identify(thing)
            return []
        if isinstance(thing, types.FunctionType):  # a constructor makes its closures anew
            self._shared[id(thing)] = thing
            self._identities.append(id(thing.__globals__))
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *cells]
        if isinstance(thing, types.MethodType):
            return [thing.__func__, thing.__self__]
        if isinstance(thing, functools.partial):
            return [thing.func, thing.args, thing.keywords]
        kind = type(thing)
        if isinstance(thing, Mapping):
            return [kind, *(part for item in thing.items() for part in item)]
        if isinstance(thing, list | tuple | set | frozenset):
            return [kind, *(thing if isinstance(thing, list | tuple) else sorted(thing, key=repr))]
        is_opaque = _OPAQUE & {kind.__module__, kind.__module__.partition(".")[0]}
        if is_opaque and hasattr(thing, "__wrapped__"):  # a jitted function, known by identity
            self._identify(thing)
            return [thing.__wrapped__]
        if (is_opaque and kind is not types.SimpleNamespace) or not kind.__dictoffset__:
            return None
        lazy = functools.cached_property  # whose value is there only once it has been asked for
        held = {k: x for k, x in vars(thing).items() if type(getattr(kind, k, 0)) is not lazy}
        return [kind, held]

    def _identify(self, thing: Any) -> None:
        self._shared[id(thing)] = thing
        self._identities.append(id(thing))


class _Pickler(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if isinstance(thing, types.ModuleType):  # Brax keeps its physics as one
            return importlib.import_module, (thing.__name__,)
        if hasattr(kind, "__getattr__") and "_env" in getattr(thing, "__dict__", ()):
            # While it is empty, a wrapper of gymnax's looks for any attribute for ever.
            return object.__new__, (kind,), vars(thing), None, None, _fill
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    """Only ever for what this process has just pickled."""


def _fill(thing: Any, attributes: dict[str, Any]) -> None:
    vars(thing).update(attributes)


def _unpickled(pickled: bytes) -> Snapshot:
    return Snapshot(pickle.loads(pickled))

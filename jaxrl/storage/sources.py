"""A hash of a user's own code, which comments and layout do not change.

It covers the module that defines an object, and the user's other modules that this imports. A
script or a notebook also holds the calls that train, so there it covers only what the object uses.
"""

import ast
import functools
import hashlib
import importlib.util
import inspect
import sys
import textwrap
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

_OURS = ("jaxrl", "jaxrl_envs")
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}

# A module's source as first seen since it was imported, which is what runs even after an edit.
_SEEN: dict[str, tuple[object, str, list[str]]] = {}


def digest(objects: Iterable[Any], used: Iterable[Any] = ()) -> str:
    """Of the classes and functions that a run names, and of others that these have `used`."""
    seen: set[Any] = set()
    texts = {text for each in objects for text in _of_object(each, seen, is_named=True)}
    texts |= {text for each in used for text in _of_object(each, seen)}
    return hashlib.sha256("\0".join(sorted(texts)).encode()).hexdigest()[:16]


def file_of(module: str) -> Path | None:
    """The source that importing this module would run, or has run."""
    file = _users_file(module, own_package=module.partition(".")[0])
    return file and file.resolve()


def users_files(modules: Iterable[str]) -> set[Path]:
    """Those of these modules, and of the user's others that they import. None is a library's."""
    seen: set[str] = set()
    for module in modules:
        list(_of_module(module, seen))
    return {file for module in seen if (file := file_of(module))}


def is_installed(file: Path) -> bool:
    return bool(_LIBRARY_FOLDERS & {*file.parts})


def _of_object(thing: Any, seen: set[Any], is_named: bool = False) -> Iterator[str]:
    """What a run names is followed even into an installed package; what that uses is not."""
    if isinstance(thing, types.ModuleType):
        yield from _of_module(thing.__name__, seen)
        return
    while isinstance(thing, functools.partial | property | functools.cached_property):
        thing = thing.fget if isinstance(thing, property) else thing.func
    thing = inspect.unwrap(thing) if callable(thing) or isinstance(thing, classmethod) else thing
    if not isinstance(thing, type | types.FunctionType):
        thing = type(thing)
    if thing in seen:
        return
    seen.add(thing)
    name = thing.__module__ or ""
    if name != "__main__" and getattr(sys.modules.get(name), "__spec__", None):
        yield from _of_module(name, seen, name.partition(".")[0] if is_named else "")
    elif isinstance(thing, type):
        for part in (*thing.__bases__, *vars(thing).values()):
            yield from _of_object(part, seen)
        for key, value in vars(thing).items():
            if not key.startswith(("_", "model_")):  # Python's and pydantic's own
                yield from _of_constant(key, value)
    else:
        yield from _of_function(thing, seen)


def _of_function(function: types.FunctionType, seen: set[Any]) -> Iterator[str]:
    yield _source(function.__code__, function.__code__.co_filename)
    names = {name for code in _nested(function.__code__) for name in code.co_names}
    names &= function.__globals__.keys()
    used = {name: function.__globals__[name] for name in names}
    for name, value in (used | dict(inspect.getclosurevars(function).nonlocals)).items():
        yield from _of_constant(name, value)
        yield from _of_object(value, seen)


@functools.cache  # a script may be edited while it runs
def _source(code: types.CodeType, file: str) -> str:
    """`file` is for the cache, to which like code in two files is the same."""
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(code))))
    except (OSError, SyntaxError):  # typed at a prompt
        return repr(
            [(c.co_code, c.co_names, [*filter(_is_constant, c.co_consts)]) for c in _nested(code)]
        )


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _of_constant(name: str, value: Any) -> Iterator[str]:
    if _is_constant(value):
        yield f"{name} = {value!r}"
    elif isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype.kind in "biuf":
        yield f"{name} = {hashlib.sha256(np.asarray(value).tobytes()).hexdigest()}"


def _is_constant(value: Any) -> bool:
    if isinstance(value, dict):
        return _is_constant(list(value.items()))
    if isinstance(value, tuple | list):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | str | bytes | None)


def _of_module(name: str, seen: set[Any], own_package: str = "") -> Iterator[str]:
    if name in seen or not (file := _users_file(name, own_package)):
        return
    seen.add(name)
    text, imports = _text_and_imports(name, file)
    yield text
    for imported in imports:
        yield from _of_module(imported, seen, own_package)


def _users_file(name: str, own_package: str) -> Path | None:
    """Found without importing anything, as an import inside a function may not have run yet."""
    top, *rest = name.split(".")
    if top in _OURS or top in sys.stdlib_module_names or top == "__main__":
        return None
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    places = [Path(folder, *rest) for folder in spec.submodule_search_locations or ()]
    candidates = [place / "__init__.py" for place in places]
    if rest:
        candidates += [place.with_suffix(".py") for place in places]
    elif spec.origin:
        candidates.append(Path(spec.origin))
    file = next((path for path in candidates if path.suffix == ".py" and path.is_file()), None)
    return file if file and (top == own_package or not is_installed(file)) else None


def _text_and_imports(name: str, file: Path) -> tuple[str, list[str]]:
    spec = getattr(sys.modules.get(name), "__spec__", None)  # a reload makes a new one
    if spec is None or name not in _SEEN or _SEEN[name][0] is not spec:
        try:
            tree = ast.parse(source := file.read_bytes())
        except (SyntaxError, ValueError):  # not imported yet, or being edited
            tree = ast.parse(repr(source))
        package = name if file.name == "__init__.py" else name.rpartition(".")[0]
        _SEEN[name] = spec, ast.unparse(tree), list(_imports(tree, package))
    return _SEEN[name][1:]


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package.rsplit(".", node.level - 1)[:1] if node.level else []
            module = ".".join(filter(None, [*parents, node.module]))
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))

"""Makes api.md from the source: signatures, docstrings, and the comments on fields."""

import ast
import functools
import importlib
import inspect
import re
from typing import NamedTuple

from jaxrl_envs.settings import Settings

_INTRODUCTION = """# Python API

Look up any public function or class of `jaxrl` and `jaxrl_envs` here.
[Training](training.md#python) shows how they fit together, and [Settings](settings.md) lists what
`**settings` can be. `python docs/reference.py` writes this page from the source.

A *member* is one of the agents that a run trains, each with its own seed. An *iteration* is one
round of acting and learning. A *row* is one line of a run's metrics. A *shard* is one device's part
of a member that is split among several. A *number* is a setting that can change without compiling
again. A *preset* is a set of tuned settings, a *trial* is one choice of settings in a sweep, and a
*snapshot* is a policy from partway through training. The [glossary](glossary.md) has the rest."""

# Each with the classes that it does not export, but that exported ones give or inherit from.
PACKAGES = {
    "jaxrl": {
        "JobState": "jaxrl.engine.job",
        "Pair": "jaxrl.sweeps.pairs",
        "Trial": "jaxrl.sweeps.results",
        "Winner": "jaxrl.sweeps.results",
    },
    "jaxrl_envs": {"Animation": "jaxrl_envs.animation", "Settings": "jaxrl_envs.settings"},
}
# Our packages call these on one another. The page leaves them out, so as not to promise them.
_INTERNAL = {
    *("Clock.shard_axes", "Job.row_ends", "Job.schedule_iterations", "Box.to_json"),
    *("Discrete.to_json", "Policy.exact_agent", "Policy.require_finite", "Policy.traced_act"),
    *("Run.choose", "Run.finished_run", "Run.progress_of", "Sweep.choose", "Sweep.lowest_return"),
    *("Dict.to_json", "MultiDiscrete.to_json"),
    *("Sweep.tidy_csv", "Wrapper.max_steps", "Settings.checked", "Settings.fixed_values"),
}


class Entry(NamedTuple):
    name: str
    usage: str
    description: str
    members: tuple["Entry", ...] | None = None  # of a class


def page() -> str:
    parts = [_INTRODUCTION]
    for package in PACKAGES:
        found = entries(package)
        index = ", ".join(f"[`{each.name}`](#{_anchor(_heading(package, each))})" for each in found)
        parts += [f"## {package}", index]
        for entry in found:
            parts += [f"### {_heading(package, entry)}", f"`{entry.usage}`" * bool(entry.usage)]
            parts.append(re.sub(r"Args:\n(.*)", _as_list, entry.description, flags=re.S))
            members = entry.members or ()
            parts.append(_table([x for x in members if f"{entry.name}.{x.name}" not in _INTERNAL]))
    return "\n\n".join(filter(None, parts)) + "\n"


def entries(package: str) -> list[Entry]:
    """Its functions, and then its other names."""
    imports = (node for node in ast.walk(_parsed(package)) if isinstance(node, ast.ImportFrom))
    homes = {each.name: node.module for node in imports for each in node.names}
    names = sorted(importlib.import_module(package).__all__, key=lambda x: (x[0].isupper(), x))
    found = [_entry(homes.get(name) or package, name) for name in names]
    for name, home in PACKAGES[package].items():
        entry = _entry(home, name)
        found.append(entry._replace(usage=f"from {home} import {name}"))
    return found


def _heading(package: str, entry: Entry) -> str:
    """Anchors are in lower case, where `sweep` and `Sweep` would be the same."""
    return "class " * (entry.members is not None) + f"{package}.{entry.name}"


def _anchor(heading: str) -> str:
    return heading.lower().replace(".", "").replace(" ", "-")


def _entry(module: str, name: str) -> Entry:
    thing = getattr(importlib.import_module(module), name)
    if inspect.isclass(thing) or inspect.isfunction(thing):  # constants do not know their module
        module = thing.__module__
    node = _definitions(_parsed(module))[name]
    description = _description(module, node)
    if isinstance(node, ast.FunctionDef):
        return Entry(name, _call(node), description)
    if not isinstance(node, ast.ClassDef):
        return Entry(name, "", description)

    helps = thing.declarations() if issubclass(thing, Settings) else {}
    members = []
    for member, part in _definitions(node).items():
        text = (member in helps and helps[member].description) or _description(module, part)
        is_inherited = any(hasattr(base, member) for base in thing.__bases__)
        if not member.startswith("_") and (text or not is_inherited):
            members.append(Entry(member, _call(part) or member, text))
    if description and thing.__base__.__module__.startswith("jaxrl"):
        description += f"\n\nIt is a subclass of `{thing.__base__.__name__}`."
    return Entry(name, "", description, tuple(members))


@functools.cache
def _source(module: str) -> str:
    return inspect.getsource(importlib.import_module(module))


def _parsed(module: str) -> ast.Module:
    return ast.parse(_source(module))


def _definitions(scope: ast.Module | ast.ClassDef) -> dict[str, ast.stmt]:
    """Of a function's overloads, the last is the one that has the docstring."""
    found: dict[str, ast.stmt] = {}
    for node in scope.body:
        match node:
            case (
                ast.FunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.AnnAssign(target=ast.Name(id=name))
                | ast.Assign(targets=[ast.Name(id=name)])
            ):
                found[name] = node
    return found


def _description(module: str, node: ast.stmt) -> str:
    """A docstring; or for a field or a constant, the comment beside it or above it."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return ast.get_docstring(node) or ""
    above, own = _source(module).splitlines()[node.lineno - 2 : node.lineno]
    if comment := re.search(r"  # (.+)", own) or re.match(r" *# (.+)", above):
        return comment[1][0].upper() + comment[1][1:].removesuffix(".") + "."
    return ""


def _call(node: ast.stmt) -> str:
    """How a function or a method is called, without `self` and the types."""
    if not isinstance(node, ast.FunctionDef):
        return ""
    if any("property" in ast.unparse(each) for each in node.decorator_list):
        return ""
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return f"{node.name}({re.sub(r'^(self|cls)(, |$)', '', ast.unparse(node.args))})"


def _as_list(arguments: re.Match[str]) -> str:
    return re.sub(r"^    (\S+):", r"- `\1`:", arguments[1].replace("\n        ", " "), flags=re.M)


def _table(members: list[Entry]) -> str:
    rows = [f"| `{each.usage}` | {' '.join(each.description.split())} |" for each in members]
    return "\n".join(["| Name | Description |", "|---|---|", *rows]) if rows else ""

"""Pytrees as flat dictionaries, so that files hold names and arrays but no classes."""

from collections.abc import Mapping
from typing import Any

import jax

from jaxrl_envs import UsageError


def flatten(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "|") or "value": leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def unflatten(like: Any, arrays: Mapping[str, Any], source: str) -> Any:
    """`arrays` in the structure of `like`, whose names and shapes they must have."""
    wanted = flatten(like)
    have, want = ({name: x.shape for name, x in side.items()} for side in (arrays, wanted))
    require_same_shapes(have, want, source)
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in wanted])


def require_same_shapes(found: Mapping[str, Any], wanted: Mapping[str, Any], source: str) -> None:
    for name in sorted(wanted.keys() | found.keys()):
        have, want = (list(side[name]) if name in side else "absent" for side in (found, wanted))
        if have != want:
            raise UsageError(f"{source} does not fit the settings: {name} is {have}, not {want}.")

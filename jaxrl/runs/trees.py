"""Pytrees as flat dictionaries, so that files hold names and arrays but no classes."""

from collections.abc import Mapping
from typing import Any

import jax

from jaxrl_envs import UsageError


def flatten(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator=".") or "value": leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def unflatten(like: Any, arrays: Mapping[str, Any], source: str) -> Any:
    """`arrays` in the structure of `like`, whose names and shapes they must have."""
    wanted = flatten(like)
    for name in sorted(wanted.keys() | arrays.keys()):
        have, want = (
            list(side[name].shape) if name in side else "absent" for side in (arrays, wanted)
        )
        if have != want:
            raise UsageError(f"{source} does not fit the settings: {name} is {have}, not {want}.")
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in wanted])

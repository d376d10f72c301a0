"""A frozen encoder: its file, and the wrapper that puts it between a camera and an agent."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl import files
from jaxrl.files import archives, transactions, trees
from jaxrl.networks.encoder import Encoder, FrozenEncoder
from jaxrl_envs import Box, Dict, Env, UsageError, Wrapper, number

FILE_NAME = "encoder.npz"


class Encoded(Wrapper):
    encoder: Any = number(0, "A `FrozenEncoder`, whose weights are traced.")

    def __init__(self, env: Env, **settings: Any) -> None:
        space, wanted = env.observation_space, settings["encoder"].frame_shape
        if isinstance(space, Dict):
            raise UsageError("The encoder takes a camera's frames, not a Dict of observations.")
        if (space.shape, space.dtype) != (wanted, "uint8"):
            raise UsageError(
                f"The encoder takes frames of {list(wanted)} bytes, but the environment gives "
                f"{list(space.shape)} of {space.dtype}. Set env.observation=camera and "
                f"env.image_height={wanted[0]}."
            )
        super().__init__(env, **settings)

    @property
    def observation_space(self) -> Box:
        return Box(-np.inf, np.inf, (len(self.encoder.scales),))

    @property
    def reset_is_costly(self) -> bool:
        return True

    def observe(self, state: Any) -> jax.Array:
        return self.encoder(self.env.observe(state))


def write(path: Path, encoder: FrozenEncoder) -> None:
    module = encoder.module
    about = {name: getattr(module, name) for name in ("conv", "hidden", "outputs")}
    about |= {"scales": encoder.scales, "frame_shape": encoder.frame_shape}
    archives.write(path, about, trees.flatten(encoder.params))


def read(path: Path) -> FrozenEncoder:
    """From its file, or from a folder that holds one."""
    if (place := files.local_path(path)).is_dir():
        path = transactions.current(place, FILE_NAME)
    if place.is_dir() and not path.exists():
        raise UsageError(
            f"{path.parent} holds no {path.name}. A finished run of jaxrl pretrain does; a "
            "stopped one needs jaxrl resume first."
        )
    with files.reading(path):
        return _read(path, path.stat().st_mtime_ns)


@functools.lru_cache(maxsize=8)  # every trial of a sweep asks for it
def _read(path: Path, modified: int) -> FrozenEncoder:
    about, arrays = archives.read(path)
    module = Encoder(tuple(map(tuple, about["conv"])), tuple(about["hidden"]), about["outputs"])
    example = jax.ShapeDtypeStruct((1, *about["frame_shape"]), np.uint8)
    like = jax.eval_shape(lambda frames: module.init(jax.random.key(0), frames), example)["params"]
    params = trees.unflatten(like, arrays, str(path))
    return FrozenEncoder(params, module, tuple(about["scales"]), example.shape[1:])

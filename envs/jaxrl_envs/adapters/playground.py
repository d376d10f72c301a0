"""MuJoCo Playground's environments, on MJX's physics in JAX."""

import functools
from typing import Any

from jaxrl_envs.adapters import common, physics
from jaxrl_envs.adapters.snapshots import Snapshot
from jaxrl_envs.errors import UsageError

with physics.quietly():
    from mujoco_playground import dm_control_suite, registry, wrapper
    from mujoco_playground._src.mjx_env import MENAGERIE_PATH

NAMES = tuple(registry.ALL_ENVS)
# They are Warp's, its renderer's, or those of the wrappers for training.
_NOT_OPTIONS = {
    "impl",
    "naconmax",
    "naccdmax",
    "njmax",
    "vision",
    "action_repeat",
    "episode_length",
}


class Playground(physics.Physics):
    """Its fields are the top level of Playground's configuration."""

    needs_plain_keys = True  # beside the physics they cost nothing

    @property
    def reset_is_costly(self) -> bool:
        """Every reset runs the physics, and some run hundreds of steps for the body to settle."""
        return True

    def _named(self) -> Any:
        return _make(self._name, self._options())

    def _pose(self, state: Any) -> tuple[Any, dict[str, Any]]:
        fields = ("qpos", "mocap_pos", "mocap_quat")
        return self._env.mj_model, {name: getattr(state.data, name) for name in fields}


def _refused() -> dict[str, str]:
    cause = (
        "its robot is in MuJoCo Menagerie, which Playground would download. To fetch that "
        'yourself, run: python -c "from mujoco_playground._src import mjx_env; '
        'mjx_env.ensure_menagerie_exists()"'
    )
    robots = [name for name in NAMES if name not in dm_control_suite.ALL_ENVS]
    return {} if MENAGERIE_PATH.exists() else dict.fromkeys(robots, cause)


@functools.cache
def factory(name: str) -> type[Playground]:
    if name != (proper := common.spelt("Playground", name, NAMES, _refused())):
        return factory(proper)
    config = registry.get_default_config(name)
    settings = common.options(
        {k: v for k, v in config.items() if k not in _NOT_OPTIONS}, "Playground"
    )
    settings |= common.limit(config.episode_length)
    return common.subclass(Playground, f"playground:{name}", settings)


@functools.cache
def factory_of(snapshot: Snapshot) -> type[physics.Physics]:
    env = snapshot.copy().unwrapped
    if env.mjx_model.impl.value != "jax":
        raise UsageError(
            f"{type(env).__name__} runs on Warp, whose contacts belong to a whole batch, so that "
            "one copy cannot be reset. Load it with config_overrides={'impl': 'jax'}."
        )
    steps = getattr(env, "_config", {}).get("episode_length", 1000)
    return physics.holding(Playground, snapshot, steps, (wrapper.BraxAutoResetWrapper,))


@functools.cache
def _make(name: str, options: tuple[tuple[str, Any], ...]) -> Any:
    with physics.loading():
        return registry.load(name, config_overrides=dict(options) | {"impl": "jax"})

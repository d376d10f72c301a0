"""brax:ID. It uses none of Brax's wrappers, which start every episode from one cached state."""

import contextlib
import functools
import io
import warnings
from typing import Any, Literal

import jax
import numpy as np

from jaxrl_envs import drawing
from jaxrl_envs.adapters.common import Adapted, keyword_settings, subclass
from jaxrl_envs.animation import Animation
from jaxrl_envs.env import Env, Step
from jaxrl_envs.errors import UsageError, unknown
from jaxrl_envs.settings import fixed
from jaxrl_envs.spaces import Box

# It prints that optional back ends are missing, and standard output is for results.
with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
    import brax.envs
    import brax.math
    import mujoco

NAMES = (
    *("ant", "halfcheetah", "hopper", "humanoid", "humanoidstandup", "inverted_pendulum"),
    *("inverted_double_pendulum", "pusher", "reacher", "swimmer", "walker2d"),
)
_FLAT = ("pusher", "reacher", "swimmer")  # drawn from above
_SPHERE, _CAPSULE = 2, 3  # MuJoCo's numbers for them


class Brax(Env):
    """The class is named for the environment. Its fields are Brax's options."""

    backend: Literal["generalized", "spring", "positional", "mjx"] = fixed(
        "generalized", "Brax's physics. spring is the fastest, and the least exact."
    )

    @property
    def observation_space(self) -> Box:
        return Box(-np.inf, np.inf, (_observation_size(self._env),))

    @property
    def action_space(self) -> Box:
        return Box(-1, 1, (self._env.action_size,))

    def reset(self, key: jax.Array) -> Adapted:
        state = self._env.reset(key)
        return Adapted(state, state.obs)

    def step(self, key: jax.Array, state: Adapted, action: jax.Array) -> Step:
        # Brax updates these two in place.
        before = state.inner.replace(metrics=dict(state.inner.metrics), info=dict(state.inner.info))
        after = self._env.step(before, action)
        return Step(Adapted(after, after.obs).like(state), after.reward, after.done > 0)

    def observe(self, state: Adapted) -> jax.Array:
        return state.observation

    @property
    def animation(self) -> Animation:
        return Animation(1 / float(self._env.dt))

    def render(self, state: Adapted) -> np.ndarray:
        """The body's capsules and spheres, following it over marks a metre apart."""
        system, links = self._env.sys, state.inner.pipeline_state.x
        name = type(self).__name__.removeprefix("brax:")
        scale, up = (600 if name == "reacher" else 90), (1 if name in _FLAT else 2)
        follow = 0 if "pendulum" in name else links.pos[0, 0]
        level = 120 if name in _FLAT else 200
        canvas = drawing.Canvas(400, 240)

        def pixel(point: Any) -> tuple[float, float]:
            return 200 + scale * (point[0] - follow), level - scale * point[up]

        canvas.line((0, level), (400, level), 1, drawing.FAINT)
        for metre in range(int(follow) - 3, int(follow) + 4):
            x = pixel((metre, 0, 0))[0]
            canvas.line((x, level), (x, level + 8), 2, drawing.FAINT)
        for index, ends in enumerate(np.asarray(_geometry_ends(self._env, links))):
            if system.geom_bodyid[index] and system.geom_type[index] in (_SPHERE, _CAPSULE):
                colour = (drawing.ORANGE, drawing.BLUE)[system.geom_bodyid[index] % 2]
                radius = scale * float(system.mj_model.geom_size[index, 0])
                canvas.rod(pixel(ends[0]), pixel(ends[1]), radius, colour)
        return canvas.pixels()

    @property
    def _env(self) -> Any:
        options = tuple(item for item in self.values().items() if item[0] != "max_steps")
        return _make(type(self).__name__.removeprefix("brax:"), options)


@functools.cache
def factory(name: str) -> type[Brax]:
    if name.lower() not in NAMES:
        raise unknown("Brax environment", name, NAMES)
    if name not in NAMES:
        return factory(name.lower())
    settings = keyword_settings(type(_make(name, ())), "Brax")
    return subclass(Brax, f"brax:{name}", {k: v for k, v in settings.items() if k != "backend"})


@functools.cache
def _make(name: str, options: tuple[tuple[str, Any], ...]) -> Any:
    # It is kept, so it must hold no tracer. Brax warns that its development has stopped.
    with jax.ensure_compile_time_eval(), warnings.catch_warnings(action="ignore"):
        handler = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(lambda _: None)  # or Brax's dated files leave a log behind
        try:
            return brax.envs.get_environment(name, **dict(options))
        except (ValueError, NotImplementedError) as error:
            raise UsageError(f"Brax cannot make {name}: {error}") from None
        finally:
            mujoco.set_mju_user_warning(handler)


@functools.cache
def _observation_size(env: Any) -> int:
    return jax.eval_shape(lambda: env.reset(jax.random.key(0))).obs.shape[-1]


@jax.jit(static_argnums=0)
def _geometry_ends(env: Any, links: Any) -> jax.Array:
    """[geometries, 2, 3]: the ends of each one's axis, in the world."""
    system = env.sys

    def ends(
        link: jax.Array, position: jax.Array, rotation: jax.Array, half: jax.Array
    ) -> jax.Array:
        axis = brax.math.rotate(np.array([0, 0, 1.0]), rotation) * half
        local = position + np.array([[-1], [1]]) * axis
        return links.pos[link] + jax.vmap(brax.math.rotate, (0, None))(local, links.rot[link])

    half_lengths = system.geom_size[:, 1] * (system.geom_type == _CAPSULE)
    return jax.vmap(ends)(system.geom_bodyid - 1, system.geom_pos, system.geom_quat, half_lengths)

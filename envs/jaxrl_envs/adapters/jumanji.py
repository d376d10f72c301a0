"""Jumanji's environments. Where one has several agents, they are one team with joint actions."""

import copy
import functools
import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_envs.adapters import common, pictures
from jaxrl_envs.adapters.common import Adapter
from jaxrl_envs.adapters.snapshots import Snapshot
from jaxrl_envs.animation import Animation
from jaxrl_envs.env import Step
from jaxrl_envs.errors import UsageError, require_extra
from jaxrl_envs.numbering import MAX_ACTIONS
from jaxrl_envs.spaces import ArraySpace, Box, Discrete, MultiDiscrete, Space

require_extra("tree", "jumanji")  # Jumanji imports dm-tree without asking for it

import jumanji  # noqa: E402
from jumanji import specs, wrappers  # noqa: E402
from jumanji.viewer import MatplotlibViewer  # noqa: E402

NAMES = tuple(sorted(jumanji.registered_environments()))
REFUSED = {"Sokoban-v0": "it downloads its levels when it is made"}
_TRAINING = wrappers.AutoResetWrapper, wrappers.VmapWrapper, wrappers.VmapAutoResetWrapper

_PIXELS = 480


class Seen(NamedTuple):
    inner: Any
    observation: Any
    measures: dict[str, jax.Array]


class _Form(NamedTuple):
    observations: Space
    actions: ArraySpace
    mask: Literal["joint", "each"] | None
    measures: tuple[str, ...]


class Jumanji(Adapter):
    """Its fields are Jumanji's options."""

    @property
    def observation_space(self) -> Space:
        return _form(self).observations

    @property
    def action_space(self) -> ArraySpace:
        return _form(self).actions

    def reset(self, key: jax.Array) -> Seen:
        return self._seen(*self._env.reset(self._their(key)))

    def step(self, key: jax.Array, state: Seen, action: jax.Array) -> Step:
        def step(env: Any) -> tuple[Any, Any]:
            before = jax.tree.map(lambda leaf: leaf, state.inner)  # they change states in place
            return env.step(before, jnp.asarray(action, env.action_spec.dtype))

        inner, result = step(self._env)
        # Most report their time limit as a termination. A true one also happens with more time.
        # The compiler merges all that the two steps have in common.
        unhurried = step(patient)[1] if (patient := _with_more_time(self)) else result
        terminated = unhurried.last() & jnp.all(unhurried.discount == 0)
        after = common.like(state, self._seen(inner, result))
        return Step(after, jnp.sum(result.reward), terminated, result.last())

    def observe(self, state: Seen) -> Any:
        return state.observation

    def legal_actions(self, state: Seen) -> Any:
        if not (kind := _form(self).mask):
            return None
        mask = jnp.asarray(state.observation["action_mask"], bool)
        # FlatPack and MMST go on when nothing is legal, and any action then passes the turn.
        mask |= ~mask.any(axis=-1 if kind == "each" else None, keepdims=True)
        return tuple(mask) if kind == "each" else mask

    def measures(self, state: Seen) -> dict[str, Any]:
        return state.measures

    @property
    def reset_is_costly(self) -> Literal["cpu"]:
        """A reset generates a whole problem."""
        return "cpu"

    @property
    def animation(self) -> Animation:
        return Animation(5)

    def render(self, state: Seen) -> np.ndarray:
        picture = _viewed(self._env.unwrapped, jax.tree.map(jnp.asarray, state.inner))
        return pictures.of_observation(state.observation) if picture is None else picture

    @property
    def _env(self) -> Any:
        if self.held is not None:
            return self.held
        is_timed = hasattr(_make(self._name, ()), "time_limit")
        return _make(self._name, self._options() + (("time_limit", self.max_steps),) * is_timed)

    def _seen(self, inner: Any, result: Any) -> Seen:
        form, extras = _form(self), common.scalars(result.extras)
        return Seen(
            jax.tree.map(jnp.asarray, inner),
            common.in_space(form.observations, common.arrays_of(result.observation)),
            {name: extras.get(name, jnp.float32(0)) for name in form.measures},
        )


@functools.cache
def factory(name: str) -> type[Jumanji]:
    known = jumanji.registered_environments()  # a user may have added some
    if name != (proper := common.spelt("Jumanji", name, known, REFUSED)):
        return factory(proper)
    env = _make(name, ())
    defaults = common.keywords(type(env)) | jumanji.registration._REGISTRY[name].kwargs
    settings = common.options({k: v for k, v in defaults.items() if k != "time_limit"}, "Jumanji")
    settings |= common.limit(getattr(env, "time_limit", common.LONG))
    return common.subclass(Jumanji, f"jumanji:{name}", settings)


@functools.cache
def factory_of(snapshot: Snapshot) -> type[Jumanji]:
    env = common.peeled(common.layers(snapshot.copy(), "_env"), _TRAINING)
    steps = getattr(env, "time_limit", None)
    settings = common.limit(steps or common.LONG, is_built_in=bool(steps))
    return common.holding(Jumanji, snapshot, env, settings, bare=env.unwrapped, unrecorded=env)


@functools.cache
def _make(name: str, options: tuple[tuple[str, Any], ...]) -> Any:
    with jax.core.eval_context():  # it is kept, so it must hold no tracer
        return jumanji.make(name, **dict(options))


@functools.lru_cache(maxsize=64)
def _with_more_time(adapter: Jumanji) -> Any:
    """The same environment with a step more before its time limit, or None if it has none."""
    if not vars(adapter._env.unwrapped).get("time_limit"):
        return None
    twin = Snapshot(adapter._env).copy()
    twin.unwrapped.time_limit += 1
    return twin


@functools.lru_cache(maxsize=64)
def _form(adapter: Jumanji) -> _Form:
    env = adapter._env

    def first_step() -> Any:
        state, result = env.reset(jax.random.PRNGKey(0))
        extras = env.step(state, env.action_spec.generate_value())[1].extras
        return common.arrays_of(result.observation), common.scalars(extras)

    seen, extras = jax.eval_shape(first_step)
    mask = seen.get("action_mask") if isinstance(seen, dict) else None
    actions, kind = _actions(type(adapter).__name__, env, mask)
    return _Form(common.space_of(seen, _bounds(env.observation_spec)), actions, kind, tuple(extras))


def _bounds(spec: Any) -> Any:
    """Never as classes: a `DiscreteArray` is often a count, or −1 where an episode starts."""
    if isinstance(spec, specs.BoundedArray):
        return Box(np.asarray(spec.minimum).min(), np.asarray(spec.maximum).max())
    return {name: _bounds(part) for name, part in spec._specs.items()}


def _actions(name: str, env: Any, mask: Any) -> tuple[ArraySpace, Any]:
    """The space, and whether the mask is over its joint actions or has a row for each element."""
    spec = env.action_spec
    if not isinstance(spec, specs.BoundedArray):
        raise UsageError(f"The actions of {name} must be one array with bounds.")
    low, high = (np.broadcast_to(np.asarray(x), spec.shape) for x in (spec.minimum, spec.maximum))
    if not jnp.issubdtype(spec.dtype, jnp.integer):
        return Box(low, high, spec.shape), None
    sizes, kind = high.astype(int) - low + 1, None
    if mask is not None:
        # MultiCVRP declares one action more than its mask has.
        has_rows = mask.shape[:-1] == spec.shape != () and mask.shape[-1] <= sizes.min()
        if mask.shape == tuple(sizes.flat) and not (has_rows and hasattr(env, "num_agents")):
            kind = "joint"
        elif has_rows and len(spec.shape) == 1:
            sizes, kind = np.full(spec.shape, mask.shape[-1]), "each"
        else:
            raise UsageError(
                f"The action_mask of {name} has shape {list(mask.shape)}, which fits neither its "
                f"joint actions, {sizes.tolist()}, nor one row for each part of an action."
            )
    if kind == "each" and (joint := math.prod(sizes.tolist())) > MAX_ACTIONS:
        raise UsageError(
            f"{name} is not supported: its {len(sizes)} agents have {joint:,} joint actions, and "
            f"a mask of legal ones can cover {MAX_ACTIONS:,}."
        )
    return MultiDiscrete(sizes, low) if spec.shape else Discrete(int(sizes), int(low)), kind


def _viewed(env: Any, state: Any) -> np.ndarray | None:
    """What the environment's viewer draws, but with no window, and no figure left open."""
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    found = [name for name, part in vars(env).items() if isinstance(part, MatplotlibViewer)]
    if not found:
        return None
    figures: list[Any] = []
    env, viewer = copy.copy(env), copy.copy(getattr(env, found[0]))
    viewer._name += " "  # which finds its figure, and the user may have one of that name open
    viewer._get_fig_ax = functools.partial(viewer._get_fig_ax, show=False)
    viewer._display, viewer._clear_display = figures.append, lambda: None
    setattr(env, found[0], viewer)
    try:
        with pyplot.ioff():
            env.render(state)
    finally:
        pyplot.close(viewer._name)
    if not figures:
        return None
    figures[0].set_dpi(_PIXELS / max(figures[0].get_size_inches()))
    canvas: Any = FigureCanvasAgg(figures[0])
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]

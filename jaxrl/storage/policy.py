"""A trained policy, and the file that holds a wave's policies without the rest of their state."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

import jaxrl_envs
from jaxrl import files
from jaxrl.agents.abilities import LearnsEncoder
from jaxrl.agents.agent import Agent
from jaxrl.engine import acting
from jaxrl.files import archives, trees
from jaxrl.networks.encoder import FrozenEncoder
from jaxrl_envs import Box, Dict, Space, UsageError
from jaxrl_envs.spaces import ArraySpace, Classes, from_parts, parts, space_from_json

_FRAMES_AT_ONCE = 256


@dataclasses.dataclass(frozen=True, repr=False)
class Policy:
    """A trained policy, which acts greedily. It needs neither its environment nor its replay."""

    agent: Agent  # the algorithm that trained it, with its settings
    parameters: Any  # its weights and its normaliser, as a pytree of arrays
    env_steps: int  # the environment steps that it was trained for
    encoder: FrozenEncoder | None = None  # the pretrained encoder in front of it, if any

    def act(self, observations: Any, legal: Any = None, memory: Any = None) -> Any:
        """An action for each of a batch of observations, among those that `legal` marks.

        A recurrent policy needs its `memory`, and gives the actions together with the next one.
        Under `jit` or `vmap` it gives a JAX array, and takes any leading axes or none.
        """
        if _is_traced(observations, legal, memory):
            return self.traced_act(observations, legal, memory)
        batch, mask = self._checked(observations), legal
        if memory is None:
            acting.as_memory(self.agent, None, ())  # before a memory is mistaken for a mask
        elif not np.isfinite(memory := np.asarray(memory, np.float32)).all():
            raise UsageError("memory must hold finite numbers.")
        if legal is not None:
            mask = acting.as_mask(
                self.agent, legal, jax.tree.leaves(batch)[0].shape[:1], np.asarray
            )
            if not mask.any(axis=1).all():
                raise UsageError(
                    f"legal must be of shape {list(mask.shape)}, with a true in every row."
                )
        results = _act(*self._on_device, batch, mask, memory)
        return results if _is_traced(results) else jax.tree.map(np.array, results)

    def blank_memory(self, *leading: int) -> np.ndarray:
        """The memory at the start of an episode, for observations with these leading axes."""
        return np.zeros((*leading, self.agent.memory_size), np.float32)

    def action_values(self, observations: Any, memory: Any = None) -> np.ndarray:
        """Each action's value, as [batch, actions], if the agent learns such values."""
        batch = self._checked(observations)
        memory = acting.as_memory(self.agent, memory, jax.tree.leaves(batch)[0].shape[:1])
        values = _action_values(self.exact_agent, self.parameters, batch, memory)
        if values is None:
            raise UsageError(f"{type(self.agent).__name__} has no action values.")
        return np.array(values)

    def encode(self, frames: ArrayLike) -> np.ndarray:
        """What a pretrained encoder makes of a batch of camera frames, as [batch, size]."""
        agent = self.agent
        encoder = (
            agent.frozen(self.parameters) if isinstance(agent, LearnsEncoder) else self.encoder
        )
        if encoder is None:
            raise UsageError("This policy has no encoder. One comes from jaxrl pretrain.")
        batch = _checked(frames, Box(0, 255, encoder.frame_shape, "uint8"))
        pieces = np.split(batch, range(_FRAMES_AT_ONCE, len(batch), _FRAMES_AT_ONCE))
        empty = np.zeros((0, len(encoder.scales)), np.float32)
        return np.concatenate([empty, *(_encode(encoder, part) for part in pieces if len(part))])

    @functools.cached_property
    def exact_agent(self) -> Agent:
        """It multiplies in float32 however it was trained, so that it acts alike everywhere."""
        return (
            self.agent.replace(bfloat16=False) if "bfloat16" in self.agent.names() else self.agent
        )

    def traced_act(self, observations: Any, legal: Any = None, memory: Any = None) -> Any:
        """`act` as JAX traces it, which the exports are made of too."""
        parameters, encoder = jax.tree.map(jnp.asarray, (self.parameters, self.encoder))
        with jax.default_matmul_precision("highest"):
            if encoder and np.shape(observations)[-3:] == encoder.frame_shape:
                observations = encoder(jnp.asarray(observations))
            return acting.act(self.exact_agent, parameters, observations, legal, memory)

    @functools.cached_property
    def _on_device(self) -> tuple[Any, list[jax.Array]]:
        """Flattening the agent and sending its numbers would be most of a small batch's time."""
        leaves, structure = jax.tree.flatten((self.exact_agent, self.parameters))
        with jax.ensure_compile_time_eval():  # it is kept, so it must hold no tracer
            return structure, jax.device_put(leaves)

    @property
    def input_space(self) -> Space:
        """What `act` takes. Behind an encoder that is the camera's frames, oldest first."""
        space = self.agent.observation_space
        if self.encoder is None or isinstance(space, Dict):
            return space
        return Box(0, 255, (*space.shape[:-1], *self.encoder.frame_shape), "uint8")

    def require_finite(self) -> None:
        """Raise a `UsageError` if a weight is NaN or infinite."""
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(self.parameters)):
            raise UsageError("This member diverged: its policy holds numbers that are not finite.")

    def _checked(self, observations: Any) -> Any:
        """Behind an encoder, encodings are taken too, so a frame need be encoded only once."""
        space = self.agent.observation_space
        batch = acting.as_arrays(space, observations, np.asarray)
        if isinstance(space, Dict):
            each = zip(parts(space).items(), jax.tree.leaves(batch), strict=True)
            checked = {name: _checked(x, part, name) for (name, part), x in each}
            if len(set((sizes := {k[1:]: len(x) for k, x in checked.items()}).values())) > 1:
                raise UsageError(f"The observations' parts must be batches of one size: {sizes}.")
            return from_parts(space, checked)
        if self.encoder is None or batch.shape[1:] == space.shape:
            return _checked(batch, space)
        assert isinstance(self.input_space, Box)
        frames = _checked(batch, self.input_space).reshape(-1, *self.encoder.frame_shape)
        return self.encode(frames).reshape(len(batch), *space.shape)

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached on this process's device."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __repr__(self) -> str:
        return f"<Policy of {type(self.agent).__name__} after {self.env_steps:,} steps>"


def _is_traced(*trees: Any) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(trees))


def _checked(observations: ArrayLike, space: ArraySpace, name: str = "") -> np.ndarray:
    batch = np.asarray(observations)
    if batch.ndim == 0 or batch.shape[1:] != space.shape:
        wanted = ", ".join(["batch", *map(str, space.shape)])
        raise UsageError(
            f"Observations{name} must be of shape [{wanted}], not {list(batch.shape)}."
        )
    if isinstance(space, Classes) and not space.contains(batch):
        low, high = (bound.tolist() for bound in space.bounds())
        raise UsageError(f"Observations{name} must be whole numbers from {low} to {high}.")
    with np.errstate(over="ignore", invalid="ignore"):
        typed = batch.astype(space.dtype, copy=False)
    if typed.dtype.kind == "f" and not np.isfinite(typed).all():
        raise UsageError(f"Observations{name} must be finite numbers, as {space.dtype}.")
    if typed.dtype.kind != "f" and typed is not batch and not np.array_equal(batch, typed):
        kind = "bytes" if space.dtype == "uint8" else space.dtype
        raise UsageError(f"Observations{name} must be {kind}, as the environment gives them.")
    return typed


_encode = jax.jit(jax.default_matmul_precision("highest")(FrozenEncoder.__call__))


@jax.jit(static_argnums=0)
@jax.default_matmul_precision("highest")
def _act(
    structure: Any, leaves: list[jax.Array], observations: Any, legal: Any, memory: Any
) -> Any:
    agent, parameters = structure.unflatten(leaves)
    return acting.act(agent, parameters, observations, legal, memory)


@jax.jit
@jax.default_matmul_precision("highest")
def _action_values(agent: Agent, parameters: Any, observations: Any, memory: Any) -> Any:
    return agent.action_values(parameters, agent.perceive(parameters, memory, observations)[0])


def write_policies(path: Path, agent: Agent, policies: Any, env_steps: int) -> None:
    """`policies` has a leading axis of members."""
    about = {
        "observation_space": agent.observation_space.to_json(),
        "action_space": agent.action_space.to_json(),
        "legal_actions_vary": agent.legal_actions_vary,
        "env_steps": env_steps,
    }
    archives.write(path, about, trees.flatten(policies))


def read_policy(path: Path, agent: Agent, row: int, encoder: FrozenEncoder | None = None) -> Policy:
    with files.reading(path):
        about, arrays = archives.read(path, row)
        spaces = (space_from_json(about[name]) for name in ("observation_space", "action_space"))
        vary = bool(about.get("legal_actions_vary"))
        agent = agent.for_spaces(*spaces).replace(legal_actions_vary=vary)
    like = _initial_policy.eval_shape(agent)
    return Policy(agent, trees.unflatten(like, arrays, str(path)), about["env_steps"], encoder)


@jax.jit
def _initial_policy(agent: Agent) -> Any:
    return agent.policy(agent.init(jaxrl_envs.key(0)))

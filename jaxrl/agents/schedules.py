"""The settings for how fast an agent learns, and how that changes over a run."""

import functools
from collections.abc import Callable
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import optax
import pydantic
from jax.flatten_util import ravel_pytree

from jaxrl.agents.agent import Agent, Clock
from jaxrl_envs import fixed, number

_LARGE = 4096  # elements; from here on, copying an array costs more than its own kernels


class ScheduledAgent(Agent):
    """An agent with a learning rate."""

    learning_rate: float = number(3e-3, "The learning rate at the start.", ge=0)
    lr_schedule: Literal["constant", "linear", "cosine"] = fixed(
        "linear", "How the learning rate falls over schedule_steps."
    )
    lr_end_fraction: float = number(0.0, "The share of it that is left at the end.", ge=0, le=1)

    def current_learning_rate(self, clock: Clock) -> jax.Array:
        if self.lr_schedule == "constant":
            return jnp.asarray(self.learning_rate)
        left = 1 - clock.progress
        if self.lr_schedule == "cosine":
            left = jnp.sin(left * jnp.pi / 2) ** 2
        return self.learning_rate * (self.lr_end_fraction + (1 - self.lr_end_fraction) * left)

    @property
    def final_learning_rate(self) -> float:
        return self.learning_rate * (1 if self.lr_schedule == "constant" else self.lr_end_fraction)


class GradientAgent(ScheduledAgent):
    """An agent that trains a network."""

    optimizer: Literal["adam", "muon", "rmsprop", "sgd"] = fixed(
        "adam",
        "The optimiser. muon orthogonalises the steps of large matrices, and is Adam elsewhere.",
    )
    momentum: float = number(0.9, "Adam's first-moment decay, and SGD's momentum.", ge=0, lt=1)
    second_moment_decay: float = number(0.999, "For Adam and RMSProp.", ge=0, lt=1)
    optimizer_epsilon: float = number(1e-8, "Added to Adam's and RMSProp's denominator.", gt=0)
    weight_decay: float = number(0.0, "Decoupled, as in AdamW.", ge=0)
    max_grad_norm: float = number(10.0, "Longer gradients are shortened; 0 leaves them.", ge=0)
    bfloat16: bool = fixed(
        False, "The built-in networks' hidden products take bfloat16. All else stays float32."
    )

    @pydantic.model_validator(mode="after")
    def _can_change_its_products(self) -> Self:
        if self.bfloat16 and callable(getattr(self, "network", None)):
            raise ValueError("bfloat16 applies only to built-in networks. Set your own's dtype.")
        return self

    @property
    def product_type(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"

    def make_optimizer(self, learning_rate: float | jax.Array) -> optax.GradientTransformation:
        """The state does not depend on `learning_rate`, so each step can bring its own."""
        decay, epsilon = self.second_moment_decay, self.optimizer_epsilon
        adam = optax.scale_by_adam(self.momentum, decay, epsilon)
        direction = {
            "adam": adam,
            "muon": optax.partition({"adam": adam, "muon": _muon(self.momentum)}, _muon_labels),
            "rmsprop": optax.scale_by_rms(decay, epsilon),
            "sgd": optax.trace(self.momentum),
        }[self.optimizer]
        limit = jnp.where(self.max_grad_norm > 0, self.max_grad_norm, jnp.inf)
        return optax.chain(
            optax.clip_by_global_norm(limit),
            direction,
            optax.add_decayed_weights(self.weight_decay),
            optax.scale(-learning_rate),
        )

    def init_optimizer(self, params: Any) -> Any:
        return self.make_optimizer(0.0).init(_bundle(params)[0])

    def descend(
        self, params: Any, optimizer_state: Any, gradients: Any, clock: Clock, scale: float = 1.0
    ) -> tuple[Any, Any, jax.Array]:
        """One step at `scale` times the learning rate; it also gives the gradient's norm."""
        gradient, (bundle, unbundle) = clock.mean(_bundle(gradients)[0]), _bundle(params)
        optimizer = self.make_optimizer(scale * self.current_learning_rate(clock))
        change, optimizer_state = optimizer.update(gradient, optimizer_state, bundle)
        return (
            unbundle(optax.apply_updates(bundle, change)),
            optimizer_state,
            optax.tree.norm(gradient),
        )


def _muon_labels(bundle: list[jax.Array]) -> list[str]:
    return [
        "muon" if x.ndim > 1 and min(len(x), x.size // len(x)) >= 16 else "adam" for x in bundle
    ]


def _muon(momentum: float) -> optax.GradientTransformation:
    """Muon (Jordan et al. 2024), with steps as large as Adam's (Liu et al. 2025)."""

    def axes(kernel: jax.Array) -> Any:
        return optax.contrib.MuonDimensionNumbers(tuple(range(1, kernel.ndim)), 0)

    return optax.chain(
        optax.contrib.scale_by_muon(
            beta=momentum, weight_dimension_numbers=functools.partial(jax.tree.map, axes)
        ),
        optax.stateless_with_tree_map(lambda x, _: 0.2 * max(len(x), x.size / len(x)) ** 0.5 * x),
    )


def _bundle(tree: Any) -> tuple[list[jax.Array], Callable[[Any], Any]]:
    """The small arrays as one vector, to save kernels, then the large ones; and the way back."""
    leaves, structure = jax.tree.flatten(tree)
    vector, unravel = ravel_pytree([leaf for leaf in leaves if leaf.size < _LARGE])

    def unbundle(bundle: list[jax.Array]) -> Any:
        small, large = iter(unravel(bundle[0])), iter(bundle[1:])
        parts = (next(small if leaf.size < _LARGE else large) for leaf in leaves)
        return jax.tree.unflatten(structure, parts)

    return [vector, *(leaf for leaf in leaves if leaf.size >= _LARGE)], unbundle

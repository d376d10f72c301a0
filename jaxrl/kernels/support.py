"""What the fused learner cannot serve, and why."""

from collections.abc import Mapping
from typing import Any

import jax

from jaxrl_envs import Space, UsageError, fixed
from jaxrl_envs.short_axes import SHORT
from jaxrl_envs.spaces import parts

FUSED = fixed(False, "An iteration's updates run as one kernel. It needs an H100 or H200.")


def refusal(what: str) -> UsageError:
    return UsageError(f"fused=true cannot {what}, or set fused=false.")


def require_settings(settings: Mapping[str, Any], observations: Space) -> None:
    """Widths and shared memory are checked as the kernel is laid out."""
    critics = settings.get("critics", 1)
    has_bytes = any(part.dtype == "uint8" for part in parts(observations).values())
    for is_so, what in (
        (callable(settings["network"]), "tile a network of your own. Use network=mlp"),
        (has_bytes, "read images or other bytes. Observe floats or classes"),
        (settings["optimizer"] == "muon", "orthogonalise steps. Use adam, rmsprop or sgd"),
        (settings.get("batch_norm"), "normalise over a batch, which it tiles. Use layer_norm"),
        (settings.get("prioritized"), "report each sample's error. Set prioritized=false"),
        (settings.get("atoms"), "project distributions onto atoms. Set atoms=0"),
        (critics > SHORT, f"train {critics} critics. Use at most {SHORT}"),
    ):
        if is_so:
            raise refusal(what)


def obstacle(device: Any) -> str:
    """Why the kernel cannot run on this device, or nothing if it can."""
    if device.platform != "gpu" or getattr(device, "compute_capability", None) != "9.0":
        name = device.device_kind if device.platform == "gpu" else device.platform.upper()
        return f"it needs an NVIDIA Hopper GPU, such as an H100 or H200, and this is a {name}"
    if not (0, 11, 2) <= jax.__version_info__ < (0, 13):  # Pallas moves between releases
        return f"it needs JAX 0.11.2 or 0.12, and this is JAX {jax.__version__}"
    return ""

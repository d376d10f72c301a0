"""What an animation needs to know of an environment, beside the picture of a state."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

ActionValues = Callable[[np.ndarray], np.ndarray]  # [batch, *observation] → [batch, actions]


class Animation(NamedTuple):
    """What `Env.animation` gives. Every part is optional."""

    steps_per_second: float = 30  # how fast the animation plays
    # A state's picture with an agent's values drawn in.
    # Draws a state with the agent's action values in it, given the state and a function for them.
    with_values: Callable[[Any, ActionValues], np.ndarray] | None = None
    # Pictures between two states, where a step is too long to look smooth.
    # Draws the pictures between two states, where a step is too long to look smooth.
    between: Callable[[Any, Any], list[np.ndarray]] | None = None

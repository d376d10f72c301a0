"""The part of the grid that a car sees."""

from typing import NamedTuple

import jax
import numpy as np

from jaxrl_envs.deeptraffic.road import Road, look


class View(NamedTuple):
    lanes_side: int
    patches_ahead: int
    patches_behind: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.patches_ahead + self.patches_behind, 2 * self.lanes_side + 1

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def of(self, road: Road, car: jax.Array) -> jax.Array:
        """Row by row, from the farthest ahead, and in each row from the left."""
        rows, lanes = np.indices(self.shape, np.int32).reshape(2, -1)
        return look(road, car, lanes - self.lanes_side, rows - self.patches_ahead)

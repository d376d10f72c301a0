"""A picture of an observation, for an environment that has no other."""

from typing import Any

import jax
import numpy as np
from PIL import ImageColor

from jaxrl_envs import drawing

_CHANNELS = (drawing.BLUE, drawing.ORANGE, "#f0cda0", "#78909c", "#009e73", "#cc79a7", "#d55e00")
_CHANNEL_COLOURS = np.array([ImageColor.getrgb(colour) for colour in _CHANNELS])
_MOST_BARS = 120


def of_observation(observation: Any) -> np.ndarray:
    """Its largest grid as coloured cells, or else all its numbers as bars."""
    parts = [np.asarray(part, float) for part in jax.tree.leaves(observation)]
    if grids := [part for part in parts if part.ndim >= 2]:
        return _cells(max(grids, key=np.size))
    return _bars(np.concatenate([part.ravel() for part in parts])[:_MOST_BARS])


def of_tiles(exponents: np.ndarray) -> np.ndarray:
    """The board of 2048."""
    canvas = drawing.Canvas(*(60 * side for side in exponents.shape[::-1]))
    for (row, column), exponent in np.ndenumerate(exponents):
        x, y = 60 * column + 30, 60 * row + 30
        shade = (255, max(240 - 10 * int(exponent), 0), max(220 - 20 * int(exponent), 0))
        canvas.rectangle((x - 28, y - 28), (x + 28, y + 28), shade if exponent else "#e6e8e6")
        canvas.text((x, y), str(2 ** int(exponent)) if exponent else "", 18)
    return canvas.pixels()


def _cells(grid: np.ndarray) -> np.ndarray:
    cells = grid.reshape(*grid.shape[:2], -1)
    colours = _CHANNEL_COLOURS[cells.argmax(axis=-1) % len(_CHANNEL_COLOURS)]
    picture = np.where(cells.any(axis=-1, keepdims=True), colours, 250)
    if cells.shape[2] in (1, 3) and cells.max() > 127:  # an image already
        picture = np.broadcast_to(cells, picture.shape).clip(0, 255)
    scale = max(240 // max(cells.shape[:2]), 1)
    return picture.astype(np.uint8).repeat(scale, axis=0).repeat(scale, axis=1)


def _bars(values: np.ndarray) -> np.ndarray:
    canvas, width = drawing.Canvas(360, 160), 360 / len(values)
    for index, value in enumerate(values):
        top, bottom = sorted((80, 80 - 70 * np.tanh(value)))
        canvas.rectangle(
            ((index + 0.1) * width, top), ((index + 0.9) * width, bottom), drawing.BLUE
        )
    canvas.line((0, 80), (360, 80), 1, drawing.FAINT)
    return canvas.pixels()

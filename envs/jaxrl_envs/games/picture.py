"""A board with its stones."""

import numpy as np

from jaxrl_envs import drawing

_SIDE, _MARGIN = 336, 12  # pixels
_EMPTY = "#e6e8e6"


def draw(owners: np.ndarray) -> np.ndarray:
    """The first player's stones are blue discs, and the second's are orange rings."""
    rows, columns = owners.shape
    size = _SIDE // max(rows, columns)
    canvas = drawing.Canvas(columns * size + 2 * _MARGIN, rows * size + 2 * _MARGIN)
    for (row, column), owner in np.ndenumerate(owners):
        centre = (_MARGIN + (column + 0.5) * size, _MARGIN + (row + 0.5) * size)
        canvas.circle(centre, 0.43 * size, (drawing.BLUE, drawing.ORANGE, _EMPTY)[owner])
        if owner == 1:
            canvas.circle(centre, 0.16 * size, drawing.PAPER)
    return canvas.pixels()

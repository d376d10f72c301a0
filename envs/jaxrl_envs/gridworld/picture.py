"""Drawing a grid world, with values and policy arrows."""

import numpy as np

from jaxrl_envs import drawing
from jaxrl_envs.gridworld.layout import MOVES, Layout

_WHITE, _GOOD, _BAD = np.array([(255, 255, 255), (104, 168, 222), (232, 128, 104)])
_SMALLEST_LABELLED = 36  # pixels a cell


def draw(
    layout: Layout,
    agent: int | None = None,
    values: np.ndarray | None = None,
    policy: np.ndarray | None = None,
) -> np.ndarray:
    rows, columns = layout.shape
    size = int(np.clip(960 // max(rows, columns), 4, 96))
    canvas = drawing.Canvas(columns * size, rows * size)
    canvas.rectangle((0, 0), (columns * size, rows * size), drawing.FAINT)
    shown = np.where(layout.free, 0 if values is None else np.nan_to_num(values), layout.payoffs)
    shades = shown / max(np.abs(shown).max(), 1e-9)

    for cell in range(rows * columns):
        row, column = divmod(cell, columns)
        x, y, half = (column + 0.5) * size, (row + 0.5) * size, size / 2 - 0.5
        colour = drawing.INK if layout.walls[cell] else _tint(shades[cell])
        canvas.rectangle((x - half, y - half), (x + half, y + half), colour)
        if cell == agent:
            canvas.circle((x, y - 0.08 * size), 0.24 * size, drawing.ORANGE)
        if layout.free[cell] and policy is not None:
            _arrow(canvas, np.array([x, y - 0.08 * size]), MOVES[policy[cell]], 0.16 * size)
        if size < _SMALLEST_LABELLED:
            continue
        if layout.exits[cell]:
            canvas.text((x, y - 0.08 * size), f"{layout.payoffs[cell]:+g}", size // 4)
        if layout.free[cell] and values is not None:
            label = f"{values[cell]:.3f}" if abs(values[cell]) < 10 else f"{values[cell]:.4g}"
            canvas.text((x, y + 0.32 * size), label, max(size // 6, 10))
        if cell in layout.starts:
            canvas.text((x - 0.38 * size, y - 0.36 * size), "S", max(size // 6, 10))
    return canvas.pixels()


def _tint(shade: float) -> tuple[int, int, int]:
    red, green, blue = _WHITE + abs(shade) * ((_GOOD if shade > 0 else _BAD) - _WHITE)
    return int(red), int(green), int(blue)


def _arrow(canvas: drawing.Canvas, centre: np.ndarray, move: tuple[int, int], size: float) -> None:
    ahead, aside = size * np.array(move[::-1]), size * np.array([move[0], -move[1]])
    outline = [(1, 0), (0, 0.7), (0, 0.2), (-1, 0.2), (-1, -0.2), (0, -0.2), (0, -0.7)]
    canvas.polygon([tuple(centre + a * ahead + b * aside) for a, b in outline], drawing.INK)

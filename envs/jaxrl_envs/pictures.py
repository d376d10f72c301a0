"""The cart-pole and the pendulum, as people see them."""

import math
from typing import Any

import numpy as np

from jaxrl_envs.drawing import BLUE, FAINT, INK, ORANGE, Canvas


def cartpole(position: Any, angle: Any, length: float, limit: float) -> np.ndarray:
    width, height, track, pixels_per_metre = 480, 220, 134, 88
    canvas = Canvas(width, height)
    left, right = (width / 2 + side * limit * pixels_per_metre for side in (-1, 1))
    canvas.line((left, track), (right, track), 2, FAINT)
    for end in (left, right):
        canvas.line((end, track - 10), (end, track + 10), 2, FAINT)
    x, hinge = width / 2 + float(position) * pixels_per_metre, track - 24
    length *= pixels_per_metre
    tip = (x + length * math.sin(angle), hinge - length * math.cos(angle))
    canvas.rectangle((x - 26, hinge), (x + 26, track - 6), BLUE)
    for wheel in (x - 15, x + 15):
        canvas.circle((wheel, track - 6), 5, INK)
    canvas.line((x, hinge), tip, 6, ORANGE)
    canvas.circle((x, hinge), 4, INK)
    return canvas.pixels()


def pendulum(angle: Any) -> np.ndarray:
    canvas, pivot = Canvas(240, 240), (120, 120)
    tip = (120 - 100 * math.sin(angle), 120 - 100 * math.cos(angle))
    canvas.line((120, 8), pivot, 1, FAINT)
    canvas.rod(pivot, tip, 8, ORANGE)
    canvas.circle(pivot, 4, INK)
    return canvas.pixels()

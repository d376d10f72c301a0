"""The map from above, beside the camera's view."""

import numpy as np
from PIL import Image

from jaxrl_envs import drawing
from jaxrl_envs.lane.maps import JOINS, Map
from jaxrl_envs.lane.robot import Robot

_SIDE, _VIEW, _MARGIN = 300, (360, 270), 8
_ROAD, _WHITE, _YELLOW, _GROUND, _ROBOT = "#44484b", "#f2f2ee", "#e8cf45", "#b9cf9a", "#d1342f"


def draw(layout: Map, robot: Robot, frame: np.ndarray, caption: str) -> np.ndarray:
    canvas = drawing.Canvas(_SIDE + _VIEW[0], _SIDE)
    tiles = np.array([len(layout.rows[0]), len(layout.rows)])
    scale = (_SIDE - 2 * _MARGIN) / tiles.max()
    origin = (_SIDE - scale * tiles) / 2

    def at(point: np.ndarray) -> drawing.Point:
        x, y = origin + scale * point
        return x, y

    canvas.rectangle(at(0 * tiles), at(tiles), _GROUND)
    for row, letters in enumerate(layout.rows):
        for column, letter in enumerate(letters):
            if letter in JOINS:
                centre = np.array([column + 0.5, row + 0.5])
                for half_width, colour in ((0.5, _WHITE), (0.42, _ROAD), (0.025, _YELLOW)):
                    edges = [_edge(letter, half_width), _edge(letter, -half_width)[::-1]]
                    canvas.polygon([at(centre + p) for p in np.concatenate(edges)], colour)

    x, y, heading = map(float, robot.pose)
    place = np.array([x / layout.tile_size, tiles[1] - y / layout.tile_size])
    reach = max(0.17, 6 / scale)
    corners = [
        reach * np.array([np.cos(heading + a), -np.sin(heading + a)]) for a in (0, 2.4, -2.4)
    ]
    canvas.polygon([at(place + corner) for corner in corners], _ROBOT)
    canvas.image((_SIDE, 0), Image.fromarray(frame).resize(_VIEW, Image.Resampling.NEAREST), _VIEW)
    canvas.text((_SIDE + _VIEW[0] / 2, (_SIDE + _VIEW[1]) / 2), caption, 15)
    return canvas.pixels()


def _edge(letter: str, across: float) -> np.ndarray:
    """Points along a tile's road, this far from its middle."""
    first, second = (np.array(side[::-1], float) for side in sorted(JOINS[letter]))
    if not (first + second).any():
        return np.array([first, second]) / 2 + across * first[::-1]
    angles = np.linspace(0, np.pi / 2, 12)[:, None]
    return (first + second) / 2 - (0.5 + across) * (
        first * np.cos(angles) + second * np.sin(angles)
    )

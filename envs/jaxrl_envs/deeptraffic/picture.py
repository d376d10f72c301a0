"""The road, with the ego's view and safety zones, the speed and the latest action."""

import functools
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from PIL import Image, ImageColor

from jaxrl_envs import drawing
from jaxrl_envs.deeptraffic import road as rules
from jaxrl_envs.deeptraffic.road import LANE_WIDTH, LANES, MPH_PER_SPEED, ROW_LENGTH, ROWS, Road
from jaxrl_envs.deeptraffic.view import View
from jaxrl_envs.errors import UsageError

_WIDTH, _HEIGHT, _PANEL = LANES * LANE_WIDTH, ROWS * ROW_LENGTH, 140
_CAR = 15, 34
_ACTIONS = ("nothing", "faster", "slower", "left", "right")
_ASPHALT, _SEEN, _MARKING, _TRAFFIC = "#4a5258", "#5f7f9e", "#8b949a", "#e6e8e6"
_FREE, _BLOCKED = "#5fae7c", drawing.ORANGE


class Look(NamedTuple):
    cars: int
    view: View
    colour: str
    picture: str


def draw(road: Road, actions: jax.Array, look: Look) -> np.ndarray:
    road = jax.device_get(road)
    canvas = drawing.Canvas(_WIDTH + _PANEL, _HEIGHT)
    canvas.rectangle((0, 0), (_WIDTH, _HEIGHT), _ASPHALT)
    _zones(canvas, road, look.view)
    travelled = float(road.total) % 40
    for edge in range(LANE_WIDTH, _WIDTH, LANE_WIDTH):
        for top in np.arange(travelled - 40, _HEIGHT, 40):
            canvas.line((edge, top), (edge, top + 16), 1, _MARKING)

    for car in reversed(range(len(road.x))):
        x, y = float(road.x[car]) - 1.5, float(road.y[car])
        if car < look.cars and look.picture:
            canvas.image((x, y), _sprite(look.picture), _CAR)
            continue
        colour = ImageColor.getrgb(look.colour if car < look.cars else _TRAFFIC)
        canvas.rectangle((x, y), (x + _CAR[0], y + _CAR[1]), (colour[0], colour[1], colour[2]))
        canvas.rectangle((x + 2, y + 7), (x + _CAR[0] - 2, y + 12), drawing.INK)
    _panel(canvas, road, _ACTIONS[int(actions[0]) % len(_ACTIONS)], look.cars)
    return canvas.pixels()


def blend(before: Road, after: Road, share: float) -> Road:
    """A road part of the way between two. A car that has respawned is at the nearer end."""
    nearer = before if share < 0.5 else after
    jumped = np.abs(after.y - before.y) > _HEIGHT / 2
    x, y = (
        a + share * (b - a) * ~jumped + (c - a) * jumped
        for a, b, c in zip(before[:2], after[:2], nearer[:2], strict=True)
    )
    return nearer._replace(
        x=x,
        y=y,
        lane=after.lane,
        total=before.total + share * (after.total - before.total),
        frame=before.frame + round(share * int(after.frame - before.frame)),
    )


def _zones(canvas: drawing.Canvas, road: Road, view: View) -> None:
    def shade(lanes: range, rows: range, colour: str) -> None:
        left, right = np.clip([lanes.start, lanes.stop], 0, LANES) * LANE_WIDTH
        if left < right:
            canvas.rectangle(
                (left, rows.start * ROW_LENGTH), (right, rows.stop * ROW_LENGTH), colour
            )

    lane, tops = int(road.lane[0]), road.y // ROW_LENGTH
    row, now_in = int(tops[0]), int((road.x[0] + 7.5) // LANE_WIDTH)
    seen = range(lane - view.lanes_side, lane + view.lanes_side + 1)
    shade(seen, range(row - view.patches_ahead, row + view.patches_behind), _SEEN)
    first, count = map(int, rules.safety_zone(road.y[0], road.throttle[0]))
    alongside = range(first, first + count)
    for zone, rows in (
        (now_in, range(row - 4, row)),
        (now_in - 1, alongside),
        (now_in + 1, alongside),
    ):
        in_lane = (road.x // LANE_WIDTH == zone) | ((road.x + 10) // LANE_WIDTH == zone)
        blocked = (in_lane & (tops + 3 >= rows.start) & (tops < rows.stop))[1:].any()
        shade(range(zone, zone + 1), rows, _BLOCKED if blocked else _FREE)


def _panel(canvas: drawing.Canvas, road: Road, action: str, cars: int) -> None:
    middle, now = _WIDTH + _PANEL / 2, MPH_PER_SPEED * road.speed[:cars].mean()
    mean = MPH_PER_SPEED * road.total / road.frame if road.frame else now
    figures = {
        "speed": f"{now:.0f} mph",
        "mean so far": f"{mean:.1f} mph",
        "ego's action": action,
        "frame": f"{road.frame:,}",
    }
    for place, (title, text) in enumerate(figures.items()):
        canvas.text((middle, 36 + 70 * place), title, 13, "#66737b")
        canvas.text((middle, 60 + 70 * place), text, 21)
    for place, (colour, text) in enumerate(
        ((_SEEN, "ego's view"), (_FREE, "zone is free"), (_BLOCKED, "zone is taken"))
    ):
        y = 600 + 28 * place
        canvas.rectangle((_WIDTH + 14, y - 7), (_WIDTH + 28, y + 7), colour)
        canvas.text((middle + 12, y), text, 13)


@functools.lru_cache(maxsize=4)
def _sprite(file: str) -> Image.Image:
    try:
        with Image.open(
            Path(file).expanduser(), formats=("PNG", "JPEG", "GIF", "WEBP", "BMP")
        ) as image:
            return image.convert("RGBA").resize((4 * _CAR[0], 4 * _CAR[1]))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UsageError(f"env.picture = {file!r} cannot be read as an image: {error}.") from None

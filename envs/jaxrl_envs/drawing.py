"""A small anti-aliased canvas, for environments that draw themselves."""

import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Point = tuple[float, float]
Colour = str | tuple[int, int, int]

PAPER, INK, FAINT, BLUE, ORANGE = "#fafaf7", "#263238", "#b8bfc4", "#2f6fb3", "#e08a2e"

_OVERSAMPLING = 2  # Pillow's shapes have hard edges


class Canvas:
    """Coordinates are pixels from the top left."""

    def __init__(self, width: int, height: int) -> None:
        self._image = Image.new("RGB", (width * _OVERSAMPLING, height * _OVERSAMPLING), PAPER)
        self._draw = ImageDraw.Draw(self._image)

    def rectangle(self, top_left: Point, bottom_right: Point, colour: Colour) -> None:
        self._draw.rectangle(_scaled([top_left, bottom_right]), colour)

    def circle(self, centre: Point, radius: float, colour: Colour) -> None:
        self._draw.circle(_scaled([centre])[0], radius * _OVERSAMPLING, colour)

    def line(self, start: Point, end: Point, width: int, colour: Colour) -> None:
        self._draw.line(_scaled([start, end]), colour, width * _OVERSAMPLING)

    def rod(self, start: Point, end: Point, radius: float, colour: Colour) -> None:
        """A line with round ends."""
        self._draw.line(_scaled([start, end]), colour, round(2 * radius * _OVERSAMPLING))
        for centre in (start, end):
            self.circle(centre, radius, colour)

    def polygon(self, corners: Sequence[Point], colour: Colour) -> None:
        self._draw.polygon(_scaled(corners), colour)

    def image(self, top_left: Point, image: Image.Image, size: tuple[int, int]) -> None:
        """Stretched to `size`. What is transparent in it stays as it was."""
        large = image.convert("RGBA").resize((size[0] * _OVERSAMPLING, size[1] * _OVERSAMPLING))
        x, y = _scaled([top_left])[0]
        self._image.paste(large, (round(x), round(y)), large)

    def text(self, centre: Point, text: str, size: int, colour: Colour = INK) -> None:
        self._draw.text(_scaled([centre])[0], text, colour, _font(size * _OVERSAMPLING), "mm")

    def pixels(self) -> np.ndarray:
        return np.array(self._image.reduce(_OVERSAMPLING))


_font = functools.cache(ImageFont.load_default)


def _scaled(points: Sequence[Point]) -> list[Point]:
    return [(float(x) * _OVERSAMPLING, float(y) * _OVERSAMPLING) for x, y in points]

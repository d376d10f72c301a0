"""Random closed tracks."""

import functools
import random

from jaxrl_envs.lane.maps import EAST, JOINS, LOOPS, NORTH, SOUTH, WEST, Map

TRACKS = 256
_SIDE = 7  # in squares, whose corners are the tiles' centres
_AROUND = ((-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1))

Squares = set[tuple[int, int]]


@functools.lru_cache(maxsize=16)
def random_tracks(seed: int) -> tuple[Map, ...]:
    """Each is the outline of a patch of squares. None is a built-in loop, however turned."""
    draw, tracks = random.Random(seed).random, list[Map]()  # the one method that Python keeps fixed
    taken = {_shape(Map.from_text(text)) for text in LOOPS.values()}
    while len(tracks) < TRACKS:
        patch: Squares = set()
        for _ in range(1 + int(3 * draw())):  # rectangles give straights, as single squares do not
            top, left = int(_SIDE * draw()), int(_SIDE * draw())
            height, width = 1 + int(5 * draw()), 1 + int(5 * draw())
            for square in [(top + i, left + j) for i in range(height) for j in range(width)]:
                _add(patch, square)
        for _ in range(int(40 * draw())):
            _add(patch, (int(_SIDE * draw()), int(_SIDE * draw())))
        if len(patch) > 2 and (shape := _shape(track := _outline(patch))) not in taken:
            taken.add(shape)
            tracks.append(track)
    return tuple(tracks)


def _add(patch: Squares, square: tuple[int, int]) -> None:
    """Unless the outline would then touch itself, or be in two parts."""
    ring = [(square[0] + down, square[1] + right) in patch for down, right in _AROUND]
    stretches = sum(inside and not ring[index - 1] for index, inside in enumerate(ring))
    if max(square) < _SIDE and (not patch or (stretches == 1 and any(ring[::2]))):
        patch.add(square)


def _outline(patch: Squares) -> Map:
    def letter(row: int, column: int) -> str:
        a, b, c, d = ((row - i, column - j) in patch for i, j in ((1, 1), (1, 0), (0, 0), (0, 1)))
        edges = ((NORTH, a != b), (EAST, b != c), (SOUTH, c != d), (WEST, d != a))
        sides = {side for side, is_edge in edges if is_edge}
        return next((letter for letter, joins in JOINS.items() if joins == sides), ".")

    rows, columns = (range(min(axis), max(axis) + 2) for axis in zip(*patch, strict=True))
    return Map(tuple("".join(letter(row, column) for column in columns) for row in rows))


def _shape(track: Map) -> tuple[tuple[int, int], ...]:
    """Where its curves lie: the same for all turned and mirrored copies."""
    curves = [(i, j) for i, row in enumerate(track.rows) for j, x in enumerate(row) if x in "LrJ7"]
    copies = []
    for points in (curves, [(j, i) for i, j in curves]):
        for _ in range(4):
            points = [(j, -i) for i, j in points]
            top, left = map(min, zip(*points, strict=True))
            copies.append(tuple(sorted((i - top, j - left) for i, j in points)))
    return min(copies)

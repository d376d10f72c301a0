"""How far a row's speed can be trusted, and the score that sums up several rows.

The repeats are not independent draws. A neighbour on the same chip slows them all for a minute at a
time, so an interval that shrinks with their number, as Student's does, is far too narrow. But such
noise only ever slows. The speed of the undisturbed machine therefore lies between the bulk of the
repeats and the fastest one, and that is what two runs have in common.
"""

import statistics
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jaxrl.reports.bench_file import Interval, Row

FEWEST_REPEATS = 3
_ALLOWANCE = 0.03  # for what differs between processes, such as where the code lies in memory
_TIGHT, _STEADY = 1.10, 1.35  # an interval's upper end over its lower
_ENOUGH = 5  # repeats; fewer can agree only because each of them was slowed


def disturbance(rows: Iterable[Sequence[float]]) -> float:
    """From the seconds of each row's repeats: how many times its fastest the median one takes."""
    each = [statistics.median(row) / min(row) for row in rows if len(row) >= _ENOUGH]
    return statistics.geometric_mean(each or [1])


def of_speed(steps: int, seconds: Sequence[float], disturbed: float = 1) -> Interval | None:
    """From the speed that three fifths of the repeats reach to the fastest, and a little beyond.

    A row with few repeats is taken to be at least as `disturbed` as the others.
    """
    if len(seconds) < FEWEST_REPEATS:
        return None
    speeds = steps / np.array(seconds)
    low, high = np.quantile(speeds, 0.4, method="lower"), speeds.max()
    # The repeats have probably missed the extremes by about the gap between two of them.
    reach = (1 + _ALLOWANCE) * (high / speeds.min()) ** (1 / len(speeds))
    if len(speeds) < _ENOUGH:
        high = max(high, np.median(speeds) * disturbed)
    return float(low / reach), float(high * reach)


def is_tight(seconds: Sequence[float]) -> bool:
    return len(seconds) >= _ENOUGH and _is_within(of_speed(1, seconds), _TIGHT)


def is_steady(interval: Interval | None) -> bool:
    return _is_within(interval, _STEADY)


def score(rows: Mapping[str, Row], names: Sequence[str]) -> tuple[float | None, Interval | None]:
    """The geometric mean of these rows' thousands of steps a second, if all have a time.

    The rows drift together, so their intervals are not taken to cancel.
    """
    speeds = [speed for name in names if name in rows and (speed := rows[name].speed)]
    if len(speeds) < len(names):
        return None, None
    value, low, high = (statistics.geometric_mean(x) / 1000 for x in zip(*speeds, strict=True))
    return value, (low, high)


def _is_within(interval: Interval | None, width: float) -> bool:
    return interval is not None and interval[1] <= width * interval[0]

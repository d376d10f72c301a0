"""Spreading each row's repeats over the whole run, so that they meet the machine's drift."""

import dataclasses
import time
from collections.abc import Iterator, Sequence

import numpy as np

from jaxrl.bench import intervals
from jaxrl.bench.power import Meter
from jaxrl.bench.timing import NEEDS_NO_WARM_UP, Timing

ROUNDS = 16
SHORTEST_REPEAT = 0.1  # seconds
ROW_SECONDS = 2.0  # for the repeats of a row, unless the fewest take longer


@dataclasses.dataclass
class Tally:
    """A compiled row, and its repeats so far."""

    timing: Timing
    meter: Meter
    seconds: list[float] = dataclasses.field(default_factory=list)
    returns: list[float] = dataclasses.field(default_factory=list)
    _spent: float = 0  # on the clock, with all that is around the timed work
    _metered: float = 0
    _joules: float = 0

    def __post_init__(self) -> None:
        self.returns += self.timing.returns or []
        if (first := self.timing.seconds[0]) >= NEEDS_NO_WARM_UP:
            self.seconds.append(first)
            self._spent = first
        else:
            self.repeat()

    def repeat(self) -> None:
        joules, began = self.meter.start(self.timing.devices), time.perf_counter()
        repeat = self.timing.repeat(SHORTEST_REPEAT)
        lasted = time.perf_counter() - began
        self._joules += joules()
        self._metered += lasted
        self._spent += lasted
        self.seconds.append(repeat.seconds)
        self.returns += repeat.returns

    def is_due(self, share: float) -> bool:
        """When this share of the rounds has come. Every row has a repeat in the last."""
        if share == 1 or len(self.seconds) <= (intervals.FEWEST_REPEATS - 1) * share:
            return True
        another = self._spent / len(self.seconds)
        has_time = self._spent + another <= ROW_SECONDS * share
        return has_time and not intervals.is_tight(self.seconds)

    @property
    def watts(self) -> float | None:
        return self._joules / self._metered if self._joules else None


def rounds(tallies: Sequence[Tally]) -> Iterator[int]:
    """Run each round, and give its number. The order changes, so no row always follows one."""
    random = np.random.default_rng(0)
    for number in range(1, ROUNDS + 1):
        for index in random.permutation(len(tallies)):
            if tallies[index].is_due(number / ROUNDS):
                tallies[index].repeat()
        yield number

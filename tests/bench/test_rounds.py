"""The rounds and their intervals, on simulated machines whose true speed is known."""

import itertools
import types

import numpy as np
import pytest

from jaxrl.bench import intervals, power, rounds
from jaxrl.bench.timing import Repeat
from jaxrl.reports.bench_file import Measured

SECONDS = (0.001, 0.01, 0.05, 0.15, 0.3, 0.6, 1.0, 0.02, 0.07, 0.25)  # of each row, undisturbed


class Machine:
    """Its neighbour comes and goes every few seconds, and a row's speed varies by process."""

    def __init__(self, seed, jitter=0.01, neighbour=0.0):
        self.random, self.jitter, self.neighbour = np.random.default_rng(seed), jitter, neighbour
        self.now = self.until = 0
        self.began = {}  # by row, when each repeat did

    def perf_counter(self):
        return self.now

    def timing(self, row, seconds):
        self.now += 2  # it compiles
        seconds *= self.random.lognormal(0, 0.01)

        def repeat(at_least):
            if self.now >= self.until:
                self.slowed = 1 + self.neighbour * self.random.integers(2)
                self.until = self.now + self.random.exponential(2)
            self.began.setdefault(row, []).append(self.now)
            once = seconds * self.slowed * self.random.lognormal(0, self.jitter)
            self.now += once * max(np.ceil(at_least / once), 1)
            return Repeat(once)

        first = repeat(0).seconds
        return types.SimpleNamespace(seconds=[first], returns=None, devices=1, repeat=repeat)

    def run(self, meter=power.Meter()):  # noqa: B008
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(rounds, "time", self)
            tallies = [rounds.Tally(self.timing(*row), meter) for row in enumerate(SECONDS)]
            list(rounds.rounds(tallies))
        return tallies


def speeds(run):
    disturbed = intervals.disturbance(tally.seconds for tally in run)
    return [
        Measured(1 / np.median(tally.seconds), *intervals.of_speed(1, tally.seconds, disturbed))
        for tally in run
    ]


@pytest.fixture(scope="module")
def runs():
    kinds = {"quiet": {}, "jittery": {"jitter": 0.1}, "shared": {"neighbour": 0.3}}
    return {name: [Machine(seed, **kinds[name]).run() for seed in range(12)] for name in kinds}


def pairs_of_rows(runs):
    return [pair for two in itertools.combinations(runs, 2) for pair in zip(*two, strict=True)]


@pytest.mark.parametrize(("kind", "widest"), [("quiet", 1.1), ("jittery", 1.4), ("shared", 1.45)])
def test_two_runs_on_one_machine_differ_on_at_most_one_row_in_twenty(runs, kind, widest):
    found = [speeds(run) for run in runs[kind]]
    ratios = np.array([one.over(other) for one, other in pairs_of_rows(found)])
    assert np.mean((ratios[:, 1] > 1) | (ratios[:, 2] < 1)) <= 1 / 20
    _, low, high = np.transpose(found)
    assert np.mean((low < 1 / np.c_[list(SECONDS)]) & (1 / np.c_[list(SECONDS)] < high)) >= 0.9
    assert np.median(high / low) < widest


def test_a_quiet_machine_that_is_a_fifth_faster_is_seen_to_be(runs):
    for one, other in pairs_of_rows(map(speeds, runs["quiet"])):
        assert Measured(*np.multiply(one, 1.2)).over(other).low > 1


def test_a_row_is_repeated_until_it_is_tight_or_its_time_is_up(runs):
    quiet, jittery = ([[len(t.seconds) for t in run] for run in runs[k]] for k in list(runs)[:2])
    assert np.median(quiet, axis=0)[0] == 6
    assert np.median(jittery, axis=0)[0] >= rounds.ROUNDS
    for counts in quiet + jittery:
        for count, seconds in zip(counts, SECONDS, strict=True):
            assert 3 <= count <= max(3, 2 + rounds.ROW_SECONDS / seconds)


def test_each_rows_repeats_span_the_run():
    (machine := Machine(0)).run()
    compiled, last = 2 * len(SECONDS) + sum(SECONDS) * 2, machine.now - sum(SECONDS) * 1.5
    for began in machine.began.values():
        assert began[0] < compiled < last < began[-1]


def test_only_repeats_that_agree_are_steady():
    def is_steady(*seconds):
        return intervals.is_steady(intervals.of_speed(1, seconds))

    assert is_steady(1.0, 1.02, 1.05)
    assert is_steady(*[1.0, 1.01] * 6, 2.18)  # one hiccup does not move a median
    assert not is_steady(1.0, 1.0, 2.18)
    assert not is_steady(1.0, 1.0)


def test_a_row_with_few_repeats_borrows_the_disturbance_of_the_others():
    few, many = [2.0] * 3, [1.0, 1.3, 1.3, 1.3, 1.3]
    disturbed = intervals.disturbance([few, many])
    assert intervals.of_speed(2, few) == pytest.approx((1 / 1.03, 1.03))
    assert intervals.of_speed(2, few, disturbed) == pytest.approx((1 / 1.03, 1.3 * 1.03))


def test_watts_leave_out_compiling_and_other_rows():
    machine = Machine(0)
    meter = power.Meter("a mock", [power.Counter(lambda: 70 * machine.now)])
    assert [tally.watts for tally in machine.run(meter)] == pytest.approx([70] * len(SECONDS))
    assert {tally.watts for tally in Machine(0).run()} == {None}

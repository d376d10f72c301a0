"""What matters in DeepTraffic.

Fridman et al. (2018) looked across 24,013 submissions to MIT's competition, and found that a longer
view ahead and a higher discount help, and that history does not. They observed what people happened
to submit. We change one setting at a time, from our one-car preset cut to 1M decisions and a 64 ×
64 network. History is three stacked observations, without the past actions that theirs also holds.
"No help" is taken to mean a gain below 1 mph. These scores are means over 1,000 runs.

The scores by number of cars are the official median, of 2,000 runs. The short runs are the preset
`eleven` cut to 1.5M decisions. The long ones are each preset: whole for eleven cars, and cut to 6M
decisions, a quarter, for one. The records are 72.56 mph for one car, the best published network
that we know of, and about 76.3 for the competition as a whole, read from the paper's plot. `--full`
trains everything at the presets' length.
"""

from typing import Any

import numpy as np

import jaxrl
from experiments import figures
from experiments.findings import Claim, Findings, difference, mean
from experiments.lab import FIRST_SEED, Arm, Lab

RECORDS = {1: 72.56, 11: 76.3}
USUAL = {"env.patches_ahead": 44, "gamma": 0.97, "frame_stack": 1}  # the preset's
CHANGES: dict[str, list[float]] = {
    "env.patches_ahead": [5, 15],
    "gamma": [0.3, 0.7],
    "frame_stack": [3],
}
TINY = {"total_steps": 2560, "hidden": [8], "replay_capacity": 2560, "eval_episodes": 4}


def run(lab: Lab) -> Findings:
    def sized(default: dict[str, Any]) -> dict[str, Any]:
        once = {"eval_every": 10**12, "seeds": lab.pick(1, 5, 16), "eval_episodes": 2000}
        return once | lab.pick(TINY, default, {})

    short = sized({"total_steps": 1_024_000, "hidden": [64, 64], "eval_episodes": 1000})
    usual = lab.train("usual", "dqn", "deeptraffic", **short)
    levels = {}
    for setting, values in CHANGES.items():
        search = {setting: lab.pick(values[:1], values, values)}
        arms = lab.sweep(setting, "dqn", "deeptraffic", search, **short) | {USUAL[setting]: usual}
        levels[setting] = {value: arms[value].scores("eval_mean_mph") for value in sorted(arms)}

    counts = lab.pick([11], [1, 6, 11], list(range(1, 12)))
    brief = sized({"total_steps": 1_536_000})
    by_cars = lab.sweep(
        "cars", "dqn", "deeptraffic", {"env.cars": counts}, preset="eleven", **brief
    )
    longer = {
        1: lab.train("one", "dqn", "deeptraffic", **sized({"total_steps": 6_144_000})),
        11: lab.train("eleven", "dqn", "deeptraffic", preset="eleven", **sized({})),
    }
    rule = {
        cars: jaxrl.evaluate(
            "deeptraffic",
            baseline="rule",
            env_params={"cars": cars},
            episodes=lab.pick(4, 2000, 2000),
            seed=FIRST_SEED,
        )["median_mph"]
        for cars in counts
    }

    def effect(statement: str, setting: str, **test: Any) -> Claim:
        (least, low), *_, (most, high) = levels[setting].items()
        quantity = f"mph at `{setting}` {most} − at {least}"
        return Claim(statement, "a trend", quantity, difference(high, low), **test, spec=".2f")

    claims = [
        effect("A longer view helps", "env.patches_ahead", above=0),
        effect("A higher discount helps", "gamma", above=0),
        effect("History doesn't help", "frame_stack", below=1),
        *(
            Claim(
                f"We pass the record with {name}",
                f"{RECORDS[cars]} mph",
                "median mph",
                mean(_medians(longer[cars])),
                above=RECORDS[cars],
                spec=".2f",
            )
            for cars, name in ((1, "one car"), (11, "eleven"))
        ),
    ]
    rows = [
        *(
            (f"`{setting}={value}`", f"{mean(scores):.2f}", "")
            for setting, each in levels.items()
            for value, scores in each.items()
        ),
        *(
            (f"`env.cars={cars}`, short", f"{mean(_medians(arm)):.2f}", f"{rule[cars]:.2f}")
            for cars, arm in by_cars.items()
        ),
    ]

    titles = ("Rows seen ahead", "Discount", "Stacked observations", "Controlled cars")
    figure, (*panels, last) = figures.panels(*titles, columns=2)
    for axes, each in zip(panels, levels.values(), strict=True):
        axes.sharey(panels[0])
        figures.dots(axes, each, "mean mph")
    scores = {cars: _medians(arm) for cars, arm in by_cars.items()}
    figures.dots(last, scores, "median mph", "short runs")
    last.plot(list(rule.values()), ":", color="grey", label="the built-in rule")
    ends = [0, len(counts) - 1]
    last.plot(ends, [_medians(arm).mean() for arm in longer.values()], "*", label="long runs")
    last.plot(ends, list(RECORDS.values()), "kx", label="records")
    last.legend(fontsize=8)
    return Findings(claims, [("Setting", "mph", "The built-in rule"), *rows], figure)


def _medians(arm: Arm) -> np.ndarray:
    return arm.scores("eval_median_mph")

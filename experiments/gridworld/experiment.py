"""The 4×3 world.

Russell and Norvig (*Artificial Intelligence: A Modern Approach*) give each cell's utility at a step
reward of −0.04, and ranges of that reward over which the best policy stays the same. The utilities
are the third edition's. The thresholds are the fourth's: older editions print −1.6284 and −0.4278,
at which nothing changes. Value iteration is exact, so its claims have no interval.

Q-learning trains once inside each range. It starts in any free cell, where the book's agent starts
in the corner, and takes 41M random steps. Its claims are on the worst cell of each seed.
"""

import itertools
from collections import defaultdict

import numpy as np

import jaxrl_envs
from experiments import figures
from experiments.findings import Claim, Findings, exactly, mean
from experiments.lab import Lab
from jaxrl_envs.gridworld import GridWorld, Solution, policy_values, value_iteration

FREE = [0, 1, 2, 4, 6, 8, 9, 10, 11]  # the cells, in reading order
UTILITIES = [0.812, 0.868, 0.918, 0.762, 0.660, 0.705, 0.655, 0.611, 0.388]
THRESHOLDS = [-1.6497, -0.7311, -0.4526, -0.0850, -0.0274, -0.0221]
USUAL = -0.04
REWARDS = [-2.0, -1.6, -1.0, -0.6, -0.2, -0.06, USUAL, -0.025, -0.01]  # one in each range


def solved(step_reward: float) -> Solution:
    return value_iteration(jaxrl_envs.make("gridworld", step_reward=step_reward))


def changes(low: float, high: float) -> list[float]:
    """Where the best policy changes, by bisection: no policy is best in two separate ranges."""
    if (solved(low).policy[FREE] == solved(high).policy[FREE]).all():
        return []
    middle = (low + high) / 2
    return [middle] if high - low < 1e-6 else changes(low, middle) + changes(middle, high)


def run(lab: Lab) -> Findings:
    arms = lab.sweep(
        "q_learning",
        "q_learning",
        "gridworld",
        {"env.step_reward": REWARDS},
        env_params={"map": "SSS+/S#S-/SSSS"},
        seeds=lab.pick(1, 5, 64),
        total_steps=lab.pick(102_400, 40_960_000, 1_024_000_000),
        learning_rate=0.001,
        epsilon_end=1.0,
        eval_episodes=128,
    )
    cells, exact = np.arange(12), {reward: solved(reward) for reward in REWARDS}
    error, regret, same = (defaultdict[float, list[float]](list) for _ in range(3))
    for reward, (sweep, members) in arms.items():
        for policy in map(sweep.policy, members):
            best, actions = exact[reward], policy.act(cells)
            utilities = policy.action_values(cells).max(axis=1)
            earned = policy_values(GridWorld(step_reward=reward), actions)
            error[reward].append(np.abs(utilities - best.values)[FREE].max())
            regret[reward].append(min((best.values - earned)[FREE].max(), 2))
            same[reward].append((actions == best.policy)[FREE].all())

    found = np.array(changes(-3, -1e-3))
    claims = [
        Claim(
            "The utilities are the book's",
            "nine, to three places",
            "largest error",
            exactly(np.abs(exact[USUAL].values[FREE] - UTILITIES).max()),
            below=0.0005,
            spec=".5f",
        ),
        Claim(
            "The best policy changes with the step reward",
            f"at {', '.join(f'{each:.4f}' for each in THRESHOLDS)}",
            "largest distance to a change",
            exactly(max(np.abs(found - each).min() for each in THRESHOLDS)),
            below=0.0001,
            spec=".5f",
        ),
        Claim(
            "Q-learning finds the book's utilities",
            "in the limit",
            "largest error",
            mean(error[USUAL]),
            below=0.01,
            spec=".4f",
        ),
        Claim(
            "It is as close in every range, where utilities reach −10.8",
            "only in the limit",
            "largest error in any range",
            mean(np.max(list(error.values()), axis=0)),
            below=0.01,
            spec=".4f",
        ),
        Claim(
            "Q-learning finds as good a policy",
            "in the limit",
            "largest loss of utility in any range",
            mean(np.max(list(regret.values()), axis=0)),
            below=0.01,
            spec=".4f",
        ),
    ]
    ranges = {
        reward: f"{low:.4f} to {high:.4f}"
        for low, high in itertools.pairwise([-np.inf, *found, 0])
        for reward in REWARDS
        if low < reward < high
    }
    rows = [
        (ranges[r], f"{r:g}", f"{mean(error[r]):.4f}", f"{sum(same[r])} of {len(same[r])}")
        for r in REWARDS
    ]
    figure, panels = figures.panels(*(f"{r:g}, in {ranges[r]}" for r in REWARDS))
    for axes, best in zip(panels, exact.values(), strict=True):
        axes.imshow(GridWorld().draw(best.values, best.policy))
        axes.axis("off")
    figure.suptitle("The exact utilities and best policy at each step reward")
    headings = ("Range", "Trained at", "Q-learning's largest error", "Seeds with the same policy")
    return Findings(claims, [headings, *rows], figure)

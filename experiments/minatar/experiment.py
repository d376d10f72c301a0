"""The agents for discrete actions, compared on MinAtar.

MinAtar (Young and Tian 2019) has Atari games on a screen of 10 × 10. We use gymnax's, in which an
episode ends after 1,000 steps, or 2,500 in Freeway.

Each agent has its one preset for all the games, for 1M steps, or for 10M with `--full`.
All have the same network, and learn from each step about once. So this compares them at about equal
steps and equal arithmetic, and not each at its best. A score is the last policy's, greedy, on 64
fresh episodes. A seed's *share* is its mean over the games of its score divided by a good one:
Asterix 50, Breakout 80, Freeway 60 and Space Invaders 150.
"""

import numpy as np

from experiments import figures
from experiments.findings import Claim, Findings, difference, mean
from experiments.lab import Lab

GOOD_SCORES = {"Asterix": 50, "Breakout": 80, "Freeway": 60, "SpaceInvaders": 150}
AGENTS = {
    "DQN": ("dqn", "default"),
    "Rainbow": ("dqn", "rainbow"),
    "PQN": ("pqn", "default"),
    "PPO": ("ppo", "default"),
}


def run(lab: Lab) -> Findings:
    games = lab.pick(["Breakout"], [*GOOD_SCORES], [*GOOD_SCORES])
    sizes = {"seeds": lab.pick(1, 3, 32), "total_steps": lab.pick(4096, 1_024_000, 10_240_000)}
    sizes |= {"eval_episodes": lab.pick(2, 64, 64), "eval_every": lab.pick(0, 256_000, 0)}
    arms = {
        (agent, game): lab.train(
            f"{agent}-{game}", algorithm, f"gymnax:{game}-MinAtar", preset=preset, **sizes
        )
        for game in games
        for agent, (algorithm, preset) in AGENTS.items()
    }
    shares = {
        agent: np.mean([arms[agent, game].scores() / GOOD_SCORES[game] for game in games], axis=0)
        for agent in AGENTS
    }

    def leads(statement: str, published: str, first: str, second: str, by: float = 0) -> Claim:
        gap = difference(shares[first], shares[second])
        return Claim(statement, published, f"{first} − {second}, in share", gap, by, spec=".2f")

    claims = [
        leads("Rainbow's parts improve DQN", "Obando-Ceron and Castro 2021", "Rainbow", "DQN"),
        leads("PQN keeps up without replay", "Gallici et al. 2024", "PQN", "DQN", -0.1),
        leads("PQN learns in fewer steps than PPO", "", "PQN", "PPO"),
    ]
    rows = [
        (
            agent,
            *(f"{mean(arms[agent, game].scores()):.0f}" for game in games),
            f"{mean(shares[agent]):.2f}",
        )
        for agent in AGENTS
    ]
    figure, (*each, together) = figures.panels(*games, "The last policies")
    for axes, game in zip(each, games, strict=True):
        figures.curves(axes, {name: arms[name, game].curves() for name in AGENTS}, "greedy return")
    figures.dots(together, shares, "share of a good score")
    return Findings(claims, [("Mean (95% interval)", *games, "Share"), *rows], figure)

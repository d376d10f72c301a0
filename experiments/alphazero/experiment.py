"""Self-play from nothing.

AlphaZero (Silver et al. 2018) starts from random weights and the rules, grows steadily stronger,
and plays better with search than with its network alone. The paper shows this in chess, shogi and
Go, with 800 simulations a move and thousands of TPUs; we quote none of its figures.

Ours plays Connect Four with Gumbel search at 24 simulations, and a 256 × 256 MLP for 2.5M moves.
`--full` trains the `large` preset, a residual tower. Five evenly spaced snapshots of each seed each
play the one before: 512 games from random openings, with 32 simulations on both sides. A share of
the points above one half is a gain. As a check that owes nothing to self-play, each also chooses
moves in 1,156 positions that a perfect solver has scored, where random play is right in 41%.
"""

import itertools
from pathlib import Path

import numpy as np

import jaxrl
from experiments import figures
from experiments.findings import Claim, Findings, mean
from experiments.lab import FIRST_SEED, Lab

POSITIONS = Path(__file__).parents[2] / "tests/data/connect_four_positions.tsv"
SMALL = {"hidden": [256, 256], "batch_size": 2048, "updates": 3, "replay_capacity": 307_200}


def run(lab: Lab) -> Findings:
    snapshots, searched = lab.pick(2, 5, 5), lab.pick(4, 32, 32)
    between = lab.pick(4096, 491_520, 26_214_400)
    arm = lab.train(
        "self_play",
        "alphazero",
        "connect_four",
        seeds=lab.pick(1, 5, 5),
        total_steps=snapshots * between,
        snapshot_every=between,
        eval_every=between,
        shards=lab.pick(1, 1, 0),
        **lab.pick({"hidden": [16], "optimizer": "adam"}, SMALL, {"preset": "large"}),
    )
    steps = arm.run.snapshots()

    def points(snapshot: int, rival: int, rival_simulations: int) -> np.ndarray:
        match = {"episodes": lab.pick(8, 512, 4096), "seed": FIRST_SEED, "simulations": searched}
        results = (
            jaxrl.evaluate(
                arm.run,
                member,
                snapshot=snapshot,
                opponent=arm.run,
                opponent_member=member,
                opponent_snapshot=rival,
                opponent_simulations=rival_simulations,
                **match,
            )
            for member in arm.members
        )
        return np.array([result["points"] for result in results])

    def right(snapshot: int, simulations: int) -> np.ndarray:
        return arm.evaluate(
            "accuracy", snapshot=snapshot, simulations=simulations, positions=POSITIONS
        )

    gains = {new: points(new, old, searched) for old, new in itertools.pairwise(steps)}
    bare, guided = (np.array([right(each, n) for each in steps]).T for n in (0, searched))
    claims = [
        *(
            Claim(
                f"It is stronger at {new:,} moves than at {new - between:,}",
                "steady growth",
                "share of the points",
                mean(gain),
                above=0.5,
                spec=".3f",
            )
            for new, gain in gains.items()
        ),
        Claim(
            "Search beats the bare network",
            "it does",
            "share of the points",
            mean(points(steps[-1], steps[-1], 0)),
            above=0.5,
            spec=".3f",
        ),
        Claim(
            "Search finds more of the solver's moves",
            "",
            "gain in the share that is right",
            mean(guided[:, -1] - bare[:, -1]),
            above=0,
            spec=".3f",
        ),
    ]
    rows = [
        (f"{moves:,}", f"{mean(alone):.3f}", f"{mean(searching):.3f}")
        for moves, alone, searching in zip(steps, bare.T, guided.T, strict=True)
    ]
    shares = np.clip([np.full(len(arm.members), 0.5), *gains.values()], 0.001, 0.999)
    ratings = np.cumsum(400 * np.log10(shares / (1 - shares)), axis=0).T
    figure, (ladder, solver) = figures.panels("Each snapshot against the last", "Against a solver")
    figures.curves(ladder, {"": (np.array(steps), ratings)}, "Elo above the first snapshot")
    lines = {"bare network": bare, f"{searched} simulations": guided}
    figures.curves(
        solver, {name: (np.array(steps), each) for name, each in lines.items()}, "right moves"
    )
    return Findings(claims, [("Moves", *(f"Right, {name}" for name in lines)), *rows], figure)

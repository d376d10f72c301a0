"""What replay and the target network do for DQN.

Mnih et al. (2015, Extended Data Table 3) trained DQN on Atari with and without each. The published
figures are its Breakout scores. Ours are the last policy's, greedy, on 256 fresh episodes.

| | The paper | Here |
|---|---|---|
| Game | Atari Breakout, 84 × 84 × 4 | MinAtar Breakout, 10 × 10 × 4, with one convolution |
| Length | 10M frames | 1M steps; 10M with `--full` |
| Collection | One environment | 16, which already decorrelates a batch without replay |
| Updates | RMSProp, 32 samples every 4 steps | Adam, 128 samples every 64 steps |
| Target copy | Every 10,000 updates | Every 100 |
| Score | The best evaluation over three learning rates | The last policy at one rate, over seeds |

Our extensions (double Q, n-step returns, LayerNorm) are off. Without replay, an update samples from
the 64 steps just taken.
"""

import jaxrl
from experiments import figures
from experiments.findings import Claim, Findings, difference, mean
from experiments.lab import Lab

GAME = "gymnax:Breakout-MinAtar"
# By whether there is replay, and whether there is a target network.
NAMES = {
    (True, True): "both",
    (True, False): "replay only",
    (False, True): "target only",
    (False, False): "neither",
}
PUBLISHED = {"both": 316.8, "replay only": 240.7, "target only": 10.2, "neither": 3.2}
NATURE_DQN = {
    "preset": "none",
    "num_envs": 16,
    "rollout_steps": 4,
    "updates": 1,
    "batch_size": 128,
    "replay_capacity": 100_000,
    "hidden": [128],
    "n_step": 1,
    "double": False,
    "layer_norm": False,
    "loss": "huber",
    "tau": 1.0,
    "target_period": 100,
    "learning_rate": 1e-3,
    "lr_schedule": "constant",
    "epsilon_end": 0.1,
    "epsilon_fraction": 0.1,
}


def run(lab: Lab) -> Findings:
    grid = lab.sweep(
        "ablation",
        "dqn",
        GAME,
        {"replay": [True, False], "target_network": [True, False]},
        seeds=lab.pick(1, 5, 32),
        total_steps=lab.pick(640, 1_024_000, 10_240_000),
        eval_episodes=lab.pick(8, 256, 256),
        **NATURE_DQN,
    )
    arms = {name: grid[point] for point, name in NAMES.items()}
    scores = {name: arm.scores() for name, arm in arms.items()}
    at_random = jaxrl.evaluate(GAME, baseline="random")["return_mean"]

    def beats(statement: str, better: str, worse: str) -> Claim:
        return Claim(
            statement,
            f"{PUBLISHED[better]} against {PUBLISHED[worse]}",
            f"{better} − {worse}",
            difference(scores[better], scores[worse]),
            above=0,
            undertrained=max(each.mean() for each in scores.values()) < 10 * at_random,
            spec=".1f",
        )

    claims = [
        beats("Replay helps", "replay only", "neither"),
        beats("A target network helps", "target only", "neither"),
        beats("Both beat replay alone", "both", "replay only"),
        beats("Both beat a target network alone", "both", "target only"),
    ]
    rows = [(name, f"{mean(each):.1f}", str(len(each))) for name, each in scores.items()]
    figure, (during, after) = figures.panels("Learning MinAtar Breakout", "The last policies")
    figures.curves(during, {name: arm.curves() for name, arm in arms.items()}, "greedy return")
    figures.dots(after, scores, "greedy return")
    return Findings(
        claims, [("DQN with", "Return", "Seeds"), *rows, ("random", f"{at_random:.1f}", "")], figure
    )

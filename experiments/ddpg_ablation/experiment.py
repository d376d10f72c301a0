"""What target networks, batch normalisation and pixels do for DDPG.

Lillicrap et al. (2016) found target networks decisive, batch normalisation needed for one set of
settings to work across differently scaled tasks, and pixels enough for many of them. The published
figures are their Table 1, where random play is 0 and a planner 1. Ours are returns of the last
policy, greedy, on 256 fresh episodes.

The paper has 26 MuJoCo tasks, up to 2.5M steps and five seeds. We have a pendulum and a cart-pole
swing-up, and stand in for different scales with a pendulum whose three observations are multiplied
by 100, 1 and 0.01. Our settings follow each task's preset, with LayerNorm, observation normaliser
and n-step returns off. So they differ from the paper's: 64 × 64 and not 400 × 300, 128 environments
and not one, actions that join the critic's first layer, and a higher, falling learning rate.
Pixels are the `pixels` preset, with 32 × 32 grey images. They suffice if they close 90% of the gap
from random play to the usual preset, which sees the state.
"""

import jax
import numpy as np

import jaxrl
import jaxrl_envs
from experiments import figures
from experiments.findings import Claim, Findings, difference, mean
from experiments.lab import Lab

ARMS = {  # by whether there are target networks, and whether there is batch normalisation
    (True, True): "both",
    (True, False): "targets only",
    (False, True): "batch norm only",
    (False, False): "neither",
}
BARE = {"layer_norm": False, "normalize_observations": False, "n_step": 1, "hidden": [64, 64]}
PENDULUM = {
    "preset": "none",
    "rollout_steps": 4,
    "batch_size": 128,
    "gamma": 0.98,
    "learning_rate": 0.0115,
    "noise_scale": 0.33,
}


class Rescaled(jaxrl_envs.Wrapper):
    spread: float = jaxrl_envs.number(1.0, "Multiplies the first value, and divides the last.")

    @property
    def observation_space(self) -> jaxrl_envs.Box:
        return jaxrl_envs.Box(-np.inf, np.inf, (3,))

    def observe(self, state: object) -> jax.Array:
        return self.env.observe(state) * self.spread ** np.array([1, 0, -1], np.float32)


def pendulum(spread: float = 1.0) -> jaxrl_envs.Env:
    return Rescaled(env=jaxrl_envs.make("pendulum"), spread=spread)


def run(lab: Lab) -> Findings:
    def sized(steps: int) -> dict[str, int]:
        steps = lab.pick(1024, steps, 4 * steps)
        episodes = lab.pick(4, 256, 256)
        return {"total_steps": steps, "replay_capacity": steps, "eval_episodes": episodes}

    search = {"target_network": [True, False], "batch_norm": [True, False]}
    common = BARE | {"seeds": lab.pick(1, 10, 64)}
    tasks = {
        name: lab.sweep(
            name.replace(" ", "-"),
            "ddpg",
            f"{__name__}:pendulum",
            search,
            env_params={"spread": spread},
            **common | PENDULUM | sized(153_600),
        )
        for name, spread in (("pendulum", 1.0), ("rescaled pendulum", 100.0))
    }
    if lab.size != "quick":
        swing_up = common | sized(768_000) | {"preset": "swingup"}
        tasks["swing-up"] = lab.sweep("swing-up", "ddpg", "cartpole_continuous", search, **swing_up)
    scores = {
        task: {name: grid[point].scores() for point, name in ARMS.items()}
        for task, grid in tasks.items()
    }

    seeds = lab.pick(1, 5, 32)
    state = lab.train("state", "ddpg", "pendulum", seeds=seeds, **sized(51_200))
    pixels = lab.train("pixels", "ddpg", "pendulum", preset="pixels", seeds=seeds, **sized(192_000))
    at_random = jaxrl.evaluate("pendulum", baseline="random")["return_mean"]
    closed = (pixels.scores() - at_random) / (state.scores().mean() - at_random)

    def beats(statement: str, published: str, task: str, better: str, worse: str) -> Claim:
        gain = difference(scores[task][better], scores[task][worse])
        return Claim(statement, published, f"{better} − {worse}", gain, above=0, spec=".0f")

    claims = [
        *(
            beats(f"Target networks help: {task}", published, task, "both", "batch norm only")
            for task, published in (
                ("pendulum", "0.946 against 0.099"),
                ("swing-up", "0.844 against 0.244"),
            )
            if task in tasks
        ),
        beats(
            "Batch normalisation helps with differently scaled observations",
            "needed to succeed everywhere",
            "rescaled pendulum",
            "both",
            "targets only",
        ),
        Claim(
            "Pixels can suffice: pendulum",
            "0.663, and 1.055 at best",
            "share of the gap closed",
            mean(closed),
            above=0.9,
            spec=".3f",
        ),
    ]
    rows = [(task, *(f"{mean(x):.0f}" for x in each.values())) for task, each in scores.items()]
    figure, (*panels, last) = figures.panels(*tasks, "pendulum, by what it sees", columns=2)
    for axes, grid in zip(panels, tasks.values(), strict=True):
        figures.curves(axes, {name: grid[point].curves() for point, name in ARMS.items()}, "return")
    figures.curves(last, {"state": state.curves(), "pixels": pixels.curves()}, "return")
    return Findings(claims, [("Return", *ARMS.values()), *rows], figure)

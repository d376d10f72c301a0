"""Representations for following a lane by camera.

Béres (2021) trained a Duckiebot's policy on the outputs of a frozen encoder. One that was told the
robot's pose beat end-to-end learning, and won on the real robot at the fifth AI Driving Olympics.
He also tried a VAE that draws the plain frame from a randomised one. We know neither his networks,
his algorithm nor his scores, and there is no robot here.

Every policy is DDPG after 256,000 decisions, ten a second, on random tracks. Each seed pretrains
its own encoder, on 410,000 frames or 256,000 for the VAE; those frames are not counted as steps,
and the supervised ones come with labels. End-to-end learning is the `camera` preset, which is less
tuned and takes a quarter of the gradient steps, on half the batch, in more time. `--full` trains
everything four times as long. A score is the speed along the lane, in m/s, over 128 episodes of 30
s on five loops that no training saw.

*Plain* is the supervised route with all randomisation off. The unseen conditions draw looks from
1.4 times the range of training, and motors from 4 times it; so some draws are like those that a
randomised policy has met. A gap is the speed lost from the plain simulator to such a condition.
"""

import numpy as np

from experiments import figures
from experiments.findings import Claim, Findings, difference, mean
from experiments.lab import FIRST_SEED, Arm, Lab


def randomised(appearance: float, dynamics: float) -> dict[str, float]:
    return {"randomise_appearance": appearance, "randomise_dynamics": dynamics}


USUAL, PLAIN = randomised(1, 1), randomised(0, 0)
CONDITIONS = {
    "randomised": USUAL,
    "plain": PLAIN,
    "unseen looks": randomised(1.4, 0),
    "unseen motors": randomised(0, 4),
}
# Each policy's kind of encoder, the frames that it learns from, and where both are trained.
ROUTES = {
    "supervised": ("supervised", 409_600, USUAL),
    "VAE": ("vae", 256_000, USUAL),
    "end to end": (None, 0, USUAL),
    "supervised, plain": ("supervised", 409_600, PLAIN),
}


def train(lab: Lab, route: str, seed: int) -> Arm:
    kind, frames, world = ROUTES[route]
    name, small = f"{route.replace(',', '').replace(' ', '-')}-{seed}", lab.size == "quick"
    settings = {"seed": seed, "env_params": world | ({"image_height": 24} if small else {})}
    settings |= {"eval_episodes": 2, "eval_every": 10**9} if small else {}
    if kind:
        length = lab.pick(1024, frames, 4 * frames)
        encoder = lab.train(f"encoder-{name}", kind, "lane", total_steps=length, **settings)
        settings["encoder"] = encoder.run
    length, preset = lab.pick(512, 256_000, 1_024_000), "encoder" if kind else "camera"
    return lab.train(name, "ddpg", "lane", preset=preset, total_steps=length, **settings)


def run(lab: Lab) -> Findings:
    seeds = range(FIRST_SEED, FIRST_SEED + lab.pick(1, 5, 10))
    arms = {route: [train(lab, route, seed) for seed in seeds] for route in ROUTES}
    test = {"episodes": lab.pick(2, 128, 1024)}
    speeds = {
        route: {
            name: np.concatenate(
                [arm.evaluate("progress_mps", env_params=world, **test) for arm in each]
            )
            for name, world in CONDITIONS.items()
        }
        for route, each in arms.items()
    }

    def beats_pixels(statement: str, published: str, route: str) -> Claim:
        gain = difference(speeds[route]["randomised"], speeds["end to end"]["randomised"])
        return Claim(statement, published, "m/s gained", gain, above=0, spec=".3f")

    def narrows(condition: str) -> Claim:
        routes = speeds["supervised, plain"], speeds["supervised"]
        gaps = (each["plain"] - each[condition] for each in routes)
        return Claim(
            f"Randomisation narrows the gap to {condition}",
            "it transferred to a robot",
            "the gap without it − with it",
            difference(*gaps),
            above=0,
            spec=".3f",
        )

    claims = [
        beats_pixels("A frozen supervised encoder beats end to end", "it did", "supervised"),
        beats_pixels("So does the denoising VAE", "not known to us", "VAE"),
        Claim(
            "The VAE is as good as the supervised encoder",
            "not known to us",
            "m/s gained",
            difference(speeds["VAE"]["randomised"], speeds["supervised"]["randomised"]),
            above=-0.05,
            spec=".3f",
        ),
        narrows("unseen looks"),
        narrows("unseen motors"),
    ]
    rows = [(route, *(f"{mean(x):.3f}" for x in each.values())) for route, each in speeds.items()]

    figure, (during, after) = figures.panels("Learning, each in its own world", "The last policies")
    lines = {}
    for route, each in arms.items():
        curves = [arm.curves("eval_progress_mps") for arm in each]
        steps = max((at for at, _ in curves), key=len)
        lines[route] = steps, np.array([np.interp(steps, at, values[0]) for at, values in curves])
        figures.dots(after, speeds[route], "m/s along the lane")
    figures.curves(during, lines, "m/s along the lane")
    return Findings(claims, [("m/s", *CONDITIONS), *rows], figure)

"""Timing DQN at the size of Atari: four frames of 84×84, and the network of Mnih et al. (2015)."""

from typing import Any

import jax

from jaxrl.api.building import build
from jaxrl.bench.timing import Timing, time_program
from jaxrl.engine.job import Job, JobState
from jaxrl_envs.cartpole import CartPole

_ROLLOUT_STEPS = 4


class SquareCartPole(CartPole):
    """It stands in for the emulator, which would time the host and needs an extra."""

    @property
    def image_width(self) -> int:
        return self.image_height


def settings_for(batch: int) -> dict[str, Any]:
    """An iteration takes as many steps as its one update replays."""
    return {
        "conv": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
        "hidden": (512,),
        "frame_stack": 4,
        "num_envs": batch // _ROLLOUT_STEPS,
        "rollout_steps": _ROLLOUT_STEPS,
        "updates": 1,
        "batch_size": batch,
        "replay_capacity": 8 * batch,
        "n_step": 1,
        "layer_norm": False,
        "double": False,
        "loss": "huber",
        "optimizer": "adam",
        "learning_rate": 1e-4,
    }


def atari_sized(batch: int, bfloat16: bool = False) -> Job:
    env = SquareCartPole(observation="pixels", image_height=84)
    return build("dqn", env, preset="none", bfloat16=bfloat16, **settings_for(batch))


def time_atari_sized(batch: int, repeats: int, bfloat16: bool = False) -> Timing:
    """The work is one iteration, as a GPU would spend any run that a CPU can afford on starting."""
    job = atari_sized(batch, bfloat16)

    def iterate(job: Job, state: JobState) -> JobState:
        return job.step(state)[0]

    return time_program(
        iterate,
        lambda: jax.device_put((job, job.init(0)), jax.devices()[0]),
        steps=batch,
        repeats=repeats,
        sizes=settings_for(batch) | {"bfloat16": bfloat16, "updates_per_step": 1 / batch},
        in_place=True,
    )

"""The settings of a run that belong to neither the agent nor the environment."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic

from jaxrl.config import encoders
from jaxrl_envs import ActionRepeat, ClipRewards, Env, FrameStack, count, fixed
from jaxrl_envs.random import MAX_SEED
from jaxrl_envs.settings import Settings
from jaxrl_envs.wrappers import MAX_REPEAT, MAX_STACK

MAX_MEMBERS = 100_000
MAX_EPISODES = 1_000_000
_MAX_STEPS = 2**62
_Steps = Annotated[int, pydantic.Field(ge=1, le=_MAX_STEPS)]


def _steps(help: str) -> int:
    return count(0, help, ge=0, le=_MAX_STEPS)


class RunSettings(Settings):
    total_steps: int = count(
        1_000_000, "Environment steps per member, rounded up to whole iterations.", le=_MAX_STEPS
    )
    schedule_steps: int = _steps("The length of ε's and the learning rate's schedules; 0 is all.")
    earlier_schedules: tuple[tuple[_Steps, _Steps], ...] = fixed(
        (), "Written by resume: [up to this step, the schedules had this length].", max_length=1000
    )
    setting_schedule: tuple[tuple[_Steps, str, int | float], ...] = fixed(
        (), "Changes to the agent's numbers, each as [from this step on, name, value]."
    )
    seed: int = count(0, "The first member's seed.", ge=0, le=MAX_SEED)
    seeds: int = count(1, "Members, with consecutive seeds.", le=MAX_MEMBERS)
    init_from: str = fixed("", "A run folder whose policies the members start from.")

    action_repeat: int = count(1, "Times that each action is taken, as one step.", le=MAX_REPEAT)
    encoder: str = fixed("", "A finished pretraining run, whose encoder reads the camera's frames.")
    frame_stack: int = count(1, "Latest observations that the agent sees.", le=MAX_STACK)
    clip_rewards: bool = fixed(False, "Learn from rewards clipped to ±1. Returns are not clipped.")

    log_every: int = _steps("Steps between rows of metrics; 0 makes 20, or 100 in a long run.")
    eval_every: int = _steps("Steps between greedy evaluations; 0 makes 10. The end has one too.")
    eval_episodes: int = count(128, "Episodes in an evaluation.", le=MAX_EPISODES)
    snapshot_every: int = _steps("Steps between kept copies of the policy; 0 keeps none.")
    checkpoint_every: int = _steps("Steps between checkpoints; 0 goes by time, 30 s or more.")
    checkpoints: Literal["auto", "keep", "while_running", "off"] = fixed(
        "auto", "keep lets a finished run be extended; while_running only resumes a stopped one."
    )
    tensorboard: bool = fixed(False, "Also write the metrics for TensorBoard.")

    members_per_device: int = count(
        0,
        "Members trained together on a device, which changes rounding; 0 chooses.",
        ge=0,
        le=MAX_MEMBERS,
    )
    shards: int = count(
        1, "Devices that share each member, data-parallel; 0 takes all it can.", ge=0
    )
    deterministic_gpu: bool = fixed(False, "On a GPU, leave out the kernels whose results vary.")

    @pydantic.model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.seed + self.seeds - 1 > MAX_SEED:
            raise ValueError(
                f"{self.seeds} seeds from {self.seed} go past the largest, {MAX_SEED}."
            )
        ends = [steps for steps, _ in self.earlier_schedules]
        if ends != sorted(set(ends)):
            raise ValueError("earlier_schedules must be in order of their steps.")
        turns = [steps for steps, *_ in self.setting_schedule]
        if turns != sorted(turns):
            raise ValueError("setting_schedule must be in order of its steps.")
        if self.shards != 1 and self.members_per_device > 1:
            raise ValueError("With shards above 1, members_per_device can only be 0 or 1.")
        return self

    @pydantic.field_validator("init_from", "encoder", mode="before")
    @classmethod
    def _from_anywhere(cls, value: Any) -> Any:
        """A run may be resumed from another folder."""
        is_path = value and isinstance(value, str | os.PathLike)
        return str(Path(value).expanduser().absolute()) if is_path else value

    def wrap(self, env: Env) -> Env:
        if self.action_repeat > 1:
            env = ActionRepeat(env, repeat=self.action_repeat)
        if self.encoder:
            env = encoders.Encoded(env, encoder=encoders.read(Path(self.encoder)))
        if self.frame_stack > 1:
            env = FrameStack(env, frames=self.frame_stack)
        return ClipRewards(env=env) if self.clip_rewards else env

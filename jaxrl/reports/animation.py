"""A GIF of a policy at work."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from jaxrl import files
from jaxrl.engine.member import Member, Stream
from jaxrl.learning.episodes import random_openings
from jaxrl.networks.inputs import blank
from jaxrl.search.opponents import usual_opening
from jaxrl.storage import Policy
from jaxrl_envs import Step, host

_MOST_FRAMES_PER_SECOND = 25  # browsers slow a faster GIF down, so steps are skipped instead
_PAUSE_MILLISECONDS = 700  # on an episode's last frame


def write(path: Path, member: Member, policy: Policy, episodes: int, steps: int) -> None:
    with host.session(member.env.on_host):
        _write(path, member._replace(env=host.for_drawing(member.env)), policy, episodes, steps)


def _write(path: Path, member: Member, policy: Policy, episodes: int, steps: int) -> None:
    env, (pace, with_values, between) = member.env, member.env.animation
    stride = math.ceil(pace / _MOST_FRAMES_PER_SECOND - 1e-9)
    milliseconds = round(1000 * stride / pace)
    example = jax.eval_shape(lambda: blank(env.observation_space))
    agent = member.agent  # values that depend on a memory have no place on a map
    if agent.memory_size or jax.eval_shape(agent.action_values, policy.parameters, example) is None:
        with_values = None

    frames, durations, before = [], [], None
    for index, (state, is_last) in enumerate(_states(member, policy, episodes, steps)):
        if is_last or index % stride == 0:
            last = with_values(state, policy.action_values) if with_values else env.render(state)
            for pixels in (
                *(between(before, state) if between and before is not None else ()),
                last,
            ):
                picture = Image.fromarray(np.asarray(pixels))
                frames.append(picture.quantize(128, Image.Quantize.FASTOCTREE))
                durations.append(milliseconds)
            durations[-1] = _PAUSE_MILLISECONDS if is_last else milliseconds
            before = None if is_last else state
    with files.replacing(path) as file:
        film = {"append_images": frames[1:], "duration": durations, "loop": 0}
        frames[0].save(file, "GIF", save_all=True, optimize=False, **film)


def _states(
    member: Member, policy: Policy, episodes: int, steps: int
) -> Iterator[tuple[Any, bool]]:
    """Each state, and whether it is the last of its episode."""
    taken = 0
    for episode in range(episodes):
        state, done = jax.device_get(_reset(member, episode)), False
        memory = policy.blank_memory(1)
        while not done:
            yield state, False
            step, memory = jax.device_get(_step(member, policy.parameters, state, memory, taken))
            taken += 1
            state, done = step.state, step.terminated or step.truncated or taken == steps
        yield state, True
        if taken == steps:
            return


@jax.jit
def _reset(member: Member, episode: jax.Array) -> Any:
    key, env = member.key(Stream.TESTING, 0, episode), member.env
    if not env.competitive:
        return env.reset(key)
    # The policy takes both sides, so without an opening every game would be the same.
    return jax.tree.map(lambda x: x[0], random_openings(key, env, 1, min(2, usual_opening(env))))


@jax.jit
def _step(
    member: Member, parameters: Any, state: Any, memory: jax.Array, taken: jax.Array
) -> tuple[Step, jax.Array]:
    action_key, step_key = (member.key(Stream.TESTING, use, taken) for use in (2, 1))
    states = jax.tree.map(lambda x: x[None], state)
    agent, env, _ = member
    actions, memory = agent.choose_remembering(parameters, env, action_key, states, memory)
    return env.step(step_key, state, actions[0]).completed(), memory

"""A GIF of a policy at work, trained or written by hand."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from jaxrl import files
from jaxrl.engine.member import Member, Stream
from jaxrl.evaluation import scoring
from jaxrl.learning.episodes import random_openings
from jaxrl.networks.inputs import blank
from jaxrl.search.opponents import usual_opening
from jaxrl.storage import Policy
from jaxrl_envs import Env, Step, host

_MOST_FRAMES_PER_SECOND = 25  # browsers slow a faster GIF down, so steps are skipped instead
_PAUSE_MILLISECONDS = 700  # on an episode's last frame


# From a state, a memory and the number of steps taken, to the step and the next memory.
_Move = Callable[[Any, Any, int], tuple[Step, Any]]


def of_policy(path: Path, member: Member, policy: Policy, episodes: int, steps: int) -> None:
    with host.session(member.env.on_host):
        agent, env, seed = member = member._replace(env=host.for_drawing(member.env))
        example = jax.eval_shape(lambda: blank(env.observation_space))
        has_values = (
            not agent.memory_size  # values that depend on a memory have no place on a map
            and jax.eval_shape(agent.action_values, policy.parameters, example) is not None
        )
        move = functools.partial(_step, member, policy.parameters)
        states = _states(env, seed, move, policy.blank_memory(1), episodes, steps)
        _write(path, env, states, policy.action_values if has_values else None)


def of_baseline(path: Path, env: Env, name: str, seed: int, episodes: int, steps: int) -> None:
    scoring.require_baseline(env, name)
    with host.session(env.on_host):
        env = host.for_drawing(env)
        move = functools.partial(_step_by_hand, name, env, np.uint32(seed))
        _write(path, env, _states(env, np.uint32(seed), move, None, episodes, steps), None)


def _write(path: Path, env: Env, states: Iterable[tuple[Any, bool]], values: Any) -> None:
    pace, with_values, between = env.animation
    stride = math.ceil(pace / _MOST_FRAMES_PER_SECOND - 1e-9)
    milliseconds = round(1000 * stride / pace)
    frames, durations, before = [], [], None
    for index, (state, is_last) in enumerate(states):
        if is_last or index % stride == 0:
            last = with_values(state, values) if with_values and values else env.render(state)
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
    env: Env, seed: Any, move: _Move, blank_memory: Any, episodes: int, steps: int
) -> Iterator[tuple[Any, bool]]:
    """Each state, and whether it is the last of its episode."""
    taken = 0
    for episode in range(episodes):
        state, memory, done = jax.device_get(_reset(env, seed, episode)), blank_memory, False
        while not done:
            yield state, False
            step, memory = jax.device_get(move(state, memory, taken))
            taken += 1
            state, done = step.state, step.terminated or step.truncated or taken == steps
        yield state, True
        if taken == steps:
            return


@jax.jit
def _reset(env: Env, seed: jax.Array, episode: jax.Array) -> Any:
    key = Stream.TESTING.key(seed, 0, episode)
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


@jax.jit(static_argnums=0)
def _step_by_hand(
    baseline: str, env: Env, seed: jax.Array, state: Any, memory: None, taken: jax.Array
) -> tuple[Step, None]:
    action_key, step_key = (Stream.TESTING.key(seed, use, taken) for use in (2, 1))
    states = jax.tree.map(lambda x: x[None], state)
    actions = scoring.baseline_actions(action_key, env, baseline, states)
    return env.step(step_key, state, actions[0]).completed(), memory

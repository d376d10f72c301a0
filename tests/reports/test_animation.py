"""Random play and baselines are shown with nothing trained."""

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageSequence

import jaxrl
import jaxrl_envs
import probes
from jaxrl_envs.animation import Animation


def shades(file):
    with Image.open(file) as film:
        return [frame.convert("L").getpixel((0, 0)) for frame in ImageSequence.Iterator(film)]


class Unhurried(probes.Constant):
    @property
    def animation(self):
        return Animation(10)  # so that no step is skipped


class Pile(Unhurried, probes.Nim):
    """Its picture is as bright as the pile is high, and white after an illegal move."""

    def legal_actions(self, state):
        return jnp.arange(3) == 0

    def render(self, state):
        return np.full((2, 2, 3), 32 * int(state[0]) if state[0] >= 0 else 255, np.uint8)


class Climb(Unhurried):
    def step(self, key, state, action):
        return jaxrl_envs.Step(state + action, 0, False)

    def render(self, state):
        return np.full((2, 2, 3), 32 * int(state), np.uint8)

    @property
    def baselines(self):
        return {"up": lambda state: jnp.int32(1)}


def test_random_play_is_legal_on_both_sides_of_a_game(tmp_path):
    assert shades(jaxrl.render(Pile(max_steps=9), tmp_path / "a.gif")) == list(range(192, -1, -32))


def test_a_baseline_plays_in_the_environment_that_is_asked_for(tmp_path):
    film = jaxrl.render(Climb(), tmp_path / "a.gif", baseline="up", env_params={"max_steps": 3})
    assert shades(film) == [0, 32, 64, 96]


def test_the_seed_chooses_the_play(tmp_path):
    first, again, other = (
        jaxrl.render(Climb, tmp_path / "a.gif", seed=seed, episodes=3).read_bytes()
        for seed in (0, 0, 1)
    )
    assert first == again != other


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pendulum", "gymnasium:CartPole-v1", "atari:pong"])
def test_other_kinds_of_environment_move(tmp_path, name):
    assert len(shades(jaxrl.render(name, tmp_path / "a.gif", steps=12))) > 1

"""atari:GAME, through the vector environment of the Arcade Learning Environment (ale-py)."""

import functools
import re
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from ale_py import ALEInterface, LoggerMode, roms
from ale_py.vector_env import AtariVectorEnv

from jaxrl_envs.env import Step
from jaxrl_envs.errors import UsageError, unknown
from jaxrl_envs.host.env import HostEnv, HostState, named
from jaxrl_envs.host.simulator import Copies, Interface, Outcome, View
from jaxrl_envs.host.vector import VectorCopies
from jaxrl_envs.settings import INT32_MAX, count, fixed
from jaxrl_envs.spaces import Box, Discrete

_FRAMES_PER_SECOND = 60
_SCREEN = {"img_height": 210, "img_width": 160, "grayscale": False}


class Atari(HostEnv):
    """The class is named for the game. It gives single frames, which `frame_stack` stacks."""

    family: ClassVar[str] = "atari"

    max_steps: int = count(27_000, "Steps after which a game is truncated.")
    frame_skip: int = count(4, "Frames for which an action is held, as one step.", le=1000)
    max_pool: bool = fixed(True, "Each pixel is the brighter of the last two frames'.")
    screen_size: int = count(84, "The height and width that frames are scaled to.", ge=8, le=160)
    grey: bool = fixed(True, "Without it, frames keep their three colours.")
    noop_max: int = count(30, "A game starts after fewer idle frames than this.", ge=0, le=10_000)
    sticky_actions: float = fixed(
        0.25, "The chance that a frame repeats the last one's action.", ge=0, le=1
    )
    life_loss: bool = fixed(True, "In training, a lost life ends the episode, but not the game.")
    fire_start: bool = fixed(False, "Press FIRE as a game starts.")
    all_actions: bool = fixed(False, "All 18 actions, and not only those that the game uses.")
    eval_epsilon: float = fixed(
        0.01, "The chance of a random action in evaluation, which ends a stalemate.", ge=0, le=1
    )
    threads: int = count(0, "That step a batch's consoles; 0 is one for each core.", ge=0, le=1024)

    @pydantic.model_validator(mode="after")
    def _can_pool(self) -> Self:
        if self.max_pool and self.frame_skip == 1:
            raise ValueError("max_pool needs two frames, so with frame_skip=1 set max_pool=false.")
        return self

    @property
    def game(self) -> str:
        return type(self).__name__.removeprefix("atari:")

    @property
    def interface(self) -> Interface:
        frame = Box(0, 255, (self.screen_size, self.screen_size, 1 if self.grey else 3), "uint8")
        actions = Discrete(18 if self.all_actions else _count_actions(self.game))
        pace = _FRAMES_PER_SECOND / self.frame_skip
        return Interface(frame, actions, steps_per_second=pace, can_be_drawn=True)

    @property
    def truncation_gap(self) -> int:
        return self.max_steps

    @property
    def usual_episodes(self) -> int:
        return 30  # as Mnih et al. (2015) played

    def step(self, key: jax.Array, state: HostState, action: jax.Array) -> Step:
        if self.purpose != "training":
            chance_key, action_key = jax.random.split(key)
            is_random = jax.random.uniform(chance_key) < self.eval_epsilon
            action = jnp.where(is_random, self.action_space.sample(action_key), action)
        return super().step(key, state, action)

    def open(self, most: int) -> Copies:
        """Games differ much in length, so each of an evaluation's has a console that can stop."""
        return _Consoles(self, most if self.purpose == "training" else 1)

    def consoles(self, size: int, **changes: Any) -> AtariVectorEnv:
        """Stacks, lives, clipping and the time limit are left to us."""
        options: dict[str, Any] = {
            "num_threads": min(self.threads, size),
            "repeat_action_probability": self.sticky_actions,
            "full_action_space": self.all_actions,
            "img_height": self.screen_size,
            "img_width": self.screen_size,
            "grayscale": self.grey,
            "frameskip": self.frame_skip,
            "maxpool": self.max_pool,
            "noop_max": self.noop_max,
            "use_fire_reset": self.fire_start,
            "stack_num": 1,
            "reward_clipping": False,
            "max_num_frames_per_episode": INT32_MAX - 1,
        }
        return AtariVectorEnv(self.game, size, **options | changes)


class _Consoles(VectorCopies):
    takes_a_mask = (AtariVectorEnv,)

    def __init__(self, atari: Atari, size: int) -> None:
        super().__init__(atari.consoles(size), atari.interface, size)
        self._max_steps = atari.max_steps
        self._life_loss = atari.life_loss and atari.purpose == "training"
        self._steps, self._lives = np.zeros((2, size), int)
        self._goes_on = np.zeros(size, bool)
        # ale-py shows only what the agent sees. A twin, given the same seed and actions, plays the
        # same game in colour.
        self._screen: Any = None
        self._twin = atari.consoles(1, **_SCREEN) if atari.purpose == "drawing" else None

    def reset(self, seed: int) -> View:
        if self._twin:
            self._screen = self._twin.reset(seed=seed)[0]
        return super().reset(seed)

    def step(self, actions: np.ndarray, wanted: np.ndarray) -> Outcome:
        if self._twin:
            self._screen = self._twin.step(actions)[0]
        view, reward, is_over, _ = super().step(actions, wanted)
        lives, self._steps = self.info["lives"], self._steps + 1
        # Some games run on for a few frames with no life left.
        is_lost = (lives > 0) & (lives < self._lives) & self._life_loss
        is_late = self._steps >= self._max_steps
        self._lives, self._goes_on = lives.copy(), is_lost & ~is_over & ~is_late
        return Outcome(view._replace(goes_on=self._goes_on), reward, is_over | is_lost, is_late)

    def restart(self, done: np.ndarray) -> View:
        is_over = done & ~self._goes_on
        self._steps[is_over] = self._lives[is_over] = 0
        return super().restart(is_over)

    def render(self) -> np.ndarray:
        return np.asarray(self._screen)[0, 0].repeat(2, axis=0).repeat(2, axis=1)

    def close(self) -> None:
        """ale-py ends its threads only as its object is freed."""
        for vector in filter(None, (self.vector, self._twin)):
            vector.close()
            del vector.ale  # type: ignore[attr-defined]

    def _view(self, observations: Any, info: dict[str, Any]) -> View:
        frames = observations.reshape(self.size, *self.observation_space.shape)
        return super()._view(frames, info)


@functools.cache
def factory(name: str) -> type[Atari]:
    """`ms_pacman` may be spelt `MsPacman`."""
    spelling = {game.replace("_", ""): game for game in roms.get_all_rom_ids()}
    if (game := spelling.get(re.sub("[_-]", "", name.lower()))) is None:
        raise unknown("Atari game", name, spelling.values())
    if name != game:
        return factory(game)
    if not (file := roms.get_rom_path(game)) or not ALEInterface.isSupportedROM(file):
        raise UsageError(f"atari:{game} is for two players, and ale-py cannot load it for one.")
    return named(Atari, f"atari:{game}")


@functools.cache
def _count_actions(game: str) -> int:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    console = ALEInterface()
    console.loadROM(str(roms.get_rom_path(game)))
    return len(console.getMinimalActionSet())

import warnings

import gymnasium.utils.env_checker
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_envs
from jaxrl_envs import Box, ConformanceError, Step, UsageError
from probes import Counter, Nim

EVERY_KIND = [*jaxrl_envs.ENVIRONMENTS, "probes:Lamp", "probes:Steering", "probes:Convoy"]


@pytest.mark.parametrize("name", [*EVERY_KIND, "probes:Nim", "probes:generous"])
def test_conforms(name):
    passed = jaxrl_envs.check(name)
    assert "random play" in passed
    assert ("drawing" in passed) == (name in jaxrl_envs.ENVIRONMENTS)


@pytest.mark.parametrize("name", ["cartpole", "pendulum", "gridworld"])
def test_conforms_when_wrapped(name):
    env = jaxrl_envs.ActionRepeat(jaxrl_envs.make(name), repeat=2)
    assert "drawing" in jaxrl_envs.check(jaxrl_envs.ClipRewards(jaxrl_envs.FrameStack(env)))


@pytest.mark.parametrize("name", ["cartpole", "cartpole_continuous", "pendulum"])
def test_conforms_as_pixels(name):
    assert "random play" in jaxrl_envs.check(name, observation="pixels", image_height=16)


@pytest.mark.parametrize("name", EVERY_KIND)
def test_gymnasiums_checker_accepts_the_view(name):
    drawn = name in jaxrl_envs.ENVIRONMENTS
    view = jaxrl_envs.to_gymnasium(name, "rgb_array" if drawn else None)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        # It says the same of Gymnasium's own environments when they are made without a spec.
        warnings.filterwarnings("ignore", ".*(infinity|having a spec|symmetric and normalized)")
        gymnasium.utils.env_checker.check_env(view, skip_render_check=not drawn)


def test_the_view_truncates_and_shows_masks():
    view = jaxrl_envs.to_gymnasium(Counter(max_steps=2))
    view.reset(seed=0)
    assert [view.step(0)[1:4] for _ in range(2)] == [(1, False, False), (2, False, True)]
    game = jaxrl_envs.to_gymnasium(Nim())
    game.reset()
    game.step(2)
    info = game.step(2)[4]
    assert (info["action_mask"].tolist(), info["player"]) == ([1, 0, 0], 0)


def broken(**members):
    return type("Broken", (Counter,), {"__module__": __name__, **members})


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"observe": lambda self, state: jnp.zeros(3)}, r"float32\[3\], but observation_space"),
        (
            {"observation_space": property(lambda self: Box(0, 2, (2,)))},
            "outside observation_space",
        ),
        ({"step": lambda self, key, state, action: (state, 0.0, False)}, "must return a Step"),
        ({"step": lambda self, key, state, action: Step(state, jnp.ones(1), False)}, "reward must"),
        ({"step": lambda self, key, state, action: Step(state, jnp.nan, False)}, "not finite"),
        ({"step": lambda self, key, s, a: Step(s._replace(steps=a), 0, False)}, "state.steps is"),
        ({"step": lambda self, key, s, a: Step(s, 1 if a else 0, False)}, "cannot be traced"),
        (
            {"step": lambda self, k, s, a: Step(s, np.random.default_rng().random(), False)},
            "traces",
        ),
        ({"legal_actions": lambda self, state: jnp.zeros(2, bool)}, "no legal action"),
        ({"player": lambda self, state: jnp.int32(1)}, "player must be"),
        ({"render": lambda self, state: np.zeros((4, 4))}, "render must give"),
    ],
)
def test_each_fault_is_named(members, message):
    with pytest.raises(ConformanceError, match=message):
        jaxrl_envs.check(broken(**members))


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("cartpol", {}, "Did you mean 'cartpole'"),
        ("cartpole", {"gravty": 1}, "Did you mean 'gravity'"),
        ("cartpole", {"pole_mass": -1}, "pole_mass = -1: input should be greater than 0"),
        ("cartpole", {"gravity": 1e60}, "32 bits"),
        ("probes:generous", {"rewrd": 1}, "Did you mean 'reward'"),
        ("nowhere:env", {}, "No module named 'nowhere'"),
        ("probes:nothing", {}, "no attribute 'nothing'"),
        ("probes:linear", {}, "missing a required argument"),
        ("probes:Bandit", {}, "not a jaxrl_envs.Env"),
        ("jaxrl_envs:Env", {}, "does not define action_space"),
    ],
)
def test_make_explains_mistakes(name, parameters, message):
    with pytest.raises(UsageError, match=message):
        jaxrl_envs.make(name, **parameters)

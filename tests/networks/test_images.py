"""Bytes take a shorter way into a network than floats do, and must arrive the same."""

import jax
import numpy as np
import pytest

import jaxrl_envs
from helpers import assert_close
from jaxrl.agents.dqn import DQN
from jaxrl.networks.torso import Torso, planes
from jaxrl_envs import Box, Discrete

IMAGES = np.random.default_rng(0).integers(50, size=(3, 2, 7, 9, 2), dtype=np.uint8)


@pytest.mark.parametrize("high", [200, [200, 50]])
def test_a_stack_is_scaled_and_convolved_as_a_formula_says(high):
    space = Box(0, high, IMAGES.shape[1:], "uint8")
    agent = DQN(conv=((4, 3, 2),)).for_spaces(space, Discrete(2))
    params, _ = jax.jit(agent.extractor.init)(jaxrl_envs.key(0))
    channels = np.concatenate(list((IMAGES / np.array(high)).swapaxes(0, 1)), axis=-1)
    windows = np.lib.stride_tricks.sliding_window_view(channels, (3, 3), (1, 2))[:, ::2, ::2]
    expected = np.einsum("byxcij,fijc->bfyx", windows, params["kernel_0"]).clip(0).reshape(3, -1)
    assert_close(jax.jit(agent.extractor.apply)(params, IMAGES), expected, 1e-2)


def test_without_layers_an_image_keeps_its_order():
    flat = Torso(()).apply({}, planes(IMAGES[:, 0]), 2, -1)
    assert_close(flat, 2.0 * IMAGES[:, 0].reshape(3, -1) - 1)

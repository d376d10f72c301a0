import math

import jax
import numpy as np
import pytest
import scipy.special

from jaxrl.learning import categorical
from jaxrl.learning.categorical import CategoricalSettings
from jaxrl_envs import UsageError


def algorithm_1(reward, discount, probabilities, low, high):
    """The loop of Bellemare et al. (2017), with the case of a return that is exactly an atom."""
    target, gap = np.zeros(len(probabilities)), (high - low) / (len(probabilities) - 1)
    for j, probability in enumerate(probabilities):
        b = (min(max(reward + discount * (low + j * gap), low), high) - low) / gap
        lower, upper = math.floor(b), math.ceil(b)
        target[lower] += probability * (upper - b + (lower == upper))
        target[upper] += probability * (b - lower)
    return target


def test_the_target_and_its_loss_are_the_papers():
    rng = np.random.default_rng(0)
    rewards = np.float32([0, 1, -0.3, 2.2, 40, -40, 0.7, 2])
    discounts = np.float32([1, 1, 0.9, 0.5, 0.99, 0.99, 0, 0])
    logits, next_logits = np.float32(rng.normal(size=(2, 8, 11)))
    tilt = np.float32(np.log1p(np.abs(np.arange(-3, 8))))
    outputs, next_outputs = logits + tilt, next_logits + tilt

    @jax.jit
    def ours(settings):
        support = categorical.support(settings)
        target = categorical.td_target(rewards, discounts, next_outputs, support)
        loss = categorical.cross_entropy(outputs, target, support)
        return target, loss, categorical.expected_value(outputs, support)

    target, loss, mean = ours(CategoricalSettings(atoms=11, value_min=-3, value_max=7))
    rows = zip(rewards, discounts, scipy.special.softmax(next_logits, axis=1), strict=True)
    expected = np.array([algorithm_1(*row, -3, 7) for row in rows])
    logarithms = scipy.special.log_softmax(logits, axis=1)
    np.testing.assert_allclose(target, expected, atol=1e-5)
    np.testing.assert_allclose(loss, -(expected * logarithms).sum(axis=1), rtol=1e-5)
    np.testing.assert_allclose(mean, np.exp(logarithms) @ np.arange(-3, 8), rtol=1e-5)


def test_without_bounds_small_and_large_returns_keep_their_mean():
    returns = np.float32([[0, 0], [0.01, 0.03], [-1, 1], [99, 100], [-1600, -200], [9e3, -3]])
    probabilities = np.broadcast_to(np.float32([0.25, 0.75]), returns.shape)
    support = jax.jit(categorical.support)(CategoricalSettings(atoms=51))
    target = np.asarray(jax.jit(categorical.project)(returns, probabilities, support))
    assert target.min() >= 0
    np.testing.assert_allclose(target.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(target @ np.asarray(support), returns @ [0.25, 0.75], 1e-4, 1e-6)


def test_the_noise_of_a_fresh_network_does_not_reach_the_far_atoms():
    outputs = np.float32(np.random.default_rng(0).normal(size=(100, 51)))
    support = jax.jit(categorical.support)(CategoricalSettings(atoms=51))
    assert np.abs(jax.jit(categorical.expected_value)(outputs, support)).max() < 10


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"atoms": 1}, "atoms = 1"),
        ({"atoms": 51, "value_min": 3}, "value_min = 3 must be less than value_max = 0"),
        ({"atoms": 51, "value_min": 2, "value_max": 2}, "must be less"),
    ],
)
def test_a_support_that_is_none_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        CategoricalSettings(**settings)

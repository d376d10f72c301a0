import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxrl_envs

COUNT = 2**18
INDICES = np.arange(COUNT, dtype=np.uint32)
WAYS = {
    "one key": lambda: jax.random.bits(jaxrl_envs.key(0), (COUNT,)),
    "seeds": lambda: jax.vmap(lambda i: jax.random.bits(jaxrl_envs.key(i)))(INDICES),
    "split": lambda: jax.vmap(jax.random.bits)(jax.random.split(jaxrl_envs.key(0), COUNT)),
    "fold_in": lambda: jax.vmap(
        lambda i: jax.random.bits(jax.random.fold_in(jaxrl_envs.key(0), i))
    )(INDICES),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_neighbouring_draws_are_uniform_and_independent(way):
    bits = np.asarray(way())
    for shift in (0, 13, 26):
        part = (bits >> shift) % 64
        for lag in (1, 2, 1024):
            pairs = part.reshape(-1, 2, lag)
            cells = np.bincount((pairs[:, 0] * 64 + pairs[:, 1]).ravel(), minlength=4096)
            assert 1e-4 < stats.chisquare(cells).pvalue < 1 - 1e-4


def test_different_uses_of_a_key_are_unrelated():
    draws = np.array([way() for way in WAYS.values()], float)
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(len(WAYS)), atol=4 / COUNT**0.5)


def test_distributions_come_out_right():
    key = jaxrl_envs.key(3)
    assert stats.kstest(jax.random.normal(key, (50_000,)), "norm").pvalue > 1e-3
    assert stats.kstest(jax.random.gamma(key, 2.0, (5000,)), stats.gamma(2).cdf).pvalue > 1e-3
    with jax.enable_x64():
        wide = jax.random.uniform(key, (50_000,), jnp.float64)
        assert stats.kstest(np.asarray(wide) * 2**32 % 1, "uniform").pvalue > 1e-3


def test_vmap_changes_no_draw():
    keys = jax.random.split(jaxrl_envs.key(2**32 - 1), 5)
    together = jax.vmap(lambda key: jax.random.uniform(key, (3,)))(keys)
    np.testing.assert_array_equal(together, [jax.random.uniform(key, (3,)) for key in keys])

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_envs
from helpers import assert_close
from jaxrl.networks import images, layers
from jaxrl.networks.inputs import Normaliser
from jaxrl.networks.mlp import MLP

KEY = jaxrl_envs.key(0)


@jax.jit
def unusual(variables):
    return jax.tree.map(lambda x: x + jnp.sin(jnp.arange(x.size).reshape(x.shape)), variables)


def test_the_mlp_equals_flaxs_layers():
    def flax(p, inputs):
        x = nn.Dense(4).apply({"params": {"kernel": p["kernel_0"].T, "bias": p["bias_0"]}}, inputs)
        norm = {"scale": p["scale_0"], "bias": p["shift_0"]}
        return nn.relu(nn.LayerNorm().apply({"params": norm}, x)) @ p["kernel_1"].T + p["bias_1"]

    inputs, mlp = jax.random.normal(KEY, (5, 3)), MLP((4,), 2, layer_norm=True)
    params = unusual(jax.jit(mlp.init)(KEY, inputs))["params"]
    with jax.default_matmul_precision("highest"):
        both = [
            jax.jit(jax.value_and_grad(lambda *a, f=f: jnp.sin(f(*a)).sum(), (0, 1)))(
                params, inputs
            )
            for f in (flax, lambda p, x: mlp.apply({"params": p}, x))
        ]
    assert_close(*both, 1e-4)


@pytest.mark.parametrize(
    ("mlp", "inputs", "actions"),
    [
        (MLP((32,), 2, layer_norm=True), 4, 0),
        (MLP((9, 12), 1, layer_norm=True), 3, 2),
        (MLP((12, 3), 9, batch_norm=True, action_layer=1), 20, 1),
        (MLP((), 3), 1, 0),
    ],
)
def test_the_form_for_a_gpu_equals_the_plain_one(monkeypatch, mlp, inputs, actions):
    x = jax.random.normal(KEY, (7, inputs))
    chosen = jax.random.uniform(KEY, (7, actions)) if actions else None
    variables = unusual(jax.jit(mlp.init)(KEY, x, chosen))

    def results(form):
        def loss(params, x, chosen):
            outputs, changed = mlp.apply(
                variables | {"params": params}, x, chosen, lambda x: x, mutable="statistics"
            )
            return jnp.sin(outputs / 9).sum(), (outputs, changed)

        monkeypatch.setattr(layers, "in_best_form", lambda network, *rest: network(form, *rest))
        with jax.default_matmul_precision("highest"):
            return jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))(variables["params"], x, chosen)

    assert_close(results(layers.FUSING), results(layers.PLAIN), 2e-4)


def normaliser_of(batches):
    normaliser = Normaliser.init(batches.shape[2:])
    for batch in batches:
        normaliser = normaliser.update(jnp.asarray(batch), lambda x: x)
    return normaliser


def test_the_normaliser_equals_numpy():
    data = np.random.default_rng(0).normal([1000, 0], [1, 0.01], (20, 3, 2)).astype(np.float32)
    expected = (data - data.mean((0, 1), float)) / data.std((0, 1), float)
    assert_close(normaliser_of(data).apply(data), expected, 1e-3)


def test_a_feature_that_never_varied_keeps_its_scale():
    constants = np.float32([0, 0.1, -1234.5])
    normaliser = normaliser_of(np.tile(constants, (5, 1001, 1)))
    assert_close(normaliser.apply(constants + 0.25), np.full(3, 0.25))


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(4, 84, 84), (3, 60, 80), (8, 60, 80), (1, 5, 5), (12, 20, 20), (4, 3, 64, 64)], True),
        ([(84, 84, 4), (10, 10, 10), (6, 7, 2), (9, 9, 17), (4, 3, 194), (3, 60, 80, 3)], False),
    ],
)
def test_channels_are_found_wherever_they_stand(shapes, expected):
    assert {images.channels_come_first(shape, "auto") for shape in shapes} == {expected}

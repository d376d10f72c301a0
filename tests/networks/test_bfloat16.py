import jax
import numpy as np
import pytest

import jaxrl
from helpers import products, tiny
from jaxrl import UsageError
from jaxrl.config.configuring import configure
from jaxrl.config.population import Population
from jaxrl.engine import footprint


def product_types(jaxpr):
    return ({operand.aval.dtype.name for operand in each.invars} for each in products(jaxpr))


@pytest.mark.parametrize(
    ("algorithm", "environment", "preset"),
    [
        ("ddpg", "pendulum", "pixels"),
        ("alphazero", "tic_tac_toe", "none"),
        ("vae", "lane", "default"),
    ],
)
def test_bfloat16_reaches_the_gradients_but_not_the_state(algorithm, environment, preset):
    settings = {"bfloat16": True, "optimizer": "adam"}
    member = Population(configure(algorithm, environment, settings, preset=preset)).member(0)
    needs = footprint.measure(member.signature(), 4)
    types = list(product_types(needs.iteration))
    assert all(len(each) == 1 for each in types)
    assert types.count({"bfloat16"}) > types.count({"float32"}) > 0
    assert "bfloat16" not in {leaf.dtype.name for leaf in jax.tree.leaves(needs.state)}


@pytest.mark.slow
def test_bfloat16_solves_cartpole_and_exports_in_float32(tmp_path):
    run = jaxrl.train("dqn", "cartpole", bfloat16=True, preset_scale=1, progress=False)
    assert run.returns[0] >= 475
    exported = jax.export.deserialize(
        bytearray(jaxrl.export(run, tmp_path / "policy", "stablehlo").read_bytes())
    )
    assert "bf16" not in exported.mlir_module()
    seen = np.random.default_rng(0).normal(0, 0.1, (500, 4)).astype(np.float32)
    assert np.array_equal(exported.call(seen), run.policy().act(seen))
    with pytest.raises(UsageError, match="built-in networks"):
        tiny(bfloat16=True, network=lambda outputs: None)

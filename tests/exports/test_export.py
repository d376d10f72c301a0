import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
import jaxrl_envs
from helpers import RAINBOW, TINY, finish, launch
from jaxrl import UsageError

PIXELS = {"env.observation": "pixels", "env.image_height": 20, "frame_stack": 2}


def flax_layers(outputs):
    layers = [nn.Conv(3, (3, 3), 2), nn.LayerNorm(), nn.gelu, lambda x: x.reshape(x.shape[0], -1)]
    return nn.Sequential([*layers, nn.Dense(8), nn.swish, nn.Dense(outputs)])


POLICIES = {
    "table": ("q_learning", "gridworld", {"total_steps": 20_000}),
    "one-hot": ("dqn", "gridworld", TINY),
    "rainbow": ("dqn", "cartpole", TINY | RAINBOW),
    "flax": (
        "dqn",
        "cartpole",
        TINY | {"env.observation": "pixels", "env.image_height": 8, "network": flax_layers},
    ),
    "batch norm": ("ddpg", "probes:Steering", TINY | {"batch_norm": True}),
    "pixels": ("ddpg", "pendulum", TINY | PIXELS),
}

RUNNERS = {
    "stablehlo": "import jax; act = jax.export.deserialize(open(file, 'rb').read()).call",
    "onnx": "import onnxruntime; session = onnxruntime.InferenceSession(file)\n"
    "act = lambda x: session.run(['actions'], {'observations': x})[0]",
}


@pytest.fixture(scope="module", params=POLICIES.values(), ids=POLICIES)
def run(request):
    algorithm, environment, settings = request.param
    return jaxrl.train(algorithm, environment, progress=False, **settings)


@pytest.mark.cpu
@pytest.mark.parametrize("format", RUNNERS)
def test_an_export_acts_alike_in_a_process_without_jaxrl(run, format, tmp_path):
    policy, file = run.policy(), jaxrl.export(run, tmp_path / "policy", format)
    observations = np.asarray(policy.agent.observation_space.sample(jaxrl_envs.key(0), (50,)))
    np.save(tmp_path / "observations.npy", observations)
    script = f"""
import sys, numpy as np
sys.modules["jaxrl"] = sys.modules["jaxrl_envs"] = sys.modules["flax"] = None
file, observations = {str(file)!r}, np.load("observations.npy")
{RUNNERS[format]}
np.save("actions.npy", np.concatenate([act(observations[:1]), act(observations[1:])]))
"""
    done = finish(launch("-c", script, cwd=tmp_path))
    assert done.returncode == 0, done.stderr
    actions, expected = np.load(tmp_path / "actions.npy"), policy.act(observations)
    assert (actions.dtype, actions.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actions, expected, atol=1e-4)


def test_mistakes(tmp_path):
    def sorting(outputs):
        return nn.Sequential([nn.Dense(outputs), jnp.sort])

    run = jaxrl.train("dqn", "cartpole", network=sorting, progress=False, **TINY)
    with pytest.raises(UsageError, match="uses sort"):
        jaxrl.export(run, tmp_path / "policy.onnx", "onnx")
    with pytest.raises(UsageError, match="Did you mean 'onnx'"):
        jaxrl.export(run, tmp_path / "policy.onnx", "onx")
    assert not list(tmp_path.iterdir())

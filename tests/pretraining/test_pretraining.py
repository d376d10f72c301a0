import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import jaxrl
import jaxrl_envs
from helpers import assert_same, assert_same_run
from jaxrl import UsageError
from jaxrl_envs.lane import Lane

pytestmark = pytest.mark.slow

CAMERA = {"env_params": {"image_height": 18, "map": "loops", "max_steps": 12}, "progress": False}
ENCODER = CAMERA | {
    "conv": [[8, 2, 2]],
    "hidden": [64],
    "batch_size": 64,
    "eval_episodes": 300,
    "optimizer": "adam",
}
DRIVER = CAMERA | {
    "total_steps": 64,
    "num_envs": 2,
    "updates": 1,
    "batch_size": 4,
    "hidden": [8],
    "replay_capacity": 64,
    "eval_episodes": 2,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pretraining")


@pytest.fixture(scope="module")
def supervised():
    return jaxrl.pretrain("supervised", "lane", total_steps=102_400, **ENCODER)


@pytest.fixture(scope="module")
def scenes():
    lane = Lane(map="random:5", image_height=18)

    def scene(key):
        state = lane.place(key, 0.1, 0.5)
        return lane.photograph(state), state.lane_poses[-1]

    return jax.device_get(jax.jit(jax.vmap(scene))(jax.random.split(jaxrl_envs.key(1), 300)))


def test_the_supervised_encoder_gives_metres_and_radians_on_other_maps(supervised, scenes):
    frames, poses = scenes
    policy = jaxrl.load(supervised.path)
    errors = np.abs(policy.encode(frames) - poses).mean(axis=0)
    assert (errors < np.abs(poses).mean(axis=0) * [0.7, 0.8, 0.9]).all()
    assert policy.encode(frames[:0]).shape == (0, 3)
    with pytest.raises(UsageError, match="must be bytes"):
        policy.encode(frames / 255)
    with pytest.raises(UsageError, match="does not drive"):
        jaxrl.render(supervised, supervised.path / "a.gif")


@pytest.mark.cpu
def test_the_vae_learns_resumes_and_leaves_a_sheet(folder, scenes):
    def stop(row):
        if row["env_steps"] > 10_000:
            raise KeyboardInterrupt

    settings = ENCODER | {
        "total_steps": 20_480,
        "latents": 4,
        "decoder_hidden": [16],
        "checkpoint_every": 4096,
    }
    whole = jaxrl.pretrain("vae", out=folder / "vae", **settings)
    with pytest.raises(KeyboardInterrupt):
        jaxrl.pretrain("vae", out=folder / "stopped", callback=stop, **settings)
    with pytest.raises(UsageError, match="needs jaxrl resume first"):
        jaxrl.train("ddpg", "lane", encoder=folder / "stopped", **DRIVER)
    jaxrl.resume(folder / "stopped", progress=False)
    assert_same_run(folder / "vae", folder / "stopped")
    assert whole.metrics["squared_error"][-1] < 0.8 * whole.metrics["squared_error"][0]
    assert whole.policy().encode(scenes[0]).shape == (300, 4)
    assert Image.open(folder / "stopped/reconstructions.png").size == (
        2 * 8 * 26,
        2 * (20 + 14 + 14),
    )


@pytest.mark.extra
def test_a_driver_keeps_its_own_encoder_and_exports_from_frames_to_wheels(
    supervised, folder, scenes
):
    import onnxruntime

    source = shutil.copytree(supervised.path, folder / "source")
    jaxrl.train("ddpg", "lane", encoder=source, out=folder / "driver", **DRIVER)
    shutil.rmtree(source)
    moved = shutil.move(folder / "driver", folder / "moved")
    run = jaxrl.resume(moved, total_steps=72, progress=False)
    assert 'encoder = "encoder.npz"' in (run.path / "config.toml").read_text()
    assert 0 <= run.metrics["eval_survival_rate"][-1] <= 1

    policy, frames = jaxrl.load(moved), scenes[0][:12]
    assert_same(policy.encode(frames), supervised.policy().encode(frames))
    stacks = frames.reshape(4, 3, 18, 24, 3)
    wheels = policy.act(stacks)
    assert_same(wheels, policy.act(policy.encode(frames).reshape(4, 3, 3)))
    assert len(np.unique(wheels)) == 8
    exported = jax.export.deserialize(
        bytearray(jaxrl.export(moved, folder / "a", "stablehlo").read_bytes())
    )
    np.testing.assert_allclose(exported.call(stacks), wheels, atol=1e-4)
    session = onnxruntime.InferenceSession(jaxrl.export(moved, folder / "a.onnx", "onnx"))
    np.testing.assert_allclose(session.run(None, {"observations": stacks})[0], wheels, atol=1e-4)


def test_what_does_not_fit_is_refused(supervised):
    for settings in ({}, {"env.observation": "state"}):
        with pytest.raises(
            UsageError, match=r"Set env\.observation=camera and env\.image_height=18"
        ):
            jaxrl.train("ddpg", "lane", encoder=supervised, **settings)
    with pytest.raises(UsageError, match="Pretraining needs lane"):
        jaxrl.pretrain("vae", "cartpole")
    with pytest.raises(UsageError, match="Unknown kind of pretraining"):
        jaxrl.pretrain("dqn", "lane")
    with pytest.raises(UsageError, match="is damaged"):
        jaxrl.train("ddpg", "lane", encoder=supervised.path / "config.toml")

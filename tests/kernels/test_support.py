"""What the fused learner refuses, and how its runs go on where it cannot. No kernel is built."""

import subprocess
import sys
import types

import flax.linen as nn
import jax
import pytest

import jaxrl
from benchmarks import accelerator, harness
from helpers import assert_same_run, interrupted, tiny
from jaxrl import UsageError
from jaxrl.bench import running, suite
from jaxrl.kernels import support

pytestmark = pytest.mark.cpu


def card(name, capability):
    return types.SimpleNamespace(platform="gpu", device_kind=name, compute_capability=capability)


def test_only_hopper_and_a_known_jax_will_do(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 12, 2))
    assert support.obstacle(card("NVIDIA H200", "9.0")) == ""
    assert "NVIDIA A100" in support.obstacle(card("NVIDIA A100", "8.0"))
    assert "NVIDIA B200" in support.obstacle(card("NVIDIA B200", "10.0"))
    monkeypatch.setattr(jax, "__version_info__", (0, 10, 2))
    assert "needs JAX" in support.obstacle(card("NVIDIA H200", "9.0"))


def test_a_cpu_begins_nothing_fused(tmp_path):
    sweep = tmp_path / "sweep.toml"
    sweep.write_text('algorithm = "dqn"\nenvironment = "cartpole"\n[search]\nfused = [false, true]')
    for begin in (
        lambda: tiny(out=tmp_path / "run", fused=True),
        lambda: jaxrl.build("ddpg", "pendulum", fused=True),
        lambda: jaxrl.sweep(sweep, out=tmp_path / "run", progress=False),
    ):
        with pytest.raises(UsageError, match=r"Hopper GPU.*CPU"):
            begin()
    assert not (tmp_path / "run").exists()
    rows = running._first_pass([each for each in suite.workloads() if each.fused], None, None)
    assert {status for _, status in rows} == {"not possible here"}


@pytest.mark.parametrize(
    ("algorithm", "settings", "cause"),
    [
        ("dqn", {"optimizer": "muon"}, "orthogonalise"),
        ("dqn", {"network": nn.Dense}, "network of your own"),
        ("dqn", {"prioritized": True}, "prioritized=false"),
        ("dqn", {"atoms": 51}, "atoms=0"),
        ("dqn", {"shards": 2}, "over 2 shards"),
        ("dqn", {"hidden": [300]}, "rows of 300 numbers"),
        ("dqn", {"hidden": [256, 256]}, r"at least 5\d\d KiB of shared memory"),
        ("ddpg", {"batch_norm": True}, "normalise over a batch"),
        ("ddpg", {"critics": 9}, "9 critics"),
        ("ddpg", {"env.observation": "pixels"}, "images"),
    ],
)
def test_what_the_kernel_cannot_serve_is_refused(algorithm, settings, cause, monkeypatch, tmp_path):
    monkeypatch.setattr(support, "obstacle", lambda _: "")
    environment = "cartpole" if algorithm == "dqn" else "pendulum"
    with pytest.raises(UsageError, match=f"fused=true cannot .*{cause}"):
        tiny(environment, algorithm, out=tmp_path / "run", fused=True, **settings)
    assert not (tmp_path / "run").exists()


def test_a_fused_run_goes_on_along_the_plain_path(tmp_path, capsys):
    interrupted(folder := tmp_path / "run", 640, checkpoint_every=320)
    config = folder / "config.toml"
    config.write_text(config.read_text("utf-8").replace("fused = false", "fused = true"), "utf-8")
    assert jaxrl.resume(folder).config["fused"]
    assert "It is not fused: it needs an NVIDIA" in " ".join(capsys.readouterr().err.split())
    assert_same_run(folder, tiny(out=tmp_path / "plain", checkpoint_every=320).path)


def test_a_gpu_checks_the_kernel_early_and_gives_no_time_unless_it_learned(monkeypatch):
    def ours(what, fused=False, **_):
        if what == "agreement":
            return [(True, "near"), (False, "far")]
        return {"seconds": [1 if fused else 4], "returns": [next(returns)]}

    returns, machine = iter([500, 500, 20, 500]), {"hardware": {"platform": "gpu"}}
    monkeypatch.setattr(harness, "machine", lambda: machine | {"cannot_fuse": ""})
    monkeypatch.setattr(accelerator, "ours", ours)
    _, agreement, population, alone, *_ = accelerator.rows()
    with pytest.raises(harness.Failed, match=r"disagrees.*far"):
        agreement()
    assert (population().ratio, alone().ours) == (4, "did not learn")


@pytest.mark.slow
def test_pallas_is_imported_only_on_use():
    code = "import sys, jaxrl; jaxrl.build('dqn', 'cartpole'); print(list(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "jaxrl.kernels.fused" in done.stdout
    assert "jax.experimental.pallas" not in done.stdout

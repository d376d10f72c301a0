"""What jaxrl does to, and learns from, the process and the machine that it runs on."""

import ctypes
import math
import os
from unittest import mock

import jax
import pytest
from jax._src.clusters import ClusterEnv

import jaxrl
from jaxrl.engine import allocator, cgroups, devices, hosts

V1 = {"cpu/cpu.cfs_period_us": "100000", "cpu/cpu.cfs_quota_us": "-1"}


@pytest.mark.parametrize(
    ("membership", "files", "cores", "memory"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, math.inf),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": "4096"}, 3, 4096),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, 1, math.inf),
        ("3:cpu,cpuacct:/", V1, 64, math.inf),
        ("3:cpu,cpuacct:/docker/1", V1 | {"cpu/cpu.cfs_quota_us": "200000"}, 2, math.inf),
        ("4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": "4096"}, 64, 4096),
        ("", {}, 64, math.inf),
    ],
)
def test_a_containers_limits(tmp_path, monkeypatch, membership, files, cores, memory):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (devices.cores(), cgroups.memory_limit()) == (cores, memory)


def test_the_allocators_settings_are_left_alone(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", library := mock.Mock())
    with allocator.giving_memory_back():
        pass
    assert not library.return_value.mallopt.called


@pytest.fixture
def config(monkeypatch, tmp_path):
    """Stands in for JAX's settings, as they are in a new process."""
    values = jax.config.values | {"jax_compilation_cache_dir": None}
    monkeypatch.setattr(devices.platformdirs, "user_cache_path", lambda _: tmp_path)
    settings = mock.Mock(values=values, update=values.__setitem__)
    monkeypatch.setattr(devices, "jax", mock.Mock(config=settings, distributed=jax.distributed))
    return values


def test_the_cache_is_trimmed_at_the_start_and_takes_no_lock(config, tmp_path, monkeypatch):
    (cache := tmp_path / "compiled").mkdir()
    for age in range(4):
        (cache / str(age)).write_bytes(b"x" * 10)
        os.utime(cache / str(age), (1000 - age, 0))
    monkeypatch.setattr(devices, "_CACHE_BYTES", 25)
    devices.keep_compilations()
    assert sorted(file.name for file in cache.iterdir()) == ["0", "1"]
    assert config["jax_compilation_cache_dir"] == str(cache)
    assert config["jax_compilation_cache_max_size"] == -1  # JAX locks only if it has a limit


@pytest.fixture
def initialize(monkeypatch, config):
    """Nothing connects, and no real cluster is looked for."""
    monkeypatch.setattr(jax.distributed, "initialize", initialize := mock.Mock())
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: initialize.called)
    monkeypatch.setattr(hosts, "atexit", mock.Mock())
    detect = mock.create_autospec(ClusterEnv.auto_detect_unset_distributed_params)
    detect.return_value = "127.0.0.1:7", 2, 0, None
    monkeypatch.setattr(ClusterEnv, "auto_detect_unset_distributed_params", detect)
    for name in ("JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    return initialize


@pytest.mark.parametrize("bind", [None, "127.0.0.2:7"])
def test_a_detected_coordinator_listens_only_at_its_address(initialize, bind):
    jaxrl.join_hosts(detect=True, bind=bind)
    assert initialize.call_args.args[0] == "127.0.0.1:7"
    assert initialize.call_args.kwargs["coordinator_bind_address"] == (bind or "127.0.0.1:7")


def test_without_a_cluster_nothing_listens(initialize):
    ClusterEnv.auto_detect_unset_distributed_params.return_value = (None,) * 4
    with pytest.raises(jaxrl.UsageError, match="no cluster was found"):
        jaxrl.join_hosts(detect=True)
    assert not initialize.called


@pytest.mark.parametrize("chosen", [None, "the user's own"])
def test_several_hosts_get_no_cache_by_default(initialize, config, chosen):
    config["jax_compilation_cache_dir"] = chosen
    jaxrl.join_hosts("127.0.0.1:7", 2, 0)
    assert config["jax_compilation_cache_dir"] == chosen
    devices.set_up()
    assert config["jax_compilation_cache_dir"] == chosen

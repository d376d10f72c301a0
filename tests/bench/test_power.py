"""The meters, on mocks of NVML and of the kernel's files."""

import sys
from types import SimpleNamespace

import jax
import pytest

from jaxrl.bench import power


class NVMLError(Exception):
    pass


def pretend(monkeypatch, platform, count=1):
    found = [
        SimpleNamespace(platform=platform, local_hardware_id=i, device_kind="H100")
        for i in range(count)
    ]
    monkeypatch.setattr(power, "jax", SimpleNamespace(devices=lambda: found))


@pytest.fixture
def nvml(monkeypatch):
    """A handle is its card's place in `millijoules`."""
    mock = SimpleNamespace(
        millijoules=[5000] * 4,
        NVMLError=NVMLError,
        NVML_ERROR_NOT_FOUND=6,
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetHandleByUUID=["GPU-a", "GPU-b", "GPU-c", "GPU-d"].index,
        nvmlDeviceGetName=lambda handle: "H100",
        nvmlDeviceGetTotalEnergyConsumption=lambda handle: mock.millijoules[handle],
    )
    monkeypatch.setitem(sys.modules, "pynvml", mock)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    pretend(monkeypatch, "gpu", 2)
    return mock


@pytest.mark.parametrize(
    ("visible", "one", "two"), [(None, 1, 11), ("3, 1", 1000, 1010), ("GPU-c,GPU-a", 100, 101)]
)
def test_only_the_cards_of_a_row_are_counted(nvml, monkeypatch, visible, one, two):
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    meter = power.find()
    since = [meter.start(1), meter.start(2)]
    nvml.millijoules = [5000 + 1000 * joules for joules in (1, 10, 100, 1000)]
    assert (meter.source, *(joules() for joules in since)) == ("NVML", one, two)


def refuse(*_):
    raise NVMLError


@pytest.mark.parametrize(
    ("function", "instead"),
    [
        ("nvmlInit", refuse),
        ("nvmlDeviceGetTotalEnergyConsumption", refuse),
        ("nvmlDeviceGetName", lambda handle: "another kind of card"),
    ],
)
def test_a_card_that_cannot_be_read_or_told_apart_has_no_meter(nvml, function, instead):
    setattr(nvml, function, instead)
    assert power.find() == power.Meter()


def test_without_the_library_there_is_no_meter(nvml, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert power.find() == power.Meter()


def test_a_cpus_packages_are_counted_once_and_through_a_wrap(tmp_path, monkeypatch):
    pretend(monkeypatch, "cpu", jax.device_count())
    monkeypatch.setattr(power, "_RAPL", tmp_path)
    assert power.find() == power.Meter()
    zones = {":0": "package-0", ":1": "package-1", ":0:0": "core", "-mmio:0": "package-0"}

    def write(*joules):
        for (place, name), used in zip(zones.items(), joules, strict=True):
            (zone := tmp_path / f"intel-rapl{place}").mkdir(exist_ok=True)
            (zone / "name").write_text(f"{name}\n")
            (zone / "energy_uj").write_text(f"{used * 10**6}\n")
            (zone / "max_energy_range_uj").write_text(f"{100 * 10**6}\n")

    write(10, 98, 0, 10)
    since = power.find().start(1)
    write(30, 3, 15, 30)
    assert since() == 20 + 5
    (tmp_path / "intel-rapl:0/energy_uj").unlink()  # as unreadable, even to root
    assert power.find() == power.Meter()

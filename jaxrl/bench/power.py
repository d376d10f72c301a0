"""Reading the counters of energy that NVIDIA's GPUs and some CPUs keep."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

_RAPL = Path("/sys/class/powercap")


class Counter(NamedTuple):
    read: Callable[[], float]  # joules
    wraps_at: float = float("inf")


class Meter(NamedTuple):
    source: str = ""
    counters: Sequence[Counter] = ()
    is_per_device: bool = False

    def start(self, devices: int) -> Callable[[], float]:
        """Gives a function that tells the joules that the first `devices` have used since."""
        counters = self.counters[:devices] if self.is_per_device else self.counters
        before = [(each, each.read()) for each in counters]
        return lambda: sum((each.read() - first) % each.wraps_at for each, first in before)


def find() -> Meter:
    """It has no counters where the hardware has none, or where this user may not read them."""
    found = jax.devices()
    if found[0].platform == "gpu":
        return _nvml(found)
    return _rapl() if found[0].platform == "cpu" else Meter()


def _nvml(cards: Sequence[Any]) -> Meter:
    try:
        import pynvml
    except ImportError:
        return Meter()
    # CUDA numbers only the cards that it may use, while NVML numbers them all.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()

    def counter(card: Any) -> Counter:
        name = visible[card.local_hardware_id] if visible else str(card.local_hardware_id)
        if name.isdigit():
            handle = pynvml.nvmlDeviceGetHandleByIndex(int(name))
        else:
            handle = pynvml.nvmlDeviceGetHandleByUUID(name)
        if pynvml.nvmlDeviceGetName(handle) != card.device_kind:  # CUDA puts the fastest first
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return Counter(lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1e3)

    try:
        pynvml.nvmlInit()
        return _tried(Meter("NVML", [counter(card) for card in cards], is_per_device=True))
    except pynvml.NVMLError:
        return Meter()


def _rapl() -> Meter:
    """Of the processors' packages. The other zones are parts of these, or count them again."""

    def counter(zone: Path) -> Counter:
        return Counter(
            lambda: int((zone / "energy_uj").read_text()) / 1e6,
            int((zone / "max_energy_range_uj").read_text()) / 1e6,
        )

    try:
        zones = _RAPL.glob("intel-rapl:*")  # AMD's have this name too
        packages = [zone for zone in zones if (zone / "name").read_text().startswith("package")]
        return _tried(Meter("RAPL", [counter(zone) for zone in packages])) if packages else Meter()
    except OSError:
        return Meter()


def _tried(meter: Meter) -> Meter:
    meter.start(len(meter.counters))
    return meter

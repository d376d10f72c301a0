import gc
import importlib.util
import os
import tempfile
from pathlib import Path

import jax
import pytest

# Most programs here run for milliseconds. Without LLVM's optimisations, and with the older code
# generator where XLA still has it, they compile in a sixth of the time.
QUICK_COMPILATION = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if jax.__version_info__ < (0, 11):
    QUICK_COMPILATION += " --xla_cpu_use_fusion_emitters=false"

# A cache that the workers and the processes that they start all share. It lasts for this test run
# alone, unless JAXRL_TEST_CACHE names a folder to keep it in.
if "JAXRL_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="jaxrl-test-cache-")
    os.environ["JAXRL_TEST_CACHE"] = _cache.name
os.environ["XDG_CACHE_HOME"] = str(Path(os.environ["JAXRL_TEST_CACHE"]).resolve())
_state = tempfile.TemporaryDirectory(prefix="jaxrl-test-state-")
os.environ["XDG_STATE_HOME"] = _state.name  # where jaxrl remembers what its user trained
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# On an accelerator, or with XLA_FLAGS set even to nothing, tests get the compiler that users do.
if not any(map(importlib.util.find_spec, ["jax_plugins", "libtpu"])):
    os.environ.setdefault("XLA_FLAGS", QUICK_COMPILATION)
jax.config.update("jax_num_cpu_devices", 4)
gc.set_threshold(100_000)  # tracing makes millions of objects, and few cycles


@pytest.fixture(scope="session", autouse=True)
def _set_up():
    from jaxrl.engine import devices

    devices.set_up()


@pytest.fixture(autouse=True)
def _spare_the_collector():
    """What outlives a test is mostly in JAX's caches, which take seconds to search for cycles."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture
def _full_precision():
    with jax.default_matmul_precision("highest" if jax.default_backend() != "cpu" else None):
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("cpu") and jax.default_backend() != "cpu":
        pytest.skip("needs several CPU devices, or their exact arithmetic")

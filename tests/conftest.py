import os
import tempfile

import jax
import pytest

# A cache for this test run alone, which its workers and the processes that they start all share.
if "JAXRL_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="jaxrl-test-cache-")
    os.environ["JAXRL_TEST_CACHE"] = os.environ["XDG_CACHE_HOME"] = _cache.name
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# Most of the suite's time is compilation, which XLA's older code generator halves. The run on the
# newest JAX covers the generator that users get.
if jax.__version_info__ < (0, 11):
    os.environ["XLA_FLAGS"] = (
        f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_use_fusion_emitters=false"
    )
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(scope="session", autouse=True)
def _set_up():
    from jaxrl.engine import devices

    devices.set_up()


@pytest.fixture
def _full_precision():
    with jax.default_matmul_precision("highest" if jax.default_backend() != "cpu" else None):
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("cpu") and jax.default_backend() != "cpu":
        pytest.skip("needs several CPU devices, or their exact arithmetic")

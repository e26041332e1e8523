import fcntl
import gc
import os

# Products are small here, and OpenBLAS's threads spin after each, on the cores of the other test processes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Several test processes share one card, and `shard_map` needs two CPU devices.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["MOSAICGPU_CACHE"] = "off"  # Every run compiles, and none touches its user's cache.

import hypothesis
import jax
import pytest

import mosaicgpu as mg

jax.config.update("jax_num_cpu_devices", 2)
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")
gc.set_threshold(100_000)  # JAX's caches keep millions of objects alive, which each full collection searches.


def pytest_collection_modifyitems(items):
    """Last in line, a test that waits for all others keeps the fewest waiting in turn."""
    items.sort(key=lambda item: item.get_closest_marker("alone") is not None)


def pytest_collection_finish():
    """Modules and tests live to the end, so no collection need look at them."""
    gc.freeze()


def pytest_runtest_setup(item):
    family, arch = ("Blackwell", "sm_100a") if item.get_closest_marker("blackwell") else ("Hopper", "sm_90a")
    if item.get_closest_marker("card") and (jax.default_backend() != "gpu" or mg.resolve_arch() != arch):
        pytest.skip(f"needs a {family} GPU")


@pytest.fixture(autouse=True)
def share_of_the_card(request, tmp_path_factory):
    """Test processes share one card, on which a test that takes times must be alone."""
    if jax.default_backend() != "gpu" or "PYTEST_XDIST_WORKER" not in os.environ:
        yield
        return
    with open(tmp_path_factory.getbasetemp().parent / "card.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH)
        yield


@pytest.fixture(autouse=True)
def blackwell_or_simulator(request):
    if request.node.get_closest_marker("blackwell") and mg.resolve_arch() != "sm_100a":
        request.getfixturevalue("simulated")


@pytest.fixture
def simulated():
    """Runs a test in the simulator even beside a GPU, on which its kernel would hang or fault."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield

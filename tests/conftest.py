import gc
import os

import numpy as np
import pytest

import tilewright as tw


def pytest_addoption(parser):
    parser.addoption(
        "--backend", action="append", help="run kernels on this back end only; may be repeated"
    )
    parser.addoption("--one-in", type=int, default=1, help="run only one test in so many")


def pytest_collection_modifyitems(config, items):
    items[:] = items[:: config.getoption("one_in")]


def pytest_configure(config):
    # Verifies and round-trips the IR after every pass of every compile.
    os.environ["TILEWRIGHT_CHECK_PASSES"] = "1"


@pytest.fixture(autouse=True, scope="session")
def keep_options_from_child_processes():
    """Some tests start pytest on a project that does not know this suite's options."""
    os.environ.pop("PYTEST_ADDOPTS", None)


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        names = metafunc.config.getoption("backend") or tw.backends()
        metafunc.parametrize("backend", names, indirect=True)


@pytest.fixture
def backend(request):
    """Runs the test once on each usable back end."""
    with tw.backend(request.param):
        yield request.param


@pytest.fixture
def normal():
    generator = np.random.default_rng(0)
    return lambda *shape, dtype=np.float32: generator.standard_normal(shape).astype(dtype)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache, unless one is chosen for them."""
    os.environ.setdefault("TILEWRIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def no_garbage_collection():
    """Freeing an earlier test's buffer waits for the device, which keeps two launches apart."""
    gc.disable()
    yield
    gc.enable()

import os

# Before NumPy and ONNX Runtime load. Idle BLAS threads would spin against the ones under test.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from samples import Ggml

# The same examples on every run. `--hypothesis-profile=long` draws many fresh ones instead.
settings.register_profile(
    "quick",
    max_examples=300,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=10_000, derandomize=False
)
settings.load_profile("quick")

# These need a host or a model as soon as they are imported, or in every test.
HEAVY_FILES = {
    "test_load_checkpoints.py",
    "test_load_gguf.py",
    "test_load_packers.py",
    "test_real_models.py",
    "test_xnnpack_oracle.py",
}


def pytest_addoption(parser):
    parser.addoption(
        "--part",
        choices=["light", "heavy"],
        help="only the tests that small wheels suffice for, or only the others",
    )


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "heavy: needs llama.cpp, LiteRT, torch or a downloaded model"
    )


def pytest_ignore_collect(collection_path, config):
    if config.getoption("part") == "light" and collection_path.name in HEAVY_FILES:
        return True
    return None


def part_of(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    ggml_is_the_reference = any(isinstance(value, Ggml) for value in parameters)
    declared = item.path.name in HEAVY_FILES or item.get_closest_marker("heavy")
    return "heavy" if declared or ggml_is_the_reference else "light"


def pytest_collection_modifyitems(config, items):
    if part := config.getoption("part"):
        config.hook.pytest_deselected(items=[item for item in items if part_of(item) != part])
        items[:] = [item for item in items if part_of(item) == part]


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("part") == "light":
        terminalreporter.line(
            "Left to `make test-all`: the tests that need llama.cpp, LiteRT, torch or a model"
        )


@pytest.fixture
def rng():
    return np.random.default_rng(0)

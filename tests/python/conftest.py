import os

# Before NumPy and ONNX Runtime load. Idle BLAS threads would spin against the ones under test.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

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


@pytest.fixture
def rng():
    return np.random.default_rng(0)

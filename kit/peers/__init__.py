"""Thin wrappers around the real hosts: peers for the benchmarks, and oracles for the tests.

Each module has `matmul()` for one product. For timing, `bind()` gives a `Product` over `copies`
separate matrices, which the host multiplies in one call, as it runs a model's layers.
"""

import math
import os
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # or importing it sends an event

Floats: TypeAlias = NDArray[np.float32]
Bytes: TypeAlias = NDArray[np.uint8]


class Product(NamedTuple):
    """A multiplication with its buffers bound: `run()` does the work, then `y()` has the result."""

    run: Callable[[], object]
    y: Callable[[], Floats]
    wake: Callable[[], object] = lambda: None  # starts the workers spinning; reads no weights

    def result(self) -> Floats:
        self.run()
        return self.y()


def aligned(shape: tuple[int, ...], values: Floats | float = math.nan) -> Floats:
    """A float32 array that starts on a cache line, as a host's own tensors do."""
    size = math.prod(shape)
    spare = np.empty(size + 16, np.float32)
    start = -spare.ctypes.data % 64 // 4
    array = spare[start : start + size].reshape(shape)
    array[...] = values
    return array

"""Made-up weights and activations, and the check of their product."""

import numpy as np

import lowgemm
from kit.peers import ggml as reference

N, K = 50, 512


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def blocks(type_name, *batch, n=N):
    return reference.quantize(normal(*batch, n, K).reshape(-1, K), type_name).reshape(*batch, n, -1)


def assert_product(rows, x, data, type_name):
    """The rows are near float64's product, and have exactly the bits of lowgemm's own."""
    x = x.reshape(-1, K).astype(np.float32)
    exact = x.astype(np.float64) @ reference.dequantize(data, type_name, K).T
    rows = rows.reshape(exact.shape)
    assert np.linalg.norm(rows - exact) <= 0.012 * np.linalg.norm(exact)
    ours = lowgemm.matmul(x, lowgemm.from_ggml(data, type_name, n=len(data), k=K), threads=1)
    np.testing.assert_array_equal(rows, ours)


def map_file(folder, data):
    (folder / "file").write_bytes(bytes(96) + data.tobytes())
    return np.memmap(folder / "file", mode="r", offset=96)

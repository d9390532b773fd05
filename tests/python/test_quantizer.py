import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lowgemm
from kit.peers import ort
from references import nbits_values
from samples import BITS, BLOCKS, DTYPES, same_bits

DISTRIBUTIONS = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "heavy tails": lambda rng, shape: rng.standard_t(2, shape),
    "uniform": lambda rng, shape: rng.uniform(-1, 1, shape),
    "positive": lambda rng, shape: rng.uniform(3, 4, shape),
    "negative": lambda rng, shape: -rng.exponential(1e-3, shape),
    "sparse": lambda rng, shape: rng.standard_normal(shape) * (rng.random(shape) < 0.05),
    "ternary": lambda rng, shape: rng.integers(-1, 2, shape),
    "constant": lambda rng, shape: np.full(shape, -0.3),
}
SETTINGS = list(itertools.product(BITS, BLOCKS, [True, False]))


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_error_is_no_worse_than_onnx_runtimes(distribution, rng):
    matrix = DISTRIBUTIONS[distribution](rng, (48, 600)).astype(np.float32)
    rounding = 2.0**-22 * np.linalg.norm(matrix)
    for setting in SETTINGS:
        ours = np.linalg.norm(lowgemm.quantize(matrix, *setting).dequantize() - matrix)
        theirs = np.linalg.norm(nbits_values(ort.quantize(matrix, *setting)) - matrix)
        assert ours <= theirs + rounding, setting


@pytest.mark.parametrize(("bits", "block", "symmetric"), SETTINGS)
def test_exported_tensors_run_in_onnx_runtime_and_come_back(bits, block, symmetric, rng):
    weights = lowgemm.quantize(rng.standard_normal((21, 300)), bits, block, symmetric)
    tensors = weights.to_nbits()
    assert (tensors[2] is None) == symmetric
    theirs = ort.dequantize(ort.NBits(*tensors, 300, bits, block))
    np.testing.assert_allclose(theirs, weights.dequantize(), rtol=0, atol=1e-6)

    again = lowgemm.from_nbits(*tensors, k=300, bits=bits, block_size=block)
    x = rng.standard_normal((5, 300))
    assert same_bits(lowgemm.matmul(x, again), lowgemm.matmul(x, weights))


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_half_precision_quantizes_as_its_float32_values_do(dtype, rng):
    matrix = rng.standard_normal((9, 70)).astype(dtype)
    expected = lowgemm.quantize(matrix.astype(np.float32)).dequantize()
    assert_array_equal(lowgemm.quantize(matrix).dequantize(), expected)


@pytest.mark.parametrize("size", [0, 1e-45, 1e-38, 1e-20, 1e20, 3e38])
@pytest.mark.parametrize("symmetric", [True, False])
def test_tiny_and_huge_weights_stay_finite_and_near(size, symmetric, rng):
    matrix = (rng.uniform(-1, 1, (16, 64)) * size).astype(np.float32)
    for bits in BITS:
        values = lowgemm.quantize(matrix, bits, symmetric=symmetric).dequantize()
        error = np.abs(values.astype(np.float64) - matrix).max()
        assert error <= (size * 4 / 2**bits if size > 1e-30 else np.abs(matrix).max())


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", DTYPES)
def test_non_finite_weights_are_refused(bad, dtype):
    matrix = np.ones((20, 70), dtype)
    matrix[19, 69] = bad
    with pytest.raises(ValueError, match="finite"):
        lowgemm.quantize(matrix)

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


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_importance_lowers_the_error_that_it_weighs(distribution, rng):
    matrix = DISTRIBUTIONS[distribution](rng, (48, 600)).astype(np.float32)
    importance = np.exp(2 * rng.standard_normal(600))
    size = np.linalg.norm(matrix * np.sqrt(importance))
    for setting in SETTINGS:
        plain, ours = (
            np.linalg.norm((weights.dequantize() - matrix) * np.sqrt(importance))
            for each in (None, importance)
            for weights in [lowgemm.quantize(matrix, *setting, importance=each)]
        )
        gain = 0.97 if distribution == "gaussian" and setting[1] <= 32 else 1
        assert ours <= gain * plain + 2.0**-12 * size, setting  # a zero point is rounded to fp16


@pytest.mark.parametrize("size", [0, 1e-45, 1e-20, 3e38])
@pytest.mark.parametrize("importance", [[0, 0], [0, 1], [1e-45, 3e38], [-0.0, 1e-45]])
def test_extreme_importances_and_weights_stay_finite(size, importance, rng):
    matrix = (rng.uniform(-1, 1, (16, 70)) * size).astype(np.float32)
    for bits, symmetric in itertools.product(BITS, [True, False]):
        weights = lowgemm.quantize(
            matrix, bits, 32, symmetric, importance=np.resize(importance, 70)
        )
        assert np.abs(weights.dequantize().astype(np.float64) - matrix).max() <= 2 * size + 1e-44


def test_float_zero_points_multiply_export_and_come_back(rng):
    importance, x = rng.random(600)[::2], rng.standard_normal((5, 300))
    weights = lowgemm.quantize(rng.standard_normal((21, 300)), 4, 32, False, importance=importance)
    b, scales, zeros = weights.to_nbits()
    assert zeros.dtype == np.float16 and (zeros % 1).any()
    theirs = ort.dequantize(ort.NBits(b, scales, zeros.astype(np.float32), 300, 4, 32))
    np.testing.assert_allclose(theirs, weights.dequantize(), rtol=0, atol=1e-6)
    again = lowgemm.from_nbits(b, scales, zeros, k=300)
    assert same_bits(lowgemm.matmul(x, again), lowgemm.matmul(x, weights))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1e-30])
def test_bad_importances_are_refused(bad):
    with pytest.raises(ValueError, match=r"importance\[69\]: expected a finite number, 0 or more"):
        lowgemm.quantize(np.ones((40, 70)), importance=[1] * 69 + [bad])
    with pytest.raises(ValueError, match=r"importance: expected shape \(70,\), got \(40,\)"):
        lowgemm.quantize(np.ones((40, 70)), importance=np.ones(40))

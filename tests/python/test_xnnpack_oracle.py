"""from_xnnpack and the int8_row mode, against XNNPACK's own qd8 operators."""

import ml_dtypes
import numpy as np
import pytest

import lowgemm
from kit.peers import xnnpack

N, K = 37, 768
OPERATORS = {
    "qb4w-32": (4, 32),
    "qb4w-96": (4, 96),
    "qb4w-256": (4, 256),
    "qb4w-384": (4, 384),
    "qc4w": (4, None),
    "qc8w": (8, None),
}
ROWS = {
    "gaussian": lambda x: x,
    "positive": lambda x: np.abs(x) + 1,
    "negative": lambda x: -np.abs(x) - 1,
    "skewed": lambda x: x + 2,
    "constant": lambda x: np.full_like(x, -3),
}


def make_filter(operator, code=None):
    """The scales have 8 significant bits, so fp16 and bf16 both hold them."""
    rng, (bits, block_size) = np.random.default_rng(0), OPERATORS[operator]
    codes = rng.integers(0, 256, (N, K * bits // 8), np.uint8)
    if code is not None:
        codes[:] = code
    shape, dtype = ((N, K // block_size), np.float16) if block_size else (N, np.float32)
    scales = (rng.integers(128, 256, shape) / 4096).astype(dtype)
    return xnnpack.Filter(codes, scales, bits, block_size)


def pack(weights, codes=None, scales=None, zero_point=0):
    return lowgemm.from_xnnpack(
        weights.codes if codes is None else codes,
        weights.scales if scales is None else scales,
        k=K,
        block_size=weights.block_size,
        zero_point=zero_point,
    )


def assert_agrees(x, weights, packed):
    """Both must round x alike: two different roundings would be about 1e-2 apart."""
    expected = xnnpack.matmul(x, weights)
    actual = lowgemm.matmul(x, packed, compute="int8_row")
    apart = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert np.median(apart) < 1e-5
    assert apart.max() < 3e-3  # an activation within rounding of a tie may go either way


def gaussian(m):
    return np.random.default_rng(m).standard_normal((m, K), np.float32)


@pytest.mark.parametrize("operator", OPERATORS)
def test_weights_are_those_that_xnnpack_multiplies_by(operator):
    weights = make_filter(operator)
    seen = xnnpack.matmul(255 * np.eye(K, dtype=np.float32), weights).T / 255
    np.testing.assert_allclose(pack(weights).dequantize(), seen, rtol=1e-6, atol=1e-4)
    np.testing.assert_array_equal(pack(weights).dequantize(), xnnpack.dequantize(weights))


@pytest.mark.parametrize("m", [1, 33])
@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("operator", OPERATORS)
def test_product_matches(operator, rows, m):
    weights = make_filter(operator)
    assert_agrees(ROWS[rows](gaussian(m)), weights, pack(weights))


@pytest.mark.parametrize("rows", ["positive", "constant"])
@pytest.mark.parametrize("operator", OPERATORS)
def test_extreme_codes_match(operator, rows):
    for code in (0x77, 0x88) if OPERATORS[operator][0] == 4 else (0x7F, 0x81):
        weights = make_filter(operator, code)
        assert_agrees(ROWS[rows](gaussian(5)), weights, pack(weights))


@pytest.mark.parametrize("operator", ["qb4w-32", "qc4w"])
def test_unsigned_codes_match(operator):
    weights = make_filter(operator)
    assert_agrees(gaussian(5), weights, pack(weights, weights.codes ^ 0x88, zero_point=8))


def test_bf16_scales_match():
    weights = make_filter("qb4w-32")
    scales = weights.scales.astype(ml_dtypes.bfloat16)
    assert_agrees(gaussian(5), weights, pack(weights, scales=scales))

"""`matmul` with float matrices."""

import re
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import lowgemm

BF16 = ml_dtypes.bfloat16
TYPES = [np.float32, np.float16, BF16]


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def exact(x, w):
    return x.astype(np.float64) @ w.astype(np.float64).swapaxes(-1, -2)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("offset", [0, 1000], ids=["random", "one sign"])
@pytest.mark.parametrize("k", [1, 100, 20_000])
def test_it_is_near_float64_with_the_same_bits_in_any_batch(k, offset, dtype):
    x, w = normal(50, k) + offset, (normal(37, k) + offset).astype(dtype)
    y = lowgemm.matmul(x, w, compute="FP32")
    assert np.all(abs(y - exact(x, w)) <= 2e-6 * exact(abs(x), abs(w)))
    for rows, threads in (1, 1), (5, 2), (13, 1):
        part = lowgemm.matmul(x[-rows:], w[3:], compute="fp32", threads=threads)
        np.testing.assert_array_equal(part, y[-rows:, 3:])


def test_only_bf16_weights_round_the_activations():
    x, w = normal(20, 300), normal(37, 300, dtype=BF16)
    rounded = lowgemm.matmul(x.astype(BF16).astype(np.float32), w, compute="fp32")
    np.testing.assert_array_equal(lowgemm.matmul(x, w), rounded)
    np.testing.assert_array_equal(lowgemm.matmul(x, w, compute="bf16"), rounded)
    for other in w.astype(np.float16), w.astype(np.float32):
        np.testing.assert_allclose(lowgemm.matmul(x, other), exact(x, other), atol=1e-4)


@pytest.mark.parametrize(
    ("x_shape", "w_shape"),
    [
        ((9,), (4, 9)),
        ((9,), (3, 4, 9)),
        ((2, 3, 5, 9), (4, 9)),
        ((5, 9), (3, 4, 9)),
        ((2, 3, 5, 9), (3, 4, 9)),
        ((2, 1, 5, 9), (1, 3, 4, 9)),
        ((2, 3, 2, 5, 9), (2, 1, 2, 4, 9)),
        ((3, 0, 9), (3, 4, 9)),
        ((5, 9), (0, 9)),
    ],
)
def test_stacks_broadcast_as_in_numpy(x_shape, w_shape):
    x, w, bias = normal(*x_shape), normal(*w_shape, dtype=np.float16), normal(w_shape[-2])
    y, expected = lowgemm.matmul(x, w, bias), exact(x, w) + bias
    assert y.shape == expected.shape
    np.testing.assert_allclose(y, expected, atol=1e-5)


@pytest.mark.parametrize(
    "view",
    [
        lambda w: w[::2, 3:-4],
        lambda w: w[::-1, ::2],
        lambda w: w.T,
        lambda w: w.astype(">f2"),
        lambda w: w.astype(np.float64),
        lambda w: np.broadcast_to(w[0], w.shape),
    ],
)
def test_any_layout_gives_the_bits_of_a_dense_one(view):
    w = view(normal(40, 70, dtype=np.float16))
    x = normal(15, w.shape[1])
    dense = np.ascontiguousarray(w, np.float32)
    np.testing.assert_array_equal(lowgemm.matmul(x, w), lowgemm.matmul(x, dense))


def test_strided_rows_are_not_copied():
    w, x = normal(2000, 1000, dtype=np.float16)[:, :900], normal(900)
    tracemalloc.start()
    lowgemm.matmul(x, w)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < w.nbytes / 20


@pytest.mark.parametrize("dtype", TYPES)
def test_the_bias_and_the_clamp_come_before_rounding_to_the_type_of_x(dtype):
    x, w, bias = normal(6, 50, dtype=dtype), normal(20, 50), normal(20)
    out, plain = np.zeros((20, 6), dtype).T, lowgemm.matmul(x.astype(np.float32), w) + bias
    assert lowgemm.matmul(x, w, bias, clamp=(None, 3), out=out) is out
    np.testing.assert_array_equal(out, np.minimum(plain, 3).astype(dtype))
    np.testing.assert_array_equal(lowgemm.matmul(x, w, bias), plain.astype(dtype))


@pytest.mark.parametrize("rows", [2, 20])
@pytest.mark.parametrize("dtype", TYPES)
def test_nan_and_infinity_stay_in_their_rows_and_columns(dtype, rows):
    x, w = normal(rows, 45), normal(19, 45, dtype=dtype)
    x[1, 44], w[18, 44], w[3, 0] = np.nan, np.inf, np.nan
    expected = np.zeros((rows, 19), bool)
    expected[1] = expected[:, [3, 18]] = True
    np.testing.assert_array_equal(~np.isfinite(lowgemm.matmul(x, w)), expected)


W = normal(8, 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compute": "int8"}, "compute for float32 weights: expected one of fp32, got 'int8'"),
        ({"compute": "bf16"}, "expected one of fp32, got 'bf16'"),
        ({"w": W[0]}, "w: expected shape (..., N, K)"),
        ({"w": W[:, :7]}, "x: expected shape (..., 7)"),
        ({"x": normal(2, 8, 8), "w": normal(3, 8, 8)}, "leading axes that match"),
        ({"out": W}, "out: overlaps w"),
        ({"clamp": (1, 0)}, "clamp: expected min <= max"),
        ({"bias": W}, "bias: expected shape (8,)"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        lowgemm.matmul(**{"x": normal(8, 8), "w": W} | options)

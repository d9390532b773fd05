"""Input as users have it gives the clean result, and bad input an error that names it."""

import copy
import gc
import mmap
import re

import gguf
import numpy as np
import pytest

import lowgemm
from layouts import LAYOUTS
from samples import DTYPES, MODES, same_bits

N, K = 20, 96
_rng = np.random.default_rng(1)
MATRIX = _rng.standard_normal((N, K), np.float32)
X = _rng.standard_normal((2, 3, K), np.float32)
BIAS = _rng.standard_normal(N, np.float32)
G_IDX = _rng.permutation(np.arange(K, dtype=np.int32) // 32)
W = lowgemm.quantize(MATRIX, symmetric=False)
B, SCALES, ZEROS = W.to_nbits()
FLOAT_ZEROS = _rng.uniform(0, 15, SCALES.shape).astype(np.float32)
NIBBLES = B.reshape(N, -1)
Q4_0 = gguf.quantize(MATRIX, gguf.GGMLQuantizationType.Q4_0)


def widened(array):
    return array.astype(np.float64) if array.dtype.kind == "f" else array


FORMS = LAYOUTS | {
    "float64": widened,
    "big-endian float64": lambda array: LAYOUTS["big-endian"](widened(array)),
    "list": np.ndarray.tolist,
    "memoryview": memoryview,
}
# Each takes a function to pass its arrays through.
PACKERS = {
    "nbits": lambda f: lowgemm.from_nbits(f(B), f(SCALES), f(FLOAT_ZEROS), f(G_IDX), k=K),
    "ggml": lambda f: lowgemm.from_ggml(f(Q4_0), "Q4_0", n=N, k=K),
    "xnnpack": lambda f: lowgemm.from_xnnpack(f(NIBBLES), f(SCALES), k=K, block_size=32),
    "quantize": lambda f: lowgemm.quantize(f(MATRIX)),
}


def same_weights(a, b):
    return same_bits(a.dequantize(), b.dequantize())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("packer", PACKERS)
def test_weights_from_any_form_of_array(packer, form):
    assert same_weights(PACKERS[packer](FORMS[form]), PACKERS[packer](np.copy))


@pytest.mark.parametrize("packer", ["nbits", "ggml", "xnnpack"])
def test_weights_from_flat_arrays(packer):
    assert same_weights(PACKERS[packer](np.ravel), PACKERS[packer](np.copy))


@pytest.mark.parametrize("form", [*LAYOUTS.values(), np.ravel, np.ndarray.tobytes])
def test_packed_zero_points_in_any_form(form):
    assert same_weights(lowgemm.from_nbits(NIBBLES, SCALES, form(ZEROS), k=K), W)


def test_raw_bytes_and_names_in_another_case():
    expected = PACKERS["ggml"](np.copy)
    with mmap.mmap(-1, Q4_0.nbytes) as mapped:
        mapped.write(Q4_0.tobytes())
        for data in (Q4_0.tobytes(), bytearray(Q4_0), Q4_0.view(np.int8), mapped):
            weights = lowgemm.from_ggml(data, "q4_0", n=np.int64(N), k=np.uint32(K))
            assert same_weights(weights, expected)
    assert same_bits(lowgemm.matmul(X, W, compute="FP32"), lowgemm.matmul(X, W, compute="fp32"))


def test_xnnpack_width_follows_from_the_size():
    codes = [[-128, 127, 0, -1], [1, 2, 3, 4]]
    for data in (codes, np.int8(codes), np.int8(codes).tobytes()):
        weights = lowgemm.from_xnnpack(data, [1, 2], k=4, zero_point=0)
        assert weights.dequantize().tolist() == [[-128, 127, 0, -1], [2, 4, 6, 8]]
    assert lowgemm.from_xnnpack([[0xF0, 0x09]], [1], k=3).dequantize().tolist() == [[-8, 7, 1]]


@pytest.mark.parametrize("form", FORMS)
def test_activations_and_bias_in_any_form(form):
    y = lowgemm.matmul(FORMS[form](X), W, FORMS[form](BIAS))
    assert same_bits(y, lowgemm.matmul(X, W, BIAS))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "read-only"])
def test_out_in_any_layout(layout, dtype):
    x, bias = X.astype(dtype), BIAS.astype(dtype)
    out = LAYOUTS[layout](np.full((2, 3, N), np.nan, dtype))
    assert lowgemm.matmul(LAYOUTS[layout](x), W, bias, out=out) is out
    assert same_bits(out.astype(dtype), lowgemm.matmul(x, W, bias.astype(np.float32)))


def test_integers_and_broadcast_rows():
    expected = lowgemm.matmul(np.arange(K, dtype=np.float32), W)
    assert expected.shape == (N,)
    assert same_bits(lowgemm.matmul(list(range(K)), W), expected)
    rows = np.broadcast_to(np.arange(K, dtype=np.uint8), (3, K))
    assert same_bits(lowgemm.matmul(rows, W), np.stack([expected] * 3))


@pytest.mark.parametrize("shape", [(0,), (2, 0), (0, 3)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_no_rows_give_no_rows(shape, dtype):
    y = lowgemm.matmul(np.empty((*shape, K), dtype), W, BIAS)
    assert (y.shape, y.dtype) == ((*shape, N), dtype)


def test_one_sided_clamps():
    plain = lowgemm.matmul(X, W)
    assert same_bits(lowgemm.matmul(X, W, clamp=(0, None)), np.maximum(plain, 0))
    assert same_bits(lowgemm.matmul(X, W, clamp=[-np.inf, 1]), np.minimum(plain, 1))


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"x": X[..., :-1]}, ValueError, "x: expected shape (..., 96)"),
        ({"x": 1.0}, ValueError, "x: expected shape"),
        ({"x": []}, ValueError, "x: expected shape"),
        ({"x": [[1.0] * K, [1.0]]}, ValueError, "x: "),
        ({"x": None}, TypeError, "x: expected real numbers, got NoneType"),
        ({"x": X.astype(complex)}, TypeError, "x: expected real numbers, got complex128"),
        ({"x": X.astype(str)}, TypeError, "x: expected real numbers"),
        ({"x": bytes(K)}, TypeError, "x: expected real numbers, got bytes"),
        ({"x": np.ma.masked_less(X, 0)}, TypeError, "x: a masked array"),
        ({"w": MATRIX.astype(np.uint8)}, TypeError, "w: expected lowgemm.Weights or an array"),
        ({"bias": BIAS[1:]}, ValueError, "bias: expected shape (20,), got (19,)"),
        ({"bias": BIAS[:, None]}, ValueError, "bias: expected shape (20,)"),
        ({"bias": 1.0}, ValueError, "bias: expected shape (20,)"),
        ({"compute": "int4"}, ValueError, ", ".join(MODES)),
        ({"compute": 8}, TypeError, "compute: expected one of"),
        ({"compute": "lut"}, ValueError, "lut"),
        ({"clamp": (1, 0)}, ValueError, "clamp: expected"),
        ({"clamp": (np.nan, 0)}, ValueError, "clamp: expected"),
        ({"clamp": 6}, TypeError, "clamp: expected (min, max)"),
        ({"clamp": (0, 1, 2)}, TypeError, "clamp: expected (min, max)"),
        ({"clamp": "06"}, TypeError, "clamp: expected (min, max)"),
        ({"threads": 0}, ValueError, "threads: expected at least 1, got 0"),
        ({"threads": -1}, ValueError, "threads: expected at least 1, got -1"),
        ({"threads": 2**64}, ValueError, "threads: expected at most"),
        ({"threads": 1.5}, TypeError, "threads: expected an integer"),
        ({"out": np.zeros((6, N), np.float32)}, ValueError, "out: expected shape (2, 3, 20)"),
        ({"out": np.zeros((2, 3, N))}, TypeError, "out: expected float32"),
        ({"out": np.broadcast_to(BIAS, (2, 3, N))}, ValueError, "out: the array is read-only"),
        ({"out": []}, TypeError, "out: expected a NumPy array"),
    ],
)
def test_a_bad_product_is_refused_and_writes_nothing(options, kind, message):
    out = np.full((2, 3, N), 7, np.float32)
    with pytest.raises(kind, match="(?i)" + re.escape(message)):
        lowgemm.matmul(**{"x": X, "w": W, "out": out} | options)
    assert (out == 7).all()


def test_the_librarys_own_refusals_name_pythons_arguments():
    memory = np.ones(K + N, np.float32)
    x, out = memory[:K], memory[K:]
    for options, message in (
        ({"compute": "lut"}, "compute: lut needs"),
        ({"out": x[:N]}, "out: .* overlaps x$"),
        ({"out": out, "bias": out}, "out: .* overlaps bias$"),
    ):
        with pytest.raises(ValueError, match=f"^{message}"):
            lowgemm.matmul(x, W, **options)
    with pytest.raises(ValueError, match=r"^matrix\[0\]\[1\]: expected a finite"):
        lowgemm.quantize([[1, np.nan]])


def test_out_may_lie_beside_the_input_but_not_over_it():
    memory = np.ones((3, K + N), np.float32)
    x = memory[:, :K]
    for out in (memory[:, K - 1 : -1], memory.ravel()[: 3 * N].reshape(3, N)):
        with pytest.raises(ValueError, match="out: overlaps x"):
            lowgemm.matmul(x, W, out=out)
    with pytest.raises(ValueError, match="overlaps"):
        lowgemm.matmul(memory.ravel()[:K], W, out=memory.ravel()[K - 1 :][:N])
    with pytest.raises(ValueError, match="out: overlaps bias"):
        lowgemm.matmul(x, W, memory[0, K:], out=memory[:, K:])
    assert (memory == 1).all()
    assert same_bits(lowgemm.matmul(x, W, out=memory[:, K:]), lowgemm.matmul(x, W))


GOOD = {
    "quantize": {"matrix": MATRIX},
    "from_nbits": {"b": B, "scales": SCALES, "k": K},
    "from_ggml": {"data": Q4_0, "type": "Q4_0", "n": N, "k": K},
    "from_xnnpack": {"data": NIBBLES, "scales": SCALES, "k": K, "block_size": 32},
}


@pytest.mark.parametrize(
    ("function", "options", "kind", "message"),
    [
        ("quantize", {"matrix": MATRIX[0]}, ValueError, "matrix: expected shape (N, K)"),
        ("quantize", {"matrix": MATRIX[:0]}, ValueError, "got (0, 96)"),
        ("quantize", {"bits": 3}, ValueError, "bits"),
        ("quantize", {"bits": 0}, ValueError, "bits"),
        ("quantize", {"bits": 4.0}, TypeError, "bits"),
        ("quantize", {"block_size": 48}, ValueError, "block_size"),
        ("quantize", {"block_size": 0}, ValueError, "block_size"),
        ("quantize", {"symmetric": "no"}, TypeError, "symmetric"),
        ("from_nbits", {"bits": 8}, ValueError, "b: expected shape (20, 3, 32)"),
        ("from_nbits", {"k": K + 1}, ValueError, "b: expected shape (20, 4, 16)"),
        ("from_nbits", {"b": B.ravel()[:-1]}, ValueError, "b: expected shape"),
        ("from_nbits", {"b": B[:0]}, ValueError, "b: expected shape"),
        ("from_nbits", {"b": B.swapaxes(1, 2)}, ValueError, "b: expected shape"),
        ("from_nbits", {"b": B.view(np.int8)}, TypeError, "b: expected uint8"),
        ("from_nbits", {"b": B.view(np.int32)}, TypeError, "b: expected uint8"),
        ("from_nbits", {"b": [256] * B.size}, ValueError, "b: expected values that fit uint8"),
        ("from_nbits", {"scales": SCALES.T}, ValueError, "scales: expected shape (20, 3)"),
        ("from_nbits", {"zero_points": ZEROS.T}, ValueError, "zero_points: expected shape (20, 2)"),
        ("from_nbits", {"zero_points": np.uint8(FLOAT_ZEROS)}, ValueError, "zero_points"),
        ("from_nbits", {"zero_points": ZEROS.tolist()}, TypeError, "int64 is ambiguous"),
        ("from_nbits", {"g_idx": G_IDX[1:]}, ValueError, "g_idx: expected shape (96,)"),
        ("from_nbits", {"g_idx": G_IDX + 0.5}, TypeError, "g_idx: expected integers"),
        ("from_ggml", {"n": K, "k": N}, ValueError, "n and k swapped?"),
        ("from_ggml", {"n": N + 1}, ValueError, str(Q4_0.nbytes)),
        ("from_ggml", {"n": 2**62, "k": 2**62}, ValueError, str(2**62)),
        ("from_ggml", {"k": -1}, ValueError, "k: expected at least 1"),
        ("from_ggml", {"type": "Q4_K"}, ValueError, "256"),
        ("from_ggml", {"type": "é" * 999}, ValueError, "éé"),
        ("from_ggml", {"type": 2}, TypeError, "type: expected a name"),
        ("from_ggml", {"data": MATRIX}, TypeError, "data: expected uint8"),
        ("from_xnnpack", {"block_size": None}, ValueError, "scales: expected shape (20, 1)"),
        ("from_xnnpack", {"block_size": 64}, ValueError, "block_size: expected a divisor"),
        ("from_xnnpack", {"block_size": 48, "scales": SCALES[:, :2]}, ValueError, "block_size"),
        ("from_xnnpack", {"zero_point": 7}, ValueError, "zero_point"),
        ("from_xnnpack", {"data": np.zeros((N, K), np.uint8)}, ValueError, "zero_point"),
        ("from_xnnpack", {"data": NIBBLES[:, 1:]}, ValueError, "data: expected shape (20, 48)"),
    ],
)
def test_bad_weights_are_refused(function, options, kind, message):
    with pytest.raises(kind, match=re.escape(message)):
        getattr(lowgemm, function)(**GOOD[function] | options)


@pytest.mark.parametrize("packer", PACKERS)
def test_weights_outlive_their_arrays(packer):
    arrays = []
    weights = PACKERS[packer](lambda array: arrays.append(array.copy()) or arrays[-1])
    while arrays:
        arrays.pop().fill(0)
    gc.collect()
    assert same_weights(weights, PACKERS[packer](np.copy))


def test_weights_are_immutable_values():
    assert copy.copy(W) is W and copy.deepcopy([W])[0] is W
    assert "(20, 96), 4 bits" in repr(W)
    with pytest.raises(AttributeError):
        W.shape = (1, 1)
    with pytest.raises(TypeError, match="quantize"):
        lowgemm.Weights(MATRIX)

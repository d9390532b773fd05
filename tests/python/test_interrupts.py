"""Signals during long calls. A test judges by how much was written, never by the clock.

A call looks for signals ten times a second, so each is work for many times that on the fastest CPU.
"""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import lowgemm
from samples import same_bits

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")


@contextmanager
def alarms(handler):
    before = signal.signal(signal.SIGALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def interrupt():
    signal.setitimer(signal.ITIMER_REAL, 0)
    raise KeyboardInterrupt


def ones(n, k):
    codes = np.full(n * k // 4, 0xFF, np.uint8)
    return lowgemm.from_nbits(codes, np.ones(n * k // 256, np.float16), k=k, bits=2, block_size=256)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("m", "n", "k"), [(8192, 4096, 4096), (128, 65536, 16384)])
def test_ctrl_c_ends_a_product_before_its_end(m, n, k, threads):
    w, x, out = ones(n, k), np.ones((m, k), np.float16), np.zeros((m, n), np.float16)

    def once_begun():
        if out[0, 0]:
            interrupt()

    with pytest.raises(KeyboardInterrupt), alarms(once_begun):
        lowgemm.matmul(x, w, compute="fp32", threads=threads, out=out)
    assert out[-1, -1] == 0 and ((out == 0) | (out == k)).all()
    assert (lowgemm.matmul(x[:2], w, compute="fp32", threads=threads) == k).all()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_handler_that_returns_changes_no_bit_and_may_multiply(threads, rng):
    w = lowgemm.quantize(rng.standard_normal((4000, 2048), np.float32))
    x, inner = rng.standard_normal((2500, 2048), np.float32), []

    def multiply(rows):
        return lowgemm.matmul(rows, w, compute="fp32", threads=threads)

    with ThreadPoolExecutor(1) as pool:  # where no handler runs, and the product is not cut up
        expected = pool.submit(multiply, x).result()
    with alarms(lambda: inner.append(multiply(x[:1]))):
        y = multiply(x)
    assert same_bits(y, expected)
    assert all(same_bits(row, expected[:1]) for row in inner)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_routing_before_its_end(threads):
    up, x = lowgemm.Experts(ones(2 * 16384, 4096), 2), np.ones((4096, 4096), np.float16)
    ids, out = np.arange(4096)[:, None] % 2, np.zeros((4096, 1, 16384), np.float16)

    def once_begun():
        if out[0, 0, 0]:
            interrupt()

    with pytest.raises(KeyboardInterrupt), alarms(once_begun):
        lowgemm.route(x, ids, up, compute="fp32", threads=threads, out=out)
    assert out[-1, 0, -1] == 0 and set(np.unique(out[:2])) <= {0, 4096}


def zeros(*shape, dtype=np.uint8):
    return np.zeros(shape, dtype)  # which take no memory


@pytest.mark.parametrize(
    "pack",
    [
        lambda: lowgemm.quantize(zeros(65536, 8192, dtype=np.float16)),
        lambda: lowgemm.from_ggml(zeros(1 << 19, 64 * 54), "TQ1_0", 1 << 19, 64 * 256),
        lambda: lowgemm.from_nbits(zeros(1 << 31), zeros(1 << 27, dtype=np.float16), k=8192),
        lambda: lowgemm.from_xnnpack(zeros(1 << 31), zeros(1 << 19, dtype=np.float32), k=8192),
    ],
    ids=["quantize", "from_ggml", "from_nbits", "from_xnnpack"],
)
def test_ctrl_c_ends_packing_before_the_last_row(pack):
    """Handlers run twice within one line only if the call pauses for them."""
    lines = []

    def at_the_second_in_one_line():
        frame = sys._getframe(2)
        lines.append((frame.f_code.co_filename, frame.f_lineno))
        if lines[-1] in lines[:-1] and lines[-1][0].endswith("_pack.py"):
            interrupt()

    with pytest.raises(KeyboardInterrupt), alarms(at_the_second_in_one_line):
        pack()


def test_ctrl_c_ends_dequantizing_before_the_last_row():
    w, values = ones(16384, 8192), np.zeros((16384, 8192), np.float32)
    with pytest.raises(KeyboardInterrupt), alarms(interrupt):
        lowgemm._core.dequantize(w._handle, values)
    assert values[-1, -1] == 0


def test_a_matrix_that_is_quantized_in_parts_keeps_its_values(rng):
    matrix = rng.standard_normal((4201, 4001), np.float32)
    whole = lowgemm.quantize(matrix, symmetric=False)
    slices = [lowgemm.quantize(rows, symmetric=False) for rows in np.array_split(matrix, 5)]
    assert same_bits(whole.dequantize(), np.vstack([w.dequantize() for w in slices]))
    products = [lowgemm.matmul(matrix[:3], w, compute="int8_row") for w in [whole, *slices]]
    assert same_bits(products[0], np.hstack(products[1:]))


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_attention_before_its_end(threads):
    q, k = np.ones((1, 8, 8192, 128), np.float32), np.ones((1, 1, 16384, 128), np.float32)
    out = np.zeros_like(q)
    with pytest.raises(KeyboardInterrupt), alarms(interrupt):
        lowgemm._core.attention(q, 0, k, 0, k, 0, out, None, 0, None, False, 0, 0, 0, threads)
    assert set(np.unique(out[..., 0])) == {0, 1}

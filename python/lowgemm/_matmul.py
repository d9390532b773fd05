"""The product. Its usual path is kept short: a tiny product takes a few microseconds in all."""

import math
from typing import SupportsFloat

import numpy as np
import numpy.typing as npt

from . import _core
from ._arguments import (
    Array,
    brief,
    check_apart,
    check_out,
    count,
    floats,
    is_ready,
    named,
    renamed,
    type_code,
)
from ._weights import Weights

# The values of lowgemm_compute.
_MODES = {"int8": 0, "int8_row": 1, "lut": 2, "int16": 3, "fp32": 4}
_ARGUMENTS = {
    "x.compute": "compute",
    "y.min, y.max": "clamp",
    "y.data": "out",
    "y.bias": "bias",
    "the input x.data": "x",
}


def isa() -> str:
    """The kernel tier in use, such as "avx2". The variable LOWGEMM_ISA can lower it."""
    return _core.isa()


def matmul(
    x: npt.ArrayLike,
    w: Weights,
    bias: npt.ArrayLike | None = None,
    compute: str = "int8",
    clamp: tuple[float | None, float | None] | None = None,
    threads: int | None = None,
    out: Array | None = None,
) -> Array:
    """`clamp(x @ w.T + bias)`: [..., K] to [..., N], in the type of `x`.

    Args:
        x: float32, float16 or bfloat16. Other real numbers are taken as float32.
        bias: [N].
        compute: what happens to the activations: "int8", "int8_row", "lut", "int16" or "fp32".
        clamp: (min, max), applied to finite results. None leaves a side open.
        threads: at most so many, and no more than the CPUs that this process may use. By default
            LOWGEMM_THREADS, or else OMP_NUM_THREADS, or else the physical cores.
        out: receives the result, and must have its shape and type. Ctrl-C can leave it partly
            written.
    """
    if type(w) is not Weights:
        raise TypeError(f"w: expected lowgemm.Weights, got {type(w).__name__}")
    n, k = w._shape
    rows = floats("x", x)
    shape, dtype = rows.shape, rows.dtype
    if not shape or shape[-1] != k:
        raise ValueError(f"x: expected shape (..., {k}) for weights {w._shape}, got {shape}")
    shape = (shape[0], n) if len(shape) == 2 else (*shape[:-1], n)
    added = None if bias is None else _bias(bias, n)
    if out is None:
        y = np.empty(shape, dtype)
    else:
        check_out(out, shape, dtype)
        y = out if is_ready(out) else np.empty(shape, dtype)
        if y is not out or rows is not x or added is not bias or w._scale != 1:
            check_apart(out, x=x, bias=bias)  # the library sees only the copies

    mode = mode_code(compute)
    most = 0 if threads is None else count("threads", threads)
    arguments = (w._handle, rows, y, rows.size // k, type_code(dtype), added, mode, most)
    try:
        if w._scale != 1:
            y[...] = _scaled_product(rows, w, added, mode, most, clamp)
        elif clamp is None:
            _core.matmul(*arguments)
        else:
            _core.matmul(*arguments, True, *_clamp(clamp))
    except ValueError as error:
        raise renamed(error, _ARGUMENTS) from None
    if out is None or out is y:
        return y
    out[...] = y
    return out


def _scaled_product(
    x: Array,
    w: Weights,
    bias: Array | None,
    mode: int,
    threads: int,
    clamp: tuple[float | None, float | None] | None,
) -> Array:
    """The whole matrix's scale comes before the bias, the clamp and the rounding to x's type."""
    low, high = (-math.inf, math.inf) if clamp is None else _clamp(clamp)
    if not low <= high:
        raise ValueError(f"clamp: expected min <= max and no NaN, got {low:g} and {high:g}")
    n, k = w._shape
    rows, y = x.astype(np.float32, copy=False), np.empty((*x.shape[:-1], n), np.float32)
    _core.matmul(w._handle, rows, y, rows.size // k, type_code(y.dtype), None, mode, threads)
    with np.errstate(all="ignore"):
        y *= w._scale
        if bias is not None:
            y += bias.reshape(n)
        if clamp is not None:
            np.clip(y, np.float32(low), np.float32(high), out=y, where=np.isfinite(y))
        return y.astype(x.dtype, copy=False)


def mode_code(compute: str) -> int:
    return _MODES[compute] if compute == "int8" else named("compute", compute, _MODES)


def _bias(bias: npt.ArrayLike, n: int) -> Array:
    values = floats("bias", bias)
    if values.shape != (n,) and values.shape != (1,) * (values.ndim - 1) + (n,):
        raise ValueError(f"bias: expected shape ({n},), got {values.shape}")
    return values if values.itemsize == 4 else values.astype(np.float32)


def _clamp(clamp: tuple[float | None, float | None]) -> tuple[float, float]:
    try:
        low, high = clamp
        return _bound(low, -math.inf), _bound(high, math.inf)
    except (TypeError, ValueError):
        raise TypeError(
            f"clamp: expected (min, max), numbers or None, got {brief(clamp)}"
        ) from None


def _bound(value: SupportsFloat | None, default: float) -> float:
    if isinstance(value, str):
        raise TypeError
    return default if value is None else float(value)

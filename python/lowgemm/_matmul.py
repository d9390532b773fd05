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
from ._float_matmul import float_matrices, float_mode, multiply_floats, result_shape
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
    w: Weights | npt.ArrayLike,
    bias: npt.ArrayLike | None = None,
    compute: str | None = None,
    clamp: tuple[float | None, float | None] | None = None,
    threads: int | None = None,
    out: Array | None = None,
) -> Array:
    """`clamp(x @ w.T + bias)`: [..., K] to [..., N], in the type of `x`.

    Args:
        x: float32, float16 or bfloat16. Other real numbers are taken as float32.
        w: `Weights`, or floats [N, K] of those types, which are read in place. A stack [..., N, K]
            broadcasts against x [..., M, K], as in `x @ w.mT`.
        bias: [N].
        compute: what happens to the activations. For `Weights`: "int8" (the default), "int8_row",
            "lut", "int16" or "fp32". For floats: "fp32", or beside bfloat16 by default "bf16".
        clamp: (min, max), applied to finite results. None leaves a side open.
        threads: at most so many, and no more than the CPUs that this process may use. By default
            LOWGEMM_THREADS, or else OMP_NUM_THREADS, or else the physical cores.
        out: receives the result, and must have its shape and type. Ctrl-C can leave it partly
            written.
    """
    if type(w) is not Weights:
        return _float_matmul(x, w, bias, compute, clamp, threads, out)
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

    mode = 0 if compute is None else mode_code(compute)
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


def _float_matmul(
    x: npt.ArrayLike,
    w: npt.ArrayLike,
    bias: npt.ArrayLike | None,
    compute: str | None,
    clamp: tuple[float | None, float | None] | None,
    threads: int | None,
    out: Array | None,
) -> Array:
    matrices, rows = float_matrices(w), floats("x", x)
    shape, mode = result_shape(rows, matrices), float_mode(compute, matrices)
    added = None if bias is None else _bias(bias, shape[-1])
    most = 0 if threads is None else count("threads", threads)
    bounds = None if clamp is None else _ordered(clamp)
    if out is not None:
        check_out(out, shape, rows.dtype)
        check_apart(out, x=x, w=w, bias=bias)
    # The library takes a strided matrix to fill all the memory between its rows.
    in_place = out is not None and is_ready(out) and not np.may_share_memory(out, matrices)
    dtype = np.float32 if bounds else rows.dtype
    y = out if out is not None and in_place and not bounds else np.empty(shape, dtype)
    multiply_floats(rows, matrices, y, added, mode, most)
    if bounds:
        y = _clamped(y, bounds, rows)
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
    bounds = None if clamp is None else _ordered(clamp)
    n, k = w._shape
    rows, y = x.astype(np.float32, copy=False), np.empty((*x.shape[:-1], n), np.float32)
    _core.matmul(w._handle, rows, y, rows.size // k, type_code(y.dtype), None, mode, threads)
    with np.errstate(all="ignore"):
        y *= w._scale
        if bias is not None:
            y += bias.reshape(n)
    return _clamped(y, bounds, x)


def _clamped(y: Array, bounds: tuple[float, float] | None, x: Array) -> Array:
    """From float32 to the type of x."""
    with np.errstate(all="ignore"):
        if bounds:
            np.clip(y, np.float32(bounds[0]), np.float32(bounds[1]), out=y, where=np.isfinite(y))
        return y.astype(x.dtype, copy=False)


def _ordered(clamp: tuple[float | None, float | None]) -> tuple[float, float]:
    low, high = _clamp(clamp)
    if not low <= high:
        raise ValueError(f"clamp: expected min <= max and no NaN, got {low:g} and {high:g}")
    return low, high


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

"""The product with float matrices, which are read in place wherever their rows are contiguous."""

import numpy as np
import numpy.typing as npt

from . import _core
from ._arguments import FLOAT_TYPES, Array, as_array, named, steppable, type_code
from ._views import batches, once, strided_floats

_DEFAULT, _FP32 = 0, 4  # in lowgemm_compute


def float_matrices(w: npt.ArrayLike) -> Array:
    """Integers are refused: they are more likely a format's codes than weights."""
    array = as_array("w", w)
    if array.dtype.kind != "f" and array.dtype.type.__name__ not in FLOAT_TYPES:
        got = array.dtype if array is w else type(w).__name__
        raise TypeError(f"w: expected lowgemm.Weights or an array of floats, got {got}")
    if array.ndim < 2 or not array.shape[-1]:
        raise ValueError(f"w: expected shape (..., N, K) with K at least 1, got {array.shape}")
    return strided_floats("w", array)


def float_mode(compute: str | None, w: Array) -> int:
    modes = {"fp32": _FP32} | ({"bf16": _DEFAULT} if w.dtype.type.__name__ == "bfloat16" else {})
    return _DEFAULT if compute is None else named(f"compute for {w.dtype} weights", compute, modes)


def result_shape(x: Array, w: Array) -> tuple[int, ...]:
    """That of x @ w.mT."""
    n, k = w.shape[-2:]
    if x.shape[-1:] != (k,):
        raise ValueError(f"x: expected shape (..., {k}) for weights {w.shape}, got {x.shape}")
    if w.ndim == 2:
        return (*x.shape[:-1], n)
    try:
        return (*np.broadcast_shapes(x.shape[:-2], w.shape[:-2]), *x.shape[-2:-1], n)
    except ValueError:
        raise ValueError(
            f"expected leading axes that match or are 1, got x {x.shape}, w {w.shape}"
        ) from None


def multiply_floats(
    x: Array, w: Array, y: Array, bias: Array | None, mode: int, threads: int
) -> None:
    """`x` and `y` are dense."""
    if not y.size:
        return
    n, k = w.shape[-2:]
    if w.ndim == 2:
        x, w, y = x.reshape(1, -1, k), w[None], y.reshape(1, -1, n)
    else:
        y = y.reshape(*y.shape[:-1], 1, n) if x.ndim == 1 else y
        x = np.broadcast_to(x, (*y.shape[:-1], k))
    types = type_code(x.dtype), type_code(w.dtype), type_code(y.dtype)
    for y4, x4, w4 in batches(y, [steppable(x), steppable(once(w, w.ndim - 2))]):
        _core.batch_matmul(x4, w4, y4, *types, bias, mode, threads)

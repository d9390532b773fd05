"""Attention. Arrays are read in place wherever their rows are contiguous."""

import numbers

import numpy as np
import numpy.typing as npt

from . import _core
from ._arguments import (
    Array,
    as_array,
    brief,
    count,
    floats,
    named,
    number,
    steppable,
    type_code,
)
from ._cache_types import is_raw, read_cache
from ._views import batches, once, strided_floats

# The values of lowgemm_compute.
_MODES = {"fp32": 4, "int16": 3}


def attention(
    q: npt.ArrayLike,
    k: npt.ArrayLike,
    v: npt.ArrayLike,
    mask: npt.ArrayLike | None = None,
    causal: bool = False,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: npt.ArrayLike | None = None,
    threads: int | None = None,
    *,
    compute: str | None = None,
    k_type: str | None = None,
    v_type: str | None = None,
) -> Array:
    """`softmax(scale * q @ k.T + mask) @ v`: [..., heads, queries, dv], in the type of `q`.

    A query that sees no key gives zeros, and a key that it does not see may hold anything.

    Args:
        q: [..., heads, queries, d] of float32, float16 or bfloat16. Other real numbers are taken as
            float32.
        k: [..., kv_heads, keys, d]. Consecutive heads share a kv head. Besides floats, it may be
            float8_e4m3fn, or uint8 rows of GGUF blocks.
        v: [..., kv_heads, keys, dv], likewise.
        mask: floats [queries, keys], added to the scores; -inf hides a key. It may also have
            leading axes for the batches and the heads.
        causal: hides later keys. The last query is aligned with the last key.
        scale: 1 / sqrt(d) by default.
        softcap: turns each scaled score s into `softcap * tanh(s / softcap)`, before the mask.
        sinks: [heads], the score of one more key, whose value is 0.
        threads: as for `matmul`.
        compute: "fp32" (the default), or "int16", which is about as exact as fp16 inputs.
        k_type: of uint8 rows. Their length tells "Q8_0", "Q4_0", "Q4_1", "Q5_0" and "Q5_1" apart.
            "IQ4_NL", which is as long as Q4_0, and "F8_E4M3" must be named.
        v_type: likewise.
    """
    queries = _tensor("q", q)
    heads, rows, d = queries.shape[-3:]
    keys, k_code, k_size = read_cache("k", _tensor("k", k, raw=True), k_type, d, None)
    values, v_code, dv = read_cache("v", _tensor("v", v, raw=True), v_type, d, k_code)
    if k_size != d:
        raise ValueError(f"k: expected q's head size of {d}, got {k_size}")
    if values.shape[-3:-1] != keys.shape[-3:-1]:
        expected = "(..., {}, {}, dv)".format(*keys.shape[-3:-1])
        raise ValueError(f"v: expected shape {expected} to go with k, got {values.shape}")
    lead = _leading_shape(q=queries, k=keys, v=values)
    added = None if mask is None else _mask(mask, (*lead, heads, rows, keys.shape[-2]))
    if not isinstance(causal, bool | np.bool_ | numbers.Integral):
        raise TypeError(f"causal: expected True or False, got {brief(causal)}")
    factor = 0.0 if scale is None else number("scale", scale)
    if scale is not None and factor == 0:  # which the C API reads as the default
        queries, factor = (queries * 0).astype(queries.dtype), 1.0
    cap = 0.0 if softcap is None else number("softcap", softcap)
    if softcap is not None and cap <= 0:
        raise ValueError(f"softcap: expected a number above 0, or None, got {softcap}")

    out = np.empty((*lead, heads, rows, dv), queries.dtype)
    q_type, mask_type = type_code(queries.dtype), 0 if added is None else type_code(added.dtype)
    options = (
        None if sinks is None else _sinks(sinks, heads),
        bool(causal),
        factor,
        cap,
        0 if compute is None else named("compute", compute, _MODES),
        0 if threads is None else count("threads", threads),
    )
    if queries.shape[:-3] != lead:  # the library shares no queries
        queries = np.broadcast_to(queries, (*lead, heads, rows, d))
    shared = (keys, values) if added is None else (keys, values, added)
    inputs = [steppable(queries), *(steppable(once(each, each.ndim - 3)) for each in shared)]
    for out4, q4, k4, v4, *mask4 in batches(out, inputs):
        mask_or_none = mask4[0] if mask4 else None
        _core.attention(q4, q_type, k4, k_code, v4, v_code, out4, mask_or_none, mask_type, *options)
    return out


def _tensor(name: str, value: npt.ArrayLike, raw: bool = False) -> Array:
    array = as_array(name, value)
    if array.ndim < 3:
        raise ValueError(f"{name}: expected shape (..., heads, rows, size), got {array.shape}")
    return array if raw and is_raw(array) else strided_floats(name, array)


def _leading_shape(**arrays: Array) -> tuple[int, ...]:
    shapes = {array.shape[:-3] for array in arrays.values()}
    try:
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        got = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"expected leading axes that match or are 1, got {got}") from None


def _mask(mask: npt.ArrayLike, shape: tuple[int, ...]) -> Array:
    array = as_array("mask", mask)
    if array.dtype.kind in "biu":  # such as a tokenizer's, whose 0 would hide nothing
        raise TypeError(
            f"mask: expected floats to add, got {array.dtype}; pass np.where(visible, 0, -np.inf)"
        )
    axes = zip(array.shape[::-1], shape[::-1], strict=False)
    fits = all(given in (1, wanted) for given, wanted in axes)
    if not fits or array.ndim > len(shape) or array.shape[-1:] != shape[-1:]:
        raise ValueError(f"mask: expected shape {shape[-2:]}, or up to {shape}, got {array.shape}")
    with np.errstate(over="ignore"):  # float64's lowest number becomes -inf
        array = strided_floats("mask", array)[(None,) * (len(shape) - array.ndim)]
    return once(array, array.ndim - 1)


def _sinks(sinks: npt.ArrayLike, heads: int) -> Array:
    values = floats("sinks", sinks)
    if values.shape != (heads,):
        raise ValueError(f"sinks: expected shape ({heads},), one for each head, got {values.shape}")
    return values.astype(np.float32, copy=False)

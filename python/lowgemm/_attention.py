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
    number,
    steppable,
    type_code,
)
from ._views import batches, once, strided_floats

# The values of lowgemm_type for Q8_0 and Q4_0, by the bytes of a block.
_BLOCK_TYPES = {34: 5, 18: 6}
_BLOCK = 32
_LONGEST_HEAD = 1024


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
) -> Array:
    """`softmax(scale * q @ k.T + mask) @ v`: [..., heads, queries, dv], in the type of `q`.

    A query that sees no key gives zeros, and a key that it does not see may hold anything.

    Args:
        q: [..., heads, queries, d] of float32, float16 or bfloat16. Other real numbers are taken as
            float32.
        k: [..., kv_heads, keys, d]. Consecutive heads share a kv head. Besides floats, it may be
            uint8 rows of Q8_0 or Q4_0 blocks, which their length tells apart.
        v: [..., kv_heads, keys, dv], likewise.
        mask: floats [queries, keys], added to the scores; -inf hides a key. It may also have
            leading axes for the batches and the heads.
        causal: hides later keys. The last query is aligned with the last key.
        scale: 1 / sqrt(d) by default.
        softcap: turns each scaled score s into `softcap * tanh(s / softcap)`, before the mask.
        sinks: [heads], the score of one more key, whose value is 0.
        threads: as for `matmul`.
    """
    queries = _tensor("q", q)
    keys, values = _tensor("k", k, blocks=True), _tensor("v", v, blocks=True)
    heads, rows, d = queries.shape[-3:]
    k_type, k_size = _type_and_size("k", keys, d)
    v_type, dv = _type_and_size("v", values, d)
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
        0 if threads is None else count("threads", threads),
    )
    if queries.shape[:-3] != lead:  # the library shares no queries
        queries = np.broadcast_to(queries, (*lead, heads, rows, d))
    shared = (keys, values) if added is None else (keys, values, added)
    inputs = [steppable(queries), *(steppable(once(each, each.ndim - 3)) for each in shared)]
    for out4, q4, k4, v4, *mask4 in batches(out, inputs):
        mask_or_none = mask4[0] if mask4 else None
        _core.attention(q4, q_type, k4, k_type, v4, v_type, out4, mask_or_none, mask_type, *options)
    return out


def _tensor(name: str, value: npt.ArrayLike, blocks: bool = False) -> Array:
    array = as_array(name, value)
    if array.ndim < 3:
        raise ValueError(f"{name}: expected shape (..., heads, rows, size), got {array.shape}")
    return array if blocks and array.dtype == np.uint8 else strided_floats(name, array)


def _type_and_size(name: str, cache: Array, d: int) -> tuple[int, int]:
    length = cache.shape[-1]
    if cache.dtype != np.uint8:
        return type_code(cache.dtype), length
    fits = [
        (code, length // size * _BLOCK) for size, code in _BLOCK_TYPES.items() if length % size == 0
    ]
    if len(fits) > 1:
        fits = [(code, size) for code, size in fits if size <= _LONGEST_HEAD] or fits
        fits = [(code, size) for code, size in fits if size == d] or fits
    if len(fits) != 1:
        problem = "could be either Q8_0 or" if fits else "are whole blocks of neither Q8_0 nor"
        raise ValueError(f"{name}: uint8 rows of {length} bytes {problem} Q4_0")
    return fits[0]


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

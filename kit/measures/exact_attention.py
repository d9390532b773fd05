"""Attention in float64, with the arguments of `lowgemm.attention`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def exact_attention(
    q: NDArray[Any],
    k: NDArray[Any],
    v: NDArray[Any],
    mask: NDArray[Any] | None = None,
    causal: bool = False,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: NDArray[Any] | None = None,
) -> NDArray[np.float64]:
    (heads, queries, d), (kv_heads, keys) = q.shape[-3:], k.shape[-3:-1]
    grouped = q.astype(np.float64).reshape(*q.shape[:-3], kv_heads, -1, d)
    scores = grouped @ k.astype(np.float64).swapaxes(-1, -2) * (d**-0.5 if scale is None else scale)
    lead = scores.shape[:-3]
    scores = scores.reshape(*lead, heads, queries, keys)
    if softcap is not None:
        scores = softcap * np.tanh(scores / softcap)
    if mask is not None:
        scores = scores + mask.astype(np.float64)
    if causal:
        scores = np.where(np.tri(queries, keys, keys - queries, dtype=bool), scores, -np.inf)
    largest = scores.max(-1, keepdims=True, initial=-np.inf)
    largest[largest == -np.inf] = 0
    weights = np.exp(scores - largest)
    divisor = weights.sum(-1, keepdims=True)
    if sinks is not None:
        divisor += np.exp(np.asarray(sinks, np.float64)[:, None, None] - largest)
    weights /= np.where(divisor > 0, divisor, 1)
    out: NDArray[np.float64] = weights.reshape(
        *lead, kv_heads, heads // kv_heads * queries, keys
    ) @ v.astype(np.float64)
    return out.reshape(*out.shape[:-3], heads, queries, -1)

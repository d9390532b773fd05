"""Inputs for attention."""

import gguf
import ml_dtypes
import numpy as np

import lowgemm

FLOATS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
NARROW = FLOATS | {"fp8": ml_dtypes.float8_e4m3fn}
CACHES = [*NARROW, "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL"]


def stored(values, cache):
    """What the cache holds, and the floats that it stands for."""
    if cache in NARROW:
        return values.astype(NARROW[cache]), values.astype(NARROW[cache]).astype(np.float32)
    kind = gguf.GGMLQuantizationType
    # The package cannot write IQ4_NL. Q4_0 has its layout, and scales that are 16 times as large.
    blocks = (
        gguf.quantize(values / 16, kind.Q4_0)
        if cache == "IQ4_NL"
        else gguf.quantize(values, kind[cache])
    )
    return blocks, gguf.dequantize(blocks, kind[cache])


def attend(q, k, v, caches, *arguments, **options):
    names = [None if cache in NARROW else cache for cache in caches]
    return lowgemm.attention(q, k, v, *arguments, k_type=names[0], v_type=names[1], **options)


def draw(rng, heads=6, kv_heads=2, queries=5, keys=150, d=64, dv=64, lead=()):
    shapes = (heads, queries, d), (kv_heads, keys, d), (kv_heads, keys, dv)
    return [rng.standard_normal((*lead, *shape), np.float32) for shape in shapes]


def hiding(hidden, dtype=np.float32):
    return np.where(hidden, -np.inf, 0).astype(dtype)

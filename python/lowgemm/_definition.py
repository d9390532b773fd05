"""What a layer's stored tensors mean, worked out without the C library."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ._arguments import Array
from ._readers.fields import unpack_fields
from ._readers.gguf.layer import GgufLayer
from ._readers.nbits import NBits


class Definition(NamedTuple):
    format: str
    # float32 [rows, K], before any scale of the whole matrix. None if nothing else can decode it.
    values: Callable[[slice], Array] | None
    # For each k, the block in which the format's own runtime rounds the activations.
    block_of: Array


def define(source: GgufLayer | NBits, n: int) -> Definition:
    return _of_gguf(source) if isinstance(source, GgufLayer) else _of_nbits(source, n)


def _of_gguf(layer: GgufLayer) -> Definition:
    import gguf

    block_type = gguf.GGMLQuantizationType[layer.type]
    # ggml rounds to Q8_K for the types with blocks of 256, and otherwise to Q8_0 or Q8_1.
    block_of = np.arange(layer.k) // (256 if gguf.GGML_QUANT_SIZES[block_type][0] == 256 else 32)

    def values(rows: slice) -> Array:
        return np.asarray(gguf.dequantize(layer.data[rows], block_type))

    try:
        values(slice(1))
    except NotImplementedError:
        return Definition(layer.type, None, block_of)
    return Definition(layer.type, values, block_of)


def _of_nbits(source: NBits, n: int) -> Definition:
    """MatMulNBits: (code - zero point) * scale, in float32."""
    codes, scales = source.b.reshape(n, -1), source.scales.reshape(n, -1)
    in_order = np.arange(source.k) // source.block_size
    block_of = in_order if source.g_idx is None else source.g_idx.reshape(-1)
    zeros = np.full(scales.shape, 1 << source.bits - 1, np.uint8)
    if source.zero_points is not None:
        zeros = source.zero_points.reshape(n, -1)
        if zeros.dtype == np.uint8:
            zeros = unpack_fields(zeros, source.bits, scales.shape[1])

    def values(rows: slice) -> Array:
        zero, scale = (each[rows].astype(np.float32)[:, block_of] for each in (zeros, scales))
        result: Array = (unpack_fields(codes[rows], source.bits, source.k) - zero) * scale
        return result

    return Definition(f"{source.bits}b/{source.block_size}", values, block_of)

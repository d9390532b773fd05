"""The ways to make Weights from arrays."""

import numpy as np
import numpy.typing as npt

from . import _core
from ._arguments import (
    Array,
    Bytes,
    as_array,
    brief,
    check_shape,
    count,
    floats,
    integers,
    packed,
    renamed,
    type_code,
)
from ._weights import Weights


def quantize(
    matrix: npt.ArrayLike,
    bits: int = 4,
    block_size: int = 32,
    symmetric: bool = True,
    *,
    importance: npt.ArrayLike | None = None,
) -> Weights:
    """Quantize a finite float matrix [N, K], the layout of `torch.nn.Linear.weight`.

    Args:
        bits: 2, 4 or 8.
        block_size: 16, 32, 64, 128 or 256 consecutive k share a scale.
        symmetric: False gives each block a zero point too.
        importance: [K], by which each input's squared errors count, such as its mean square. Zero
            points are then float16.
    """
    values = floats("matrix", matrix)
    if values.ndim != 2 or values.size == 0:
        hint = "; Experts.quantize takes a stack" if values.ndim == 3 else ""
        raise ValueError(
            f"matrix: expected shape (N, K), both at least 1, got {values.shape}{hint}"
        )
    n, k = values.shape
    source = values, type_code(values.dtype), n, k
    return quantize_buffer(*source, bits, block_size, symmetric, importance=importance)


def quantize_buffer(
    data: Array,
    type: int,
    n: int,
    k: int,
    bits: int,
    block_size: int,
    symmetric: bool,
    threads: int = 1,
    importance: npt.ArrayLike | None = None,
) -> Weights:
    if symmetric not in (True, False):
        raise TypeError(f"symmetric: expected True or False, got {brief(symmetric)}")
    bits, block_size = count("bits", bits), count("block_size", block_size)
    shares = None
    if importance is not None:
        shares = floats("importance", importance).astype(np.float32, copy=False)
        if shares.shape != (k,):
            raise ValueError(f"importance: expected shape ({k},), got {shares.shape}")
    try:
        handle = _core.quantize(data, type, n, k, bits, block_size, symmetric, threads, shares)
    except ValueError as error:
        raise renamed(error, {"data[": "matrix["}) from None
    return Weights(handle)


def from_nbits(
    b: Bytes,
    scales: npt.ArrayLike,
    zero_points: Bytes | None = None,
    g_idx: npt.ArrayLike | None = None,
    *,
    k: int,
    bits: int = 4,
    block_size: int = 32,
) -> Weights:
    """Pack the tensors of ONNX Runtime's MatMulNBits. Each may also be flat.

    Args:
        b: uint8 [N, blocks, block_size * bits / 8], where blocks = ceil(k / block_size).
        scales: float32, float16 or bfloat16 [N, blocks].
        zero_points: uint8 [N, ceil(blocks * bits / 8)], packed like `b`; or floats [N, blocks].
        g_idx: integers [k], the block of each k. Every block must have `block_size` members.
    """
    k, bits, block_size = count("k", k), count("bits", bits), count("block_size", block_size)
    context = f"{k=}, {bits=}, {block_size=}"
    blocks, block_bytes = -(-k // block_size), _whole_bytes(block_size, bits)

    codes = packed("b", b)
    n = max(1, codes.shape[0] if codes.ndim > 1 else codes.size // (blocks * block_bytes))
    check_shape("b", codes, (n, blocks, block_bytes), context)
    scales = floats("scales", scales)
    check_shape("scales", scales, (n, blocks), context)

    zeros = None
    if zero_points is not None:
        zeros = _zero_points(zero_points)
        columns = _whole_bytes(blocks, bits) if zeros.dtype == np.uint8 else blocks
        check_shape("zero_points", zeros, (n, columns), f"{zeros.dtype} and {context}")
    if g_idx is not None:
        g_idx = integers("g_idx", g_idx, np.int32)
        check_shape("g_idx", g_idx, (k,), context)

    zero_type = 0 if zeros is None else type_code(zeros.dtype)
    return Weights(
        _core.from_nbits(
            codes, scales, type_code(scales.dtype), zeros, zero_type, g_idx, n, k, bits, block_size
        )
    )


def from_ggml(data: Bytes, type: str, n: int, k: int) -> Weights:
    """Pack `n` rows of `k` weights from the raw blocks of a GGUF type, such as "Q4_K"."""
    if not isinstance(type, str):
        raise TypeError(f'type: expected a name such as "Q4_K", got {brief(type)}')
    n, k = count("n", n), count("k", k)
    blocks = packed("data", data, signed=True)
    # Swapping n and k keeps the byte count, so only the array's shape can show it.
    if blocks.ndim > 1 and n != k and blocks.shape[0] == k:
        raise ValueError(
            f"data: expected {n=} rows or flat bytes, got shape {blocks.shape}; n and k swapped?"
        )
    return Weights(_core.from_ggml(blocks, type, n, k))


def from_xnnpack(
    data: Bytes,
    scales: npt.ArrayLike,
    *,
    k: int,
    block_size: int | None = None,
    zero_point: int = 8,
    bits: int | None = None,
) -> Weights:
    """Pack XNNPACK's qb4w, qc4w or qc8w weights. Each array may also be flat.

    Args:
        data: bytes [N, ceil(k / 2)] with even k in the low nibble, or [N, k] at 8 bits.
        scales: float32, float16 or bfloat16 [N, k / block_size], or [N] without a block size.
        block_size: a multiple of 32 that divides k, or None for one scale a channel.
        zero_point: 0 for two's complement codes; 8 (128 at 8 bits) for unsigned ones.
        bits: 4 or 8. By default, whichever fits the size of `data`.
    """
    k, zero_point = count("k", k), count("zero_point", zero_point, least=0)
    block = k if block_size is None else count("block_size", block_size)
    if k % block:
        raise ValueError(f"block_size: expected a divisor of {k=}, got {block}")
    codes, scales = packed("data", data, signed=True), floats("scales", scales)
    n = codes.shape[0] if codes.ndim > 1 else max(1, scales.size // (k // block))
    check_shape("scales", scales, (n, k // block), f"{k=}, {block_size=}")
    if bits is None and k == 1:
        raise ValueError("bits: needed when k=1, where 4 and 8 bits have the same size")
    bits = (8 if codes.size == n * k else 4) if bits is None else count("bits", bits)
    check_shape("data", codes, (n, _whole_bytes(k, bits)), f"{k=}, {block_size=}, {bits=}")
    return Weights(
        _core.from_xnnpack(codes, scales, type_code(scales.dtype), n, k, bits, block, zero_point)
    )


def _whole_bytes(items: int, bits: int) -> int:
    return -(-items * bits // 8)


def _zero_points(value: Bytes) -> Array:
    array = as_array("zero_points", value)
    if array.dtype == np.uint8:
        return np.ascontiguousarray(array)
    if array.dtype.kind in "iu":
        raise TypeError(
            f"zero_points: {array.dtype} is ambiguous; "
            "pass uint8 if they are bit-packed, or floats if there is one for each block"
        )
    return floats("zero_points", array)

"""Rows of integers of 1 to 8 bits, stored lowest bits first and with no gaps."""

import numpy as np

from .._arguments import Array

_TILE = 128


def unpack_fields(rows: Array, bits: int, count: int) -> Array:
    """uint8 [n, count], from rows of words of any size."""
    # Eight fields fill `bits` bytes, so each of the eight has a fixed place in such a run.
    runs = -(-count // 8)
    data = resized(np.ascontiguousarray(rows).view(np.uint8), runs * bits)
    fields = np.empty((len(rows), runs * 8), np.uint8)
    for place in range(8):
        byte, shift = divmod(place * bits, 8)
        field = data[:, byte::bits] >> shift
        if shift + bits > 8:
            field |= data[:, byte + 1 :: bits] << 8 - shift
        fields[:, place::8] = field & (1 << bits) - 1
    return fields[:, :count]


def pack_fields(fields: Array, bits: int) -> Array:
    """Rows of whole bytes, from uint8 fields of 2, 4 or 8 bits."""
    per_byte = 8 // bits
    fields = resized(fields, -(-fields.shape[1] // per_byte) * per_byte)
    data = fields[:, ::per_byte].copy()
    for place in range(1, per_byte):
        data |= fields[:, place::per_byte] << place * bits
    return data


def resized(rows: Array, length: int) -> Array:
    """Cuts the rows, or pads them with zeros."""
    missing = length - rows.shape[1]
    return np.pad(rows, [(0, 0), (0, missing)]) if missing > 0 else rows[:, :length]


def transposed(matrix: Array) -> Array:
    """A dense copy. NumPy's own misses the cache for each element of a large matrix."""
    result = np.empty(matrix.shape[::-1], matrix.dtype)
    for row in range(0, len(matrix), _TILE):
        result[:, row : row + _TILE] = matrix[row : row + _TILE].T
    return result

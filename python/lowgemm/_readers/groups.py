"""Recasts weights in groups of any size as MatMulNBits' blocks, and changes no value."""

from dataclasses import dataclass

import numpy as np

from .._arguments import Array
from .fields import pack_fields, resized, unpack_fields
from .nbits import NBits

_BLOCK_SIZES = (256, 128, 64, 32, 16)
_CODES_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Grouped:
    """Weight [n, k] is `scales[n, g] * (code - zeros[n, g])`, where `g = group_of[k]`."""

    codes: Array  # [n, words a row] of unsigned fields
    bits: int
    scales: Array  # [n, groups]
    zeros: Array | None  # uint8 [n, groups], or None for the middle of the codes' range
    group_of: Array  # [k]
    field_bits: int | None = None  # where a field is wider than its code

    def nbits(self, block_size: int = 0) -> NBits:
        n, k = len(self.codes), len(self.group_of)
        block_size = block_size or _block_size(self.group_of, groups=self.scales.shape[1])
        order = np.argsort(self.group_of, kind="stable")
        group_of_block = self.group_of[order[::block_size]]
        g_idx = None
        if (np.diff(self.group_of) < 0).any():
            g_idx = np.empty(k, np.int32)
            g_idx[order] = np.arange(k) // block_size

        # Wider codes move up with their zero points, so that the middle stays the middle.
        bits = next(bits for bits in (2, 4, 8) if bits >= self.bits)
        lift = middle(bits) - middle(self.bits)
        is_ready = bits == self.bits and self.field_bits in (None, bits)
        data = self.codes if is_ready else self._repacked(bits, lift)
        row_bytes = len(group_of_block) * block_size * bits // 8
        b = np.ascontiguousarray(resized(data.view(np.uint8), row_bytes))
        zero_points = None
        if self.zeros is not None:
            zero_points = pack_fields(self.zeros.take(group_of_block, axis=1) + lift, bits)
        scales = self.scales.take(group_of_block, axis=1)
        b = b.reshape(n, len(group_of_block), -1)
        return NBits(b, scales, zero_points, g_idx, k, bits, block_size)

    def _repacked(self, bits: int, lift: int) -> Array:
        n, k = len(self.codes), len(self.group_of)
        data = np.empty((n, -(-k * bits // 8)), np.uint8)
        step = -(-_CODES_AT_ONCE // k)
        for row in range(0, n, step):
            fields = unpack_fields(self.codes[row : row + step], self.field_bits or self.bits, k)
            data[row : row + step] = pack_fields(fields + lift, bits)
        return data


def middle(bits: int) -> int:
    return 1 << bits - 1


def unless_middle(zeros: Array, bits: int) -> Array | None:
    """Products are faster without zero points."""
    return None if (zeros == middle(bits)).all() else zeros


def _block_size(group_of: Array, groups: int) -> int:
    """The largest with which no block has members of two groups."""
    if group_of.min() < 0 or group_of.max() >= groups:
        got = f"{group_of.min()} to {group_of.max()}"
        raise ValueError(f"g_idx: expected groups 0 to {groups - 1}, got {got}")
    sizes = np.bincount(group_of, minlength=groups)
    if not sizes.all():
        raise ValueError(f"g_idx: group {sizes.argmin()} has scales, but no members")
    # A row may end inside a block, so its last group may have any size.
    if groups == 1:
        return next((size for size in _BLOCK_SIZES if sizes[0] % size == 0), 32)
    for size in _BLOCK_SIZES:
        if not (sizes[:-1] % size).any():
            return size
    odd = next(size for size in sizes if size % _BLOCK_SIZES[-1])
    raise ValueError(f"groups of {odd} weights are not supported: expected a multiple of 16")

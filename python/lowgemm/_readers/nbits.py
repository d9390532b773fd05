"""A quantized matrix as plain arrays."""

from dataclasses import dataclass

from .._arguments import Array
from .._pack import from_nbits
from .._weights import Weights


@dataclass(frozen=True)
class NBits:
    """The arguments of `from_nbits`."""

    b: Array  # [n, blocks, bytes a block]
    scales: Array  # [n, blocks]
    zero_points: Array | None  # [n, bytes a row] if packed, or else [n, blocks]
    g_idx: Array | None
    k: int
    bits: int
    block_size: int

    def pack(self) -> Weights:
        arrays = self.b, self.scales, self.zero_points, self.g_idx
        return from_nbits(*arrays, k=self.k, bits=self.bits, block_size=self.block_size)

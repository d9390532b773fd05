"""gpt-oss's layout. A stack of experts X is two tensors:

X_blocks [experts, n, k / 32, 16] has neighbouring codes in each byte, the first in its low bits.
X_scales [experts, n, k / 32] has each block's exponent.
"""

from dataclasses import dataclass

import numpy as np

from ..._experts import Experts
from ..._pack import from_ggml
from .layer import Parts
from .scheme import Config
from .tensors import Tensor

_BLOCK, _BYTES = 32, 16
_PARTS = ("blocks", "scales")


@dataclass(frozen=True)
class Mxfp4Stack:
    parts: Parts

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(tensor.name for tensor in self.parts.values())

    def pack(self) -> Experts:
        """As GGUF's MXFP4, whose low nibbles are a block's first half."""
        blocks, scales = self.parts.need("blocks", ["U8"], 4), self.parts.need("scales", ["U8"], 3)
        if blocks.shape != (*scales.shape, _BYTES):
            raise ValueError(f"{self.parts} do not fit each other")
        count, n, groups = scales.shape
        data = np.empty((*scales.shape, 1 + _BYTES), np.uint8)
        data[..., 0] = scales.read()
        for to, codes in zip(data, blocks.read(), strict=True):
            first, second = np.split(codes, 2, axis=-1)
            to[..., 1::2] = first & 0x0F | second << 4
            to[..., 2::2] = first >> 4 | second & 0xF0
        return Experts(from_ggml(data.reshape(-1), "MXFP4", count * n, groups * _BLOCK), count)


def read(config: Config, tensors: dict[str, Tensor]) -> dict[str, Mxfp4Stack]:
    stacks: dict[str, Mxfp4Stack] = {}
    for key, tensor in tensors.items():
        name, _, part = key.rpartition("_")
        if part in _PARTS:
            stacks.setdefault(name, Mxfp4Stack(Parts())).parts[part] = tensor
    return stacks

"""GPTQ's zero points. The format gptq_v2 stores them as they are, and gptq stores each less one.

The ones are taken from a whole word, so a zero point of 0 borrows from the next field. At 3 bits,
where fields straddle words, each wraps around alone. Older versions of GPTQModel differ.
"""

import re

import numpy as np

from ..._arguments import Array
from ..fields import unpack_fields
from ..groups import middle, unless_middle
from .scheme import Config, lower, with_overrides

# Before this version, GPTQModel took these numbers from each three words of 3-bit fields.
_TAKES_ONES_AT_3_BITS = (7, 0, 0)
_OLD_3_BIT_OFFSETS = np.array([0x24924924, 0x92492492, 0x49249249], np.uint32)
# Before this one, it took what suits the config's width even from layers with another.
_KNOWS_EACH_WIDTH = (7, 3, 2)
_TOO_MANY_FOR_CHANCE = 32


class ZeroPoints:
    def __init__(self, config: Config, *, shifted: bool) -> None:
        self._shifted = shifted
        self._symmetric = any(each.get("sym", True) for each in with_overrides(config))
        self._config_bits: int = config["bits"]
        maker = re.search(r"gptqmodel:(\d+)\.(\d+)\.(\d+)", lower(config.get("meta")))
        self._version = tuple(map(int, maker.groups())) if maker else _KNOWS_EACH_WIDTH

    def unpack(self, qzeros: Array, bits: int, n: int) -> Array | None:
        """uint8 [n, groups], or None for symmetric weights."""
        zeros = unpack_fields(qzeros, bits, n)
        # Some symmetric checkpoints name the wrong format, which kernels that skip qzeros forgive.
        uniform = zeros.size >= _TOO_MANY_FOR_CHANCE and zeros.min() == zeros.max()
        if self._symmetric and uniform and middle(bits) - int(zeros[0, 0]) in (0, 1):
            return None
        if self._shifted:
            zeros = self._restored(qzeros.view(f"u{qzeros.itemsize}"), bits, n)
        # Others say `sym` of weights that are not.
        return unless_middle(zeros.T, bits) if self._symmetric else zeros.T

    def _restored(self, words: Array, bits: int, n: int) -> Array:
        width = self._config_bits if self._version < _KNOWS_EACH_WIDTH else bits
        if width != 3:
            ones = np.iinfo(words.dtype).max // ((1 << width) - 1)
            return unpack_fields(words + words.dtype.type(ones), bits, n)
        if self._version < _TAKES_ONES_AT_3_BITS:
            return unpack_fields(words + np.resize(_OLD_3_BIT_OFFSETS, words.shape[1]), bits, n)
        if bits != 3:
            raise ValueError(
                f"layers of {bits} bits in a 3-bit checkpoint from GPTQModel "
                f"{'.'.join(map(str, self._version))} are supported only in the format gptq_v2"
            )
        wrapped: Array = (unpack_fields(words, 3, n) + 1) & 7
        return wrapped

"""Packed weights, and the ways to read them back."""

from typing import Self, final

import numpy as np
import numpy.typing as npt

from . import _core
from ._arguments import Array, dtype_of


@final
class Weights:
    """An immutable quantized matrix [N, K], packed and safe to share among threads.

    It comes from `quantize`, `load` or a `from_` function, and keeps nothing of its source.
    """

    __slots__ = ("__weakref__", "_bits", "_handle", "_nbytes", "_scale", "_shape")
    __module__ = "lowgemm"

    def __init__(self, handle: "_core.Handle") -> None:
        try:
            n, k, self._bits, _, self._nbytes, _ = _core.describe(handle)
        except ValueError:
            raise TypeError("Weights come from quantize, load or a from_ function") from None
        self._handle = handle
        self._shape = (n, k)
        self._scale = 1.0

    @property
    def shape(self) -> tuple[int, int]:
        """(N, K): outputs, inputs."""
        return self._shape

    @property
    def bits(self) -> int:
        """The width of one code."""
        return self._bits

    @property
    def nbytes(self) -> int:
        """The packed size."""
        return self._nbytes

    def dequantize(self) -> npt.NDArray[np.float32]:
        """The matrix [N, K], with the values that its format's own reference gives."""
        values = np.empty(self._shape, np.float32)
        _core.dequantize(self._handle, values)
        if self._scale != 1:
            with np.errstate(all="ignore"):
                values *= self._scale
        return values

    def to_nbits(self) -> tuple[npt.NDArray[np.uint8], Array, Array | None]:
        """The MatMulNBits tensors `b`, `scales` and `zero_points`, as `from_nbits` takes them.

        `zero_points` is None for the default ones. Weights without that form raise ValueError.
        """
        if self._scale != 1:
            raise ValueError(
                f"these weights have a scale of {self._scale:g} for the whole matrix, which "
                "MatMulNBits lacks, and folding it into the blocks' scales would round them"
            )
        b, scales, zero_points, _ = export_nbits(self, standard=True)
        return b, scales, zero_points

    def __repr__(self) -> str:
        form = f"{self._bits} bits" + ("" if self._scale == 1 else f", scale={self._scale:g}")
        return f"<lowgemm.Weights shape={self._shape}, {form}, nbytes={self._nbytes}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def scaled(weights: Weights, scale: float) -> Weights:
    """The same codes times `scale`, which stays apart from the blocks' scales to round none."""
    result = Weights(weights._handle)
    result._scale = scale
    return result


def export_nbits(
    weights: Weights, *, standard: bool
) -> tuple[Array, Array, Array | None, Array | None]:
    """`b`, `scales`, `zero_points` and `g_idx`. Unless `standard`, a block may have any length."""
    n, k, _, block_size, _, _ = _core.describe(weights._handle)
    b, scales, scale_type, zeros, zero_type, g_idx = _core.export_nbits(weights._handle, standard)
    return (
        np.frombuffer(b, np.uint8).reshape(n, -(-k // block_size), -1),
        np.frombuffer(scales, dtype_of(scale_type)).reshape(n, -1),
        np.frombuffer(zeros, dtype_of(zero_type)).reshape(n, -1) if zeros else None,
        np.frombuffer(g_idx, np.int32) if g_idx else None,
    )

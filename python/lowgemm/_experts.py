"""Stacks of equally shaped weights."""

import re
from typing import Any, Self, final

import numpy as np
import numpy.typing as npt

from . import _arguments
from ._arguments import Array, floats
from ._pack import quantize
from ._weights import Weights, scaled


@final
class Experts:
    """An immutable stack [count, N, K], with one quantized matrix for each expert, for `route`.

    `weights` has count * N rows, one expert's after another's, and is shared without a copy.
    `Experts.quantize` and `load` also give stacks.
    """

    __slots__ = ("__weakref__", "_scales", "_shape", "_weights")
    __module__ = "lowgemm"

    def __init__(self, weights: Weights, count: int) -> None:
        if type(weights) is not Weights:
            raise TypeError(
                f"weights: expected lowgemm.Weights, got {type(weights).__name__}; "
                "Experts.quantize takes floats"
            )
        count = _arguments.count("count", count)
        rows, k = weights.shape
        if rows % count:
            raise ValueError(f"count: expected a divisor of the weights' {rows} rows, got {count}")
        self._weights = scaled(weights, 1.0)
        self._shape = (count, rows // count, k)
        self._scales = _factors(np.full(count, weights._scale))

    @classmethod
    def quantize(
        cls, matrices: npt.ArrayLike, bits: int = 4, block_size: int = 32, symmetric: bool = True
    ) -> Self:
        """Quantize finite floats [count, N, K], as `lowgemm.quantize` would each matrix."""
        values = floats("matrices", matrices)
        if values.ndim != 3 or values.size == 0:
            raise ValueError(
                f"matrices: expected shape (count, N, K), all at least 1, got {values.shape}"
            )
        count, n, k = values.shape
        try:
            return cls(quantize(values.reshape(-1, k), bits, block_size, symmetric), count)
        except ValueError as error:
            message = re.sub(
                r"matrix\[(\d+)\]",
                lambda row: "matrices[{}][{}]".format(*divmod(int(row[1]), n)),
                str(error),
            )
            raise ValueError(message) from None

    @property
    def shape(self) -> tuple[int, int, int]:
        """(count, N, K): experts, outputs, inputs."""
        return self._shape

    @property
    def bits(self) -> int:
        """The width of one code."""
        return self._weights.bits

    @property
    def nbytes(self) -> int:
        """The packed size."""
        return self._weights.nbytes

    def dequantize(self) -> npt.NDArray[np.float32]:
        """The matrices [count, N, K], with the values that their format's own reference gives."""
        values = self._weights.dequantize().reshape(self._shape)
        if self._scales is not None:
            with np.errstate(all="ignore"):
                values *= self._scales[:, None, None]
        return values

    def to_nbits(self) -> tuple[npt.NDArray[np.uint8], Array, Array | None]:
        """As `Weights.to_nbits`, with count * N rows."""
        if self._scales is not None:
            raise ValueError(
                "these experts have a scale for each whole matrix, which MatMulNBits lacks, and "
                "folding it into the blocks' scales would round them"
            )
        return self._weights.to_nbits()

    def __repr__(self) -> str:
        form = f"{self.bits} bits" + ("" if self._scales is None else ", scaled")
        return f"<lowgemm.Experts shape={self._shape}, {form}, nbytes={self.nbytes}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"weights": self._weights, "count": self._shape[0], "factors": self._scales}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Experts.__init__(self, state["weights"], state["count"])
        self._scales = state["factors"]


def scaled_experts(weights: Weights, scales: list[float]) -> Experts:
    """A stack with a factor for each expert, which stays apart from the blocks' scales."""
    experts = Experts(weights, len(scales))
    experts._scales = _factors(scales)
    return experts


def _factors(scales: npt.ArrayLike) -> npt.NDArray[np.float32] | None:
    factors = np.array(scales, np.float32)
    return None if (factors == 1).all() else factors

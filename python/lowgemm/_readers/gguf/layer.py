"""A GGUF file's quantized tensors, not yet read."""

from dataclasses import dataclass
from typing import Self

from ..._arguments import Array
from ..._experts import Experts, scaled_experts
from ..._pack import from_ggml
from ..._weights import Weights, scaled


@dataclass(frozen=True)
class GgufLayer:
    type: str
    data: Array  # mapped from the file: [n, bytes a row]
    k: int
    scale: float = 1.0  # of the whole matrix
    rows: Array | None = None  # the order to take them in

    def source(self) -> Self:
        return self

    def pack(self) -> Weights:
        data = self.data if self.rows is None else self.data[self.rows]
        return scaled(from_ggml(data, self.type, n=len(data), k=self.k), self.scale)


@dataclass(frozen=True)
class GgufStack:
    type: str
    data: Array  # mapped from the file: [experts, n, bytes a row]
    k: int
    scales: list[float]

    def pack(self) -> Experts:
        rows = self.data.shape[0] * self.data.shape[1]
        weights = from_ggml(self.data.reshape(-1), self.type, n=rows, k=self.k)
        return scaled_experts(weights, self.scales)

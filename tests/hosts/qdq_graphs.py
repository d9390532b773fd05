"""Small ONNX models around DequantizeLinear, and what they should compute."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from nbits_graphs import model
from onnx import helper

CODE_TYPES = [ml_dtypes.uint2, ml_dtypes.int2, ml_dtypes.uint4, ml_dtypes.int4, np.uint8, np.int8]


@dataclass
class Product:
    """Random weights into a MatMul or a Gemm. `span` is a block size, "channel" or "tensor"."""

    name: str = "y"
    n: int = 37
    k: int = 301
    code_type: Any = ml_dtypes.int4
    span: int | str = 32
    zeros: bool = False
    dtype: Any = np.float32
    operator: str = "MatMul"
    transposed: bool = False
    biased: bool = False

    def __post_init__(self) -> None:
        rng, limits = np.random.default_rng(list(self.name.encode())), self.limits()
        shape = {"tensor": (), "channel": (self.n,)}.get(self.span)
        shape = (-(-self.k // self.span), self.n) if shape is None else shape

        def draw(shape: tuple[int, ...]) -> np.ndarray:
            return rng.integers(limits.min, limits.max + 1, shape).astype(self.code_type)

        self.codes = draw((self.k, self.n))
        self.scales = np.array(rng.standard_normal(shape) / 2**limits.bits).astype(self.dtype)
        self.zero_points = draw(shape) if self.zeros else None
        self.bias = rng.normal(0, 5, self.n).astype(self.dtype) if self.biased else None

    def limits(self) -> Any:
        return ml_dtypes.iinfo(self.code_type)

    def constants(self) -> dict[str, np.ndarray]:
        tensors = {"x": self.codes, "scale": self.scales, "zero": self.zero_points, "c": self.bias}
        return {
            f"{self.name}.{part}": np.array(tensor.T if self.transposed else tensor, order="C")
            for part, tensor in tensors.items()
            if tensor is not None
        }

    def dequantize(self, **attributes: Any) -> onnx.NodeProto:
        if self.span == "channel":
            attributes = {"axis": int(not self.transposed)} | attributes
        elif self.span != "tensor":
            attributes = {"axis": int(self.transposed), "block_size": self.span} | attributes
        inputs = [f"{self.name}.{part}" for part in ["x", "scale", *["zero"] * self.zeros]]
        name = f"{self.name}.b"
        return helper.make_node("DequantizeLinear", inputs, [name], name, **attributes)

    def multiply(self, x: str = "x", **attributes: Any) -> onnx.NodeProto:
        inputs = [x, f"{self.name}.b", *[f"{self.name}.c"] * self.biased]
        attributes = ({"transB": 1} if self.transposed else {}) | attributes
        return helper.make_node(self.operator, inputs, [self.name], self.name, **attributes)

    def nodes(self, x: str = "x") -> list[onnx.NodeProto]:
        return [self.dequantize(), self.multiply(x)]

    def model(self) -> bytes:
        opset = 25 if self.limits().bits == 2 else 21
        return model(self.nodes(), self.constants(), dtype=self.dtype, opset=opset)

    def input(self, *batch: int) -> np.ndarray:
        return np.random.default_rng(1).standard_normal((*batch, self.k)).astype(self.dtype)

    def matrix(self) -> np.ndarray:
        """[K, N], as ONNX defines it."""

        def spread(values: np.ndarray) -> np.ndarray:
            wide = values.astype(np.float64)
            return wide.repeat(self.span, axis=0)[: self.k] if wide.ndim == 2 else wide

        zeros = spread(self.zero_points) if self.zeros else 0
        return (self.codes.astype(np.float64) - zeros) * spread(self.scales)

    def exact(self, x: np.ndarray) -> np.ndarray:
        return x.astype(np.float64) @ self.matrix() + (self.bias if self.biased else 0)

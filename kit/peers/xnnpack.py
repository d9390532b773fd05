"""XNNPACK's qd8-f32 qb4w, qc4w and qc8w operators, through LiteRT's default delegate."""

import importlib.metadata
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from . import Bytes, Floats, Product

VERSION = importlib.metadata.version("ai-edge-litert")
_ABSENT = -1  # in place of a tensor's index


@dataclass(frozen=True)
class Filter:
    """Two's complement weights. XNNPACK takes positive scales only, and rounds qb4w's to bf16."""

    codes: Bytes  # [N, K * bits / 8], even k in the low nibble
    scales: NDArray[Any]  # float16 [N, K / block_size], or float32 [N] without a block size
    bits: int
    block_size: int | None


def dequantize(weights: Filter) -> Floats:
    n = len(weights.codes)
    codes = weights.codes.view(np.int8)
    if weights.bits == 4:
        codes = np.stack([codes << 4 >> 4, codes >> 4], axis=-1)
    scales = weights.scales.astype(np.float32).reshape(n, -1, 1)
    return (codes.reshape(n, scales.shape[1], -1) * scales).reshape(n, -1)


def matmul(x: Floats, weights: Filter) -> Floats:
    """Multiplies x [M, K] on one thread."""
    return bind(x, weights).result()


class _Graph:
    """FULLY_CONNECTED operators on one float input, which XNNPACK quantizes row by row."""

    def __init__(self, m: int, k: int) -> None:
        self._m, self._k = m, k
        self._buffers = [schema.BufferT()]
        self._graph = schema.SubGraphT(tensors=[], outputs=[], operators=[])
        self._graph.inputs = [self._tensor((m, k), schema.TensorType.FLOAT32)]

    def _tensor(
        self,
        shape: tuple[int, ...],
        tensor_type: int,
        data: NDArray[Any] | None = None,
        quantization: object = None,
    ) -> int:
        tensor = schema.TensorT(list(shape), tensor_type, quantization=quantization)
        if data is not None:
            tensor.buffer = len(self._buffers)
            self._buffers.append(schema.BufferT(data.ravel().view(np.uint8)))
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def _quantization(self, weights: Filter) -> object:
        if weights.block_size is None:
            zeros = np.zeros(len(weights.scales), np.int64)
            return schema.QuantizationParametersT(scale=weights.scales, zeroPoint=zeros)
        scales = self._tensor(weights.scales.shape, schema.TensorType.FLOAT16, weights.scales)
        return schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(scales, _ABSENT, weights.block_size),
        )

    def add(self, weights: Filter) -> None:
        n, types = len(weights.codes), schema.TensorType
        code_type = {4: types.INT4, 8: types.INT8}[weights.bits]
        codes = self._tensor((n, self._k), code_type, weights.codes, self._quantization(weights))
        y = self._tensor((self._m, n), types.FLOAT32)
        operator = schema.OperatorT(
            inputs=[*self._graph.inputs, codes, _ABSENT],
            outputs=[y],
            builtinOptionsType=schema.BuiltinOptions.FullyConnectedOptions,
            builtinOptions=schema.FullyConnectedOptionsT(asymmetricQuantizeInputs=True),
        )
        self._graph.operators.append(operator)
        self._graph.outputs.append(y)

    def serialize(self) -> bytes:
        code = schema.BuiltinOperator.FULLY_CONNECTED
        model = schema.ModelT(
            version=3,
            operatorCodes=[schema.OperatorCodeT(code, version=12, builtinCode=code)],
            subgraphs=[self._graph],
            buffers=self._buffers,
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def bind(x: Floats, weights: Filter, copies: int = 1, threads: int = 1) -> Product:
    graph = _Graph(*x.shape)
    for _ in range(copies):
        graph.add(weights)
    interpreter = Interpreter(model_content=graph.serialize(), num_threads=threads)
    interpreter.allocate_tensors()
    if interpreter._get_ops_details()[-1]["op_name"] != "DELEGATE":
        raise RuntimeError("XNNPACK declined the operator, and LiteRT's own kernel would run")
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    y = interpreter.get_output_details()[0]["index"]
    return Product(interpreter.invoke, lambda: interpreter.get_tensor(y))

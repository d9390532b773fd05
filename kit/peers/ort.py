"""ONNX Runtime's MatMulNBits: its quantizer, accuracy levels 0 to 4, and its LUT path."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper
from onnxruntime.capi import _pybind_state

from . import Bytes, Floats, Product, aligned

VERSION: str = onnxruntime.__version__
# Enough work for an Exp node to wake the session's threads. In a product, that node gets none.
_EXPONENTS = np.zeros(1 << 17, np.float32)


@dataclass(frozen=True)
class NBits:
    """The constant inputs and the attributes of one MatMulNBits node."""

    codes: Bytes  # [N, blocks, block_size * bits / 8]
    scales: Floats  # [N, blocks]
    zero_points: NDArray[Any] | None  # uint8, packed like the codes; or float32 [N, blocks]
    k: int
    bits: int
    block_size: int


def quantize(matrix: Floats, bits: int, block_size: int, symmetric: bool = True) -> NBits:
    """Quantizes [N, K] with the round-to-nearest kernel behind MatMulNBitsQuantizer."""
    n, k = matrix.shape
    blocks = -(-k // block_size)
    codes = np.zeros((n, blocks, block_size * bits // 8), np.uint8)
    scales = np.zeros((n, blocks), np.float32)
    zero_points = np.zeros((n, -(-blocks * bits // 8)), np.uint8)
    kernel = getattr(_pybind_state, f"quantize_matmul_{bits}bits")
    columns = np.ascontiguousarray(matrix.T, np.float32)
    kernel(codes, columns, scales, zero_points, block_size, n, k, symmetric)
    return NBits(codes, scales, None if symmetric else zero_points, k, bits, block_size)


def dequantize(weights: NBits) -> Floats:
    """The [N, K] values that the runtime multiplies by, read out through an identity matrix."""
    return matmul(np.eye(weights.k, dtype=np.float32), weights, level=0).T


def matmul(x: Floats, weights: NBits, level: int = 4, lut: bool = False) -> Floats:
    """Multiplies x [M, K] on one thread."""
    return Layers(weights, level=level, lut=lut).bind(x).result()


def _declaration(name: str, tensor: NDArray[Any]) -> onnx.TensorProto:
    """A constant whose data the session options supply, which spares copying it through a model."""
    return onnx.TensorProto(
        name=name,
        dims=tensor.shape,
        data_type=helper.np_dtype_to_tensor_dtype(tensor.dtype),
        data_location=onnx.TensorProto.EXTERNAL,
        external_data=[onnx.StringStringEntryProto(key="location", value="in-memory")],
    )


def _model(weights: NBits, copies: int, level: int) -> tuple[bytes, dict[str, NDArray[Any]]]:
    """A model and its constants. Only one node's result is fetched, but all of them run."""
    tensors = [t for t in (weights.codes, weights.scales, weights.zero_points) if t is not None]
    nodes, constants = [helper.make_node("Exp", ["exponents"], ["powers"])], {}
    for copy in range(copies):
        # A session keeps one buffer for equal prepacked weights, which would then stay in cache.
        inputs = {f"w{copy}.{i}": np.roll(tensor, copy) for i, tensor in enumerate(tensors)}
        constants.update(inputs)
        node = helper.make_node(
            "MatMulNBits",
            ["x", *inputs],
            [f"y{copy}"],
            domain="com.microsoft",
            N=len(weights.codes),
            K=weights.k,
            bits=weights.bits,
            block_size=weights.block_size,
            accuracy_level=level,
        )
        nodes.append(node)
    *graph_inputs, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in ("x", "exponents", "y0")
    )
    declarations = [_declaration(name, tensor) for name, tensor in constants.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "layers", graph_inputs, [y], declarations),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    return model.SerializeToString(), constants


class Layers:
    """A session with prepacked weights and its own spinning thread pool."""

    def __init__(
        self, weights: NBits, copies: int = 1, threads: int = 1, level: int = 4, lut: bool = False
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # There is nothing to fuse.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Long enough to spin from each call to the next; by default it spins on for 100 ms or more.
        options.add_session_config_entry("session.intra_op.spin_duration_us", "2000")
        options.add_session_config_entry("mlas.use_lut_gemm", str(int(lut)))
        model, constants = _model(weights, copies, level)
        self._constants = [onnxruntime.OrtValue.ortvalue_from_numpy(c) for c in constants.values()]
        options.add_external_initializers(list(constants), self._constants)
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._n = len(weights.codes)

    def _call(self, x: Floats, y: Floats, exponents: Floats) -> Callable[[], None]:
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in (x, y, exponents)]
        binding = self._session.io_binding()
        binding.bind_ortvalue_input("x", values[0])
        binding.bind_ortvalue_output("y0", values[1])
        binding.bind_ortvalue_input("exponents", values[2])

        def run(_keep_alive: object = (x, y, exponents)) -> None:
            self._session.run_with_iobinding(binding)

        return run

    def bind(self, x: Floats) -> Product:
        x, y = aligned(x.shape, x), aligned((len(x), self._n))
        run = self._call(x, y, _EXPONENTS[:0])
        return Product(run, lambda: y, self._call(x[:0], y[:0], _EXPONENTS))

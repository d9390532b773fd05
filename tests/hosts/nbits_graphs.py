"""Small ONNX models around MatMulNBits, and what they should compute."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import lowgemm
import lowgemm.onnxruntime

OLDEST = onnxruntime.__version__.startswith("1.24.")
NO_PREPACKING = {"session.disable_prepacking": "1"}
TRUE = np.array(True)

as_value = onnxruntime.OrtValue.ortvalue_from_numpy
prepacking = pytest.mark.parametrize("entries", [{}, NO_PREPACKING], ids=["prepacking", "none"])


def pack_bits(values, bits):
    """Packs the last axis, lowest first, padded to a byte."""
    planes = (values[..., None] >> np.arange(bits)) & 1
    return np.packbits(planes.reshape(*values.shape[:-1], -1), axis=-1, bitorder="little")


@dataclass
class Layer:
    """One node with random weights. `zeros` is None, "packed" or "float"."""

    name: str = "y"
    n: int = 37
    k: int = 300
    bits: int = 4
    block_size: int = 32
    level: int = 4
    zeros: str | None = None
    dtype: type = np.float32
    biased: bool = False

    def __post_init__(self):
        rng = np.random.default_rng(list(self.name.encode()))
        shape, top = (self.n, -(-self.k // self.block_size)), 2**self.bits
        codes = rng.integers(top, size=(*shape, self.block_size))
        self.b = pack_bits(codes, self.bits)
        self.scales = (rng.standard_normal(shape) / top).astype(self.dtype)
        centres, self.zero_points = np.full(shape, top // 2), None
        if self.zeros == "packed":
            centres = rng.integers(top, size=shape)
            self.zero_points = pack_bits(centres, self.bits)
        elif self.zeros == "float":
            centres = self.zero_points = rng.uniform(0, top - 1, shape).astype(self.dtype)
        values = (codes - centres[..., None].astype(np.float64)) * self.scales[..., None]
        self.matrix = values.reshape(self.n, -1)[:, : self.k]
        self.bias = rng.normal(0, 5, self.n).astype(self.dtype) if self.biased else None

    def constants(self):
        tensors = self.b, self.scales, self.zero_points, None, self.bias
        return {f"{self.name}.{i}": t for i, t in enumerate(tensors, 1) if t is not None}

    def node(self, x="x", **attributes):
        inputs = [x, *(f"{self.name}.{i}" for i in range(1, 6))]
        inputs = [name if name == x or name in self.constants() else "" for name in inputs]
        while not inputs[-1]:
            inputs.pop()
        usual = {"N": self.n, "K": self.k, "bits": self.bits, "block_size": self.block_size}
        attributes = usual | {"accuracy_level": self.level} | attributes
        return helper.make_node(
            "MatMulNBits", inputs, [self.name], self.name, domain="com.microsoft", **attributes
        )

    def model(self):
        return model([self.node()], self.constants(), dtype=self.dtype)

    def input(self, *batch):
        return np.random.default_rng(1).standard_normal((*batch, self.k)).astype(self.dtype)

    def exact(self, x):
        return x.astype(np.float64) @ self.matrix.T + (self.bias if self.biased else 0)

    def direct(self, x, compute="int8", bias=None):
        """The library's own bits."""
        shape = {"k": self.k, "bits": self.bits, "block_size": self.block_size}
        weights = lowgemm.from_nbits(self.b, self.scales, self.zero_points, **shape)
        return lowgemm.matmul(x, weights, self.bias if bias is None else bias, compute)


def graph(nodes, constants, inputs=(), outputs=None, dtype=np.float32):
    """`inputs` maps names to types or example arrays. By default the output is the last node's."""

    def described(name, kind):
        dtype, shape = (kind.dtype, kind.shape) if isinstance(kind, np.ndarray) else (kind, None)
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, element, shape)

    return helper.make_graph(
        nodes,
        "test",
        [described(*pair) for pair in dict(inputs).items()],
        [described(name, dtype) for name in outputs or nodes[-1].output],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )


def model(nodes, constants, inputs=(), outputs=None, dtype=np.float32, opset=21):
    body = graph(nodes, constants, {"x": dtype, **dict(inputs)}, outputs, dtype)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(body, opset_imports=opsets, ir_version=10).SerializeToString()


def nested(nodes, constants_by_depth, inputs=()):
    """A model whose nodes are as deep in the `then` branches of Ifs as the list is long."""
    for depth in range(len(constants_by_depth) - 1, 0, -1):
        then = graph(nodes, constants_by_depth[depth])
        otherwise = graph([helper.make_node("Identity", ["x"], [f"else{depth}"])], {})
        branches = {"then_branch": then, "else_branch": otherwise}
        nodes = [helper.make_node("If", ["go"], [f"if{depth}"], **branches)]
    return model(nodes, constants_by_depth[0], {"go": bool, **dict(inputs)})


def options(entries=(), **fields):
    result = onnxruntime.SessionOptions()
    result.intra_op_num_threads = 2
    for key, value in {"session.intra_op.allow_spinning": "0", **dict(entries)}.items():
        result.add_session_config_entry(key, value)
    for name, value in fields.items():
        setattr(result, name, value)
    return result


def built_in(model, **feed):
    session = onnxruntime.InferenceSession(model, options(), ["CPUExecutionProvider"])
    return session.run(None, feed)


def profiled(model, feed, compute=None, entries=(), **fields):
    return run_profiled(model, options(entries, **fields), feed, compute)


def run_profiled(model, chosen, feed, compute=None):
    """The outputs, and who ran each step by the runtime's own profile: "lowgemm", or a CPU op."""
    chosen.enable_profiling = True
    session = lowgemm.onnxruntime.session(model, chosen, compute)
    outputs = session.run(None, feed)
    ours, steps = lowgemm.onnxruntime.PROVIDER, kernel_steps(session)
    return outputs, ["lowgemm" if step["provider"] == ours else step["op_name"] for step in steps]


def kernel_steps(session):
    events = json.loads(Path(session.end_profiling()).read_text())
    return [event["args"] for event in events if event["name"].endswith("_kernel_time")]


def error(actual, exact):
    return np.linalg.norm(actual - exact) / np.linalg.norm(exact)

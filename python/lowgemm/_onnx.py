"""Finds the MatMulNBits weights of an ONNX model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from ._layer import Contents, blaming
from ._pack import from_nbits
from ._weights import Weights

# The inputs after A, named as from_nbits names them. The last one, the bias, is not a weight.
_INPUTS = ("b", "scales", "zero_points", "g_idx")

_Constants = dict[str, onnx.TensorProto]


@dataclass(frozen=True)
class OnnxLayer:
    folder: Path
    attributes: dict[str, int]
    inputs: dict[str, onnx.TensorProto | None]  # None where the graph computes it

    def arguments(self) -> dict[str, Any]:
        """Reads what from_nbits takes."""
        if self.attributes.get("weight_prepacked"):
            raise ValueError("the weights are prepacked in a layout of ONNX Runtime's own")
        if missing := {"K", "N", "block_size", "scales"} - {*self.attributes, *self.inputs}:
            raise ValueError(f"the node lacks {', '.join(sorted(missing))}")
        arguments: dict[str, Any] = {
            "k": self.attributes["K"],
            "bits": self.attributes.get("bits", 4),
            "block_size": self.attributes["block_size"],
        }
        for role, tensor in self.inputs.items():
            if tensor is None:
                raise ValueError(f"{role} is computed by the graph, not stored in the model")
            with blaming(role, onnx.checker.ValidationError, OSError):
                arguments[role] = onnx.numpy_helper.to_array(tensor, str(self.folder))
        return arguments

    def pack(self) -> Weights:
        weights = from_nbits(**self.arguments())
        n = self.attributes["N"]
        if weights.shape[0] != n:
            raise ValueError(f"the node says N={n}, but b has {weights.shape[0]} rows")
        return weights


def read(path: Path) -> Contents:
    cause = f"{path}: truncated, or not an ONNX model"
    with blaming(cause, DecodeError):
        model = onnx.load(path, format="protobuf", load_external_data=False)
    if not model.HasField("graph"):
        raise ValueError(f"{cause}: it has no graph")
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)

    contents = Contents()
    for node, constants in _matmul_nodes(model.graph, {}):
        names = {role: name for role, name in zip(_INPUTS, node.input[1:], strict=False) if name}
        if "b" not in names:
            raise ValueError(f"{path}: the MatMulNBits node {node.name!r} has no weights")
        layer = OnnxLayer(
            path.parent,
            {item.name: item.i for item in node.attribute if item.name != "accuracy_level"},
            {role: constants.get(name) for role, name in names.items()},
        )
        for tensor in layer.inputs.values():
            if tensor is not None and uses_external_data(tensor):
                _check_external_data(path, tensor)
        # Nodes may share their weights, and sibling subgraphs may give one name to different ones.
        key, repeat = names["b"], 1
        while contents.layers.setdefault(key, layer) != layer:
            repeat += 1
            key = f"{names['b']}#{repeat}"
    return contents


def _matmul_nodes(
    graph: onnx.GraphProto, outer: _Constants
) -> Iterator[tuple[onnx.NodeProto, _Constants]]:
    """Every MatMulNBits node in a graph and its subgraphs, with the constants that it can see."""
    shadowed = {value.name for value in graph.input}
    constants = {name: tensor for name, tensor in outer.items() if name not in shadowed}
    constants |= {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if (node.domain, node.op_type) == ("com.microsoft", "MatMulNBits"):
            yield node, constants
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.HasField("t"):
                constants[node.output[0]] = attribute.t
            for subgraph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from _matmul_nodes(subgraph, constants)


def _check_external_data(path: Path, tensor: onnx.TensorProto) -> None:
    """An incomplete download should show when the model is opened, not at some later layer."""
    info = ExternalDataInfo(tensor)
    file = path.parent / info.location
    if not file.is_file():
        raise ValueError(f"{path}: its external data is missing: {file}")
    needed, size = (info.offset or 0) + (info.length or 0), file.stat().st_size
    if size < needed:
        raise ValueError(
            f"{path}: its external data is truncated: {file} has {size} bytes, "
            f"and {tensor.name} ends at {needed}"
        )

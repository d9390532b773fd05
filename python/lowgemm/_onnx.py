"""Finds the MatMulNBits weights of an ONNX model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx.external_data_helper import uses_external_data

from ._layer import Contents, aliases, blaming
from ._onnx_constants import Computed, Constant, evaluate, nodes_with_scopes, steps
from ._onnx_tensors import external_file, locate
from ._pack import from_nbits
from ._weights import Weights

# The inputs after A, named as from_nbits names them. The last one, the bias, is not a weight.
_INPUTS = ("b", "scales", "zero_points", "g_idx")

_Inputs = dict[str, Constant | None]  # None for one that is no constant


@dataclass(frozen=True)
class OnnxLayer:
    folder: Path
    attributes: dict[str, int]
    inputs: _Inputs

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
        for role, constant in self.inputs.items():
            if constant is None:
                raise ValueError(
                    f"{role} is computed by the graph as it runs: "
                    "it depends on an input, on control flow or on random numbers"
                )
            with blaming(role, ValueError, OSError):
                arguments[role] = evaluate(constant, self.folder)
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

    nodes = list(_matmul_nodes(model))
    with blaming(str(path), ValueError):
        constants = [constant for _, inputs in nodes for constant in inputs.values()]
        folder = _data_folder(path, [t for constant in constants for t in _stored(constant)])

    contents = Contents()
    for node, inputs in nodes:
        if "b" not in inputs:
            raise ValueError(f"{path}: the MatMulNBits node {node.name!r} has no weights")
        attributes = {item.name: item.i for item in node.attribute if item.name != "accuracy_level"}
        layer = OnnxLayer(folder, attributes, inputs)
        # Nodes may share their weights, and sibling subgraphs may give one name to different ones.
        key, repeat = node.input[1], 1
        while contents.layers.setdefault(key, layer) != layer:
            repeat += 1
            key = f"{node.input[1]}#{repeat}"
        for tensor in _stored(inputs["b"]):
            contents.hints.setdefault(tensor.name, f"ask for {key}, which the graph makes from it")
    return contents


def _matmul_nodes(model: onnx.ModelProto) -> Iterator[tuple[onnx.NodeProto, _Inputs]]:
    opsets = {item.domain: item.version for item in model.opset_import}
    if "ai.onnx" in opsets:  # the default domain's other name
        opsets[""] = opsets["ai.onnx"]
    for node, scope in nodes_with_scopes(model.graph, opsets, {}):
        if (node.domain, node.op_type) == ("com.microsoft", "MatMulNBits"):
            names = zip(_INPUTS, node.input[1:], strict=False)
            yield node, {role: scope.get(name) for role, name in names if name}


def _stored(constant: Constant | None) -> list[onnx.TensorProto]:
    sources = [] if constant is None else steps(constant)
    return [step for step in sources if not isinstance(step, Computed)]


def _data_folder(path: Path, tensors: list[onnx.TensorProto]) -> Path:
    """The first that has all of the external data, among those that the model's links lead through.

    An incomplete download should show when the model is opened, not at some later layer.
    """
    external = [tensor for tensor in tensors if uses_external_data(tensor)]
    folders = [alias.parent for alias in aliases(path)]
    complete = (f for f in folders if all(external_file(t, f).is_file() for t in external))
    folder = next(complete, path.parent)
    for tensor in external:
        locate(tensor, folder)
    return folder

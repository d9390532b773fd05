"""Finds the MatMulNBits and QMoE weights of an ONNX model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx.external_data_helper import uses_external_data

from ..._weights import Weights
from ..contents import Contents, aliases, blaming
from ..nbits import NBits
from .constants import (
    Computed,
    Constant,
    Inputs,
    Scope,
    evaluate_inputs,
    nodes_with_scopes,
    steps,
)
from .qmoe import QmoeStack, matrices
from .tensors import DataFolder, external_file

# The inputs after A, named as from_nbits names them. The last one, the bias, is not a weight.
_INPUTS = ("b", "scales", "zero_points", "g_idx")

_Entry = TypeVar("_Entry")


@dataclass(frozen=True)
class OnnxLayer:
    folder: DataFolder
    attributes: dict[str, int]
    inputs: Inputs

    def source(self) -> NBits:
        if self.attributes.get("weight_prepacked"):
            raise ValueError("the weights are prepacked in a layout of ONNX Runtime's own")
        if missing := {"K", "N", "block_size", "scales"} - {*self.attributes, *self.inputs}:
            raise ValueError(f"the node lacks {', '.join(sorted(missing))}")
        arrays, given = evaluate_inputs(self.inputs, self.folder), self.attributes
        tensors = arrays["b"], arrays["scales"], arrays.get("zero_points"), arrays.get("g_idx")
        return NBits(*tensors, given["K"], given.get("bits", 4), given["block_size"])

    def pack(self) -> Weights:
        weights = self.source().pack()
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

    nodes = [(node, _matmul_inputs(node, scope)) for node, scope in _nodes(model, "MatMulNBits")]
    stacks = [pair for node, scope in _nodes(model, "QMoE") for pair in matrices(node, scope)]
    with blaming(str(path), ValueError):
        needed = [inputs for _, inputs in nodes] + [matrix.inputs for _, matrix in stacks]
        constants = [constant for inputs in needed for constant in inputs.values()]
        stored = [tensor for constant in constants for tensor in _stored(constant)]
        folder = _data_folder(path, stored)

    contents = Contents()
    for node, inputs in nodes:
        if "b" not in inputs:
            raise ValueError(f"{path}: the MatMulNBits node {node.name!r} has no weights")
        attributes = {item.name: item.i for item in node.attribute if item.name != "accuracy_level"}
        key = _add(contents.layers, node.input[1], OnnxLayer(folder, attributes, inputs))
        _point_to(key, inputs["b"], contents)
    for name, matrix in stacks:
        key = _add(contents.stacks, name, QmoeStack(folder, matrix))
        _point_to(key, matrix.inputs["weights"], contents)
    return contents


def _nodes(model: onnx.ModelProto, op_type: str) -> Iterator[tuple[onnx.NodeProto, Scope]]:
    opsets = {item.domain: item.version for item in model.opset_import}
    if "ai.onnx" in opsets:  # the default domain's other name
        opsets[""] = opsets["ai.onnx"]
    for node, scope in nodes_with_scopes(model.graph, opsets, {}):
        if (node.domain, node.op_type) == ("com.microsoft", op_type):
            yield node, scope


def _matmul_inputs(node: onnx.NodeProto, scope: Scope) -> Inputs:
    names = zip(_INPUTS, node.input[1:], strict=False)
    return {role: scope.get(name) for role, name in names if name}


def _add(entries: dict[str, _Entry], name: str, entry: _Entry) -> str:
    """Nodes may share their weights, and sibling subgraphs may give one name to different ones."""
    key, repeat = name, 1
    while entries.setdefault(key, entry) != entry:
        repeat += 1
        key = f"{name}#{repeat}"
    return key


def _point_to(key: str, weights: Constant | None, contents: Contents) -> None:
    for tensor in _stored(weights):
        contents.hints.setdefault(tensor.name, f"ask for {key}, which the graph makes from it")


def _stored(constant: Constant | None) -> list[onnx.TensorProto]:
    sources = [] if constant is None else steps(constant)
    return [step for step in sources if not isinstance(step, Computed)]


def _data_folder(path: Path, tensors: list[onnx.TensorProto]) -> DataFolder:
    """The first that has all of the external data, among those that the model's links lead through.

    An incomplete download should show when the model is opened, not at some later layer.
    """
    external = [tensor for tensor in tensors if uses_external_data(tensor)]
    folders = [alias.parent for alias in aliases(path)]
    complete = (f for f in folders if all(external_file(t, f).is_file() for t in external))
    folder = next(complete, path.parent)
    return DataFolder(folder, external)

"""The values that an ONNX graph has before it is given any input."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import onnx

from ..._arguments import Array
from ..contents import blaming
from .tensors import DataFolder, to_array

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")  # how those operators' names start


@dataclass(frozen=True, eq=False)
class Computed:
    """An output of a node whose inputs are all constants."""

    node: onnx.NodeProto
    output: str
    inputs: dict[str, "Constant"] = field(repr=False)
    opsets: dict[str, int]


Constant: TypeAlias = onnx.TensorProto | Computed
Scope: TypeAlias = dict[str, Constant]
Inputs: TypeAlias = dict[str, Constant | None]  # by role; None for one that is no constant


def nodes_with_scopes(
    graph: onnx.GraphProto, opsets: dict[str, int], outer: Scope
) -> Iterator[tuple[onnx.NodeProto, Scope]]:
    """Every node in a graph and its subgraphs, with the constants that it can see."""
    shadowed = {value.name for value in graph.input}
    shadowed.update(name for node in graph.node for name in node.output)
    scope = {name: constant for name, constant in outer.items() if name not in shadowed}
    scope |= {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        yield node, scope
        subgraphs = [g for a in node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]
        for subgraph in subgraphs:
            yield from nodes_with_scopes(subgraph, opsets, scope)
        if not subgraphs:
            scope |= _constant_outputs(node, opsets, scope)


def _constant_outputs(node: onnx.NodeProto, opsets: dict[str, int], scope: Scope) -> Scope:
    stored = [attribute.t for attribute in node.attribute if attribute.HasField("t")]
    if node.op_type == "Constant" and stored:  # it may be external data
        return dict(zip(node.output, stored, strict=False))
    names = [name for name in node.input if name]
    if node.op_type.startswith(_RANDOM) or any(name not in scope for name in names):
        return {}
    inputs = {name: scope[name] for name in names}
    return {name: Computed(node, name, inputs, opsets) for name in node.output if name}


def steps(constant: Constant) -> list[Constant]:
    """All that it is made from, each once and after its own inputs; then the constant itself."""
    done: dict[int, Constant] = {}
    pending = [constant]
    while pending:
        step = pending[-1]
        inputs = step.inputs.values() if isinstance(step, Computed) else ()
        if waiting := [source for source in inputs if id(source) not in done]:
            pending += waiting
        else:
            done[id(step)] = pending.pop()
    return list(done.values())


def evaluate(constant: Constant, folder: DataFolder) -> Array:
    values: dict[int, Array] = {}
    for step in steps(constant):
        if isinstance(step, Computed):
            feeds = {name: values[id(source)] for name, source in step.inputs.items()}
            values[id(step)] = _run(step, feeds)
        else:
            values[id(step)] = to_array(step, folder)
    return values[id(constant)]


def evaluate_inputs(inputs: Inputs, folder: DataFolder) -> dict[str, Array]:
    arrays = {}
    for role, constant in inputs.items():
        if constant is None:
            raise ValueError(
                f"{role} is computed by the graph as it runs: "
                "it depends on an input, on control flow or on random numbers"
            )
        with blaming(role, ValueError, OSError):
            arrays[role] = evaluate(constant, folder)
    return arrays


def _run(step: Computed, feeds: dict[str, Array]) -> Any:
    from onnx.reference import ReferenceEvaluator  # slow to import, and few models need it

    graph = onnx.helper.make_graph([step.node], "constant", [], [])
    # Its operators raise exceptions of every kind.
    with blaming(f"cannot evaluate the {step.node.op_type} that gives {step.output}", Exception):
        [value] = ReferenceEvaluator(graph, opsets=step.opsets).run([step.output], feeds)
    return value

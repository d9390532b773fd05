"""The stacked experts of ONNX Runtime's QMoE nodes, rearranged as MatMulNBits has its tensors."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ... import _core
from ..._arguments import Array
from ..._experts import Experts
from ..fields import unpack_fields
from ..groups import Grouped
from ..nbits import NBits
from .constants import Inputs, Scope, evaluate_inputs
from .tensors import DataFolder

# The plug-in's own list. Any other input or attribute might change what the bytes mean.
_SCHEMA = Path(_core.__file__).with_name("qmoe_schema.def").read_text()
_INPUTS = re.findall(r"^INPUT\((\w+)", _SCHEMA, re.MULTILINE)
_ATTRIBUTES = set(re.findall(r"^ATTRIBUTE\((\w+)", _SCHEMA, re.MULTILINE))
_ROLES = {"weights": "experts_weights", "scales": "scales", "zero_points": "zero_points"}
_LONGEST_BLOCK = 256


@dataclass(frozen=True)
class QmoeMatrix:
    """One of a node's two or three stacks."""

    inputs: Inputs
    bits: int
    block_size: int  # 0 for one scale a channel
    refusal: str | None


@dataclass(frozen=True)
class QmoeStack:
    folder: DataFolder
    matrix: QmoeMatrix

    def source(self) -> NBits:
        return self._read()[0]

    def pack(self) -> Experts:
        source, count = self._read()
        return Experts(source.pack(), count)

    def _read(self) -> tuple[NBits, int]:
        if self.matrix.refusal:
            raise ValueError(self.matrix.refusal)
        arrays = evaluate_inputs(self.matrix.inputs, self.folder)
        return _as_nbits(self.matrix.bits, self.matrix.block_size, **arrays), len(arrays["weights"])


def matrices(node: onnx.NodeProto, scope: Scope) -> Iterator[tuple[str, QmoeMatrix]]:
    """With the names of their weights."""
    names = {role: name for role, name in zip(_INPUTS, node.input, strict=False) if name}
    attributes = {item.name: item.s or item.i for item in node.attribute}
    for matrix in "fc1", "fc2", "fc3":
        positions = {role: f"{matrix}_{ending}" for role, ending in _ROLES.items()}
        inputs = {role: scope.get(names[at]) for role, at in positions.items() if at in names}
        if "weights" in inputs:
            shared_bits = attributes.get("expert_weight_bits", 4)
            bits = attributes.get(f"{matrix}_expert_weight_bits", shared_bits)
            block_size = attributes.get("block_size", 0)
            refusal = _refusal(node, attributes, bits, block_size, inputs)
            yield names[positions["weights"]], QmoeMatrix(inputs, bits, block_size, refusal)


def _refusal(
    node: onnx.NodeProto, attributes: dict[str, Any], bits: int, block_size: int, inputs: Inputs
) -> str | None:
    if (kind := attributes.get("quant_type", b"int")) != b"int":
        return f"quant_type: expected 'int', got {str(kind).removeprefix('b')}"
    if unknown := attributes.keys() - _ATTRIBUTES:
        return f"the node has attributes that lowgemm does not know: {', '.join(sorted(unknown))}"
    if attributes.get("weights_prepacked", 0) not in (-1, 0):
        return "weights_prepacked: the weights are in a layout of ONNX Runtime's own"
    if extra := [name for name in node.input[len(_INPUTS) :] if name]:
        return f"the node has inputs that lowgemm cannot apply: {', '.join(extra)}"
    if bits not in (2, 4, 8):
        return f"expert_weight_bits: expected 2, 4 or 8, got {bits}"
    if block_size and (block_size < 16 or block_size.bit_count() != 1):
        return f"block_size: expected a power of two from 16 up, got {block_size}"
    return None if "scales" in inputs else "the node lacks scales"


def _as_nbits(
    bits: int, block_size: int, weights: Array, scales: Array, zero_points: Array | None = None
) -> NBits:
    if weights.ndim != 3 or weights.size == 0 or weights.dtype != np.uint8:
        got = f"{weights.dtype} {weights.shape}"
        raise ValueError(f"weights: expected uint8 (experts, N, K * bits / 8), got {got}")
    count, n, k = *weights.shape[:2], weights.shape[2] * 8 // bits
    # The runtime takes both of these as one scale a channel.
    if scales.ndim == 2 or (not block_size and scales.shape == (count, n, 1)):
        block_size, scales = 0, scales.reshape(scales.shape[:2])
    shape = (count, n, -(-k // block_size)) if block_size else (count, n)
    context = f"weights {weights.shape}, {bits=}, {block_size=}"
    if scales.shape != shape:
        raise ValueError(f"scales: expected shape {shape} for {context}, got {scales.shape}")

    if zero_points is not None:
        # They are packed along the scales' last axis, which by channel is N.
        packed = (*shape[:-1], -(-shape[-1] * bits // 8))
        if zero_points.shape != packed or zero_points.dtype != np.uint8:
            got = f"{zero_points.dtype} {zero_points.shape}"
            raise ValueError(f"zero_points: expected uint8 {packed} for {context}, got {got}")
        each = unpack_fields(zero_points.reshape(-1, packed[-1]), bits, shape[-1])
        zero_points = each.reshape(count * n, -1)
    codes, scales = weights.reshape(count * n, -1), scales.reshape(count * n, -1)
    grouped = Grouped(codes, bits, scales, zero_points, np.arange(k) // (block_size or k))
    return grouped.nbits(min(block_size or _LONGEST_BLOCK, _LONGEST_BLOCK))

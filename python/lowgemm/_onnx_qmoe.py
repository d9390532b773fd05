"""The stacked experts of ONNX Runtime's QMoE nodes, rearranged as MatMulNBits has its tensors."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ._arguments import Array
from ._experts import Experts
from ._onnx_constants import Inputs, Scope, evaluate_inputs
from ._pack import from_nbits

# Each matrix's inputs, by position. Its bias is not a weight.
_INPUTS = {
    "fc1": {"weights": 2, "scales": 3, "zero_points": 11},
    "fc2": {"weights": 5, "scales": 6, "zero_points": 12},
    "fc3": {"weights": 8, "scales": 9, "zero_points": 13},
}
_FIRST_FLOAT_FORMAT_INPUT = 15  # global scales, and those of activations

# Any other attribute might change what the bytes mean.
_KNOWN_ATTRIBUTES = {
    "accuracy_level",
    "activation_alpha",
    "activation_beta",
    "activation_type",
    "block_size",
    "expert_weight_bits",
    *(f"{matrix}_expert_weight_bits" for matrix in _INPUTS),
    "k",
    "normalize_routing_weights",
    "quant_type",
    "swiglu_fusion",
    "swiglu_limit",
    "swiglu_limit_after_activation",
    "use_sparse_mixer",
    "weights_prepacked",
}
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
    folder: Path
    matrix: QmoeMatrix

    def pack(self) -> Experts:
        if self.matrix.refusal:
            raise ValueError(self.matrix.refusal)
        arrays = evaluate_inputs(self.matrix.inputs, self.folder)
        return _pack(self.matrix.bits, self.matrix.block_size, **arrays)


def matrices(node: onnx.NodeProto, scope: Scope) -> Iterator[tuple[str, QmoeMatrix]]:
    """With the names of their weights."""
    names = {position: name for position, name in enumerate(node.input) if name}
    attributes = {item.name: item.s or item.i for item in node.attribute}
    for matrix, positions in _INPUTS.items():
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
    if unknown := attributes.keys() - _KNOWN_ATTRIBUTES:
        return f"the node has attributes that lowgemm does not know: {', '.join(sorted(unknown))}"
    if attributes.get("weights_prepacked", 0) not in (-1, 0):
        return "weights_prepacked: the weights are in a layout of ONNX Runtime's own"
    if extra := [name for name in node.input[_FIRST_FLOAT_FORMAT_INPUT:] if name]:
        return f"the node has inputs that lowgemm cannot apply: {', '.join(extra)}"
    if bits not in (2, 4, 8):
        return f"expert_weight_bits: expected 2, 4 or 8, got {bits}"
    if block_size and (block_size < 16 or block_size.bit_count() != 1):
        return f"block_size: expected a power of two from 16 up, got {block_size}"
    return None if "scales" in inputs else "the node lacks scales"


def _pack(
    bits: int, block_size: int, weights: Array, scales: Array, zero_points: Array | None = None
) -> Experts:
    if weights.ndim != 3 or weights.size == 0 or weights.dtype != np.uint8:
        got = f"{weights.dtype} {weights.shape}"
        raise ValueError(f"weights: expected uint8 (experts, N, K * bits / 8), got {got}")
    count, n, k = *weights.shape[:2], weights.shape[2] * 8 // bits
    # The runtime takes both of these as one scale a channel.
    if scales.ndim == 2 or (not block_size and scales.shape == (count, n, 1)):
        block_size, scales = 0, scales.reshape(scales.shape[:2])
    if block_size and k % block_size:
        raise ValueError(f"block_size: expected a divisor of K={k}, got {block_size}")
    shape = (count, n, k // block_size) if block_size else (count, n)
    context = f"weights {weights.shape}, {bits=}, {block_size=}"
    if scales.shape != shape:
        raise ValueError(f"scales: expected shape {shape} for {context}, got {scales.shape}")

    # A longer block, or a whole channel, becomes several blocks with the same numbers.
    block = min(block_size or _LONGEST_BLOCK, _LONGEST_BLOCK)
    repeats = -(-(block_size or k) // block)
    if zero_points is not None:
        # They are packed along the scales' last axis, which by channel is N.
        packed = (*shape[:-1], -(-shape[-1] * bits // 8))
        if zero_points.shape != packed or zero_points.dtype != np.uint8:
            got = f"{zero_points.dtype} {zero_points.shape}"
            raise ValueError(f"zero_points: expected uint8 {packed} for {context}, got {got}")
        each = _split_bytes(zero_points, bits)[..., : shape[-1]]
        zero_points = _join_fields(each.reshape(count * n, -1).repeat(repeats, axis=1), bits)
    codes = _padded(weights.reshape(count * n, -1), block * bits // 8)
    scales = scales.reshape(count * n, -1).repeat(repeats, axis=1)
    return Experts(from_nbits(codes, scales, zero_points, k=k, bits=bits, block_size=block), count)


def _padded(rows: Array, multiple: int) -> Array:
    missing = -rows.shape[1] % multiple
    return np.pad(rows, ((0, 0), (0, missing))) if missing else rows


def _split_bytes(data: Array, bits: int) -> Array:
    """Along the last axis, lowest bits first."""
    fields = (data[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)
    return fields.reshape(*data.shape[:-1], -1)


def _join_fields(rows: Array, bits: int) -> Array:
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    fields = _padded(rows, len(shifts)).reshape(len(rows), -1, len(shifts))
    joined: Array = np.bitwise_or.reduce(fields << shifts, axis=2)
    return joined

"""Weights as pickles and saved models hold them: the tensors of their source format.

Later versions must read all that this one writes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _core
from ._arguments import Array
from ._experts import Experts, scaled_experts
from ._pack import from_ggml, from_nbits, from_xnnpack
from ._weights import Weights, export_nbits, scaled

# The inputs B, scales, zero_points and g_idx of MatMulNBits. A GGUF type has all in `qweight`.
_NBITS = ("qweight", "scales", "zero_points", "g_idx")
# `factors` has a scale for each whole matrix.
TENSORS = (*_NBITS, "factors")
# `save_pretrained` adds these to a layer. Without lowgemm, transformers would make all of the
# quantized layers random: it stops at a `weight` of the wrong shape, and prints the other name.
TRIPWIRES = ("weight", "needs_import_lowgemm_transformers")


@dataclass(frozen=True)
class Form:
    """What the tensors do not tell. For a stack of experts, `n` counts the rows of all."""

    n: int
    k: int
    bits: int
    block_size: int
    type: str | None = None  # of GGUF

    @property
    def needed(self) -> tuple[str, ...]:
        return _NBITS[:1] if self.type else _NBITS[:2]


def form_of(packed: Weights | Experts) -> Form:
    weights = packed._weights if isinstance(packed, Experts) else packed
    n, k, bits, block_size, _, ggml_type = _core.describe(weights._handle)
    return Form(n, k, bits, block_size, ggml_type)


def tensors_of(packed: Weights | Experts) -> dict[str, Array]:
    if isinstance(packed, Experts):
        factors = {} if packed._scales is None else {"factors": packed._scales.copy()}
        return tensors_of(packed._weights) | factors
    factors = {} if packed._scale == 1 else {"factors": np.array([packed._scale], np.float32)}
    if form_of(packed).type:
        blocks = np.frombuffer(_core.export_ggml(packed._handle), np.uint8)
        return {"qweight": blocks.reshape(packed.shape[0], -1)} | factors
    named = zip(_NBITS, export_nbits(packed, standard=False), strict=True)
    return {name: array for name, array in named if array is not None} | factors


def rebuild(form: Form, tensors: Mapping[str, Array]) -> Weights:
    [factor] = _factors(tensors, 1)
    return scaled(_pack(form, tensors), factor)


def rebuild_stack(form: Form, tensors: Mapping[str, Array], count: int) -> Experts:
    return scaled_experts(_pack(form, tensors), _factors(tensors, count))


def _factors(tensors: Mapping[str, Array], count: int) -> list[float]:
    factors = tensors.get("factors", np.ones(count))
    if factors.shape != (count,):
        raise ValueError(f"factors: expected shape ({count},), got {factors.shape}")
    return [float(factor) for factor in factors]


def _pack(form: Form, tensors: Mapping[str, Array]) -> Weights:
    if missing := [name for name in form.needed if name not in tensors]:
        raise ValueError(f"its tensor {missing[0]} is missing")
    codes, k, bits, block_size = tensors["qweight"], form.k, form.bits, form.block_size
    if form.type:
        if extra := [name for name in _NBITS[1:] if name in tensors]:
            raise ValueError(f"expected the blocks of {form.type} alone, got {extra[0]} too")
        return from_ggml(codes, form.type, form.n, k)
    if block_size & (block_size - 1):  # only XNNPACK has such blocks
        rows, centre = codes.reshape(form.n, -1), 1 << (bits - 1)
        return from_xnnpack(
            rows, tensors["scales"], k=k, block_size=block_size, zero_point=centre, bits=bits
        )
    optional = (tensors.get(name) for name in _NBITS[2:])
    weights = from_nbits(codes, tensors["scales"], *optional, k=k, bits=bits, block_size=block_size)
    if weights.shape[0] != form.n:
        raise ValueError(f"expected {form.n} rows, got {weights.shape[0]}")
    return weights


def _state_of(weights: Weights) -> dict[str, Any]:
    return {"form": vars(form_of(weights)), "tensors": tensors_of(weights)}


def _restore(weights: Weights, state: dict[str, Any]) -> None:
    rebuilt = rebuild(Form(**state["form"]), state["tensors"])
    Weights.__init__(weights, rebuilt._handle)
    weights._scale = rebuilt._scale


# Here, since unpickling takes the functions that make Weights.
Weights.__getstate__ = _state_of  # type: ignore[method-assign,assignment]
Weights.__setstate__ = _restore  # type: ignore[attr-defined]

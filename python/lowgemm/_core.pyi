"""python/extension.c. Arrays are C-contiguous; types and modes are lowgemm.h's enum values."""

from typing import Any, NewType, TypeAlias

import numpy.typing as npt

Handle = NewType("Handle", object)
_Array: TypeAlias = npt.NDArray[Any]
Stack: TypeAlias = tuple[Handle, _Array | None, _Array | None]  # weights, scales, bias

def quantize(
    data: _Array, type: int, n: int, k: int, bits: int, block_size: int, symmetric: bool, /
) -> Handle: ...
def from_nbits(
    codes: _Array,
    scales: _Array,
    scale_type: int,
    zero_points: _Array | None,
    zero_point_type: int,
    g_idx: _Array | None,
    n: int,
    k: int,
    bits: int,
    block_size: int,
    /,
) -> Handle: ...
def from_xnnpack(
    codes: _Array,
    scales: _Array,
    scale_type: int,
    n: int,
    k: int,
    bits: int,
    block_size: int,
    zero_point: int,
    /,
) -> Handle: ...
def from_ggml(data: _Array, type: str, n: int, k: int, /) -> Handle: ...
def describe(weights: Handle, /) -> tuple[int, int, int, int, int]:
    """n, k, bits, activation block, packed bytes"""

def dequantize(weights: Handle, values: _Array, /) -> None: ...
def nbits_layout(weights: Handle, /) -> tuple[int, int, int, int, int]:
    """bits, block size, scale type, zero point type, bytes of zero points"""

def to_nbits(weights: Handle, codes: _Array, scales: _Array, zero_points: _Array, /) -> None: ...
def matmul(
    weights: Handle,
    x: _Array,
    y: _Array,
    rows: int,
    type: int,
    bias: _Array | None,
    compute: int,
    threads: int,
    clamp: bool = False,
    min: float = 0,
    max: float = 0,
    hosts_team: bool = False,
    /,
) -> None: ...
def route(
    x: _Array,
    y: _Array,
    ids: _Array,
    mix: _Array | None,
    rows: int,
    used: int,
    type: int,
    count: int,
    up: Stack | None,
    gate: Stack | None,
    down: Stack | None,
    fusion: int,
    activation: int,
    alpha: float,
    beta: float,
    limit: float,
    compute: int,
    threads: int,
    /,
) -> None: ...
def attention(
    q: _Array,
    q_type: int,
    k: _Array,
    k_type: int,
    v: _Array,
    v_type: int,
    out: _Array,
    mask: _Array | None,
    mask_type: int,
    sinks: _Array | None,
    causal: bool,
    scale: float,
    softcap: float,
    threads: int,
    /,
) -> None: ...
def isa() -> str: ...
def version() -> str: ...

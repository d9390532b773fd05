"""python/extension.c. Arrays are C-contiguous; types and modes are lowgemm.h's enum values."""

from typing import Any, NewType, TypeAlias

import numpy.typing as npt

Handle = NewType("Handle", object)
_Array: TypeAlias = npt.NDArray[Any]
Stack: TypeAlias = tuple[Handle, _Array | None, _Array | None]  # weights, scales, bias

def quantize(
    data: _Array,
    type: int,
    n: int,
    k: int,
    bits: int,
    block_size: int,
    symmetric: bool,
    threads: int = 1,
    importance: _Array | None = None,
    /,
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
def describe(weights: Handle, /) -> tuple[int, int, int, int, int, str | None]:
    """n, k, bits, block size, packed bytes, GGUF type"""

def dequantize(weights: Handle, values: _Array, /) -> None: ...
def dequantize_rows(weights: Handle, indexes: _Array, values: _Array, /) -> None: ...
def export_nbits(
    weights: Handle, standard: bool, /
) -> tuple[bytearray, bytearray, int, bytearray, int, bytearray]:
    """codes, scales and their type, zero points and their type, g_idx. Absent ones are empty.

    `standard` refuses what lowgemm_to_nbits() does.
    """

def export_ggml(weights: Handle, /) -> bytearray: ...
def linear(
    weights: Handle,
    x: int,
    y: int,
    rows: int,
    type: int,
    bias: int,
    bias_type: int,
    compute: int,
    threads: int,
    /,
) -> None:
    """x, y and bias are addresses, the last perhaps 0."""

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
    /,
) -> None: ...
def batch_matmul(
    x: _Array,
    w: _Array,
    out: _Array,
    x_type: int,
    w_type: int,
    out_type: int,
    bias: _Array | None,
    compute: int,
    threads: int,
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
    hosts_team: bool = False,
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
    compute: int,
    threads: int,
    hosts_team: bool = False,
    /,
) -> None: ...
def recur(
    initial: _Array | None,
    final: _Array | None,
    out: _Array,
    snapshots: int,
    threads: int,
    q: _Array,
    k: _Array,
    v: _Array,
    beta: _Array,
    g: _Array | None,
    rates: _Array | None,
    scale: float,
    softplus: bool,
    hosts_team: bool = False,
    /,
) -> None:
    """With `g` the delta rule, whose states have the keys first. With `rates` the scan."""

def convolve(
    initial: _Array | None,
    final: _Array | None,
    out: _Array,
    snapshots: int,
    threads: int,
    x: _Array,
    weights: _Array,
    bias: _Array | None,
    taps: int,
    activation: int,
    hosts_team: bool = False,
    /,
) -> None: ...
def set_main_thread(ident: int | None, /) -> None: ...
def isa() -> str: ...
def version() -> str: ...

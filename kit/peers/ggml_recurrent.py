"""ggml's recurrent nodes, as llama.cpp builds them. A result is the outputs, then any states."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import Floats, Product, aligned
from .ggml import Context, functions, read

_F32, _I32, _TENSORS = 0, 26, 16


def _bind(build: Callable[..., int], arrays: list[NDArray[Any]], threads: int) -> Product:
    g, context = functions(), Context(_TENSORS)
    copies, tensors = [aligned(a.shape, a.view(np.float32)) for a in arrays], []
    for array, copy in zip(arrays, copies, strict=True):
        sizes, kind = np.array(array.shape[::-1], np.int64), _I32 if array.dtype == "i" else _F32
        tensors.append(g.new_tensor(context.handle, kind, array.ndim, sizes.ctypes.data))
        context.place(tensors[-1:], copy)
    out = build(context.handle, *tensors)
    context.allocate(repack=False)
    return context.product([out], lambda: read(out), threads, copies)


def delta_net(arrays: list[Floats], threads: int = 1) -> Product:
    """q, k, v, g and beta as [batch, tokens, heads, size], and the state transposed. Head h has
    key head h % key_heads."""
    return _bind(lambda *given: functions().gated_delta_net(*given, 1), arrays, threads)


def scan(arrays: list[Floats], threads: int = 1) -> Product:
    """The states, x, dt before its softplus, A as [heads, 1], B and C."""
    cells = np.arange(len(arrays[0]), dtype=np.int32)
    return _bind(lambda *given: functions().ssm_scan(*given, 1), [*arrays, cells], threads)


def convolution(arrays: list[Floats], threads: int = 1) -> Product:
    """The states, x as [batch, tokens, channels], and the weights; with SiLU."""
    g = functions()

    def build(context: int, states: int, x: int, weights: int) -> int:
        inputs = g.concat(context, states, g.transpose(context, x), 0)
        return int(g.silu(context, g.ssm_conv(context, inputs, weights)))

    return _bind(build, arrays, threads)

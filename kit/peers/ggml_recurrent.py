"""ggml's recurrent nodes, as llama.cpp builds them. A result is the outputs, then any states."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import Floats, Product, aligned
from .ggml import Context, functions, thread_pool, tiny_product

_F32, _I32, _TENSORS = 0, 26, 16


def _bind(build: Callable[..., int], arrays: list[NDArray[Any]], threads: int) -> Product:
    g, backend, context = functions(), thread_pool(threads), Context(_TENSORS)
    copies, tensors = [aligned(a.shape, a.view(np.float32)) for a in arrays], []
    for array, copy in zip(arrays, copies, strict=True):
        sizes, kind = np.array(array.shape[::-1], np.int64), _I32 if array.dtype == "i" else _F32
        tensors.append(g.new_tensor(context.handle, kind, array.ndim, sizes.ctypes.data))
        context.place(tensors[-1:], copy)
    out, graph = (
        build(context.handle, *tensors),
        g.new_graph_custom(context.handle, _TENSORS, False),
    )
    g.build_forward_expand(graph, out)
    context.allocate(repack=False)
    plan = g.backend_graph_plan_create(backend, graph)
    weakref.finalize(context, g.backend_graph_plan_free, backend, plan)

    def run(_keep_alive: object = (context, copies)) -> None:
        if status := g.backend_graph_plan_compute(backend, plan):
            raise RuntimeError(f"ggml failed with status {status}")

    def result() -> Floats:
        y = np.empty(g.nelements(out), np.float32)
        g.backend_tensor_get(out, y.ctypes.data, 0, y.nbytes)
        return y

    return Product(run, result, lambda: tiny_product(threads).run())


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

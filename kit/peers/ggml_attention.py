"""ggml's attention over some layers' caches, as llama.cpp builds it with `-fa on` and `-fa off`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import Floats, Product, aligned
from .ggml import TYPES, Context, functions, read

_TYPES = {"f32": 0, "f16": 1, **TYPES}


def _tensor(context: Context, type_name: str, shape: tuple[int, ...], data: NDArray[Any]) -> int:
    """A tensor over the array's own bytes. The shape is in NumPy's order."""
    sizes = np.array(shape[::-1], np.int64)
    tensor: int = functions().new_tensor(context.handle, _TYPES[type_name], 3, sizes.ctypes.data)
    context.place([tensor], data)
    return tensor


def bind(
    q: Floats, k: NDArray[Any], v: NDArray[Any], cache: str, threads: int, flash: bool
) -> Product:
    """q is [queries, heads, d], and k is [layers, keys, kv_heads, d] in the cache's type.

    So is v for the flash node. The plain products take it as [layers, kv_heads, d, keys].
    """
    g, outs = functions(), []
    q, (queries, heads, d), (layers, keys, kv_heads, _) = aligned(q.shape, q), q.shape, k.shape
    context = Context(12 * layers + 2)
    handle, scale = context.handle, d**-0.5

    def by_head(tensor: int) -> int:
        return int(g.permute(handle, tensor, 0, 2, 1, 3))

    rows = by_head(_tensor(context, "f32", q.shape, q))
    for layer in range(layers):
        cells = by_head(_tensor(context, cache, (keys, kv_heads, d), k[layer]))
        if flash:
            values = by_head(_tensor(context, cache, (keys, kv_heads, d), v[layer]))
            out = g.flash_attn_ext(handle, rows, cells, values, None, scale, 0, 0)
        else:
            values = _tensor(context, cache, (kv_heads, d, keys), v[layer])
            scores = g.mul_mat(handle, cells, rows)
            weights = g.soft_max_ext_inplace(handle, scores, None, scale, 0)
            out = g.cont(handle, by_head(g.mul_mat(handle, values, weights)))
        outs.append(out)
    context.allocate(repack=False)
    return context.product(outs, lambda: read(out).reshape(queries, heads, d), threads, (q, k, v))

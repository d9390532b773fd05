"""ggml's CPU backend through ctypes: its quantizers, and MUL_MAT on plain or repacked weights.

The libraries are those of `make llama-host`, or the ones in the folder $GGML_LIBRARIES.
"""

import ctypes
import functools
import os
import weakref
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from kit import ROOT

from . import Bytes, Floats, Product, aligned

_HOST = ROOT / "build/llama/bin"
_F32 = 0


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class _Traits(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("block_weights", c_int64),
        ("interleave", c_int64),
        ("block_bytes", c_size_t),
        ("is_quantized", c_bool),
        ("to_float", ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_int64)),
    )


# Each function's result type, then its argument types. Names leave out the prefix "ggml_".
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "get_type_traits": (POINTER(_Traits), c_int),
    "quantize_chunk": (c_size_t, c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p),
    "quantize_requires_imatrix": (c_bool, c_int),
    "init": (c_void_p, _InitParams),
    "free": (None, c_void_p),
    "tensor_overhead": (c_size_t,),
    "graph_overhead_custom": (c_size_t, c_size_t, c_bool),
    "new_tensor_2d": (c_void_p, c_void_p, c_int, c_int64, c_int64),
    "mul_mat": (c_void_p, c_void_p, c_void_p, c_void_p),
    "new_tensor": (c_void_p, c_void_p, c_int, c_int, c_void_p),
    "permute": (c_void_p, c_void_p, c_void_p, *[c_int] * 4),
    "cont": (c_void_p, c_void_p, c_void_p),
    "soft_max_ext_inplace": (c_void_p, *[c_void_p] * 3, c_float, c_float),
    "flash_attn_ext": (c_void_p, *[c_void_p] * 5, *[c_float] * 3),
    "transpose": (c_void_p, c_void_p, c_void_p),
    "silu": (c_void_p, c_void_p, c_void_p),
    "concat": (c_void_p, *[c_void_p] * 3, c_int),
    "ssm_conv": (c_void_p, *[c_void_p] * 3),
    "ssm_scan": (c_void_p, *[c_void_p] * 8, c_int64),
    "gated_delta_net": (c_void_p, *[c_void_p] * 7, c_int64),
    "nelements": (c_int64, c_void_p),
    "new_graph_custom": (c_void_p, c_void_p, c_size_t, c_bool),
    "build_forward_expand": (None, c_void_p, c_void_p),
    "threadpool_params_init": (None, c_void_p, c_int),
    "threadpool_new": (c_void_p, c_void_p),
    "backend_cpu_init": (c_void_p,),
    "backend_cpu_reg": (c_void_p,),
    "backend_cpu_set_n_threads": (None, c_void_p, c_int),
    "backend_cpu_set_threadpool": (None, c_void_p, c_void_p),
    "backend_cpu_buffer_type": (c_void_p,),
    "backend_cpu_buffer_from_ptr": (c_void_p, c_void_p, c_size_t),
    "backend_reg_get_proc_address": (c_void_p, c_void_p, c_char_p),
    "backend_get_device": (c_void_p, c_void_p),
    "backend_dev_supports_op": (c_bool, c_void_p, c_void_p),
    "backend_buft_name": (c_char_p, c_void_p),
    "backend_alloc_ctx_tensors_from_buft": (c_void_p, c_void_p, c_void_p),
    "backend_buffer_free": (None, c_void_p),
    "backend_tensor_alloc": (c_int, c_void_p, c_void_p, c_void_p),
    "backend_tensor_set": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "backend_tensor_get": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "backend_graph_plan_create": (c_void_p, c_void_p, c_void_p),
    "backend_graph_plan_compute": (c_int, c_void_p, c_void_p),
    "backend_graph_plan_free": (None, c_void_p, c_void_p),
    "log_set": (None, c_void_p, c_void_p),
}
# ggml prints a line for every tensor that it repacks.
_SILENCE = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)(lambda level, text, user: None)

# The values of `enum ggml_type`, which GGUF files fix.
TYPES = {
    "Q4_0": 2, "Q4_1": 3, "Q5_0": 6, "Q5_1": 7, "Q8_0": 8,
    "Q2_K": 10, "Q3_K": 11, "Q4_K": 12, "Q5_K": 13, "Q6_K": 14,
    "IQ4_NL": 20, "IQ4_XS": 23, "TQ1_0": 34, "TQ2_0": 35, "MXFP4": 39, "Q2_0": 42,
    "Q1_0": 41, "NVFP4": 40, "IQ1_S": 19, "IQ1_M": 29,
    "IQ2_XXS": 16, "IQ2_XS": 17, "IQ2_S": 22, "IQ3_XXS": 18, "IQ3_S": 21,
}  # fmt: skip
_IDS = TYPES | {"F32": 0, "F16": 1, "BF16": 30}


@functools.cache
def functions() -> SimpleNamespace:
    library = ctypes.CDLL(str(Path(os.environ.get("GGML_LIBRARIES", _HOST), "libggml-cpu.so")))
    found = {name: library[f"ggml_{name}"] for name in _SIGNATURES}
    for name, function in found.items():
        function.restype, *function.argtypes = _SIGNATURES[name]
    found["log_set"](_SILENCE, None)
    return SimpleNamespace(**found)


def version() -> str:
    return str(functions().version().decode())


def block(type_name: str) -> tuple[int, int]:
    """The weights and the bytes in one block of a type."""
    traits = functions().get_type_traits(_IDS[type_name]).contents
    return traits.block_weights, traits.block_bytes


def _row_bytes(type_name: str, k: int) -> int:
    weights, size = block(type_name)
    if k % weights:  # ggml would abort
        raise ValueError(f"{type_name} needs K to be a multiple of {weights}, not {k}")
    return k // weights * size


def _rows(data: Bytes, type_name: str, k: int) -> Bytes:
    return np.ascontiguousarray(data, np.uint8).reshape(-1, _row_bytes(type_name, k))


def quantize(matrix: Floats, type_name: str) -> Bytes:
    """Quantizes [N, K] to [N, bytes a row], as llama-quantize does without an importance matrix.

    Types that need one get equal importances.
    """
    n, k = matrix.shape
    matrix = np.ascontiguousarray(matrix, np.float32)
    data = np.empty((n, _row_bytes(type_name, k)), np.uint8)
    g, type_id, ones = functions(), _IDS[type_name], np.ones(k, np.float32)
    importances = ones.ctypes.data if g.quantize_requires_imatrix(type_id) else None
    g.quantize_chunk(type_id, matrix.ctypes.data, data.ctypes.data, 0, n, k, importances)
    return data


def dequantize(data: Bytes, type_name: str, k: int) -> Floats:
    """The [N, K] values that ggml's `to_float` gives."""
    rows = _rows(data, type_name, k)
    values = np.empty((len(rows), k), np.float32)
    traits = functions().get_type_traits(_IDS[type_name]).contents
    traits.to_float(rows.ctypes.data, values.ctypes.data, values.size)
    return values


def matmul(x: Floats, data: Bytes, type_name: str, repack: bool = False) -> Floats:
    """Multiplies x [M, K] on one thread."""
    return Layers(data, type_name, x.shape[1], repack=repack).bind(x).result()


@functools.cache
def thread_pool(threads: int) -> int:
    """A CPU backend with a thread pool that lasts as long as the process."""
    g = functions()
    backend: int = g.backend_cpu_init()
    params = (c_int64 * 256)()  # room for a ggml_threadpool_params
    g.threadpool_params_init(params, threads)
    g.backend_cpu_set_n_threads(backend, threads)
    g.backend_cpu_set_threadpool(backend, g.threadpool_new(params))
    return backend


def _repack_buffer_type() -> int:
    g = functions()
    address = g.backend_reg_get_proc_address(
        g.backend_cpu_reg(), b"ggml_backend_dev_get_extra_bufts"
    )
    extras = ctypes.CFUNCTYPE(POINTER(c_void_p), c_void_p)(address)(None)
    found = iter(iter(extras).__next__, None)
    return int(next(extra for extra in found if g.backend_buft_name(extra) == b"CPU_REPACK"))


class Context:
    """A ggml context for `tensors` tensors and one graph. It frees what it owns when dropped."""

    def __init__(self, tensors: int) -> None:
        g = functions()
        size = tensors * g.tensor_overhead() + g.graph_overhead_custom(tensors, False)
        self._tensors = tensors
        self.handle: int = g.init(_InitParams(size, None, True))
        weakref.finalize(self, g.free, self.handle)

    def own(self, buffer: int) -> int:
        weakref.finalize(self, functions().backend_buffer_free, buffer)
        return buffer

    def matrices(self, type_id: int, shape: tuple[int, int], copies: int = 1) -> list[int]:
        rows, columns = shape
        return [
            functions().new_tensor_2d(self.handle, type_id, columns, rows) for _ in range(copies)
        ]

    def allocate(self, repack: bool) -> None:
        g = functions()
        buffer_type = _repack_buffer_type() if repack else g.backend_cpu_buffer_type()
        self.own(g.backend_alloc_ctx_tensors_from_buft(self.handle, buffer_type))

    def place(self, tensors: list[int], array: Floats) -> None:
        g = functions()
        buffer = self.own(g.backend_cpu_buffer_from_ptr(array.ctypes.data, array.nbytes))
        for tensor in tensors:
            g.backend_tensor_alloc(buffer, tensor, array.ctypes.data)

    def product(
        self, nodes: list[int], y: Callable[[], Floats], threads: int, inputs: object
    ) -> Product:
        """Computes nodes that have their memory. `inputs` own that of the other tensors."""
        g, backend = functions(), thread_pool(threads)
        graph = g.new_graph_custom(self.handle, self._tensors, False)
        for node in nodes:
            g.build_forward_expand(graph, node)
        plan = g.backend_graph_plan_create(backend, graph)
        weakref.finalize(self, g.backend_graph_plan_free, backend, plan)

        def run(_keep_alive: object = (self, inputs)) -> None:
            if status := g.backend_graph_plan_compute(backend, plan):
                raise RuntimeError(f"ggml failed with status {status}")

        return Product(run, y, lambda: tiny_product(threads).run())


def read(node: int) -> Floats:
    values = np.empty(functions().nelements(node), np.float32)
    functions().backend_tensor_get(node, values.ctypes.data, 0, values.nbytes)
    return values


def can_repack(type_name: str, n: int, k: int) -> bool:
    """Whether this build has a repacked layout for the type and shape."""
    g, context = functions(), Context(3)
    [weights] = context.matrices(_IDS[type_name], (n, k))
    context.allocate(repack=True)
    product = g.mul_mat(context.handle, weights, *context.matrices(_F32, (1, k)))
    return bool(g.backend_dev_supports_op(g.backend_get_device(thread_pool(1)), product))


class Layers:
    """Weights in a plain or a repacked buffer."""

    def __init__(
        self, data: Bytes, type_name: str, k: int, copies: int = 1, repack: bool = False
    ) -> None:
        rows = _rows(data, type_name, k)
        self._n, self._k = len(rows), k
        if repack and not can_repack(type_name, self._n, k):
            raise ValueError(f"ggml does not repack {type_name} [{self._n}, {k}] on this CPU")
        self._context = Context(copies)
        self._weights = self._context.matrices(_IDS[type_name], (self._n, k), copies)
        self._context.allocate(repack)
        for weights in self._weights:
            functions().backend_tensor_set(weights, rows.ctypes.data, 0, rows.nbytes)

    def bind(self, x: Floats, threads: int = 1) -> Product:
        x, y = aligned((len(x), self._k), x), aligned((len(x), self._n))
        context = Context(2 * len(self._weights) + 1)
        [rows] = context.matrices(_F32, (len(x), self._k))
        context.place([rows], x)
        products = [functions().mul_mat(context.handle, each, rows) for each in self._weights]
        context.place(products, y)
        return context.product(products, lambda: y, threads, (self, x, y))


@functools.cache
def tiny_product(threads: int) -> Product:
    zeros = np.zeros((1, 32), np.float32)
    return Layers(quantize(zeros, "Q8_0"), "Q8_0", 32).bind(zeros, threads)

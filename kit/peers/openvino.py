"""OpenVINO's CPU plug-in on MatMulNBits weights, which it keeps compressed."""

import functools
import importlib.metadata
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openvino
from numpy.typing import NDArray
from openvino import opset13 as ops

from . import Floats, Product, aligned
from .ort import NBits

VERSION = importlib.metadata.version("openvino")
_WAKING_ELEMENTS = 1 << 17  # enough for an Exp node to be shared among the threads


class Setting(NamedTuple):
    precision: str = "f32"
    group_size: int = 0  # of activations rounded to int8, which takes VNNI; 0 leaves them floats


def supports(k: int, block_size: int) -> bool:
    """It has no partial blocks, and off x86 it expands most weights to floats."""
    return k % block_size == 0 and platform.machine() == "x86_64"


@functools.cache
def _core() -> Any:
    return openvino.Core()


def settings(block_size: int, rows: int, exact: bool) -> dict[str, Setting]:
    """Those that can be the fastest, by name. `exact` keeps the activations as they are."""
    if exact:
        return {"OpenVINO fp32": Setting()}
    # With a group longer than the block it silently multiplies floats. A shorter one is slower,
    # except at times for a single row.
    sizes = (block_size, min(block_size, 32)) if rows == 1 else (block_size,)
    named = {f"OpenVINO group {size}": Setting(group_size=size) for size in sizes}
    has_bf16 = "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    if has_bf16 and "amx_bf16" in Path("/proc/cpuinfo").read_text():
        named["OpenVINO bf16"] = Setting("bf16")
    return named


def matmul(x: Floats, weights: NBits, setting: Setting) -> Floats:
    """Multiplies x [M, K] on one thread."""
    return Layers(weights).bind(x, setting).result()


def _constant(type_name: str, shape: tuple[int, ...], packed: NDArray[Any]) -> Any:
    tensor = openvino.Tensor(getattr(openvino.Type, type_name), list(shape))
    tensor.data.view(np.uint8).reshape(-1)[:] = packed.ravel()
    return openvino.op.Constant(tensor, shared_memory=True)


def _zero_points(weights: NBits) -> NDArray[Any] | None:
    """[N, blocks, 1] or one for all. None where the codes can be signed, which is faster."""
    points, bits = weights.zero_points, weights.bits
    if points is None:
        return np.array([2], np.uint8) if bits == 2 else None  # there is no signed 2-bit type
    if points.dtype == np.uint8:
        fields = points[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & 2**bits - 1
        points = fields.reshape(len(points), -1)[:, : weights.scales.shape[1]]
    return points[..., None]


def _matrix(weights: NBits, copy: int) -> Any:
    """The [N, K] subgraph that the plug-in folds into a product, as NNCF writes it."""
    zero_points, bits = _zero_points(weights), weights.bits
    # Equal constants could be merged, and would then stay in cache.
    codes, scales = np.roll(weights.codes, copy), np.roll(weights.scales, copy)
    shape = (*scales.shape, weights.block_size)
    if zero_points is None:
        sign_bits = {4: 0x88, 8: 0x80}[bits]
        values = ops.convert(_constant(f"i{bits}", shape, codes ^ sign_bits), "f32")
    else:
        values = ops.convert(_constant(f"u{bits}", shape, codes), "f32")
        offsets = ops.constant(np.roll(zero_points, copy))
        values = ops.subtract(values, ops.convert(offsets, "f32"))
    scaled = ops.multiply(values, ops.constant(scales[..., None]))
    return ops.reshape(scaled, [len(codes), weights.k], special_zero=False)


def _compile(y: Any, x: Any, setting: Setting, threads: int) -> Any:
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # or two sibling CPUs would get one thread
        "ENABLE_CPU_PINNING": False,  # the race places the threads of every arm
        "INFERENCE_PRECISION_HINT": setting.precision,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": str(setting.group_size),
    }
    compiled = _core().compile_model(openvino.Model([y], [x]), "CPU", options)
    granted = compiled.get_property("INFERENCE_NUM_THREADS")
    if granted < min(threads, len(os.sched_getaffinity(0))):
        raise RuntimeError(f"OpenVINO would run on {granted} of {threads} threads")
    return compiled


def _compressed_products(compiled: Any) -> int:
    nodes = compiled.get_runtime_model().get_ops()
    products = (n for n in nodes if n.get_rt_info()["layerType"].astype(str) == "FullyConnected")
    return sum(node.get_input_element_type(1).is_integral() for node in products)


def _call(compiled: Any, x: Floats, y: Floats) -> Callable[[], None]:
    """The plug-in reads and writes these very arrays."""
    request = compiled.create_infer_request()
    request.set_input_tensor(openvino.Tensor(x, shared_memory=True))
    request.set_output_tensor(openvino.Tensor(y, shared_memory=True))

    def run(_keep_alive: object = (x, y)) -> None:
        request.infer(share_outputs=True)

    return run


@functools.cache
def _waker(threads: int) -> Callable[[], None]:
    """All models share the same workers."""
    x = ops.parameter([_WAKING_ELEMENTS], np.float32)
    zeros, powers = (aligned((_WAKING_ELEMENTS,), 0) for _ in range(2))
    return _call(_compile(ops.exp(x), x, Setting(), threads), zeros, powers)


class Layers:
    """Distinct copies of a matrix. The first is the matrix itself."""

    def __init__(self, weights: NBits, copies: int = 1) -> None:
        self._matrices = [_matrix(weights, copy) for copy in range(copies)]
        self._n = len(weights.codes)

    def bind(self, x: Floats, setting: Setting, threads: int = 1) -> Product:
        """Compiles for this very shape, which is faster than leaving M open."""
        parameter = ops.parameter(list(x.shape), np.float32)
        products = [ops.matmul(parameter, matrix, False, True) for matrix in self._matrices]
        # Each product writes its own rows in place. Separate outputs would cost time in Python.
        stacked = ops.concat(products, axis=0) if len(products) > 1 else products[0]
        compiled = _compile(stacked, parameter, setting, threads)
        if _compressed_products(compiled) != len(products):
            raise RuntimeError("OpenVINO expanded the weights to floats, or merged products")
        y = aligned((len(products) * len(x), self._n))
        run = _call(compiled, aligned(x.shape, x), y)
        run()  # the first call allocates and packs
        return Product(run, lambda: y[: len(x)], _waker(threads))

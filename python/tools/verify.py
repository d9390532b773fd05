"""Checks every quantized layer of a model: `make verify MODEL=model.gguf` (or .onnx).

A layer passes if it dequantizes to exactly the reference's values, and if its int8 product is at
most 1.1 times as far from float64 as that of the format's own runtime, on the same Gaussian input.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import lowgemm
from bench.peers import Floats, ggml, ort
from lowgemm._gguf_layer import GgufLayer
from lowgemm._layer import Contents, Layer
from lowgemm._load import read_contents
from lowgemm._onnx import OnnxLayer
from lowgemm._onnx_qmoe import QmoeStack

ROWS = 32
MARGIN = 1.1
# The error of int8 activations by block size. It stands in where the host computes in fp32.
GAUSSIAN_ERROR = {16: 0.0048, 32: 0.0054, 64: 0.0060, 128: 0.0065, 256: 0.0070}
FP32_ERROR = 1e-4


class Result(NamedTuple):
    format: str
    shape: tuple[int, int]
    exact: bool
    error: float
    host_error: float | None  # None where the host has no int8 path
    limit: float

    @property
    def passed(self) -> bool:
        return self.exact and self.error <= self.limit


def unpack(data: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    """Splits each row's bytes into fields, lowest bits first."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    fields = data.reshape(len(data), -1, 1) >> shifts & (1 << bits) - 1
    return fields.reshape(len(data), -1).astype(np.uint8, copy=False)


def nbits_values(weights: ort.NBits, g_idx: NDArray[Any] | None = None) -> Floats:
    """The definition of MatMulNBits: (code - zero point) * scale, in float32."""
    block_of = np.arange(weights.k) // weights.block_size if g_idx is None else g_idx
    zeros = weights.zero_points
    if zeros is None:
        zeros = np.full(weights.scales.shape, 1 << weights.bits - 1)
    elif zeros.dtype == np.uint8:
        zeros = unpack(zeros, weights.bits)
    codes = unpack(weights.codes, weights.bits)[:, : weights.k]
    centred = codes - zeros.astype(np.float32)[:, block_of]
    values: Floats = centred * weights.scales.astype(np.float32)[:, block_of]
    return values


def exact_product(x: Floats, values: Floats) -> NDArray[np.float64]:
    """Converts the weights a slice at a time: an output head can take gigabytes in float64."""
    slices = np.array_split(values, -(-len(values) // 256))
    return np.hstack([x.astype(np.float64) @ part.astype(np.float64).T for part in slices])


def relative_error(y: NDArray[Any], exact: NDArray[np.float64]) -> float:
    return float(np.linalg.norm(y - exact) / (np.linalg.norm(exact) or 1))


def host_runs(weights: ort.NBits) -> bool:
    """ONNX Runtime refuses float zero points at 8 bits."""
    zeros = weights.zero_points
    return weights.bits < 8 or zeros is None or zeros.dtype == np.uint8


def _host_weights(layer: OnnxLayer, n: int) -> tuple[ort.NBits, NDArray[Any] | None]:
    given = layer.arguments()
    k, bits, block_size = given["k"], given["bits"], given["block_size"]
    zeros = given.get("zero_points")
    if zeros is not None:
        zeros = zeros.reshape(n, -1).astype(np.uint8 if zeros.dtype == np.uint8 else np.float32)
    codes = given["b"].reshape(n, -1, block_size * bits // 8)
    scales = given["scales"].reshape(n, -1).astype(np.float32)
    return ort.NBits(codes, scales, zeros, k, bits, block_size), given.get("g_idx")


def check(layer: Layer, weights: lowgemm.Weights) -> Result:
    n, k = weights.shape
    x = np.random.default_rng(0).standard_normal((ROWS, k), np.float32)
    if isinstance(layer, GgufLayer):
        name, block_size = layer.type, ggml.block(layer.type)[0]
        scale = np.float32(layer.scale)
        values = ggml.dequantize(layer.data, layer.type, k) * scale
        host_y: Floats | None = ggml.matmul(x, layer.data, layer.type) * scale
    else:
        assert isinstance(layer, OnnxLayer)
        source, g_idx = _host_weights(layer, n)
        name, block_size = f"{source.bits}b/{source.block_size}", source.block_size
        values = nbits_values(source, g_idx)
        host_y = ort.matmul(x, source, level=4) if g_idx is None and host_runs(source) else None

    exact = exact_product(x, values)
    host_error = None if host_y is None else relative_error(host_y, exact)
    if host_error is not None and host_error < FP32_ERROR:
        host_error = None
    return Result(
        name,
        weights.shape,
        exact=np.array_equal(weights.dequantize(), values),
        error=relative_error(lowgemm.matmul(x, weights), exact),
        host_error=host_error,
        limit=MARGIN * (host_error or GAUSSIAN_ERROR[block_size]),
    )


def check_layers(contents: Contents) -> Iterator[tuple[str, Result | str]]:
    """Each layer's result, or why it was refused. Unlike `load`, it keeps one layer at a time."""
    for name, layer in contents.layers.items():
        try:
            weights = layer.pack()
        except (ValueError, TypeError) as error:
            yield name, str(error)
        else:
            yield name, check(layer, weights)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    path = parser.parse_args(arguments).model
    line = "{:<36} {:>7} {:>13} {:>9} {:>8} {:>8}  {}".format
    print(line("layer", "format", "N x K", "values", "error", "host's", ""))
    counts = {"ok": 0, "FAILED": 0, "refused": 0}
    contents = read_contents(path)
    for name, result in check_layers(contents):
        if isinstance(result, str):
            counts["refused"] += 1
            print(f"{name:<36} refused: {result}")
            continue
        verdict = "ok" if result.passed else "FAILED"
        counts[verdict] += 1
        values = "equal" if result.exact else "DIFFERENT"
        host = "-" if result.host_error is None else f"{result.host_error:.3%}"
        shape = "{} x {}".format(*result.shape)
        print(line(name, result.format, shape, values, f"{result.error:.3%}", host, verdict))
    print(f"{path.name} on {lowgemm.isa()}:", ", ".join(f"{n} {v}" for v, n in counts.items()))
    if unchecked := sum(isinstance(stack, QmoeStack) for stack in contents.stacks.values()):
        print(f"Not checked: {unchecked} stacks of experts in QMoE nodes.")
    if not any(counts.values()):
        print("The file has no block-quantized GGUF tensors or MatMulNBits nodes.")
    return 0 if counts["ok"] and not counts["FAILED"] else 1


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except (OSError, ValueError) as failure:
        sys.exit(str(failure))

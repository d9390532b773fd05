"""Checks every quantized layer of a model on this CPU.

A layer passes if lowgemm reads exactly the values that its format defines, and if its product's
error is at most 1.1 times what rounding the activations as the host does must cost.
"""

import argparse
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, Protocol, cast

import numpy as np

from . import _core
from ._arguments import Array
from ._definition import Definition, define
from ._experts import Experts
from ._matmul import isa, matmul
from ._readers.contents import Contents
from ._readers.gguf.layer import GgufLayer
from ._readers.load import as_path, needing_packages, read_contents
from ._readers.nbits import NBits
from ._weights import Weights

ROWS = 32
MARGIN = 1.1
# An output head or a stack of experts would take gigabytes as floats.
_WEIGHTS_AT_ONCE = 1 << 18
_LINE = "{:<36} {:>7} {:>13} {:>9} {:>8} {:>8}  {}"


class _Stored(Protocol):
    def pack(self) -> Weights | Experts: ...

    def source(self) -> GgufLayer | NBits: ...


class Result(NamedTuple):
    format: str
    shape: tuple[int, int]
    equal: bool | None  # None if there is no reference for the values
    error: float
    expected_error: float

    @property
    def passed(self) -> bool:
        return self.equal is not False and self.error <= MARGIN * self.expected_error


def gaussian_input(k: int) -> Array:
    return np.random.default_rng(0).standard_normal((ROWS, k), np.float32)


def _rounded_to_int8(x: Array, block_of: Array) -> Array:
    largest = np.zeros((block_of.max() + 1, len(x)))
    np.maximum.at(largest, block_of, np.abs(x.T, dtype=np.float64))
    steps = largest[block_of].T / 127
    rounded: Array = np.rint(x / steps) * steps
    return rounded


def _unpacked(weights: Weights, rows: slice) -> Array:
    indexes = np.arange(*rows.indices(weights.shape[0]), dtype=np.int64)
    values = np.empty((len(indexes), weights.shape[1]), np.float32)
    _core.dequantize_rows(weights._handle, indexes, values)
    return values


def _relative_error(y: Array, exact: Array) -> float:
    return float(np.linalg.norm(y - exact) / (np.linalg.norm(exact) or 1))


@np.errstate(all="ignore")  # a layer that is not finite fails
def _check(weights: Weights, definition: Definition) -> Result:
    n, k = weights.shape
    x = gaussian_input(k)
    inputs = np.vstack([x, _rounded_to_int8(x, definition.block_of)])
    products, equal, step = np.empty((len(inputs), n)), True, -(-_WEIGHTS_AT_ONCE // k)
    for rows in (slice(first, first + step) for first in range(0, n, step)):
        ours = _unpacked(weights, rows)
        values = definition.values(rows) if definition.values else ours
        equal &= np.array_equal(ours, values)
        products[:, rows] = inputs @ values.T.astype(np.float64)
    exact, rounded = np.split(products * weights._scale, 2)
    errors = _relative_error(matmul(x, weights), exact), _relative_error(rounded, exact)
    return Result(definition.format, (n, k), equal if definition.values else None, *errors)


def check_layers(contents: Contents) -> Iterator[tuple[str, Result | str]]:
    """Each layer's result, or why it was refused. Unlike `load`, it keeps one layer at a time."""
    # A GGUF file's experts are among its layers already.
    stacks = {n: stack for n, stack in contents.stacks.items() if f"{n}[0]" not in contents.layers}
    for name, layer in cast(dict[str, _Stored], contents.layers | stacks).items():
        try:
            packed = layer.pack()
        except (ValueError, TypeError) as error:
            yield name, str(error)
            continue
        weights = packed._weights if isinstance(packed, Experts) else packed
        yield name, _check(weights, define(layer.source(), weights.shape[0]))


def _report(name: str, result: Result | str) -> str:
    """Prints the layer's line, and returns its verdict."""
    if isinstance(result, str):
        print(f"{name:<36} refused: {result}", flush=True)
        return "refused"
    verdict = "ok" if result.passed else "FAILED"
    values = {True: "equal", False: "DIFFERENT", None: "unchecked"}[result.equal]
    errors = (f"{error:.3%}" for error in (result.error, result.expected_error))
    shape = "{} x {}".format(*result.shape)
    print(_LINE.format(name, result.format, shape, values, *errors, verdict), flush=True)
    return verdict


def _verify(model: str) -> int:
    path, tier = as_path(model), isa()
    contents = read_contents(path)
    if not contents.layers and not contents.stacks:
        raise ValueError(f"{path} has no block-quantized GGUF tensors, MatMulNBits or QMoE nodes")
    print(_LINE.format("layer", "format", "N x K", "values", "error", "expected", "").rstrip())
    verdicts = Counter({"ok": 0, "FAILED": 0, "refused": 0})
    unchecked = set()
    with needing_packages("gguf"):  # a saved model may hold GGUF blocks
        for name, result in check_layers(contents):
            verdicts[_report(name, result)] += 1
            if isinstance(result, Result) and result.equal is None:
                unchecked.add(result.format)
    if unchecked:
        print(f"The gguf package cannot decode {', '.join(sorted(unchecked))}, so only those")
        print("layers' products were checked. `lowgemm check` tests lowgemm's decoders.")
    print(f"{path.name} on {tier}:", ", ".join(f"{n} {word}" for word, n in verdicts.items()))
    return 1 if verdicts["FAILED"] else 0 if verdicts["ok"] else 2


def main(arguments: list[str]) -> int:
    """The exit status: 1 if a layer fails, and 2 if none could be checked."""
    parser = argparse.ArgumentParser("lowgemm verify", description=__doc__)
    parser.add_argument("model", help="a GGUF or ONNX file, or a checkpoint's folder")
    try:
        return _verify(parser.parse_args(arguments).model)
    except (OSError, ValueError, ModuleNotFoundError) as error:
        print(f"lowgemm: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

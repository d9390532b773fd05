"""Finds the quantized matrices of a GGUF model."""

import re
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

from ._arguments import Array
from ._layer import Contents, blaming
from ._pack import from_ggml
from ._weights import Weights

_PART_NUMBER = re.compile(r"-\d{5}(-of-\d{5}\.gguf)$", re.IGNORECASE)


@dataclass(frozen=True)
class GgufLayer:
    type: str
    data: Array  # mapped from the file: [n, bytes a row]
    k: int

    def pack(self) -> Weights:
        return from_ggml(self.data, self.type, n=len(self.data), k=self.k)


class _Reader(gguf.GGUFReader):
    """The reader slices its file for each token of a vocabulary, and np.memmap is slow at that."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, np.asarray(value) if isinstance(value, np.memmap) else value)


def read(path: Path) -> Contents:
    contents = Contents()
    for tensor in _tensors_of_all_parts(path):
        type_name = tensor.tensor_type.name
        block_size, _ = gguf.GGML_QUANT_SIZES[tensor.tensor_type]
        if block_size == 1:
            contents.hints[tensor.name] = f"this tensor is {type_name}, which is not quantized"
            continue
        data = np.atleast_2d(tensor.data)
        names = []
        for expert in np.ndindex(data.shape[:-2]):  # a plain matrix has one, empty index
            names.append(tensor.name + "".join(f"[{index}]" for index in expert))
            contents.layers[names[-1]] = GgufLayer(type_name, data[expert], int(tensor.shape[0]))
        if data.ndim > 2 and names:
            contents.hints[tensor.name] = f"ask for one expert, from {names[0]} to {names[-1]}"
    return contents


def _tensors_of_all_parts(path: Path) -> list[gguf.ReaderTensor]:
    reader = _open(path)
    parts = _number(reader, gguf.Keys.Split.LLM_KV_SPLIT_COUNT)
    if parts <= 1:
        return reader.tensors
    if not _PART_NUMBER.search(path.name):
        raise ValueError(
            f"{path}: this is one of {parts} parts, and the others are found by a name "
            f"like model-00001-of-{parts:05}.gguf"
        )
    tensors = []
    for number in range(1, parts + 1):
        part = path.with_name(_PART_NUMBER.sub(rf"-{number:05}\1", path.name))
        if not part.exists():
            raise ValueError(f"{path}: part {number} of {parts} is missing: {part}")
        tensors += (reader if part == path else _open(part)).tensors
    expected = _number(reader, gguf.Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT)
    found = len({tensor.name for tensor in tensors})
    if found != expected:
        raise ValueError(
            f"{path}: the parts are not of one model: expected {expected} tensors, found {found}"
        )
    return tensors


def _open(path: Path) -> gguf.GGUFReader:
    # The reader trusts the file, so damage shows as whatever NumPy raises.
    cause = "truncated, not GGUF, or newer than the gguf package"
    with blaming(f"{path}: {cause}", ValueError, LookupError, OverflowError):
        reader = _Reader(path)
    if reader.endianess != gguf.GGUFEndian.LITTLE:
        raise ValueError(f"{path}: big-endian GGUF files are not supported")
    return reader


def _number(reader: gguf.GGUFReader, key: str) -> int:
    field = reader.get_field(key)
    return 0 if field is None else int(field.contents())

"""Finds the quantized matrices of a GGUF model."""

import itertools
import re
import struct
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import gguf
import numpy as np

from ..contents import Contents, Stamp, aliases, blaming
from .layer import GgufLayer, GgufStack

_PART_NUMBER = re.compile(r"-\d{5}(-of-(\d{5})(\.\w+)?)$", re.IGNORECASE)
_ARRAY_HEADER = struct.calcsize("<IQ")  # its items' type and count
_SCALE_TYPES = ("F32", "F16", "BF16")


@dataclass(frozen=True)
class _Refused:
    reason: str

    def pack(self) -> NoReturn:
        raise ValueError(self.reason)


class Reader(gguf.GGUFReader):
    """Steps over the metadata's arrays. The reader would spend seconds on a vocabulary's words."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        item_type, count = struct.unpack_from(f"{self._order}IQ", self.data.data, orig_offs)
        end = int(orig_offs) + _ARRAY_HEADER
        if item_type == gguf.GGUFValueType.STRING:
            end = self._string_ends(end, count)[-1]
        elif item_type in self.gguf_scalar_to_np:
            end += count * np.dtype(self.gguf_scalar_to_np[item_type]).itemsize
        else:
            return super()._get_field_parts(orig_offs, raw_type)
        if end > len(self.data):
            raise ValueError("an array in the metadata ends after the file")
        return end - int(orig_offs), [], [], [gguf.GGUFValueType.ARRAY, item_type]

    @property
    def _order(self) -> str:
        return "<" if self.endianess == gguf.GGUFEndian.LITTLE else ">"

    def _string_ends(self, start: int, count: int) -> list[int]:
        """After `start` itself. Each string follows its length in 8 bytes."""
        length_at, data, ends = (
            struct.Struct(f"{self._order}Q").unpack_from,
            self.data.data,
            [start],
        )
        for _ in range(count):
            ends.append(ends[-1] + 8 + length_at(data, ends[-1])[0])
        return ends

    def strings(self, key: str) -> list[bytes]:
        """Empty unless the key has an array of them."""
        field, data = self.get_field(key), self.data.data
        if field is None or field.types[1:] != [gguf.GGUFValueType.STRING]:
            return []
        array = int(field.offset) + sum(part.nbytes for part in field.parts)
        _, count = struct.unpack_from(f"{self._order}IQ", data, array)
        ends = self._string_ends(array + _ARRAY_HEADER, count)
        return [bytes(data[start + 8 : end]) for start, end in itertools.pairwise(ends)]


def read(path: Path) -> Contents:
    parts = open_parts(path)
    if parts[0].get_field("prism.hadamard.version"):
        warnings.warn(
            f"{path}: this model stores matrices in a rotated basis (prism.hadamard), and lowgemm "
            "does not apply the Hadamard transform that their inputs need",
            stacklevel=4,
        )
    contents = find_matrices({tensor.name: tensor for part in parts for tensor in part.tensors})
    contents.stamps = [Stamp(Path(str(part.data.filename)), stays_open=True) for part in parts]
    return contents


def find_matrices(tensors: dict[str, gguf.ReaderTensor]) -> Contents:
    contents = Contents()
    for name, tensor in tensors.items():
        block_size, _ = gguf.GGML_QUANT_SIZES[tensor.tensor_type]
        if block_size == 1:
            contents.hints[name] = (
                f"this tensor is {tensor.tensor_type.name}, which is not quantized"
            )
        else:
            _add_matrices(contents, tensor, tensors.get(name.removesuffix(".weight") + ".scale"))
    return contents


def _add_matrices(
    contents: Contents, tensor: gguf.ReaderTensor, scale: gguf.ReaderTensor | None
) -> None:
    data = np.atleast_2d(np.asarray(tensor.data))  # np.memmap is slow to slice
    # A plain matrix has one, empty index.
    experts = {
        tensor.name + "".join(f"[{index}]" for index in expert): data[expert]
        for expert in np.ndindex(data.shape[:-2])
    }
    names = list(experts)
    if data.ndim > 3 and names:
        contents.hints[tensor.name] = f"ask for one expert, from {names[0]} to {names[-1]}"
    try:
        factors = [1.0] * len(names) if scale is None else _factors(scale, len(names))
    except ValueError as error:
        contents.layers |= dict.fromkeys(names, _Refused(str(error)))
        if data.ndim == 3:
            contents.stacks[tensor.name] = _Refused(str(error))
        return
    type_name, k = tensor.tensor_type.name, int(tensor.shape[0])
    for name, factor in zip(names, factors, strict=True):
        contents.layers[name] = GgufLayer(type_name, experts[name], k, factor)
    if data.ndim == 3:
        contents.stacks[tensor.name] = GgufStack(type_name, data, k, factors)


def _factors(scale: gguf.ReaderTensor, matrices: int) -> list[float]:
    """llama.cpp multiplies each matrix's product by one. Other shapes are an architecture's own."""
    if scale.tensor_type.name not in _SCALE_TYPES or scale.n_elements != matrices:
        raise ValueError(
            f"cannot apply {scale.name}: expected one float for each matrix, {matrices} in all, "
            f"got {scale.n_elements} of type {scale.tensor_type.name}"
        )
    return [float(factor) for factor in gguf.dequantize(scale.data, scale.tensor_type).flat]


def open_parts(path: Path) -> list[Reader]:
    reader = _open(path)
    count = _number(reader, gguf.Keys.Split.LLM_KV_SPLIT_COUNT)
    if count <= 1:
        return [reader]
    parts = [reader if part == path else _open(part) for part in _find_parts(path, count)]
    expected = _number(reader, gguf.Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT)
    found = len({tensor.name for part in parts for tensor in part.tensors})
    if found != expected:
        raise ValueError(
            f"{path}: the parts are not of one model: expected {expected} tensors, found {found}"
        )
    return parts


def part_names(name: str, count: int = 0) -> list[str]:
    """Of all the files of the model that this one belongs to. By default its name counts them."""
    if not (match := _PART_NUMBER.search(name)):
        return [name]
    return [_PART_NUMBER.sub(rf"-{i + 1:05}\1", name) for i in range(count or int(match[2]))]


def _find_parts(path: Path, count: int) -> list[Path]:
    problems = []
    for alias in aliases(path):
        if _PART_NUMBER.search(alias.name):
            parts = [alias.with_name(name) for name in part_names(alias.name, count)]
            missing = next((i for i, part in enumerate(parts) if not part.is_file()), None)
            if missing is None:
                return parts
            problems.append(f"part {missing + 1} of {count} is missing: {parts[missing]}")
    unnamed = (
        f"this is one of {count} parts, and the others are found by a name "
        f"like model-00001-of-{count:05}.gguf"
    )
    raise ValueError(f"{path}: {problems[0] if problems else unnamed}")


def _open(path: Path) -> Reader:
    # The reader trusts the file, so damage shows as whatever NumPy raises.
    cause = "truncated, not GGUF, or newer than the gguf package"
    with blaming(f"{path}: {cause}", ValueError, LookupError, OverflowError, struct.error):
        reader = Reader(path)
    if reader.endianess != gguf.GGUFEndian.LITTLE:
        raise ValueError(f"{path}: big-endian GGUF files are not supported")
    return reader


def _number(reader: gguf.GGUFReader, key: str) -> int:
    field = reader.get_field(key)
    return 0 if field is None else int(field.contents())

"""Model files as lazy mappings."""

import importlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeVar

from .._experts import Experts
from .._weights import Weights
from .contents import Contents, Stamp, blaming

# ONNX has no magic number, but protobuf writes its first field, ir_version, first.
_SIGNATURES = {"gguf": b"GGUF", "onnx": b"\x08"}
_PACKAGES = {"gguf": "gguf", "onnx": "onnx", "checkpoint": "safetensors ml_dtypes"}
_EXPECTED = "expected a GGUF or ONNX file, or a checkpoint's folder"
_LARGEST_PROTOBUF = 2**31
_LONGEST_PATH = 4096


def load(path: str | os.PathLike[str]) -> "Layers":
    """The quantized matrices of a GGUF or ONNX file, whatever its name, by tensor name. Or those
    of a folder with a GPTQ, AWQ, compressed-tensors or lowgemm checkpoint, by layer name.

    Each is packed when it is first asked for, and then kept. One that lowgemm cannot run raises
    ValueError at that point. Any part of a split model opens all of it.

    The name of a tensor of experts gives their stack, and the result's `experts` lists those. In a
    GGUF file, expert 3 is also the matrix "tensor[3]".
    """
    file = as_path(path)
    return Layers(file, read_contents(file))


def as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"path: expected the name of a file, got {type(path).__name__}")
    name = os.fspath(path)
    start = os.fsencode(name[: _LONGEST_PATH + 1])
    if len(name) > _LONGEST_PATH or b"\0" in start or start.startswith(_SIGNATURES["onnx"]):
        raise ValueError(
            f"path: expected the name of a file, not its contents; got {type(name).__name__} "
            f"of length {len(name)}, starting with {name[:16]!r}"
        )
    return Path(os.fsdecode(name)).absolute()


def kind_of(path: Path) -> str:
    if path.is_dir():
        return "checkpoint"
    if path.exists() and not path.is_file():
        raise ValueError(f"{path}: {_EXPECTED}, got a pipe or a device")
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(_SIGNATURES["gguf"]):
        return "gguf"
    # A safetensors file starts with its header's length in 64 bits, and then that JSON.
    if start[4:9] == b"\0\0\0\0{":
        return "checkpoint"
    if start.startswith(_SIGNATURES["onnx"]) and path.stat().st_size < _LARGEST_PROTOBUF:
        return "onnx"
    # The reader that the name calls for can best say what is wrong.
    if (suffix := path.suffix.lower().removeprefix(".")) in _SIGNATURES:
        return suffix
    if suffix == "safetensors":
        return "checkpoint"
    got = f"one that starts with {start!r}" if start else "an empty one"
    raise ValueError(f"{path}: {_EXPECTED}, got {got}")


def read_contents(path: Path) -> Contents:
    kind = kind_of(path)
    with needing_packages(kind):
        contents: Contents = importlib.import_module(f".{kind}.model", __package__).read(path)
    return contents


@contextmanager
def needing_packages(kind: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        what = "checkpoints" if kind == "checkpoint" else f"{kind.upper()} files"
        hint = f"reading {what} needs the {error.name} package: pip install {_PACKAGES[kind]}"
        raise ModuleNotFoundError(hint, name=error.name) from error


_Packed = TypeVar("_Packed", covariant=True)


class _Source(Protocol[_Packed]):
    def pack(self) -> _Packed: ...


class _PackedOnUse(Mapping[str, _Packed]):
    _unknown: str

    def __init__(
        self,
        path: Path,
        sources: Mapping[str, _Source[_Packed]],
        hints: dict[str, str],
        stamps: list[Stamp],
    ) -> None:
        self._path = path
        self._sources = sources
        self._hints = hints
        self._stamps = stamps
        self._packed: dict[str, _Packed] = {}

    def __getitem__(self, name: str) -> _Packed:
        if name in self._packed:
            return self._packed[name]
        if name not in self:
            raise KeyError(f"{self._path}: {name}: {self._hints.get(name, self._unknown)}")
        with blaming(f"{self._path}: {name}", ValueError, TypeError):
            for stamp in self._stamps:
                stamp.check()
            return self._packed.setdefault(name, self._sources[name].pack())

    def __contains__(self, name: object) -> bool:
        return name in self._sources

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)


class _Stacks(_PackedOnUse[Experts]):
    _unknown = "no stack of experts has this name"

    def __repr__(self) -> str:
        return f"<{len(self)} stacks of experts in {self._path}>"


class Layers(_PackedOnUse[Weights]):
    """A file's matrices. Its stacks answer to their names too, but only `experts` lists them, so
    that a loop meets nothing but Weights, and each of them once."""

    _unknown = "no quantized matrix has this name"

    def __init__(self, path: Path, contents: Contents) -> None:
        super().__init__(path, contents.layers, contents.hints, contents.stamps)
        hints = contents.hints | dict.fromkeys(contents.layers, "this is one matrix, not a stack")
        self._stacks = _Stacks(path, contents.stacks, hints, contents.stamps)

    @property
    def experts(self) -> Mapping[str, Experts]:
        """The stacks of experts, by tensor name."""
        return self._stacks

    def __getitem__(self, name: str) -> Weights | Any:
        if name in self._stacks and name not in self:
            return self._stacks[name]
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Weights | Any:
        """Agrees with `in`, as it does for a dict with `__missing__`."""
        return self[name] if name in self else default  # noqa: SIM401

    def __repr__(self) -> str:
        stacks = f" and {len(self._stacks)} stacks of experts" if self._stacks else ""
        return f"<{len(self)} quantized matrices{stacks} in {self._path}>"

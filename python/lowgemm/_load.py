"""Model files as lazy mappings."""

import importlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from ._layer import Contents, blaming
from ._weights import Weights

# ONNX has no magic number, but protobuf writes its first field, ir_version, first.
_SIGNATURES = {"gguf": b"GGUF", "onnx": b"\x08"}
_LARGEST_PROTOBUF = 2**31
_LONGEST_PATH = 4096


def load(path: str | os.PathLike[str]) -> Mapping[str, Weights]:
    """The quantized matrices of a GGUF or ONNX file, whatever its name, by tensor name.

    Each is packed when it is first asked for, and then kept. One that lowgemm cannot run raises
    ValueError at that point. Expert 3 of a GGUF tensor has the name "tensor[3]". Any part of a
    split GGUF model opens all of it.
    """
    file = _as_path(path)
    return _Layers(file, read_contents(file))


def _as_path(path: str | os.PathLike[str]) -> Path:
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


def _kind_of(path: Path) -> str:
    if path.exists() and not path.is_file():
        what = "a folder" if path.is_dir() else "a pipe or a device"
        raise ValueError(f"{path}: expected a GGUF or ONNX file, got {what}")
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(_SIGNATURES["gguf"]):
        return "gguf"
    if start.startswith(_SIGNATURES["onnx"]) and path.stat().st_size < _LARGEST_PROTOBUF:
        return "onnx"
    # The reader that the name calls for can best say what is wrong.
    if (suffix := path.suffix.lower().removeprefix(".")) in _SIGNATURES:
        return suffix
    got = f"one that starts with {start!r}" if start else "an empty one"
    raise ValueError(f"{path}: expected a GGUF or ONNX file, got {got}")


def read_contents(path: Path) -> Contents:
    kind = _kind_of(path)
    try:
        reader = importlib.import_module(f"._{kind}", __package__)
    except ModuleNotFoundError as error:
        hint = f"reading {kind.upper()} files needs the {kind} package: pip install {kind}"
        raise ModuleNotFoundError(hint, name=error.name) from error
    contents: Contents = reader.read(path)
    return contents


class _Layers(Mapping[str, Weights]):
    def __init__(self, path: Path, contents: Contents) -> None:
        self._path = path
        self._contents = contents
        self._packed: dict[str, Weights] = {}

    def __getitem__(self, name: str) -> Weights:
        if name in self._packed:
            return self._packed[name]
        if name not in self:
            hint = self._contents.hints.get(name, "no quantized matrix has this name")
            raise KeyError(f"{self._path}: {name}: {hint}")
        with blaming(f"{self._path}: {name}", ValueError, TypeError):
            return self._packed.setdefault(name, self._contents.layers[name].pack())

    def __contains__(self, name: object) -> bool:
        return name in self._contents.layers

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents.layers)

    def __len__(self) -> int:
        return len(self._contents.layers)

    def __repr__(self) -> str:
        return f"<{len(self)} quantized matrices in {self._path}>"

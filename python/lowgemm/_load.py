"""Model files as lazy mappings."""

import importlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from ._layer import Contents, blaming
from ._weights import Weights


def load(path: str | os.PathLike[str]) -> Mapping[str, Weights]:
    """The quantized matrices of a .gguf or .onnx file, by tensor name.

    Each is packed when it is first asked for, and then kept. One that lowgemm cannot run raises
    ValueError at that point. Expert 3 of a GGUF tensor has the name "tensor[3]". Any part of a
    split GGUF model opens all of it.
    """
    file = Path(os.fsdecode(path)).absolute()
    return _Layers(file, read_contents(file))


def read_contents(path: Path) -> Contents:
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("gguf", "onnx"):
        raise ValueError(f"{path}: expected a file name that ends in .gguf or .onnx")
    try:
        reader = importlib.import_module(f"._{kind}", __package__)
    except ModuleNotFoundError as error:
        hint = f"reading .{kind} files needs the {kind} package: pip install {kind}"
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

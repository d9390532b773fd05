"""The tensors of a checkpoint, in one safetensors file or in shards."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from ..._arguments import Array
from ..contents import Stamp, blaming

_SHARD_NUMBER = re.compile(r"-\d+-of-\d+\.safetensors$")
_USUAL_NAME = "model.safetensors"
_INDEX = ".index.json"


@dataclass(frozen=True)
class Tensor:
    """One tensor of a file, not yet read."""

    name: str
    type: str  # as safetensors has it, such as "I32" or "BF16"
    shape: tuple[int, ...]
    _file: Any
    _stamp: Stamp

    def read(self) -> Array:
        if self.type == "BF16":
            import ml_dtypes  # noqa: F401 - gives NumPy the type that safetensors asks it for
        with blaming(self.name, SafetensorError, ValueError):
            self._stamp.check()
            array: Array = self._file.get_tensor(self.name)
        return array


def read_json(path: Path) -> dict[str, Any]:
    with blaming(f"{path.name} is not JSON", ValueError):
        content = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise ValueError(f"{path.name}: expected a JSON object, got {type(content).__name__}")
    return content


def open_tensors(path: Path) -> dict[str, Tensor]:
    """By name: those of a folder's checkpoint, or of the one that a file belongs to."""
    source = find_source(path)
    if not source.name.endswith(_INDEX):
        return open_file(source)
    shard_of = _weight_map(source)
    shards = {name: open_file(source.parent / name) for name in sorted(set(shard_of.values()))}
    for name, shard in shard_of.items():
        if name not in shards[shard]:
            raise ValueError(f"{shard} lacks {name}, which {source.name} places there")
    # transformers also reads the tensors that an index leaves out.
    unlisted = {name: tensor for shard in shards.values() for name, tensor in shard.items()}
    return unlisted | {name: shards[shard][name] for name, shard in shard_of.items()}


def find_source(path: Path) -> Path:
    """The checkpoint's one file, or the index of its shards."""
    source = _main_file(path) if path.is_dir() else _index_of(path) or path
    if _SHARD_NUMBER.search(source.name):
        raise ValueError(f"{source.name} is a shard, and no {_USUAL_NAME}{_INDEX} lists it")
    return source


def _main_file(folder: Path) -> Path:
    """The usual names come first, in the order that transformers tries them."""
    names = sorted(file.name for file in folder.iterdir() if not file.name.startswith("."))
    for name in _USUAL_NAME, _USUAL_NAME + _INDEX:
        if name in names:
            return folder / name
    for suffix in f".safetensors{_INDEX}", ".safetensors":
        found = [name for name in names if name.endswith(suffix)]
        if len(found) == 1 or (found and all(map(_SHARD_NUMBER.search, found))):
            return folder / found[0]
        if found:
            raise ValueError(f"found {', '.join(found)}: give the path of one .safetensors file")
    pickles = [name for name in names if name.endswith((".bin", ".pt", ".pth"))]
    hint = f"; convert {pickles[0]} to one, since pickles are not supported" if pickles else ""
    raise ValueError(f"found no .safetensors file{hint}")


def _index_of(file: Path) -> Path | None:
    indexes = sorted(file.parent.glob(f"[!.]*.safetensors{_INDEX}"))
    return next((index for index in indexes if file.name in _weight_map(index).values()), None)


def _weight_map(index: Path) -> dict[str, str]:
    shard_of = read_json(index).get("weight_map")
    if not isinstance(shard_of, dict):
        raise ValueError(f"{index.name} has no weight_map")
    for shard in set(map(str, shard_of.values())):
        if Path(shard).is_absolute() or ".." in Path(shard).parts:
            raise ValueError(f"{index.name} names {shard}, which is outside the model's folder")
    return {name: str(shard) for name, shard in shard_of.items()}


def open_file(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        link = f", a link to {path.readlink()}" if path.is_symlink() else ""
        raise ValueError(f"a file is missing: {path.name}{link}")
    path.open("rb").close()  # safetensors reports every failure to open as a missing file
    with blaming(f"{path.name} is truncated or not a safetensors file", SafetensorError):
        # The pages of a mapped file would stay in the process beside their packed copy.
        file: Any = safe_open(path, "numpy", backend="pread")
    stamp = Stamp(path, stays_open=True)
    views = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
    return {
        name: Tensor(name, view.get_dtype(), tuple(view.get_shape()), file, stamp)
        for name, view in views.items()
    }

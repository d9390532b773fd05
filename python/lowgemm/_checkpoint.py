"""Finds the quantized layers of a checkpoint: a folder with a config and safetensors files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from . import _awq, _compressed_tensors, _gptq
from ._checkpoint_config import read_config
from ._checkpoint_layer import CheckpointLayer
from ._layer import Contents, aliases, blaming
from ._safetensors import Tensor, open_tensors
from ._scheme import Config

# By quant_method.
_READERS: dict[str, Callable[[Config, dict[str, Tensor]], dict[str, CheckpointLayer]]] = {
    "awq": _awq.read,
    "compressed-tensors": _compressed_tensors.read,
    "gptq": _gptq.read,
}


@dataclass
class Checkpoint(Contents):
    layers: dict[str, CheckpointLayer] = field(default_factory=dict)  # type: ignore[assignment]


def read(folder: Path) -> Checkpoint:
    """Reads the config and the files' headers. `folder` may also be a safetensors file in it."""
    path = folder if folder.is_dir() else _beside_its_config(folder)
    with blaming(str(folder), ValueError):
        config = read_config(path if path.is_dir() else path.parent)
        method = config["quant_method"]
        if method not in _READERS:
            raise ValueError(f"quant_method {method} is not supported, only {', '.join(_READERS)}")
        tensors = open_tensors(path)
        layers = _READERS[method](config, tensors)
        if not layers:
            raise ValueError(f"the config says {method}, but no layer is stored in that form")
    return Checkpoint(layers, hints=_hints(tensors, layers))


def _beside_its_config(file: Path) -> Path:
    return next((path for path in aliases(file) if any(path.parent.glob("*config.json"))), file)


def _hints(tensors: dict[str, Tensor], layers: dict[str, CheckpointLayer]) -> dict[str, str]:
    hints = {}
    for key, tensor in tensors.items():
        hint = f"this tensor is {tensor.type}, and no part of a quantized layer"
        hints[key] = hints[key.removesuffix(".weight")] = hint
    for name, layer in layers.items():
        hints.pop(name, None)
        hints |= dict.fromkeys([*layer.keys, f"{name}.weight"], f"ask for the layer, {name}")
    return hints

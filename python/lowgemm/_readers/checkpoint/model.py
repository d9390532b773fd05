"""Finds the quantized layers of a checkpoint: a folder with a config and safetensors files."""

from collections.abc import Callable, Mapping
from pathlib import Path

from ..contents import Contents, aliases, blaming
from . import auto_round, awq, compressed_tensors, gptq, mxfp4, own_format
from .config import read_config
from .layer import CheckpointLayer
from .mxfp4 import Mxfp4Stack
from .own_format import SavedLayer, SavedStack
from .scheme import Config
from .tensors import Tensor, open_tensors

FoundLayer = CheckpointLayer | SavedLayer | SavedStack | Mxfp4Stack

# By quant_method.
_READERS: dict[str, Callable[[Config, dict[str, Tensor]], Mapping[str, FoundLayer]]] = {
    "auto-round": auto_round.read,
    "awq": awq.read,
    "compressed-tensors": compressed_tensors.read,
    "gptq": gptq.read,
    "lowgemm": own_format.read,
    "mxfp4": mxfp4.read,
}


def read(folder: Path) -> Contents:
    """Reads the config and the files' headers. `folder` may also be a safetensors file in it."""
    path = folder if folder.is_dir() else beside_its_config(folder)
    with blaming(str(folder), ValueError):
        config = read_config(path if path.is_dir() else path.parent)
        check_method(config)
        tensors = open_tensors(path)
        layers = read_layers(config, tensors)
    contents = Contents(hints=_hints(tensors, layers))
    for name, layer in layers.items():
        if isinstance(layer, SavedStack | Mxfp4Stack):
            contents.stacks[name] = layer
        else:
            contents.layers[name] = layer
    return contents


def check_method(config: Config) -> None:
    if (method := config["quant_method"]) not in _READERS:
        raise ValueError(f"quant_method {method} is not supported, only {', '.join(_READERS)}")


def read_layers(config: Config, tensors: dict[str, Tensor]) -> Mapping[str, FoundLayer]:
    method = config["quant_method"]
    if not (layers := _READERS[method](config, tensors)):
        raise ValueError(f"the config says {method}, but no layer is stored in that form")
    return layers


def beside_its_config(file: Path) -> Path:
    return next((path for path in aliases(file) if any(path.parent.glob("*config.json"))), file)


def _hints(tensors: dict[str, Tensor], layers: Mapping[str, FoundLayer]) -> dict[str, str]:
    hints = {}
    for key, tensor in tensors.items():
        hint = f"this tensor is {tensor.type}, and no part of a quantized layer"
        hints[key] = hints[key.removesuffix(".weight")] = hint
    for name, layer in layers.items():
        hints.pop(name, None)
        hints |= dict.fromkeys([*layer.keys, f"{name}.weight"], f"ask for the layer, {name}")
    return hints

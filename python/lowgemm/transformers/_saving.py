"""What `save_pretrained` writes for a model with packed layers. `own_format.py` reads it."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .._source_tensors import TENSORS, TRIPWIRES
from ..torch._experts import Stack
from ..torch._linear import Linear
from ..torch._packed import PackedModule
from ._modules import find_ties


def describe_layers(model: nn.Module) -> list[dict[str, Any]]:
    """The config's `layers`."""
    names: dict[tuple[Any, ...], list[str]] = defaultdict(list)
    modules = dict(model.named_modules(remove_duplicate=False))
    for name, module in modules.items():
        if isinstance(module, PackedModule):
            count, owner = None, modules[name]
            if isinstance(module, Stack):
                count, owner = module.count, modules[name.rpartition(".")[0]]
            entry = vars(module._form) | {"count": count, "compute": vars(owner).get("compute")}
            names[tuple(sorted(entry.items()))].append(name)
    return [dict(entry, names=each) for entry, each in names.items()]


def tensors_to_save(model: Any, given: dict[str, Tensor] | None) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = model.state_dict() if given is None else dict(given)
    packed = {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, PackedModule)
    }
    for pair in (find_ties(model) or {}).items():
        target, source = (name.removesuffix(".weight") for name in pair)
        if {target, source} <= packed.keys() and packed[target]._weights is packed[source]._weights:
            for part in TENSORS:
                tensors.pop(f"{target}.{part}", None)
            del packed[target]

    # Each model within may be loaded alone, and perhaps without its head.
    layers = [name for name, module in packed.items() if isinstance(module, Linear)]
    for prefix, module in model.named_modules():
        if isinstance(module, PreTrainedModel):
            within = [name for name in layers if not prefix or name.startswith(f"{prefix}.")]
            for name in within[-1:]:
                tensors |= {f"{name}.{part}": torch.zeros(1, device="cpu") for part in TRIPWIRES}
    return tensors

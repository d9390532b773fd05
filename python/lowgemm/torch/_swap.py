"""Quantizes a model that is already in memory."""

import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from torch import nn

from .._arguments import brief
from .._hosts import tell_hosts
from .._matmul import mode_code
from ._experts import FusedExperts, is_fused_experts
from ._linear import Linear, head_mode, is_linear, is_transposed
from ._trial import needs_8_bits

_Model = TypeVar("_Model", bound=nn.Module)

# Float weights are worth a warning from this share of a model's matrices.
_LARGE_SHARE = 0.05


def quantize_(
    model: _Model,
    bits: int = 4,
    block_size: int = 32,
    compute: str = "int8",
    *,
    symmetric: bool = True,
    filter: Callable[[nn.Module, str], bool] | None = None,
    experts: bool = False,
) -> _Model:
    """Swap each `nn.Linear` and `Conv1D` in `model` for a `Linear`: all, or on an error none.

    Args:
        bits, block_size, symmetric: as for `lowgemm.quantize`.
        compute: as for `lowgemm.matmul`.
        filter: `filter(layer, name)` is false for the layers to leave alone.
        experts: also swap the fused experts of a transformers model.
    """
    mode_code(compute)
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: expected a torch.nn.Module, got {type(model).__name__}")
    if filter is not None and not callable(filter):
        raise TypeError(f"filter: expected a function of (layer, name), got {brief(filter)}")
    if is_linear(model):
        raise TypeError("model: a lone layer cannot be swapped; use lowgemm.torch.Linear(layer)")
    candidates = {
        name: layer
        for name, layer in model.named_modules(remove_duplicate=False)
        if is_linear(layer) or (experts and name and is_fused_experts(layer))
    }
    places = {
        name: layer for name, layer in candidates.items() if filter is None or filter(layer, name)
    }

    converted: dict[nn.Module, nn.Module] = {}  # a shared layer stays shared
    for name, layer in places.items():
        convert = Linear if is_linear(layer) else FusedExperts.quantize
        try:
            if layer not in converted:
                converted[layer] = convert(layer, bits, block_size, compute, symmetric=symmetric)
        except ValueError as error:
            raise ValueError(f"layer {name!r}: {error}") from None

    # Before the swap, since a warning can be an error.
    if not places:
        warnings.warn("quantize_ found no float nn.Linear or Conv1D to swap", stacklevel=2)
    if bits < 8 and (head := _find_head(model, places)):
        layer, modes = places[head], {bits: compute, 8: head_mode(compute)}
        if _needs_8_bits(model, layer, converted[layer]):
            converted[layer] = Linear(layer, 8, block_size, modes[8], symmetric=symmetric)
            outcome = f"gives the output head 8 bits, since {bits} would harm this model"
        else:
            outcome = f"rounds the output head to {bits} bits, which can harm a model"
        vars(converted[layer])["_modes"] = modes
        warnings.warn(
            f"quantize_ {outcome}: filter=lambda layer, name: name != {head!r} leaves it float",
            stacklevel=2,
        )
    warn_of_float_weights(model, candidates.values(), stacklevel=3)

    for name, layer in places.items():
        parent, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(parent), attribute, converted[layer])
    follow_ties(model, converted)
    if converted:
        tell_hosts(model, bits, block_size, compute, symmetric=symmetric, experts=experts)
    return model


def follow_ties(model: nn.Module, swapped: Mapping[nn.Module, nn.Module]) -> None:
    """For the parameters of the layers that were swapped, if the model still has them elsewhere."""
    kept = set(model.parameters())
    for old, new in swapped.items():
        if isinstance(new, Linear):
            if old._parameters.get("weight") in kept and not is_transposed(old):
                new._follow(old.get_parameter("weight"))
            if old._parameters.get("bias") in kept:
                new.bias = old.get_parameter("bias")


def _needs_8_bits(model: nn.Module, head: nn.Module, packed: nn.Module) -> bool:
    """Only a transformers model tells how to run it."""
    modeling = sys.modules.get("transformers.modeling_utils")
    can_run = modeling is not None and isinstance(model, modeling.PreTrainedModel)
    return can_run and needs_8_bits(model, head, packed)


def _find_head(model: nn.Module, places: dict[str, nn.Module]) -> str | None:
    asks = (getattr(type(module), "get_output_embeddings", None) for module in model.modules())
    heads = [ask(module) for ask, module in zip(asks, model.modules(), strict=True) if ask]
    named = (name for name, layer in places.items() if layer in heads or name.endswith("lm_head"))
    return next(named, None)


def warn_of_float_weights(
    model: nn.Module, settled: Collection[nn.Module], stacklevel: int
) -> None:
    """`settled` are the layers that are quantized, or that were skipped on purpose."""
    settled, total, left, has_experts = set(settled), 0, {}, False
    for name, module in model.named_modules():
        if isinstance(module, nn.Embedding):
            continue
        size = sum(each.numel() for each in module.parameters(recurse=False) if each.ndim > 1)
        form = getattr(module, "_form", None)
        total += size + (form.n * form.k if form else 0)
        if size and module not in settled:
            left[name or type(module).__name__] = size
            has_experts |= is_fused_experts(module)
    if (share := sum(left.values()) / max(total, 1)) >= _LARGE_SHARE:
        remedy = "pass experts=True" if has_experts else "lowgemm cannot swap such a layer"
        warnings.warn(
            f"{share:.0%} of the model's weights stay float, such as those of "
            f"{max(left, key=left.__getitem__)}: {remedy}",
            stacklevel=stacklevel,
        )

"""Puts packed modules into a model, and takes them out again."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers.quantizers.quantizers_utils import should_convert_module

from .._readers.contents import blaming
from .._weights import Weights
from ..torch._embedding import Embedding, is_embedding
from ..torch._experts import STACKS, FusedExperts, Singles, Stack, matrices_of
from ..torch._linear import Linear, is_linear, matrix_of, mend_adapters
from ..torch._packed import PackedModule
from ..torch._stand_in import StandIn, unpack_all
from ..torch._tensors import unpack

# A list has one matrix of every expert, where they differ in kind.
Matrices = Weights | Stack | list[Weights | torch.Tensor]


class Packed(NamedTuple):
    weights: Matrices
    compute: str


def swap_in(model: nn.Module, layers: Mapping[str, Packed]) -> None:
    """A matrix is named after its module, and a stack after its place in `FusedExperts`."""
    experts: dict[str, dict[str, Stack | Singles]] = defaultdict(dict)
    for name, (weights, compute) in layers.items():
        owner, _, part = name.rpartition(".")
        with blaming(f"layer {name!r}", ValueError):
            if isinstance(weights, Weights):
                model.set_submodule(name, _with_weights(_as_loaded(model, name), weights, compute))
            elif isinstance(weights, Stack):
                experts[owner][part] = weights
            else:
                experts[owner][part] = _singles(model.get_submodule(owner), weights, compute)
    for name, stacks in experts.items():
        # Only a stack has the module's mode. Single experts have their own, or are float.
        leader = min(stacks, key=lambda part: (isinstance(stacks[part], Singles), part))
        module, compute = model.get_submodule(name), layers[f"{name}.{leader}"].compute
        with blaming(f"layer {name!r}", ValueError):
            _check_stacks(module, stacks)
            model.set_submodule(name, FusedExperts(module, stacks, compute))


def _as_loaded(model: Any, name: str) -> Any:
    """In the type that transformers would have given it. In fp16, T5 would overflow without."""
    module = model.get_submodule(name)
    if not should_convert_module(name, list(model._get_dtype_plan(module.weight.dtype))):
        vars(module)["weight"] = module.weight.float()
    return module


def _with_weights(module: Any, weights: Weights, compute: str) -> Any:
    expected = matrix_of(module) if is_linear(module) else module.weight
    if weights.shape != expected.shape:
        raise ValueError(f"the model has shape {tuple(expected.shape)}, its file {weights.shape}")
    if is_linear(module):
        return Linear._from_weights(module, weights, compute)
    if is_embedding(module):
        return Embedding(module, weights)
    # Such as a router, whose own code multiplies by its weight.
    module.weight = nn.Parameter(unpack(weights, expected.dtype))
    return module


def _singles(module: Any, matrices: list[Weights | torch.Tensor], compute: str) -> Singles:
    def layer_of(matrix: Weights | torch.Tensor) -> nn.Linear:
        n, k = matrix.shape
        layer = nn.Linear(k, n, bias=False, device="meta", dtype=module.down_proj.dtype)
        if isinstance(matrix, Weights):
            return Linear._from_weights(layer, matrix, compute)
        layer.weight = nn.Parameter(matrix.to(layer.weight.dtype), False)
        return layer

    if len(shapes := {tuple(matrix.shape) for matrix in matrices}) > 1:
        raise ValueError(f"its experts differ in shape: {min(shapes)} and {max(shapes)}")
    return Singles(list(map(layer_of, matrices)))


def _check_stacks(module: Any, stacks: Mapping[str, Stack | Singles]) -> None:
    expected = {
        stack: tuple(matrices_of(module, getattr(module, name)).shape)
        for name, stack in STACKS.items()
        if hasattr(module, name)
    }
    if "gate" in stacks and "gate_up" in expected:
        count, n, k = expected.pop("gate_up")
        expected |= dict.fromkeys(("gate", "up"), (count, n // 2, k))
    got = {name: (stack.count, stack.n, stack.k) for name, stack in stacks.items()}
    if got != expected:
        raise ValueError(f"the model's experts have {expected}, and the quantized ones {got}")


def declare_footprint(model: nn.Module) -> None:
    """`get_memory_footprint` adds up tensors, so each layer gets one that only claims its size."""
    counted = set()
    for module in model.modules():
        if isinstance(module, PackedModule) and module._weights not in counted:
            counted.add(module._weights)
            claim = torch.zeros(1, dtype=torch.uint8, device="cpu").expand(module._weights.nbytes)
            module.register_buffer("_footprint", claim, persistent=False)


def find_ties(model: Any) -> dict[str, str] | None:
    """None where a model such as BERT looks for them among parameters, and a layer is packed."""
    try:
        return dict(model.get_expanded_tied_weights_keys(all_submodels=True))
    except ValueError:
        return None


def follow_embeddings(model: Any) -> None:
    """A packed head that the config ties to a float embedding, where the files had both."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for target, source in (find_ties(model) or {}).items():
        name, _, parameter = target.rpartition(".")
        if isinstance(layer := model.get_submodule(name), Linear) and source in parameters:
            if parameter == "weight":
                layer._follow(parameters[source])
            else:
                setattr(layer, parameter, parameters[source])


def swap_out(model: Any, dtype: torch.dtype) -> None:
    packed = {module for module in model.modules() if isinstance(module, StandIn)}
    unpack_all(model, dtype)
    mend_adapters(model)
    for target, source in (find_ties(model) or {}).items():
        name, _, parameter = target.rpartition(".")
        if parameter == "weight" and (layer := model.get_submodule(name)) in packed:
            layer.weight = model.get_parameter(source)

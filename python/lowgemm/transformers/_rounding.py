"""Quantizes a float checkpoint's layers one by one, as transformers reads them."""

import warnings
from typing import Any

from torch import Tensor, nn
from transformers.core_model_loading import ConversionOps
from transformers.quantizers.quantizers_utils import should_convert_module

from .._nbits import NBits
from .._weights import Weights
from ..torch._experts import STACKS, is_fused_experts, matrices_of
from ..torch._linear import is_linear, is_transposed
from ..torch._tensors import quantize
from ._config import LowgemmConfig
from ._modules import Packed
from ._placing import stacks_single_experts
from ._stacking import stack_of


class Rounding(ConversionOps):
    """Keeps what it packs, and hands transformers nothing in return: a float layer stays on the
    meta device until it is swapped."""

    def __init__(self, model: Any, config: LowgemmConfig) -> None:
        self._config = config
        self.spared = _spared(model, config)
        self._wanted: dict[str, nn.Module] = {}  # by parameter name
        for name, module in model.named_modules():
            if module not in self.spared:
                own = (
                    ["weight"] if is_linear(module) else STACKS if is_fused_experts(module) else []
                )
                self._wanted |= {
                    f"{name}.{key}": module for key in own if key in module._parameters
                }
        self.packed: dict[str, Packed] = {}

    def __deepcopy__(self, memo: object) -> "Rounding":
        return self

    def wants(self, parameter: str) -> bool:
        return parameter in self._wanted

    def convert(self, input_dict: dict[str, Any], *_: Any, **context: Any) -> dict[str, Any]:
        for parameter in filter(self.wants, list(input_dict)):
            module, value = self._wanted[parameter], input_dict.pop(parameter)
            tensor = value[0] if isinstance(value, list) else value
            if is_linear(module):
                weights = self._quantize(tensor.T if is_transposed(module) else tensor)
                self.packed[parameter.removesuffix(".weight")] = Packed(
                    weights, self._config.compute
                )
                context["missing_keys"].discard(parameter)
            else:
                self.add_stack(parameter, [list(matrices_of(module, tensor))], context)
        return input_dict

    def add_stack(self, parameter: str, parts: list[list[Tensor]], context: dict[str, Any]) -> None:
        """Each of `parts` has a matrix for every expert."""
        matrices = (self._nbits(matrix) for expert in zip(*parts, strict=True) for matrix in expert)
        owner, _, name = parameter.rpartition(".")
        stack = stack_of(matrices, len(parts[0]), each=len(parts))
        self.packed[f"{owner}.{STACKS[name]}"] = Packed(stack, self._config.compute)
        context["missing_keys"].discard(parameter)

    def _quantize(self, matrix: Tensor) -> Weights:
        return quantize(matrix, self._config.bits, self._config.block_size, self._config.symmetric)

    def _nbits(self, matrix: Tensor) -> NBits:
        arrays, config = self._quantize(matrix).to_nbits(), self._config
        return NBits(*arrays, None, matrix.shape[1], config.bits, config.block_size)

    def update(self, conversions: list[Any]) -> list[Any]:
        for conversion in conversions:
            if stacks_single_experts(conversion):
                conversion.operations = [_Stacking(self, conversion.operations)]
        return conversions


class _Stacking(ConversionOps):
    """transformers would join single experts in float first, which takes two more copies."""

    def __init__(self, rounding: Rounding, in_float: list[Any]) -> None:
        self._rounding, self._in_float = rounding, in_float

    def convert(self, input_dict: dict[str, Any], *_: Any, **context: Any) -> dict[str, Any]:
        parameter = context["full_layer_name"]
        if not self._rounding.wants(parameter):
            for operation in self._in_float:
                input_dict = operation.convert(input_dict, **context)
            return input_dict
        parts = [input_dict[pattern] for pattern in context["source_patterns"]]
        self._rounding.add_stack(parameter, parts, context)
        return {}


def _spared(model: Any, config: LowgemmConfig) -> set[nn.Module]:
    """The layers that stay float on purpose, and the output head, which is dealt with last."""
    modules = dict(model.named_modules(remove_duplicate=False))
    spared = {model.get_output_embeddings()}
    # Tied layers, and the last one, which is a task's head.
    ties = model.all_tied_weights_keys
    for parameter in *ties, *ties.values(), list(dict(model.named_parameters()))[-1]:
        spared.add(modules[parameter.rpartition(".")[0]])
    for module in modules.values():
        if "experts" in module._modules:  # a router is small, and its errors change the choice
            spared.update(filter(is_linear, module.children()))
        if is_fused_experts(module) and not config.experts:
            spared.add(module)
    sensitive = [*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())]
    spared.update(
        each for name, each in modules.items() if not should_convert_module(name, sensitive)
    )
    return (spared | _named_by_user(model, config)) - {None}


def _named_by_user(model: nn.Module, config: LowgemmConfig) -> set[nn.Module]:
    """The modules that `modules_to_not_convert` names, and all within them."""
    named: set[nn.Module] = set()
    for pattern in config.modules_to_not_convert or ():
        modules = model.named_modules(remove_duplicate=False)
        found = [each for name, each in modules if not should_convert_module(name, [pattern])]
        if not found:
            warnings.warn(f"modules_to_not_convert: no module matches {pattern!r}", stacklevel=1)
        named.update(inner for each in found for inner in each.modules())
    return named

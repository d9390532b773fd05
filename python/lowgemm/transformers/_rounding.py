"""Quantizes a float checkpoint's layers one by one, as transformers reads them."""

import warnings
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn
from transformers.core_model_loading import ConversionOps, WeightConverter
from transformers.quantizers.quantizers_utils import should_convert_module

from .._readers.contents import blaming
from .._readers.nbits import NBits
from .._weights import Weights
from ..torch._experts import STACKS, is_fused_experts, matrices_of
from ..torch._linear import is_linear, is_transposed
from ..torch._tensors import quantize
from ._config import LowgemmConfig
from ._heap import trim_heap
from ._modules import Packed
from ._placing import stacks_single_experts
from ._stacking import stack_of

# T5 keeps this layer in fp32 for the range of its values, which 8 bits lose nothing of.
_T5_OUTPUT = "wo"


class Rounding(ConversionOps):
    """Keeps what it packs, and hands transformers nothing in return: a float layer stays on the
    meta device until it is swapped."""

    def __init__(self, model: Any, config: LowgemmConfig) -> None:
        self._config = config
        self.spared = _spared(model, config)
        self._wanted = {
            f"{name}.{key}": module
            for name, module in model.named_modules()
            for key in module._parameters
            if module not in self.spared
            and (
                is_linear(module) if key == "weight" else key in STACKS and is_fused_experts(module)
            )
        }
        self._at_8_bits = _matching(model, {_T5_OUTPUT} & _kept_in_fp32(model))
        self.packed: dict[str, Packed] = {}

    def wants(self, parameter: str) -> bool:
        return parameter in self._wanted

    def convert(self, input_dict: dict[str, Any], *_: Any, **context: Any) -> dict[str, Any]:
        for parameter in filter(self.wants, list(input_dict)):
            module, value = self._wanted[parameter], input_dict.pop(parameter)
            tensor = value[0] if isinstance(value, list) else value
            if is_linear(module):
                matrix = tensor.T if is_transposed(module) else tensor
                if module in self._at_8_bits:
                    weights = quantize(matrix, 8, self._config.block_size, True)
                else:
                    weights = self._quantize(matrix)
                del matrix
                self.packed[parameter.removesuffix(".weight")] = Packed(
                    weights, self._config.compute
                )
            else:
                self.add_stack(parameter, matrices_of(module, tensor), len(tensor))
            context["missing_keys"].discard(parameter)
            del tensor, value
            trim_heap()
        return input_dict

    def add_stack(
        self, parameter: str, matrices: Iterable[Tensor], count: int, each: int = 1
    ) -> None:
        owner, _, name = parameter.rpartition(".")
        stack = stack_of(map(self._nbits, matrices), count, each)
        self.packed[f"{owner}.{STACKS[name]}"] = Packed(stack, self._config.compute)

    def _quantize(self, matrix: Tensor) -> Weights:
        return quantize(matrix, self._config.bits, self._config.block_size, self._config.symmetric)

    def _nbits(self, matrix: Tensor) -> NBits:
        arrays, config = self._quantize(matrix).to_nbits(), self._config
        return NBits(*arrays, None, matrix.shape[1], config.bits, config.block_size)


class _Stacking(WeightConverter):
    """Reads single experts one at a time. transformers would hold all of a layer's, three times."""

    __slots__ = ()

    def convert(self, layer_name: str, *others: Any, **context: Any) -> Any:
        if not isinstance(rounding := self.quantization_operation, Rounding):
            return super().convert(layer_name, *others, **context)
        parts: list[Any] = [self.collected_tensors.pop(name, []) for name in self.source_patterns]
        with blaming(layer_name, ValueError):
            if len(set(counts := list(map(len, parts)))) > 1:
                raise ValueError(
                    f"the files have {counts[0]} gates, and {counts[1]} matrices for them"
                )
            matrices = (read() for expert in zip(*parts, strict=True) for read in expert)
            rounding.add_stack(layer_name, matrices, counts[0], each=len(parts))
        context["loading_info"].missing_keys.discard(layer_name)
        trim_heap()
        return {}


def stack_while_reading(conversions: list[Any]) -> None:
    for conversion in filter(stacks_single_experts, conversions):
        conversion.__class__ = _Stacking


def _kept_in_fp32(model: Any) -> set[str]:
    return {*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())}


def _matching(model: nn.Module, patterns: Iterable[str]) -> set[nn.Module]:
    modules = model.named_modules(remove_duplicate=False)
    return {each for name, each in modules if not should_convert_module(name, list(patterns))}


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
    spared |= _matching(model, _kept_in_fp32(model) - {_T5_OUTPUT})
    return (spared | _named_by_user(model, config)) - {None}


def _named_by_user(model: nn.Module, config: LowgemmConfig) -> set[nn.Module]:
    """The modules that `modules_to_not_convert` names, and all within them."""
    named: set[nn.Module] = set()
    for pattern in config.modules_to_not_convert or ():
        if not (found := _matching(model, [pattern])):
            warnings.warn(f"modules_to_not_convert: no module matches {pattern!r}", stacklevel=1)
        named.update(inner for each in found for inner in each.modules())
    return named

"""The quantized linear layer."""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Self

import torch
from torch import Tensor, nn

from .._arguments import Array
from .._matmul import matmul, mode_code
from .._source_tensors import Form, rebuild
from .._weights import Weights
from . import _operators
from ._packed import PackedMatrix
from ._stand_in import refuse_hooks
from ._tensors import quantize, unpack
from ._tie import Tie


class Linear(PackedMatrix, nn.Linear):  # type: ignore[override]
    """A quantized copy of an `nn.Linear` or a `Conv1D`. The arguments are those of `quantize_`."""

    __module__ = "lowgemm.torch"
    _float_class: type[nn.Module] = nn.Linear
    # An output head's width may come from a trial, so its state may have another: the mode of each.
    _modes: Mapping[int, str] = MappingProxyType({})

    def __init__(
        self,
        layer: nn.Module,
        bits: int = 4,
        block_size: int = 32,
        compute: str = "int8",
        *,
        symmetric: bool = True,
    ) -> None:
        matrix = matrix_of(layer)
        refuse_hooks(layer)
        self._replace(layer, quantize(matrix, bits, block_size, symmetric), compute)

    @classmethod
    def _from_weights(cls, layer: nn.Module, weights: Weights, compute: str) -> Self:
        """`layer` gives the rest, and its own weight may be on the meta device."""
        self = cls.__new__(cls)
        self._replace(layer, weights, compute)
        return self

    def _replace(self, layer: nn.Module, weights: Weights, compute: str) -> None:
        nn.Module.__init__(self)  # nn.Linear's would make a float weight
        self.out_features, self.in_features = weights.shape
        self.compute = compute
        if type(layer) is not nn.Linear and _is_of_transformers(layer, "Conv1D", "FalconLinear"):
            self._float_class = type(layer)
        self._hold(weights, layer.weight)  # type: ignore[arg-type]
        bias = layer.bias.detach().clone() if isinstance(layer.bias, Tensor) else None
        self.register_parameter("bias", None if bias is None else nn.Parameter(bias, False))
        self.train(layer.training)

    def _adopt(self, weights: Weights, tie: Tie | None = None) -> None:
        # A mode that cannot serve these weights is refused now, not at the first input.
        matmul([0.0] * self.in_features, weights, compute=self.compute, threads=1)
        super()._adopt(weights, tie)

    def _rebuild(self, arrays: Mapping[str, Array]) -> Weights:
        bits = 8 * arrays["qweight"].shape[-1] // self._form.block_size
        if bits == self._form.bits or bits not in self._modes:
            return super()._rebuild(arrays)
        weights = rebuild(replace(self._form, bits=bits), arrays)
        self.compute = self._modes[bits]
        return weights

    def forward(self, input: Tensor) -> Tensor:
        held, bias, mode = self._held, self.bias, mode_code(self.compute)
        if held.tie is None and _operators.is_unobserved(input, bias):
            return _operators.multiply(input, held.packed, bias, mode)
        numbers = self.out_features, self.in_features, mode
        return _operators.linear(input, self._key_for_graph(), bias, self._tied_to(), *numbers)

    def _was_transposed(self) -> bool:
        return self._float_class.__name__ == "Conv1D"

    def _float_shapes(self) -> dict[str, tuple[int, ...]]:
        shape = self.out_features, self.in_features
        return {"weight": shape[::-1] if self._was_transposed() else shape}

    def _dequantized(self, dtype: torch.dtype) -> nn.Module:
        (n, k), transposed = self._weights.shape, self._was_transposed()
        with torch.device("meta"):
            layer = self._float_class(n, k) if transposed else self._float_class(k, n)
        if (tied := self._tied_to()) is None:
            values = unpack(self._weights, dtype)
            layer.weight = nn.Parameter(values.T.contiguous() if transposed else values, False)
        else:
            layer.weight = tied
        layer.bias = self.bias
        return layer.train(self.training)

    def extra_repr(self) -> str:
        return f"{nn.Linear.extra_repr(self)}, {super().extra_repr()}, compute={self.compute!r}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_form" not in state:  # the first stored format
            state = dict(state)
            shape = state["out_features"], state["in_features"]
            state["_form"] = vars(Form(*shape, state.pop("_bits"), state.pop("_block_size")))
        super().__setstate__(state)


def head_mode(compute: str) -> str:
    """A head's input often has outliers, which would coarsen the rest of an int8 block."""
    return "fp32" if compute == "fp32" else "int16"


def _is_of_transformers(layer: nn.Module, *names: str) -> bool:
    """By name, so that transformers stays optional."""
    return type(layer).__name__ in names and type(layer).__module__.startswith("transformers.")


def is_transposed(layer: nn.Module) -> bool:
    return _is_of_transformers(layer, "Conv1D")


def mend_adapters(model: nn.Module) -> None:
    """PEFT takes a packed Conv1D for an nn.Linear, and would merge it the wrong way round."""
    for module in model.modules():
        base = module._modules.get("base_layer")
        if base is not None and is_transposed(base) and hasattr(module, "fan_in_fan_out"):
            vars(module)["fan_in_fan_out"] = True


def is_linear(layer: nn.Module) -> bool:
    """Not a subclass with a forward of its own, nor the one that MultiheadAttention never calls."""
    if isinstance(layer, nn.modules.linear.NonDynamicallyQuantizableLinear):
        return False
    plain = getattr(type(layer), "forward", None) is nn.Linear.forward
    return plain or _is_of_transformers(layer, "Conv1D", "FalconLinear")


def matrix_of(layer: nn.Module) -> Tensor:
    """The layer's weight as [N, K]."""
    if not is_linear(layer) or not isinstance(weight := layer.weight, Tensor):
        raise TypeError(f"layer: expected nn.Linear or Conv1D, got {type(layer).__name__}")
    return weight.T if is_transposed(layer) else weight

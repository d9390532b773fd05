"""Swaps the linear layers of a PyTorch model for quantized ones, for inference on the CPU.

>>> lowgemm.torch.quantize_(model, bits=4)
"""

import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor, nn

from . import _torch_op
from ._arguments import Array, brief
from ._matmul import matmul, mode_code
from ._pack import from_nbits, quantize
from ._weights import Weights

__all__ = ["Linear", "quantize_"]

_Model = TypeVar("_Model", bound=nn.Module)

# The inputs B, scales and zero_points of MatMulNBits. The last may be absent.
_TENSORS = ("qweight", "scales", "zero_points")


@dataclass(frozen=True)
class _PackedWeight:
    """Answers the code that only inspects a layer's `weight`, and steers it off fused paths."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def __torch_function__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "the weight of a lowgemm.torch.Linear is packed, and the model computes with it "
            "directly: skip that layer with quantize_(model, filter=...)"
        )


class Linear(nn.Module):
    """A quantized copy of an `nn.Linear` or a `Conv1D`. The arguments are those of `quantize_`."""

    bias: nn.Parameter | None
    _typed: Tensor

    def __init__(
        self,
        layer: nn.Module,
        bits: int = 4,
        block_size: int = 32,
        compute: str = "int8",
        *,
        symmetric: bool = True,
    ) -> None:
        super().__init__()
        matrix = _matrix(layer)
        self.out_features, self.in_features = matrix.shape
        self._bits, self._block_size, self.compute = bits, block_size, compute
        self._adopt(quantize(_array(matrix), bits, block_size, symmetric))
        bias = layer.bias.detach().clone() if isinstance(layer.bias, Tensor) else None
        self.register_parameter("bias", None if bias is None else nn.Parameter(bias, False))
        # Follows model.to(dtype), so that `weight` can tell the type.
        self.register_buffer("_typed", matrix.new_empty(0), persistent=False)
        self.train(layer.training)

    @property
    def weight(self) -> _PackedWeight:
        """Not a tensor: only the `shape`, `dtype` and `device` of one."""
        shape = torch.Size((self.out_features, self.in_features))
        return _PackedWeight(shape, self._typed.dtype, self._typed.device)

    def forward(self, input: Tensor) -> Tensor:
        n, k, mode = self.out_features, self.in_features, mode_code(self.compute)
        return _torch_op.linear(input, self._key, self.bias, n, k, mode)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, bits={self._bits}, block_size={self._block_size}, "
            f"compute={self.compute!r}"
        )

    def _adopt(self, weights: Weights) -> None:
        if weights.shape[0] != self.out_features:
            raise ValueError(f"expected {self.out_features} rows, got {weights.shape[0]}")
        # A mode that cannot serve these weights is refused now, not at the first input.
        matmul([0.0] * self.in_features, weights, compute=self.compute, threads=1)
        self._weights, self._key = weights, _torch_op.key_for(weights)

    def _export(self) -> dict[str, Tensor]:
        named = zip(_TENSORS, self._weights.to_nbits(), strict=True)
        return {name: torch.from_numpy(array) for name, array in named if array is not None}

    def _import(self, tensors: Mapping[str, Tensor]) -> None:
        b, scales, *zero_points = (_array(tensors[name]) for name in _TENSORS if name in tensors)
        k, bits, block_size = self.in_features, self._bits, self._block_size
        self._adopt(from_nbits(b, scales, *zero_points, k=k, bits=bits, block_size=block_size))

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | {"_weights": self._export(), "_key": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._import(state["_weights"])

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: tensor for name, tensor in self._export().items()})
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Tensor],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        rest = dict(state_dict)
        tensors = {name: rest.pop(prefix + name) for name in _TENSORS if prefix + name in rest}
        missing = [prefix + name for name in _TENSORS[:2] if name not in tensors]
        if not tensors:
            missing_keys += missing
        elif missing:
            error_msgs.append(f"{', '.join(missing)}: missing, and needed to load the layer")
            return
        else:
            try:
                self._import(tensors)
            except (TypeError, ValueError) as error:
                error_msgs.append(f"{prefix}{_TENSORS[0]} and its scales do not fit: {error}")
                return
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )


def quantize_(
    model: _Model,
    bits: int = 4,
    block_size: int = 32,
    compute: str = "int8",
    *,
    symmetric: bool = True,
    filter: Callable[[nn.Module, str], bool] | None = None,
) -> _Model:
    """Swap each `nn.Linear` and `Conv1D` in `model` for a `Linear`: all, or on an error none.

    Args:
        bits, block_size, symmetric: as for `lowgemm.quantize`.
        compute: as for `lowgemm.matmul`.
        filter: `filter(layer, name)` is false for the layers to leave alone.
    """
    mode_code(compute)
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: expected a torch.nn.Module, got {type(model).__name__}")
    if filter is not None and not callable(filter):
        raise TypeError(f"filter: expected a function of (layer, name), got {brief(filter)}")
    if _is_linear(model):
        raise TypeError("model: a lone layer cannot be swapped; use lowgemm.torch.Linear(layer)")
    places = {
        name: layer
        for name, layer in model.named_modules(remove_duplicate=False)
        if _is_linear(layer) and (filter is None or filter(layer, name))
    }
    if not places:
        warnings.warn("quantize_ found no float nn.Linear or Conv1D to swap", stacklevel=2)
    names = {layer: name for name, layer in places.items()}  # a shared layer stays shared

    def convert(layer: nn.Module) -> Linear:
        try:
            return Linear(layer, bits, block_size, compute, symmetric=symmetric)
        except ValueError as error:
            raise ValueError(f"layer {names[layer]!r}: {error}") from None

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        converted = dict(zip(names, pool.map(convert, names), strict=True))
    for name, layer in places.items():
        parent, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(parent), attribute, converted[layer])
    return model


def _is_conv1d(layer: nn.Module) -> bool:
    """By name, so that transformers stays optional."""
    return type(layer).__name__ == "Conv1D" and type(layer).__module__.startswith("transformers.")


def _is_linear(layer: nn.Module) -> bool:
    """Not a subclass with a forward of its own, nor the one that MultiheadAttention never calls."""
    if isinstance(layer, nn.modules.linear.NonDynamicallyQuantizableLinear):
        return False
    return getattr(type(layer), "forward", None) is nn.Linear.forward or _is_conv1d(layer)


def _matrix(layer: nn.Module) -> Tensor:
    """The layer's weight as [N, K]."""
    if not _is_linear(layer) or not isinstance(weight := layer.weight, Tensor):
        raise TypeError(f"layer: expected nn.Linear or Conv1D, got {type(layer).__name__}")
    if weight.device.type != "cpu":
        raise ValueError(f"expected weights on the CPU, got {weight.device}")
    if layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer):
        raise ValueError("its hooks would be lost; add them after quantizing, or skip the layer")
    return weight.T if _is_conv1d(layer) else weight


def _array(tensor: Tensor) -> Array:
    """NumPy has no bfloat16, and float32 holds each of its values."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)

"""What the modules that hold packed weights have in common: how they are saved and copied."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from .._arguments import Array
from .._experts import Experts
from .._stored import TENSORS, TRIPWIRES, Form, form_of, rebuild, tensors_of
from .._weights import Weights
from . import _operators
from ._tensors import quantize, to_array, to_tensor
from ._weight import PackedWeight

_Packed = TypeVar("_Packed", Weights, Experts)


def refuse_hooks(layer: nn.Module) -> None:
    if layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer):
        raise ValueError("its hooks would be lost; add them after quantizing, or skip the layer")


class PackedModule(nn.Module, Generic[_Packed]):
    """Its `state_dict` and its pickle hold the tensors of the weights' source format."""

    _weights: _Packed
    _form: Form

    def _adopt(self, weights: _Packed) -> None:
        self._weights, self._form = weights, form_of(weights)
        self._key = _operators.key_for(weights)

    def _rebuild(self, arrays: Mapping[str, Array]) -> _Packed:
        raise NotImplementedError

    def _export(self) -> dict[str, Tensor]:
        return {name: to_tensor(array) for name, array in tensors_of(self._weights).items()}

    def _import(self, tensors: Mapping[str, Tensor]) -> None:
        self._adopt(self._rebuild({name: to_array(tensor) for name, tensor in tensors.items()}))

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | {"_weights": self._export(), "_form": vars(self._form), "_key": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_form": Form(**state["_form"])})  # type: ignore[no-untyped-call]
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
        tensors = {name: rest.pop(prefix + name) for name in TENSORS if prefix + name in rest}
        if prefix + TRIPWIRES[-1] in rest:
            for name in TRIPWIRES:
                rest.pop(prefix + name, None)
        missing = [prefix + name for name in self._form.needed if name not in tensors]
        if not tensors:
            missing_keys += missing
        elif missing:
            error_msgs.append(f"{', '.join(missing)}: missing, and needed to load the layer")
            return
        else:
            try:
                self._import(tensors)
            except (TypeError, ValueError) as error:
                error_msgs.append(f"{prefix}qweight and its scales do not fit: {error}")
                return
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def extra_repr(self) -> str:
        form = self._form
        return (
            f"type={form.type}" if form.type else f"bits={form.bits}, block_size={form.block_size}"
        )


class PackedMatrix(PackedModule[Weights]):
    """A module whose `weight` is packed."""

    _typed: Tensor

    def _hold(self, weights: Weights, dtype: torch.dtype) -> None:
        self._adopt(weights)
        # Follows model.to(dtype), so that `weight` can tell the type.
        self.register_buffer("_typed", torch.empty(0, dtype=dtype, device="cpu"), persistent=False)

    def _rebuild(self, arrays: Mapping[str, Array]) -> Weights:
        return rebuild(self._form, arrays)

    @property
    def weight(self) -> Tensor:
        """Read-only, and unpacked whenever its values are used."""
        if torch.compiler.is_compiling():  # dropped from the graph if they are not
            values: Tensor = _operators.dequantize(self._key, self._form.n, self._form.k)
            return values.to(self._typed.dtype)
        return PackedWeight.of(self._weights, self._typed.dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            self._tie(value)
        else:
            super().__setattr__(name, value)

    def _tie(self, weight: Tensor) -> None:
        """Shares a packed weight, and takes a quantized copy of a float one."""
        form = self._form
        if weight.shape != (form.n, form.k):
            raise ValueError(f"weight: expected shape {form.n, form.k}, got {tuple(weight.shape)}")
        if isinstance(weight, PackedWeight) and weight.weights is not None:
            self._adopt(weight.weights)
        elif form.type:
            raise TypeError(f"weight: lowgemm cannot quantize to {form.type}; replace the layer")
        else:
            symmetric = "zero_points" not in tensors_of(self._weights)
            self._adopt(quantize(weight, form.bits, form.block_size, symmetric))

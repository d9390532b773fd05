"""What the modules that hold packed weights have in common: how they are saved and copied."""

from collections.abc import Mapping
from multiprocessing.context import get_spawning_popen
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from .._arguments import Array
from .._experts import Experts
from .._source_tensors import TENSORS, TRIPWIRES, Form, form_of, rebuild, tensors_of
from .._weights import Weights
from . import _operators
from ._keys import Held, key_for, may_be_saved, portable_key
from ._stand_in import StandIn
from ._tensors import to_array, to_tensor
from ._tie import Tie, Watched, rounded_like
from ._weight import PackedWeight

_Packed = TypeVar("_Packed", Weights, Experts)


class PackedModule(nn.Module, Generic[_Packed]):
    """Its `state_dict` and its pickle hold the tensors of the weights' source format."""

    _form: Form

    def _adopt(self, weights: _Packed, tie: Tie | None = None) -> None:
        """With a new key, since a graph that is under way must keep the old weights."""
        self._held, self._form = Held(weights, tie), form_of(weights)
        self._key = key_for(self._held)

    @property
    def _weights(self) -> _Packed:
        weights: _Packed = self._held.current()
        return weights

    def _key_for_graph(self) -> Tensor:
        return portable_key(self._held.number) if may_be_saved() else self._key

    def _rebuild(self, arrays: Mapping[str, Array]) -> _Packed:
        raise NotImplementedError

    def _export(self) -> dict[str, Tensor]:
        return {name: to_tensor(array) for name, array in tensors_of(self._weights).items()}

    def _import(self, stored: Mapping[str, Tensor | Array], source: nn.Parameter | None) -> None:
        arrays = {name: to_array(e) if isinstance(e, Tensor) else e for name, e in stored.items()}
        self._adopt(self._rebuild(arrays), None if source is None else Tie(source))

    def _tied_to(self) -> nn.Parameter | None:
        tie = self._held.tie
        return None if tie is None else tie.source()

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        del state["_held"], state["_key"]
        # A new process would get tensors as shared memory, and these are gone before it starts.
        stored = tensors_of(self._weights) if get_spawning_popen() else self._export()
        return state | {"_weights": stored, "_form": vars(self._form), "_source": self._tied_to()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = state | {"_form": Form(**state["_form"])}
        stored, source = state.pop("_weights"), state.pop("_source", None)
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._import(stored, source)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: tensor for name, tensor in self._export().items()})
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *arguments: Any
    ) -> None:
        *_, missing_keys, _, errors = arguments
        rest = dict(state_dict)
        tensors = {name: rest.pop(prefix + name) for name in TENSORS if prefix + name in rest}
        if prefix + TRIPWIRES[-1] in rest:
            for name in TRIPWIRES:
                rest.pop(prefix + name, None)
        missing = [prefix + name for name in self._form.needed if name not in tensors]
        if not tensors:
            missing_keys += [] if prefix + "weight" in rest else missing
        elif missing:
            errors.append(f"{', '.join(missing)}: missing, and needed to load the layer")
            return
        elif prefix + "weight" in rest:
            errors.append(f"{prefix}weight and {prefix}qweight: expected only one of them")
            return
        else:
            try:
                self._import(tensors, self._tied_to())
            except (TypeError, ValueError) as error:
                errors.append(f"{prefix}qweight and its scales do not fit: {error}")
                return
        super()._load_from_state_dict(rest, prefix, *arguments)

    def extra_repr(self) -> str:
        form = self._form
        return (
            f"type={form.type}" if form.type else f"bits={form.bits}, block_size={form.block_size}"
        )


def has_packed(module: nn.Module) -> bool:
    return any(isinstance(each, PackedModule) for each in module.modules())


class PackedMatrix(PackedModule[Weights], StandIn):
    """A module whose `weight` is packed."""

    _PACKED_STATE = "_held", "_key", "_form", "compute", "_float", "_float_class", "_modes"

    packed_weight: nn.Parameter  # follows model.to(dtype), so that `weight` can tell the type

    def _hold(self, weights: Weights, replaced: Tensor) -> None:
        self._adopt(weights)
        self._leave_placeholders(replaced.dtype, replaced.requires_grad)

    def _float_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weight": (self._form.n, self._form.k)}

    def _rebuild(self, arrays: Mapping[str, Array]) -> Weights:
        return rebuild(self._form, arrays)

    @property
    def weight(self) -> Tensor:
        """Read-only, and unpacked whenever its values are used."""
        form, dtype = self._form, self.packed_weight.dtype
        if torch.compiler.is_compiling():  # dropped from the graph if they are not
            values: Tensor = _operators.dequantize(self._key_for_graph(), form.n, form.k)
            return values.to(dtype)
        # transformers resizes an embedding first, and then reads the head that it will replace.
        is_resized = (source := self._tied_to()) is not None and source.shape != (form.n, form.k)
        return PackedWeight.of(self._held.packed if is_resized else self._weights, dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif isinstance(value, PackedWeight) and value.weights is not None:
            if value.shape != (shape := self._held.packed.shape):
                raise ValueError(f"weight: expected shape {shape}, got {tuple(value.shape)}")
            self._adopt(value.weights)
        else:
            self._adopt(rounded_like(self._held.packed, value))
            self._follow(value)

    def _follow(self, source: Any) -> None:
        """The weights are those of `source`, and are rounded again whenever that changes."""
        if type(source) in (nn.Parameter, Watched) and not self._form.type:
            self._held.tie = Tie(source)

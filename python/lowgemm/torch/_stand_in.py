"""A module that stands in for a float one, and becomes that again when it has to.

Packed weights can neither learn nor take float values. So each matrix leaves an empty, frozen
parameter behind, through which the module hears that it is asked to train.
"""

import warnings
import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from .._hosts import guard_hosts

_PREFIX = "packed_"


def refuse_hooks(layer: nn.Module) -> None:
    kinds = {name for name, hooks in _hooks_of(layer).items() if hooks and name.endswith("hooks")}
    if is_parametrized(layer):  # its own, which goes with it
        kinds.discard("_load_state_dict_pre_hooks")
    if kinds or "forward" in vars(layer):
        raise ValueError("its hooks would be lost; add them after quantizing, or skip the layer")


def _hooks_of(module: nn.Module) -> dict[str, Any]:
    return {name: each for name, each in vars(module).items() if "_hook" in name}


class _Placeholder(nn.Parameter):
    _owner: "weakref.ref[StandIn] | None" = None
    _was_learning = False  # the float matrix was, and nobody has frozen this one since

    def requires_grad_(self, mode: bool = True) -> Tensor:
        self._was_learning = False
        if mode and self._owner and (owner := self._owner()) is not None:
            owner._unpack_because("is asked to train")
        elif mode:
            Tensor.requires_grad_(self)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "requires_grad":
            self.requires_grad_(value)
        else:
            super().__setattr__(name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return nn.Parameter(self.detach(), False).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


class StandIn(nn.Module):
    # The attributes that the float module lacks.
    _PACKED_STATE: tuple[str, ...] = ()

    def _dequantized(self, dtype: torch.dtype) -> nn.Module:
        """The module that this one replaced, with the packed values."""
        raise NotImplementedError

    def _float_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of that module's matrices, by name."""
        raise NotImplementedError

    def _leave_placeholders(self, dtype: torch.dtype, was_learning: bool = False) -> None:
        guard_hosts()
        for name in self._float_shapes():
            with torch.inference_mode(False):
                placeholder = _Placeholder(torch.empty(0, dtype=dtype, device="cpu"), False)
            placeholder._owner, placeholder._was_learning = weakref.ref(self), was_learning
            self._parameters[_PREFIX + name] = placeholder

    def _placeholders(self) -> dict[str, Any]:
        return {name: self._parameters[_PREFIX + name] for name in self._float_shapes()}

    def _was_learning(self) -> bool:
        """Whether only being packed keeps it from training."""
        return any(getattr(each, "_was_learning", False) for each in self._placeholders().values())

    def _unpack(self, dtype: torch.dtype | None = None) -> None:
        """In place, so that parents, hooks and optimizers all have the float module."""
        placeholders = self._placeholders()
        with torch.inference_mode(False):
            plain = self._dequantized(dtype or next(iter(placeholders.values())).dtype)
        # New dictionaries, since someone may be looping over the old ones.
        plain._parameters = {
            name: each for name, each in plain._parameters.items() if not name.startswith(_PREFIX)
        }
        for name, placeholder in placeholders.items():
            matrix: Any = plain._parameters[name]
            if type(matrix) is nn.Parameter:  # else it is tied, and stays itself
                vars(placeholder).clear()
                placeholder.__class__ = nn.Parameter
                placeholder.data = matrix.data
                plain._parameters[name] = placeholder
        kept = {name: each for name, each in vars(self).items() if name not in self._PACKED_STATE}
        self.__dict__ = kept | vars(plain) | _hooks_of(self)
        self.__class__ = type(plain)  # type: ignore[assignment]

    def _unpack_because(self, reason: str, learns: bool = True) -> None:
        warnings.warn(
            f"a lowgemm layer that {reason} becomes a float layer again, with the memory and the "
            "speed of one",
            stacklevel=1,
        )
        names = list(self._float_shapes())
        self._unpack()
        for name in names if learns else ():
            self.get_parameter(name).requires_grad_()

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        parameters = state["_parameters"].items()
        return state | {
            "_parameters": {name: p for name, p in parameters if not name.startswith(_PREFIX)},
            "_like": (next(iter(self._placeholders().values())).dtype, self._was_learning()),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        typed = self._buffers.pop("_typed", None)  # where earlier pickles have the type
        earlier = (torch.float32 if typed is None else typed.dtype, False)
        self._leave_placeholders(*vars(self).pop("_like", earlier))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self._float_shapes():
            del destination[prefix + _PREFIX + name]

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *arguments: Any
    ) -> None:
        shapes, errors = self._float_shapes(), arguments[-1]
        given = {name: state_dict[prefix + name] for name in shapes if prefix + name in state_dict}
        for name, values in given.items():
            if values.shape != shapes[name]:
                errors.append(f"{prefix}{name}: expected shape {shapes[name]}, got {values.shape}")
                return
        if given:
            self._unpack_because("is given float weights", learns=False)
            self._load_from_state_dict(state_dict, prefix, *arguments)
        else:
            own = {prefix + _PREFIX + name: each for name, each in self._placeholders().items()}
            super()._load_from_state_dict(state_dict | own, prefix, *arguments)


def unpack_all(model: nn.Module, dtype: torch.dtype | None = None) -> None:
    for module in list(model.modules()):
        if isinstance(module, StandIn):
            module._unpack(dtype)

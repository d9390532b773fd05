"""The `weight` of a packed layer, for code that expects a tensor there."""

import warnings
from collections.abc import Callable
from typing import Any, NoReturn, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_any_only, tree_map_only

from .._weights import Weights
from ._tensors import unpack

_PRODUCTS = {"addmm", "addmv", "baddbmm", "bmm", "einsum", "linear", "matmul", "mm", "mv"}


def _refuse_writing() -> NoReturn:
    raise TypeError(
        "the weight of a lowgemm layer is packed and cannot be changed. To merge an adapter or to "
        "edit weights, do so before quantizing, or first call dequantize() on a transformers model"
    )


class PackedWeight(Tensor):
    """A read-only tensor with no memory. An operation that needs its values unpacks them.

    Its views are read-only too, since a write to an unpacked copy would be lost in silence.
    """

    _read: Callable[[], Tensor]
    weights: Weights | None  # unless it is a view

    @classmethod
    def of(cls, weights: Weights, dtype: torch.dtype) -> Self:
        meta = torch.empty(weights.shape, dtype=dtype, device="meta")
        self = cls._like(meta, lambda: unpack(weights, dtype))
        self.weights = weights
        # It passes for a parameter that has been loaded.
        self._is_param = self._is_hf_initialized = True
        return self

    @classmethod
    def _like(cls, meta: Tensor, read: Callable[[], Tensor]) -> Self:
        self: Self = Tensor._make_wrapper_subclass(
            cls,
            meta.shape,
            meta.stride(),
            meta.storage_offset(),
            dtype=meta.dtype,
            device=torch.device("cpu"),
        )
        self._read, self.weights = read, None
        return self

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        _refuse_writing()

    def requires_grad_(self, mode: bool = True) -> Self:
        if mode:
            raise TypeError(
                "the weight of a lowgemm layer is packed and cannot be trained: call "
                "requires_grad_() on the layer itself, which makes it a float layer again"
            )
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "requires_grad":
            self.requires_grad_(value)
        else:
            super().__setattr__(name, value)

    def dequantize(self) -> Tensor:
        """A plain copy."""
        return self._read()

    def numpy(self, *, force: bool = False) -> Any:
        values = self._read().numpy()
        values.flags.writeable = False
        return values

    def __repr__(self, **_: object) -> str:  # type: ignore[override]
        return f"<packed lowgemm weight, shape={tuple(self.shape)}, dtype={self.dtype}>"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """To have one steers PyTorch's modules off the fused paths that would read the weight."""
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        for place, argument in enumerate(op._schema.arguments):
            given = args[place] if place < len(args) else kwargs.get(argument.name)
            if argument.is_write and tree_any_only(cls, lambda _: True, given):
                _refuse_writing()
        if op.is_view and isinstance(args[0], cls):
            return args[0]._view(lambda tensor: op(tensor, *args[1:], **kwargs))
        if op.overloadpacket.__name__ in _PRODUCTS:
            warnings.warn(
                "the model multiplies by a lowgemm layer's `weight` itself, which unpacks it at "
                "every call: it will be faster if you leave that layer float",
                stacklevel=3,
            )
        args, kwargs = tree_map_only(cls, cls.dequantize, (args, kwargs))
        return op(*args, **kwargs)

    def _view(self, view: Callable[[Tensor], Any]) -> Any:
        whole = torch.empty(
            self.untyped_storage().nbytes() // self.itemsize, dtype=self.dtype, device="meta"
        )
        views = view(whole.as_strided(self.shape, self.stride(), self.storage_offset()))
        if isinstance(views, Tensor):
            return self._like(views, lambda: view(self._read()))
        return [self._view(lambda tensor, i=i: view(tensor)[i]) for i in range(len(views))]  # type: ignore[misc]

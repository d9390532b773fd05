"""An operator takes only tensors and numbers, so packed weights travel as a key in a tensor.

The key's memory owns its weights, so they live for as long as any graph can ask for them. A graph
that may be saved gets a key that is followed by the weights' source tensors. That is a stored
format: a number of 8 bytes that names them, then a NumPy archive with the `form` as JSON.
"""

import hashlib
import io
import json
import secrets
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._experts import Experts
from .._source_tensors import Form, form_of, rebuild, rebuild_stack, tensors_of
from .._weights import Weights
from ._tie import Tie

_KEY_BYTES = 8
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Held:
    """What a key stands for."""

    def __init__(self, packed: Any, tie: Tie | None = None, number: int | None = None) -> None:
        self.packed, self.tie, self.number = packed, tie, number or secrets.randbits(63)

    def current(self) -> Any:
        if self.tie is not None:
            self.packed = self.tie.follow(self.packed)
        return self.packed


_held: weakref.WeakValueDictionary[int, Held] = weakref.WeakValueDictionary()


def _run_while_tracing(function: _Function) -> _Function:
    """As torch.compiler.assume_constant_result, which takes seconds to import the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def _own(key: Tensor, held: Held) -> Tensor:
    _held[held.number] = vars(key.untyped_storage())["_lowgemm"] = held
    return key


def key_for(held: Held) -> Tensor:
    with torch.inference_mode(False):
        return _own(torch.tensor(held.number, device="cpu"), held)


@_run_while_tracing
def may_be_saved() -> bool:
    """Of the graph that is being made. If it were traced, older compilers would always say yes."""
    is_exporting = getattr(torch.compiler, "is_exporting", bool)  # from PyTorch 2.7
    return bool(is_exporting() or torch.jit.is_tracing())  # type: ignore[attr-defined,no-untyped-call]


@_run_while_tracing
def portable_key(number: int) -> Tensor:
    packed = _held[number].current()
    count = packed.shape[0] if isinstance(packed, Experts) else None
    form = json.dumps(vars(form_of(packed)) | {"count": count})
    arrays: dict[str, Any] = {
        name: array.astype(np.float32) if array.dtype.name == "bfloat16" else array
        for name, array in tensors_of(packed).items()
    }
    np.savez(archive := io.BytesIO(), form=form, **arrays)
    digest = hashlib.sha256(archive.getbuffer()).digest()[:_KEY_BYTES]
    key = torch.frombuffer(bytearray(digest) + archive.getbuffer(), dtype=torch.uint8)
    return _own(key, Held(packed, number=int.from_bytes(digest)))


def _unpack_key(key: Tensor) -> Weights | Experts:
    arrays = dict(np.load(io.BytesIO(key[_KEY_BYTES:].numpy().tobytes())))
    form = json.loads(str(arrays.pop("form")))
    count = form.pop("count")
    return rebuild_stack(Form(**form), arrays, count) if count else rebuild(Form(**form), arrays)


def look_up(key: Tensor) -> Any:
    number = int(key) if key.ndim == 0 else int.from_bytes(key[:_KEY_BYTES].tolist())
    if (held := _held.get(number)) is None:
        if key.ndim == 0:
            raise RuntimeError(
                "this graph's lowgemm weights belong to another process: export the model again"
            )
        _own(key, held := Held(_unpack_key(key), number=number))
    return held.current()

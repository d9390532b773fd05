"""An operator takes only tensors and numbers, so packed weights travel as a key in a tensor.

The key's memory owns its weights, so they live for as long as any graph can ask for them. A graph
that may be saved gets a key that is followed by the weights' source tensors. That is a stored
format: a random number of 8 bytes, then a NumPy archive with the `form` as JSON.
"""

import io
import json
import secrets
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._experts import Experts
from .._stored import Form, form_of, rebuild, rebuild_stack, tensors_of
from .._weights import Weights
from ._tie import Tie

_KEY_BYTES = 8


class Held:
    """What a key stands for."""

    def __init__(self, packed: Any, tie: Tie | None = None) -> None:
        self.packed, self.tie = packed, tie

    def current(self) -> Any:
        if self.tie is not None:
            self.packed = self.tie.follow(self.packed)
        return self.packed


_held: weakref.WeakValueDictionary[int, Held] = weakref.WeakValueDictionary()


def _own(key: Tensor, number: int, held: Held) -> Tensor:
    _held[number] = vars(key.untyped_storage())["_lowgemm"] = held
    return key


def key_for(held: Held) -> Tensor:
    number = secrets.randbits(63)
    with torch.inference_mode(False):
        return _own(torch.tensor(number, device="cpu"), number, held)


def portable_key(packed: Weights | Experts) -> Tensor:
    count = packed.shape[0] if isinstance(packed, Experts) else None
    form = json.dumps(vars(form_of(packed)) | {"count": count})
    arrays: dict[str, Any] = {
        name: array.astype(np.float32) if array.dtype.name == "bfloat16" else array
        for name, array in tensors_of(packed).items()
    }
    archive, number = io.BytesIO(), secrets.randbits(63)
    np.savez(archive, form=form, **arrays)
    contents = bytearray(number.to_bytes(_KEY_BYTES)) + archive.getbuffer()
    return _own(torch.frombuffer(contents, dtype=torch.uint8), number, Held(packed))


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
        _own(key, number, held := Held(_unpack_key(key)))
    return held.current()

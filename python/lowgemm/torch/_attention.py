"""The custom operator for attention."""

from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active
from torch.autograd import forward_ad

from .. import _core
from .._cache_types import LONGEST_HEAD
from ._operators import is_unobserved
from ._tensors import TYPES


def can_attend(q: Tensor, k: Tensor, v: Tensor, *others: Tensor | None) -> bool:
    """Whether `attend` takes these, and nobody needs their derivatives."""
    tensors = [each for each in (q, k, v, *others) if each is not None]
    if forward_ad._current_level >= 0 or _are_functorch_transforms_active():
        return False
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        return False
    return (
        all(each.device.type == "cpu" and not each.is_nested for each in tensors)
        and all(each.ndim == 4 and each.dtype in TYPES and each.numel() > 0 for each in (q, k, v))
        and q.shape[0] == k.shape[0]
        and k.shape[:3] == v.shape[:3]
        and max(q.shape[3], v.shape[3]) <= LONGEST_HEAD
    )


def _array(tensor: Tensor) -> tuple[Any, int]:
    """A view and its type. The library steps along rows, and never in place."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    if tensor.stride(3) != 1 or any(size > 1 and not stride for size, stride in steps):
        tensor = tensor.contiguous()
    raw = tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
    return raw.numpy(force=True), TYPES[tensor.dtype]


def _added(mask: Tensor) -> Tensor:
    """A hidden key gets -infinity, so that the library skips it."""
    for axis in range(3):
        mask = mask.narrow(axis, 0, 1) if mask.stride(axis) == 0 else mask
    if mask.dtype == torch.bool:
        return torch.where(mask, 0.0, -torch.inf).float()
    return mask.float().masked_fill(mask == torch.finfo(mask.dtype).min, -torch.inf)


def _empty(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
    return q.new_empty(q.shape[0], q.shape[2], q.shape[1], v.shape[3])


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    causal: bool,
    scale: float,
    softcap: float,
) -> Tensor:
    out = _empty(q, k, v)
    added, added_type = (None, 0) if mask is None else _array(_added(mask))
    _core.attention(
        *_array(q),
        *_array(k),
        *_array(v),
        _array(out.transpose(1, 2))[0],
        added,
        added_type,
        None if sinks is None else sinks.float().contiguous().numpy(force=True),
        causal,
        scale,
        softcap,
        0,
        torch.get_num_threads(),
        True,  # the threads are PyTorch's own team
    )
    return out


_NAME = "lowgemm::attention"
torch.library.define(
    _NAME,
    "(Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? sinks, bool causal, float scale, "
    "float softcap) -> Tensor",
)
torch.library.impl(_NAME, "cpu", _attend)
torch.library.register_fake(_NAME, _empty)
_operator = torch.ops.lowgemm.attention.default


def attend(q: Tensor, *others: Any) -> Tensor:
    """Takes [batch, heads, rows, size] as `lowgemm.attention` does, and gives [batch, queries,
    heads, size]. A mask of booleans shows the keys that are True. A scale or cap of 0 is none."""
    out: Tensor = (_attend if is_unobserved(q, None) else _operator)(q, *others)
    return out

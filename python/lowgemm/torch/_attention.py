"""The custom operator for attention."""

from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._cache_types import LONGEST_HEAD
from ._operators import is_unobserved, needs_only_values
from ._tensors import TYPES, view_of_rows


def can_attend(q: Tensor, k: Tensor, v: Tensor, *others: Tensor | None) -> bool:
    """Whether `attend` takes these, and nobody needs their derivatives."""
    return (
        needs_only_values(q, k, v, *others)
        and all(each.ndim == 4 and each.dtype in TYPES and each.numel() > 0 for each in (q, k, v))
        and q.shape[0] == k.shape[0]
        and k.shape[:3] == v.shape[:3]
        and max(q.shape[3], v.shape[3]) <= LONGEST_HEAD
    )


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
    added, added_type = (None, 0) if mask is None else view_of_rows(_added(mask))
    _core.attention(
        *view_of_rows(q),
        *view_of_rows(k),
        *view_of_rows(v),
        view_of_rows(out.transpose(1, 2))[0],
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

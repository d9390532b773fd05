"""The custom operators for routed experts."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from ._keys import look_up
from ._operators import check_input, read_rows
from ._tensors import TYPES, memory


class Gating(NamedTuple):
    """The fields of lowgemm_experts that say what happens between `up` and `down`."""

    fusion: int = 0
    activation: int = 0
    alpha: float = 0.0
    beta: float = 0.0
    limit: float = 0.0


def _output(x: Tensor, ids: Tensor, mix: Tensor | None, n: int, k: int) -> Tensor:
    check_input(x, k)
    if x.ndim != 2 or ids.ndim != 2 or ids.shape[0] != x.shape[0]:
        shapes = f"{tuple(x.shape)} and {tuple(ids.shape)}"
        raise ValueError(f"expected states (rows, {k}) and choices (rows, used), got {shapes}")
    return x.new_empty((*ids.shape, n) if mix is None else (x.shape[0], n))


@torch.library.custom_op("lowgemm::route", mutates_args=(), device_types="cpu")
def route(
    x: Tensor,
    ids: Tensor,
    mix: Tensor | None,
    keys: list[Tensor | None],
    biases: list[Tensor | None],
    n: int,
    k: int,
    mode: int,
    fusion: int,
    activation: int,
    alpha: float,
    beta: float,
    limit: float,
) -> Tensor:
    """`lowgemm.route`. The lists are for `up`, `gate` and `down`."""
    y, x, ids = _output(x, ids, mix, n, k), x.contiguous(), ids.int().contiguous()
    floats = [None if each is None else each.float().contiguous() for each in (mix, *biases)]
    shares, *added = (None if each is None else memory(each) for each in floats)
    up, gate, down = (None if key is None else look_up(key) for key in keys)
    stacks = [
        None if stack is None else (stack._weights._handle, stack._scales, bias)
        for stack, bias in zip((up, gate, down), added, strict=True)
    ]
    rows, used = ids.shape
    assert up is not None
    _core.route(
        memory(x),
        memory(y),
        memory(ids),
        shares,
        rows,
        used,
        TYPES[x.dtype],
        up.shape[0],
        stacks[0],
        stacks[1],
        stacks[2],
        fusion,
        activation,
        alpha,
        beta,
        limit,
        mode,
        torch.get_num_threads(),
        True,  # the threads are PyTorch's own team
    )
    return y


route.register_fake(lambda x, ids, mix, keys, biases, n, k, *_: _output(x, ids, mix, n, k))


@torch.library.custom_op("lowgemm::route_back", mutates_args=(), device_types="cpu")
def _route_back(for_y: Tensor, ids: Tensor, key: Tensor, k: int) -> Tensor:
    """The gradient of each row. One expert at a time is unpacked."""
    stack, for_x = look_up(key), for_y.new_zeros((ids.shape[0], k))
    n = stack.shape[1]
    for expert in torch.unique(ids).tolist():
        rows, slots = torch.where(ids == expert)
        matrix = read_rows(stack._weights, torch.arange(expert * n, (expert + 1) * n))
        if stack._scales is not None:
            matrix *= float(stack._scales[expert])
        for_x.index_add_(0, rows, for_y[rows, slots] @ matrix.to(for_y.dtype))
    return for_x


_route_back.register_fake(lambda for_y, ids, key, k: for_y.new_empty((ids.shape[0], k)))


class RoutedProduct(torch.autograd.Function):
    """x [rows, k] by one matrix of each chosen expert: [rows, used, n], with a gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, ids: Tensor, key: Tensor, n: int, k: int, mode: int) -> Any:
        ctx.ids, ctx.key, ctx.k = ids, key, k
        return route(x, ids, None, [key, None, None], [None] * 3, n, k, mode, *Gating())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return _route_back(gradients[0], ctx.ids, ctx.key, ctx.k), None, None, None, None, None


class WithGradientOf(torch.autograd.Function):
    """`value`, with the gradient of `twin`, which is the same but for rounding."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, twin: Tensor) -> Any:
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, gradients[0]

"""The custom operators lowgemm::*, which compilers and tracers treat as opaque steps."""

from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_dispatch_stack
from torch.autograd import forward_ad, profiler
from torch.compiler import is_compiling

from .. import _core
from .._weights import Weights
from ._keys import look_up
from ._tensors import TYPES, memory


def check_input(x: Tensor, k: int) -> None:
    if x.dtype not in TYPES:
        raise TypeError(f"input: expected float32, float16 or bfloat16, got {x.dtype}")
    if not x.ndim or x.shape[-1] != k:
        raise ValueError(f"input: expected shape (..., {k}), got {tuple(x.shape)}")


def read_rows(weights: Weights, rows: Tensor) -> Tensor:
    """The float32 values of the rows that integers name."""
    (n, k), rows = weights.shape, rows.long().contiguous()
    if rows.numel() and not 0 <= int(rows.min()) <= int(rows.max()) < n:
        raise IndexError(f"expected indexes from 0 to {n - 1}, got {rows.min()} to {rows.max()}")
    values = rows.new_empty((*rows.shape, k), dtype=torch.float32)
    _core.dequantize_rows(weights._handle, memory(rows), memory(values))
    return values if weights._scale == 1 else values.mul_(weights._scale)


@torch.library.custom_op("lowgemm::rows", mutates_args=())
def rows_of(key: Tensor, rows: Tensor, k: int) -> Tensor:
    return read_rows(look_up(key), rows)


@torch.library.custom_op("lowgemm::dequantize", mutates_args=())
def dequantize(key: Tensor, n: int, k: int) -> Tensor:
    return torch.from_numpy(look_up(key).dequantize())


rows_of.register_fake(lambda key, rows, k: rows.new_empty((*rows.shape, k), dtype=torch.float32))
dequantize.register_fake(lambda key, n, k: key.new_empty((n, k), dtype=torch.float32))


def multiply(x: Tensor, weights: Weights, bias: Tensor | None, mode: int) -> Tensor:
    """The library gets bare addresses, so all that it will touch is checked here."""
    (n, k), (*batch, columns), x_type = weights._shape, x.shape or (0,), TYPES.get(x.dtype)
    if x_type is None or columns != k:
        check_input(x, k)
    if weights._scale != 1:
        y = multiply(x.float(), Weights(weights._handle), None, mode).mul_(weights._scale)
        return (y if bias is None else y.add_(bias)).to(x.dtype)
    at, bias_type = 0, 0
    if bias is not None:
        if not bias.is_cpu:
            raise ValueError(
                f"bias: expected it on the input's device, cpu, got {bias.device.type}"
            )
        if bias.numel() != n:
            raise ValueError(f"bias: expected shape ({n},), got {tuple(bias.shape)}")
        bias = (bias if bias.dtype in TYPES else bias.float()).contiguous()
        at, bias_type = bias.data_ptr(), TYPES[bias.dtype]
    x, y, threads = x.contiguous(), x.new_empty((*batch, n)), torch.get_num_threads()
    rows = x.numel() // k
    _core.linear(
        weights._handle, x.data_ptr(), y.data_ptr(), rows, x_type or 0, at, bias_type, mode, threads
    )
    return y


def _linear(x: Tensor, key: Tensor, bias: Tensor | None, n: int, k: int, mode: int) -> Tensor:
    return multiply(x, look_up(key), bias, mode)


def _fake(x: Tensor, key: Tensor, bias: Tensor | None, n: int, k: int, mode: int) -> Tensor:
    """A bias on the meta device leads here too, and a real input would get unwritten memory."""
    if bias is not None and bias.is_meta and not x.is_meta:
        raise ValueError(f"bias: expected it on the input's device, {x.device}, got meta")
    check_input(x, k)
    return x.new_empty((*x.shape[:-1], n))


# The long form: torch.library.custom_op adds checks that cost more than a small product.
_NAME = "lowgemm::linear"
torch.library.define(
    _NAME, "(Tensor x, Tensor key, Tensor? bias, int n, int k, int mode) -> Tensor"
)
torch.library.impl(_NAME, "cpu", _linear)
torch.library.register_fake(_NAME, _fake)
_operator = torch.ops.lowgemm.linear.default


class _WithGradient(torch.autograd.Function):
    """Registered with the operator, it would double the overhead of every call."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, key: Tensor, bias: Tensor | None, tied: Tensor | None, *numbers: int
    ) -> Any:
        ctx.key, ctx.shape = key, numbers[:2]
        ctx.save_for_backward(x if ctx.needs_input_grad[3] else None)
        return _operator(x, key, bias, *numbers)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        [for_y], [x], (n, k) = gradients, ctx.saved_tensors, ctx.shape
        for_x = for_y @ dequantize(ctx.key, n, k).to(for_y.dtype)
        for_bias = for_y.reshape(-1, n).sum(0) if ctx.needs_input_grad[2] else None
        for_tied = None if x is None else for_y.reshape(-1, n).T @ x.reshape(-1, k)
        return for_x, None, for_bias, for_tied, None, None, None


def refuse_tangents(*tensors: Tensor | None) -> None:
    """An operator would drop one, which reads as zero."""
    for tensor in tensors:
        if tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
            raise NotImplementedError("lowgemm's layers have no forward-mode derivative")


def linear(
    x: Tensor, key: Tensor, bias: Tensor | None, tied: Tensor | None, *numbers: int
) -> Tensor:
    """`tied` is the float parameter that the weights follow, and gets their gradient."""
    refuse_tangents(x, bias, tied)
    if any(each is not None and each.requires_grad for each in (x, bias, tied)):
        y: Tensor = _WithGradient.apply(x, key, bias, tied, *numbers)
    else:
        y = _operator(x, key, bias, *numbers)
    return y


def needs_only_values(*given: Tensor | None) -> bool:
    """Whether these are plain tensors on the CPU, whose derivatives nobody wants."""
    tensors = [each for each in given if each is not None]
    if forward_ad._current_level >= 0 or _are_functorch_transforms_active():
        return False
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        return False
    return all(each.device.type == "cpu" and not each.is_nested for each in tensors)


def is_unobserved(x: Tensor, bias: Tensor | None) -> bool:
    """Whether nothing records this call, so that it may spare the dispatcher's microseconds."""
    return not (
        is_compiling()
        or type(x) is not Tensor
        or not x.is_cpu
        or x.is_neg()
        or (bias is not None and type(bias) is not torch.nn.Parameter)
        or (
            torch.is_grad_enabled()
            and (x.requires_grad or (bias is not None and bias.requires_grad))
        )
        or forward_ad._current_level >= 0
        or profiler._is_profiler_enabled
        or _get_tracing_state()
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
    )

"""The custom operator lowgemm::linear, which compilers and tracers treat as one opaque step.

An operator takes only tensors and numbers, so packed weights travel as a key in a tensor. Keys are
random: a graph that was saved with one fails in another process, rather than find other weights.
"""

import ctypes
import secrets
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from . import _core
from ._arguments import FLOAT_TYPES
from ._weights import Weights

_TYPES = {getattr(torch, name): code for name, code in FLOAT_TYPES.items()}
_weights: weakref.WeakValueDictionary[int, Weights] = weakref.WeakValueDictionary()


def key_for(weights: Weights) -> Tensor:
    """Valid for as long as the caller keeps `weights`."""
    key = secrets.randbits(63)
    _weights[key] = weights
    with torch.inference_mode(False):
        return torch.tensor(key, device="cpu")


def _look_up(key: Tensor) -> Weights:
    try:
        return _weights[int(key)]
    except KeyError:
        raise RuntimeError(
            "this graph's lowgemm weights are gone or belong to another process: "
            "keep or save the module, and trace it again"
        ) from None


def _memory(tensor: Tensor) -> Any:
    """Unlike Tensor.numpy(), this takes bfloat16 and leaves the storage resizable."""
    return (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())


def _output(x: Tensor, n: int, k: int) -> Tensor:
    if x.dtype not in _TYPES:
        raise TypeError(f"input: expected float32, float16 or bfloat16, got {x.dtype}")
    shape = x.shape
    if not shape or shape[-1] != k:
        raise ValueError(f"input: expected shape (..., {k}), got {tuple(shape)}")
    return x.new_empty((*shape[:-1], n))


def _fake(x: Tensor, key: Tensor, bias: Tensor | None, n: int, k: int, mode: int) -> Tensor:
    """A bias on the meta device leads here too, and a real input would get unwritten memory."""
    if bias is not None and bias.is_meta and not x.is_meta:
        raise ValueError(f"bias: expected it on the input's device, {x.device}, got meta")
    return _output(x, n, k)


def _linear(x: Tensor, key: Tensor, bias: Tensor | None, n: int, k: int, mode: int) -> Tensor:
    y = _output(x, n, k)
    x = x.contiguous()
    if bias is not None:
        bias = bias.float().contiguous()
    _core.matmul(
        _look_up(key)._handle,
        _memory(x),
        _memory(y),
        x.numel() // k,
        _TYPES[x.dtype],
        None if bias is None else _memory(bias),
        mode,
        torch.get_num_threads(),
        False,  # no clamp
        0.0,
        0.0,
        True,  # the threads are PyTorch's own team
    )
    return y


@torch.library.custom_op("lowgemm::dequantize", mutates_args=())
def _dequantize(key: Tensor, n: int, k: int) -> Tensor:
    return torch.from_numpy(_look_up(key).dequantize())


# The long form: torch.library.custom_op adds checks that cost more than a small product.
_NAME = "lowgemm::linear"
torch.library.define(
    _NAME, "(Tensor x, Tensor key, Tensor? bias, int n, int k, int mode) -> Tensor"
)
torch.library.impl(_NAME, "cpu", _linear)
torch.library.register_fake(_NAME, _fake)
_dequantize.register_fake(lambda key, n, k: key.new_empty((n, k), dtype=torch.float32))
_operator = torch.ops.lowgemm.linear.default


class _WithGradient(torch.autograd.Function):
    """Slow but right. Registered with the operator, it would double the overhead of every call."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, key: Tensor, bias: Tensor | None, *numbers: int) -> Any:
        ctx.key, ctx.shape = key, numbers[:2]
        return _operator(x, key, bias, *numbers)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        [for_y] = gradients
        for_x = for_y @ _dequantize(ctx.key, *ctx.shape).to(for_y.dtype)
        for_bias = for_y.reshape(-1, for_y.shape[-1]).sum(0) if ctx.needs_input_grad[2] else None
        return for_x, None, for_bias, None, None, None


def _has_tangent(tensor: Tensor | None) -> bool:
    return tensor is not None and unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def linear(x: Tensor, key: Tensor, bias: Tensor | None, n: int, k: int, mode: int) -> Tensor:
    if _has_tangent(x) or _has_tangent(bias):  # the operator would drop it, which reads as zero
        raise NotImplementedError("lowgemm.torch.Linear has no forward-mode derivative")
    learning = x.requires_grad or (bias is not None and bias.requires_grad)
    y: Tensor = (_WithGradient.apply if learning else _operator)(x, key, bias, n, k, mode)
    return y

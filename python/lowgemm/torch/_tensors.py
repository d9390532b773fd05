"""PyTorch's tensors as the rest of the package takes them, and back."""

import ctypes
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arguments import FLOAT_TYPES, Array
from .._pack import quantize_buffer
from .._weights import Weights

TYPES = {getattr(torch, name): code for name, code in FLOAT_TYPES.items()}


def memory(tensor: Tensor) -> Any:
    """Of a dense tensor. Unlike numpy(), it takes bfloat16 and leaves the storage resizable."""
    return (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())


def view_of_rows(tensor: Tensor) -> tuple[Array, int]:
    """Of four axes, with its type. The library steps along rows, and never in place."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    if tensor.stride(3) != 1 or any(size > 1 and not stride for size, stride in steps):
        tensor = tensor.contiguous()
    raw = tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
    return raw.numpy(force=True), TYPES[tensor.dtype]


def to_array(tensor: Tensor) -> Array:
    """NumPy has no bfloat16 of its own, and float32 holds each of its values."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def to_tensor(array: Array) -> Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def unpack(weights: Weights, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(weights.dequantize()).to(dtype)


def quantize(
    matrix: Tensor, bits: int, block_size: int, symmetric: bool, importance: Array | None = None
) -> Weights:
    """`lowgemm.quantize` on PyTorch's threads. A dense matrix is read in place."""
    if matrix.device.type != "cpu":
        raise ValueError(f"expected weights on the CPU, got {matrix.device}")
    if matrix.ndim != 2 or matrix.numel() == 0:
        raise ValueError(f"expected weights (N, K), both at least 1, got {tuple(matrix.shape)}")
    if type(matrix.detach()) is not Tensor or not matrix.is_floating_point():
        raise ValueError(
            f"expected plain float weights, got {type(matrix).__name__} of {matrix.dtype}"
        )
    dense = (
        matrix.detach().to(matrix.dtype if matrix.dtype in TYPES else torch.float32).contiguous()
    )
    (n, k), threads = dense.shape, torch.get_num_threads()
    source = memory(dense), TYPES[dense.dtype], n, k
    return quantize_buffer(*source, bits, block_size, symmetric, threads, importance)

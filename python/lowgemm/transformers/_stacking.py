"""Joins the matrices of single experts into one stack."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch

from .._arguments import Array
from .._experts import Experts
from .._readers.fields import pack_fields, resized, unpack_fields
from .._readers.groups import middle
from .._readers.nbits import NBits
from ..torch._experts import Stack


def stack_of(matrices: Iterator[NBits], count: int, each: int = 1) -> Stack:
    """`count` experts with `each` consecutive matrices. They are read one at a time."""
    first = next(matrices)
    b, scales = (np.empty((count * each, *a.shape), a.dtype) for a in (first.b, first.scales))
    middles = pack_fields(np.full(first.scales.shape, middle(first.bits), np.uint8), first.bits)
    zero_points = np.tile(middles, (count * each, 1, 1))
    order = np.tile(np.arange(first.k, dtype=np.int32), (count, 1))
    has_zero_points = has_order = False
    for place, matrix in enumerate(itertools.chain([first], matrices)):
        if _kind(matrix) != _kind(first):
            raise ValueError(f"its experts differ: {_kind(first)}, and {_kind(matrix)}")
        b[place], scales[place] = matrix.b, matrix.scales
        if matrix.zero_points is not None:
            zero_points[place], has_zero_points = matrix.zero_points, True
        if matrix.g_idx is not None:
            order[place], has_order = np.argsort(matrix.g_idx, kind="stable"), True
            b[place] = _reordered(matrix, order[place])
    zeros = zero_points.ravel() if has_zero_points else None
    weights = NBits(b.ravel(), scales.ravel(), zeros, None, first.k, first.bits, first.block_size)
    return Stack(Experts(weights.pack(), count), torch.from_numpy(order) if has_order else None)


def _kind(matrix: NBits) -> str:
    blocks = f"blocks of {matrix.block_size} with {matrix.scales.dtype} scales"
    return f"{len(matrix.b)} x {matrix.k} at {matrix.bits} bits in {blocks}"


def _reordered(matrix: NBits, order: Array) -> Array:
    rows = matrix.b.reshape(len(matrix.b), -1)
    codes = unpack_fields(rows, matrix.bits, matrix.k).take(order, axis=1)
    return resized(pack_fields(codes, matrix.bits), rows.shape[1]).reshape(matrix.b.shape)

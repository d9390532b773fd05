"""Arrays of any rank, as the views of four axes that the library reads in place."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ._arguments import Array, floats, is_native_float


def strided_floats(name: str, array: Array) -> Array:
    if is_native_float(array.dtype):
        return array
    return np.broadcast_to(floats(name, once(array, array.ndim - 1)), array.shape)


def once(array: Array, axes: int) -> Array:
    """Without what np.broadcast_to has repeated along its first axes."""
    steps = array.strides[:axes]
    return array if all(steps) else array[tuple(slice(None if step else 1) for step in steps)]


def batches(out: Array, inputs: list[Array]) -> Iterator[list[Array]]:
    """The arrays as views [batches or 1, heads, rows, size], for each call of the library.

    It has one axis of batches, which gets the longest run of leading axes that every array can
    merge. The others are a loop, since merging them would copy what they share.
    """
    lead = out.shape[:-3]
    if len(lead) <= 1:
        yield [each if each.ndim == 4 else each[None] for each in (out, *inputs)]
        return
    arrays = [out, *(np.broadcast_to(each, (*lead, *each.shape[-3:])) for each in inputs)]
    runs = (slice(*ends) for ends in itertools.combinations(range(len(lead) + 1), 2))
    merging = (run for run in runs if all(_is_one_axis(each, run) for each in arrays))
    run = max(merging, key=lambda run: math.prod(lead[run]))
    for before, after in itertools.product(
        np.ndindex(lead[: run.start]), np.ndindex(lead[run.stop :])
    ):
        parts = (each[(*before, *[slice(None)] * len(lead[run]), *after)] for each in arrays)
        yield [once(part.reshape(math.prod(lead[run]), *part.shape[-3:]), 1) for part in parts]


def _is_one_axis(array: Array, run: slice) -> bool:
    axes = zip(array.shape[run], array.strides[run], strict=True)
    pairs = itertools.pairwise((n, step) for n, step in axes if n > 1)
    return all(outer == n * step for (_, outer), (n, step) in pairs)

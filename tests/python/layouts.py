"""The same values, laid out in memory in the ways that users' arrays are."""

import numpy as np


def _within(array, padding, step):
    """A view into a larger array, whose other elements would spoil any result."""
    shape = [size * step + padding for size in array.shape]
    view = np.full(shape, 99, array.dtype)[(slice(padding, None, step),) * array.ndim]
    view[...] = array
    return view


def _read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def _unaligned(array):
    memory = np.empty(array.nbytes + 1, np.uint8)
    view = memory[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def _big_endian(array):
    has_byte_order = array.dtype.kind != "V"  # bfloat16 has none
    return array.astype(array.dtype.newbyteorder(">")) if has_byte_order else array


LAYOUTS = {
    "dense": np.copy,
    "fortran": np.asfortranarray,
    "padded rows": lambda array: _within(array, 3, 1),
    "every other": lambda array: _within(array, 0, 2),
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "read-only": _read_only,
    "unaligned": _unaligned,
    "big-endian": _big_endian,
}

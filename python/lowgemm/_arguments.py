"""Turns arguments as users have them into what the C API takes, or says what is wrong."""

import functools
import math
import mmap
import operator
import sys
from typing import Any, SupportsFloat, SupportsIndex, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Bytes: TypeAlias = npt.ArrayLike | bytes | bytearray | memoryview | mmap.mmap

# The values of lowgemm_type, by the name of the NumPy scalar type. Going by name keeps ml_dtypes
# optional. uint8 stands for bit-packed zero points.
FLOAT_TYPES = {"float32": 0, "float16": 1, "bfloat16": 2}
_TYPES = FLOAT_TYPES | {"uint8": 4}
_FLOAT32 = np.finfo(np.float32)


@functools.cache
def type_code(dtype: np.dtype[Any]) -> int:
    return _TYPES[dtype.type.__name__]


@functools.cache
def is_native_float(dtype: np.dtype[Any]) -> bool:
    return dtype.isnative and dtype.type.__name__ in FLOAT_TYPES


def dtype_of(code: int) -> np.dtype[Any]:
    """NumPy knows the name "bfloat16" once ml_dtypes is imported, as it is if such data came in."""
    return np.dtype(next(name for name, value in _TYPES.items() if value == code))


def brief(value: object) -> str:
    """For messages: a misplaced argument may be a whole model."""
    text = repr(value[:60] if isinstance(value, str | bytes | bytearray) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def count(name: str, value: SupportsIndex, least: int = 1) -> int:
    """The C API reads 0 as "the default", so it must not get through by accident."""
    try:
        whole = operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: expected an integer, got {brief(value)}") from None
    if not least <= whole <= sys.maxsize:
        limit = f"at least {least}" if whole < least else f"at most {sys.maxsize}"
        raise ValueError(f"{name}: expected {limit}, got {whole}")
    return whole


def number(name: str, value: SupportsFloat) -> float:
    try:
        if isinstance(value, str | bytes):
            raise TypeError
        real = float(value)
    except TypeError:
        raise TypeError(f"{name}: expected a number, got {brief(value)}") from None
    if real != 0 and not float(_FLOAT32.tiny) <= abs(real) <= float(_FLOAT32.max):
        raise ValueError(f"{name}: expected a finite number in float32's range, got {real}")
    return real


def named(name: str, value: object, codes: dict[str, int]) -> int:
    """The code of a name in any letter case."""
    if isinstance(value, str) and value.lower() in codes:
        return codes[value.lower()]
    kind = ValueError if isinstance(value, str) else TypeError
    raise kind(f"{name}: expected one of {', '.join(codes)}, got {brief(value)}")


def renamed(error: ValueError, names: dict[str, str]) -> ValueError:
    """The C API's messages name its own fields. `names` maps them to the caller's arguments."""
    message = str(error)
    for field, argument in names.items():
        message = message.replace(field, argument)
    return ValueError(message)


def as_array(name: str, value: Bytes) -> Array:
    if isinstance(value, bytes | mmap.mmap):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name}: a masked array would lose its mask; pass {name}.filled(...)")
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def is_ready(array: Array) -> bool:
    """Whether these are floats that the library can use in place."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and is_native_float(array.dtype)


def floats(name: str, value: npt.ArrayLike) -> Array:
    """A dense float32, float16 or bfloat16 array. Other real numbers become float32."""
    array = value if type(value) is np.ndarray else as_array(name, value)
    if is_ready(array):
        return array
    dtype = array.dtype
    if dtype.type.__name__ in FLOAT_TYPES:
        return array.astype(dtype.type, order="C")
    if dtype.kind not in "fiu" or isinstance(value, bytes | bytearray | mmap.mmap):
        got = dtype if dtype.kind not in "Ou" else type(value).__name__
        raise TypeError(f"{name}: expected real numbers, got {got}")
    return array.astype(np.float32, order="C")


def steppable(array: Array) -> Array:
    """Copied only if the library cannot step through it."""
    if array.flags.c_contiguous:
        return array
    row_bytes = array.shape[-1] * array.itemsize
    axes = zip(array.shape[:-1], array.strides[:-1], strict=True)
    if array.strides[-1] == array.itemsize and all(n == 1 or step >= row_bytes for n, step in axes):
        return array
    return np.ascontiguousarray(array)


def integers(name: str, value: Bytes, dtype: type[np.integer[Any]]) -> Array:
    """A dense array of `dtype`, from integers that all fit in it."""
    array = as_array(name, value)
    if array.dtype.kind not in "iu":
        raise TypeError(f"{name}: expected integers, got {array.dtype}")
    narrowed = array.astype(dtype, order="C")
    if not np.array_equal(narrowed, array):
        got = f"{array.min()} to {array.max()}"
        raise ValueError(f"{name}: expected values that fit {dtype.__name__}, got {got}")
    return narrowed


def packed(name: str, value: Bytes, *, signed: bool = False) -> Array:
    """Dense bytes. Arrays of wider integers are refused: they could be bytes or words."""
    array = as_array(name, value)
    if isinstance(value, list | tuple) and array.dtype.kind == "i" and array.itemsize > 1:
        return integers(name, array, np.int8 if signed and array.min() < 0 else np.uint8)
    if array.dtype != np.uint8 and not (signed and array.dtype == np.int8):
        expected = "uint8, int8" if signed else "uint8"
        raise TypeError(f"{name}: expected {expected} or bytes, got {array.dtype}")
    return np.ascontiguousarray(array)


def check_shape(name: str, array: Array, shape: tuple[int, ...], context: str) -> None:
    """Accepts `shape`, also flat or with flat rows, but not transposed, which has the same size."""
    given, expected = ([axis for axis in axes if axis != 1] for axes in (array.shape, shape))
    size = math.prod(shape)
    if array.size != size or given not in (expected, [size], [shape[0], size // shape[0]]):
        raise ValueError(f"{name}: expected shape {shape} for {context}, got {array.shape}")


def check_out(
    out: Array, shape: tuple[int, ...], dtype: np.dtype[np.generic], name: str = "out"
) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"{name}: expected a NumPy array, got {type(out).__name__}")
    if out.dtype.type is not dtype.type:
        raise TypeError(f"{name}: expected {dtype}, the result's type, got {out.dtype}")
    if out.shape != shape:
        raise ValueError(f"{name}: expected shape {shape}, got {out.shape}")
    if not out.flags.writeable:
        raise ValueError(f"{name}: the array is read-only")


def check_apart(out: Array, out_name: str = "out", /, **inputs: object) -> None:
    for name, other in inputs.items():
        if isinstance(other, np.ndarray) and np.shares_memory(out, other):
            raise ValueError(f"{out_name}: overlaps {name}")

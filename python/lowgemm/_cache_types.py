"""Which type the rows of attention's cache have."""

from typing import NamedTuple

import numpy as np

from ._arguments import Array, named, type_code


class _Type(NamedTuple):
    name: str
    code: int  # of lowgemm_type
    unit_bytes: int
    unit: int = 32


_Q8_0, _Q4_0, _F8 = _Type("Q8_0", 5, 34), _Type("Q4_0", 6, 18), _Type("F8_E4M3", 11, 1, 1)
_TOLD_BY_LENGTH = (_Q8_0, _Q4_0, _Type("Q4_1", 7, 20), _Type("Q5_0", 8, 22), _Type("Q5_1", 9, 24))
_IQ4_NL = _Type("IQ4_NL", 10, 18)
_TYPES = (*_TOLD_BY_LENGTH, _IQ4_NL, _F8)
LONGEST_HEAD = 1024


class Cache(NamedTuple):
    rows: Array
    code: int
    size: int


def is_raw(array: Array) -> bool:
    """Whether it holds blocks or fp8, which are never converted."""
    return array.dtype.name in ("uint8", "float8_e4m3fn")


def read_cache(name: str, rows: Array, given: str | None, d: int, k_code: int | None) -> Cache:
    """`given` is the type that the caller named. `k_code` is None for k itself."""
    length = rows.shape[-1]
    kind = None
    if given is not None:
        kind = _TYPES[
            named(f"{name}_type", given, {t.name.lower(): i for i, t in enumerate(_TYPES)})
        ]
    if rows.dtype != np.uint8:
        if kind is not None and not (is_raw(rows) and kind == _F8):
            raise TypeError(f"{name}: expected uint8 rows of {kind.name}, got {rows.dtype}")
        if not is_raw(rows):
            return Cache(rows, type_code(rows.dtype), length)
        kind = _F8
    kind = kind or _told_by_length(name, length, d, k_code)
    if length % kind.unit_bytes:
        raise ValueError(f"{name}: uint8 rows of {length} bytes are no whole blocks of {kind.name}")
    return Cache(rows.view(np.uint8), kind.code, length // kind.unit_bytes * kind.unit)


def _told_by_length(name: str, length: int, d: int, k_code: int | None) -> _Type:
    fits = {
        t: length // t.unit_bytes * t.unit for t in _TOLD_BY_LENGTH if length % t.unit_bytes == 0
    }
    fits = {t: size for t, size in fits.items() if size <= LONGEST_HEAD} or fits
    usual = [t for t in fits if t in (_Q8_0, _Q4_0)]
    likely = usual or list(fits)
    for kind, size in fits.items():
        if size == d:
            is_plain = kind in likely or k_code in (None, kind.code)
            likely = [kind] if is_plain else [*likely, kind]
    if k_code == _IQ4_NL.code and _Q4_0 in likely:
        likely.append(_IQ4_NL)
    if len(likely) == 1:
        return likely[0]
    names = " or ".join(t.name for t in likely)
    problem = f"could be {names}" if likely else "are whole blocks of no type"
    raise ValueError(f"{name}: uint8 rows of {length} bytes {problem}; name theirs in {name}_type")

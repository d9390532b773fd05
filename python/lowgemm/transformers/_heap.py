"""Gives the memory of layers that have been packed back to the system."""

import ctypes
import sys

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def trim_heap() -> None:
    """glibc would keep freed tensors' pages: half as many again as a small model needs."""
    if _malloc_trim:
        _malloc_trim(0)

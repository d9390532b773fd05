"""Runs a call in a process of its own, and reads a process's memory as Linux counts it."""

import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

_Result = TypeVar("_Result")


def in_new_process(function: Callable[..., _Result], *arguments: object) -> _Result:
    """It inherits the environment, but no memory and no threads."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _status_bytes(process: int | None, field: str) -> int:
    """0 once the process has ended."""
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * sum(map(int, re.findall(rf"{field}:\s*(\d+)", status)))


def anonymous_bytes(process: int | None) -> int:
    return _status_bytes(process, "RssAnon")


def peak_bytes(process: int | None) -> int:
    """Mapped files count too."""
    return _status_bytes(process, "VmHWM")

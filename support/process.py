"""A process's memory, as Linux counts it."""

import re
from pathlib import Path


def _status_bytes(process: int | None, field: str) -> int:
    """0 once the process has ended."""
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * sum(map(int, re.findall(rf"{field}:\s*(\d+)", status)))


def anonymous_bytes(process: int | None) -> int:
    return _status_bytes(process, "RssAnon")


def peak_bytes(process: int | None) -> int:
    """Mapped files count too."""
    return _status_bytes(process, "VmHWM")

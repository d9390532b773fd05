"""Limits the memory of the programs that a benchmark or a test starts."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path


def evict(*files: Path) -> None:
    """Pages that are cached already would count against whoever read them first."""
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def on_private_memory(limit: int) -> list[str]:
    """The words to put before a command. Mapped files are not limited."""
    return ["prlimit", f"--data={limit}", "--"]


@contextlib.contextmanager
def on_all_memory(limit: int) -> Iterator[list[str]]:
    """The same for a new control group below this process's own. OSError if that is not allowed."""
    groups = Path("/proc/self/cgroup").read_text()
    if found := re.search(r":memory:(.*)", groups):
        parent, setting = f"/sys/fs/cgroup/memory{found[1]}", "memory.limit_in_bytes"
    else:
        parent, setting = f"/sys/fs/cgroup{groups.rpartition('::')[2].strip()}", "memory.max"
    group = Path(parent, f"lowgemm-{os.getpid()}")
    group.mkdir()
    try:
        with (group / setting).open("r+") as file:
            file.write(str(limit))
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        group.rmdir()

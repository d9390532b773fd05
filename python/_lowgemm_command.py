"""The `lowgemm` command that pip installs, which becomes the program inside the package.

It stands outside the package, whose import would start threads and could tie this process to one
core. `lowgemm run` would pass that on.
"""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).with_name("lowgemm") / "lowgemm"
    if sys.platform == "win32":
        import subprocess

        sys.exit(subprocess.call([str(program), *sys.argv[1:]]))
    # Python ignores these, and the next program would too.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, [str(program), *sys.argv[1:]], _first_environment())


def _first_environment() -> dict[bytes, bytes]:
    """As it was given: in the C locale, Python sets LC_CTYPE."""
    if sys.platform != "linux":
        return dict(os.environb)
    entries = (
        entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0")
    )
    return {name: value for name, equals, value in entries if name and equals}

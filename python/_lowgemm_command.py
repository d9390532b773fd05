"""The `lowgemm` command that pip installs, which becomes the program inside the package.
Only `verify` stays in Python, which has the readers of model files.

It stands outside the package, whose import would start threads and could tie this process to one
core. `lowgemm run` would pass that on.
"""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    if sys.argv[1:2] == ["verify"]:
        sys.exit(_verify(sys.argv[2:]))
    program = Path(__file__).with_name("lowgemm") / "lowgemm"
    if sys.platform == "win32":
        import subprocess

        sys.exit(subprocess.call([str(program), *sys.argv[1:]]))
    # Python ignores these, and the next program would too.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, [str(program), *sys.argv[1:]], _first_environment())


def _verify(arguments: list[str]) -> int:
    # NumPy's idle threads would spin against lowgemm's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.platform != "win32":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as under `| head`
    from lowgemm import _verify

    return _verify.main(arguments)


def _first_environment() -> dict[bytes, bytes]:
    """As it was given: in the C locale, Python sets LC_CTYPE."""
    if sys.platform != "linux":
        return dict(os.environb)
    entries = (
        entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0")
    )
    return {name: value for name, equals, value in entries if name and equals}

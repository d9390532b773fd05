"""Where the builds are, how to run a program, and how to read what `lowgemm check` prints."""

import os
import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILDS = {
    "gcc": ROOT / "build",
    **{name: ROOT / "build/platforms" / name for name in ("clang", "arm-gcc", "arm-clang")},
}
LOWGEMM = BUILDS["gcc"] / "lowgemm"

on_x86_linux = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"),
    reason="the cross-compilers and emulators are set up for an x86-64 Linux host",
)


def run(*command, status=0, stdin=None, cwd=None, **variables):
    """Runs a command without the caller's LOWGEMM_ variables. `status=None` accepts any."""
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("LOWGEMM_")}
    done = subprocess.run(
        [str(word) for word in command],
        check=False,
        input=stdin,
        cwd=cwd,
        env=inherited | variables,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert status in (None, done.returncode), (
        f"{command} ended with {done.returncode}\n{done.stdout}\n{done.stderr}"
    )
    return done


def link_command_with(build, program, source, *wrapped):
    """Links the `lowgemm` command again, with `source` standing in for the `wrapped` functions."""
    objects = sorted((BUILDS[build] / "cli/CMakeFiles/lowgemm_cli.dir").rglob("*.o"))
    libraries = [BUILDS[build] / "cli/liblowgemm_samples.a", BUILDS[build] / "liblowgemm.a"]
    flags = ["-O2", f"-I{ROOT}/include", f"-I{ROOT}/src", "-fopenmp", "-lm"]
    wraps = [f"-Wl,--wrap={name}" for name in wrapped]
    run(build, HERE / source, *objects, *libraries, *flags, *wraps, "-o", program)
    return program


@dataclass
class Checked:
    tier: str  # the one that the library chose
    hashes: dict[str, tuple[str, str]]  # by tier: "fused" or "unfused", and the hash
    attention: dict[str, tuple[str, str]]  # likewise


def read_check(output):
    """Asserts that a run of `check` passed."""
    assert re.search(r"^[1-9]\d* passed, 0 failed, \d+ skipped$", output, re.MULTILINE), output

    def hashes(indent):
        pattern = rf"^{indent}(\w+) +[1-9]\d* agree, 0 differ; (\w+) hash (\w+)$"
        rows = re.findall(pattern, output, re.MULTILINE)
        return {name: (rounding, digest) for name, rounding, digest in rows}

    return Checked(re.search(r"which uses (\w+)", output)[1], hashes(""), hashes("  "))

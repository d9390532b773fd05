"""The program behind `make bench-compare`."""

import re
import shutil
import subprocess
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
SMALL = ["--format=Q4_0,nbits2-32", "--mode=int8,lut", "--n=48", "--k=256", "--m=2", "--cached"]


def compare(*libraries):
    command = [BUILD / "bench/compare", *libraries, *SMALL, "--rounds=1"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_two_builds_race_on_every_format_that_has_the_mode(tmp_path):
    done = compare(BUILD / "liblowgemm.so", shutil.copy(BUILD / "liblowgemm.so", tmp_path))
    rows = re.findall(r"^(\S+) +(\w+) .*GOP/s.*GOP/s.*x$", done.stdout, re.MULTILINE)
    assert rows == [("Q4_0", "int8"), ("nbits2-32", "int8"), ("nbits2-32", "lut")]
    assert done.returncode == 0


def test_a_build_with_other_bits_fails(tmp_path):
    source = "int lowgemm_matmul(void *w, void *x, void *y, unsigned long t) { return 0; }"
    idle = tmp_path / "idle.so"
    rest = ["-Wl,--no-as-needed", BUILD / "liblowgemm.so", f"-Wl,-rpath,{BUILD}"]
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", *rest, "-o", idle]
    subprocess.run(command, input=source, text=True, check=True)
    done = compare(BUILD / "liblowgemm.so", idle)
    assert (done.returncode, "DIFFERENT BITS" in done.stdout) == (1, True)

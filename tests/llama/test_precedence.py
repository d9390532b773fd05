"""The plug-in beside matrix units and GPUs, for which hardware.cpp stands in."""

import os
import subprocess
import sys

import pytest

from bench.report import ROOT

SCRIPT = """
import ctypes, itertools, graphs
assert graphs.ggml.backend_load(bytes(graphs.PLUGIN))
for entry in itertools.takewhile(bool, graphs.extra_buffer_types()):
    print(ctypes.string_at(graphs.ggml.backend_buft_name(entry)).decode())
"""


def join(hardware, **variables):
    """The loader's buffer types in their order, and the log."""
    variables |= {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests/llama'}", "HARDWARE": hardware}
    variables |= {"LD_PRELOAD": str(ROOT / "build/llama/hardware.so")}
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=os.environ | variables, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.split(), process.stderr


@pytest.mark.parametrize(
    ("hardware", "variables", "ahead"),
    [
        ("AMX", {}, True),
        ("AMX", {"LOWGEMM_FIRST": "0"}, True),
        ("AMX", {"LOWGEMM_FIRST": "1"}, False),
        ("CPU_KLEIDIAI", {}, False),
        ("CPU_KLEIDIAI SME", {}, True),
        ("CPU_KLEIDIAI SME", {"GGML_KLEIDIAI_SME": "0"}, False),
    ],
)
def test_matrix_units_come_first_unless_the_user_objects(hardware, variables, ahead):
    order, log = join(hardware, **variables)
    name = hardware.split()[0]
    assert (order.index(name) < order.index("CPU_LOWGEMM")) == ahead
    assert (f"leaving the host's {name} kernels" in log) == ahead
    assert order.index("CPU_LOWGEMM") < order.index("CPU_REPACK")


def test_a_bad_choice_gets_a_warning():
    order, log = join("AMX", LOWGEMM_FIRST="maybe")
    assert order[0] == "AMX"
    assert 'LOWGEMM_FIRST: expected 0 or 1, got "maybe"' in log


def test_with_a_gpu_the_log_names_the_flag():
    assert "--no-host" in join("GPU")[1]
    assert "--no-host" not in join("")[1]

"""The plug-in beside matrix units and GPUs, for which hardware.cpp stands in."""

import os
import subprocess
import sys

import pytest
from models import STAND_IN, evaluate

from kit import ROOT

SCRIPT = """
import ctypes, itertools, graphs
assert graphs.ggml.backend_load(bytes(graphs.PLUGIN))
for entry in itertools.takewhile(bool, graphs.extra_buffer_types()):
    print(ctypes.string_at(graphs.ggml.backend_buft_name(entry)).decode())
"""


def join(hardware, **variables):
    """The loader's buffer types in their order, and the log."""
    variables |= {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests/llama'}", "HARDWARE": hardware}
    variables |= {"LD_PRELOAD": STAND_IN}
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=os.environ | variables, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.split(), process.stderr


def line_with(model, hardware, **variables):
    [line] = evaluate(model, LD_PRELOAD=STAND_IN, HARDWARE=hardware, **variables).lines()
    return line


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
def test_matrix_units_come_first_unless_the_user_objects(make_model, hardware, variables, ahead):
    order, _ = join(hardware, **variables)
    name = hardware.split()[0]
    assert (order.index(name) < order.index("CPU_LOWGEMM")) == ahead
    line = line_with(make_model("tied"), hardware, **{"LOWGEMM_FIRST": ""} | variables)
    assert (f"the host's {name} kernels choose first" in line) == ahead
    assert order.index("CPU_LOWGEMM") < order.index("CPU_REPACK")


def test_f16_weights_are_ours_beside_amx(make_model):
    assert "(100% of the weights" in line_with(make_model("tied", "F16"), "AMX", LOWGEMM_FIRST="")


def test_a_bad_choice_gets_a_warning():
    order, log = join("AMX", LOWGEMM_FIRST="maybe")
    assert order[0] == "AMX"
    assert 'LOWGEMM_FIRST: expected 0 or 1, got "maybe"' in log


def test_with_a_gpu_the_line_names_the_flag(make_model):
    line = line_with(make_model("tied"), "GPU")
    assert "took 0% of the weights" in line and "with GPU0 in use, only --no-host" in line
    line = line_with(make_model("tied"), "GPU", NO_HOST="1")
    assert line.endswith("(100% of the weights on the CPU) and 100% of attention")

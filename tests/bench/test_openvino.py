"""OpenVINO as a peer: the same product, on its fast path, and with nothing sent anywhere."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench import formats, run
from kit import ROOT
from kit.peers import openvino, ort

pytestmark = pytest.mark.skipif(not openvino.supports(256, 32), reason="it is a peer on x86 only")

CPU = Path("/proc/cpuinfo").read_text()
X = np.random.default_rng(0).standard_normal((5, 768), np.float32)


def weights(bits=4, block_size=32, symmetric=True):
    matrix = np.random.default_rng(1).standard_normal((48, X.shape[1]), np.float32)
    return ort.quantize(matrix, bits, block_size, symmetric)


def error(y, tensors):
    exact = X.astype(np.float64) @ ort.dequantize(tensors).T
    return np.linalg.norm(y - exact) / np.linalg.norm(exact)


def python(code, environment):
    line = [sys.executable, "-c", code]
    return subprocess.check_output(line, cwd=ROOT, env=environment, text=True).strip()


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("block_size", [16, 32, 256])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_computes_the_product_and_rounds_activations_on_vnni(bits, block_size, symmetric):
    tensors = weights(bits, block_size, symmetric)
    [exact] = openvino.settings(block_size, len(X), exact=True).values()
    assert error(openvino.matmul(X, tensors, exact), tensors) < 1e-5
    # No error would mean that it fell back to floats, at half the speed.
    least = 1e-3 if "vnni" in CPU else 0
    for setting in openvino.settings(block_size, rows=1, exact=False).values():
        assert least <= error(openvino.matmul(X, tensors, setting), tensors) < 0.015


def test_every_copy_is_distinct_and_written_in_place():
    tensors, copies = weights(), 3
    y = openvino.Layers(tensors, copies).bind(X, openvino.Setting()).result()
    assert error(y, tensors) < 1e-5
    start = (y.ctypes.data - y.base.ctypes.data) // y.itemsize
    stacked = y.base[start : start + copies * y.size].reshape(copies, -1)
    assert np.isfinite(stacked).all()
    assert len(np.unique(stacked, axis=0)) == copies


@pytest.mark.skipif("avx512_bf16" not in CPU, reason="this CPU lacks bf16")
def test_bf16_keeps_the_weights_compressed():
    product = openvino.Layers(weights(), copies=2).bind(X, openvino.Setting("bf16"))
    assert error(product.result(), weights()) < 0.015


def test_is_left_out_where_it_cannot_run():
    assert formats.runs_on_openvino("nbits4-128-zp", 4096)
    assert not formats.runs_on_openvino("nbits4-128", 1000)
    assert not formats.runs_on_openvino("Q4_0", 4096)


def test_telemetry_is_off_and_nothing_opens_a_socket(tmp_path):
    code = """
import os, sys
sys.addaudithook(lambda event, _: event.startswith(("socket.", "urllib.")) and os._exit(3))
from kit.peers import openvino
import openvino_telemetry
print(openvino_telemetry.Telemetry().consent)
"""
    assert python(code, {"HOME": str(tmp_path)}) == "False"
    assert not (tmp_path / "intel").exists()  # where it would keep a client's ID


@pytest.mark.skipif("cpuid_fault" not in CPU, reason="this CPU cannot trap CPUID")
def test_lower_tiers_hold_it_to_avx2():
    code = """
import numpy as np
from kit.peers import openvino, ort
x = openvino.ops.parameter([32, 256], np.float32)
matrix = openvino._matrix(ort.quantize(np.ones((64, 256), np.float32), 4, 32), copy=0)
y = openvino.ops.matmul(x, matrix, False, True)
model = openvino._compile(y, x, openvino.Setting(group_size=32), threads=1).get_runtime_model()
print(*(node.get_rt_info()["primitiveType"].astype(str) for node in model.get_ops()))
"""
    kernels = python(code, os.environ | run.TIER_ENVIRONMENTS["avx2"])
    assert "avx2" in kernels
    assert "avx512" not in kernels

"""Threads, forks, the environment and what importing costs."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lowgemm
from samples import MODES, same_bits

_rng = np.random.default_rng(2)
W = lowgemm.quantize(_rng.standard_normal((512, 1024)), bits=2)
X = _rng.standard_normal((64, 1024), np.float32)


def multiply(mode):
    return lowgemm.matmul(X, W, compute=mode, threads=2)


def run_python(code, **variables):
    command = [sys.executable, "-c", code]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, timeout=120)
    return (result.stdout + result.stderr).decode().strip().splitlines()[-1]


def test_threads_share_weights():
    expected = [multiply(mode) for mode in MODES] * 6
    with ThreadPoolExecutor(6) as pool:
        assert all(map(same_bits, pool.map(multiply, MODES * 6), expected))


def test_other_threads_run_during_a_product():
    """With thread switches put off, this thread runs again only once the GIL is let go."""
    state = []

    def work():
        for _ in range(2000):
            lowgemm.matmul(X, W, compute="fp32", threads=1)
            if state:
                break
        state.append("worker")

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        (worker := threading.Thread(target=work)).start()
        state.append("main")
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert state == ["main", "worker"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_multiprocessing_after_a_threaded_product(method):
    expected = [multiply(mode) for mode in MODES]
    with multiprocessing.get_context(method).Pool(2 if method == "fork" else 1) as pool:
        assert all(map(same_bits, pool.map_async(multiply, MODES).get(timeout=120), expected))
    assert all(map(same_bits, map(multiply, MODES), expected))


def test_the_scalar_tier_can_be_chosen_and_gives_the_same_bits():
    code = """if True:
        import hashlib, numpy as np, lowgemm
        x = np.random.default_rng(0).standard_normal((40, 300))
        y = lowgemm.matmul(x, lowgemm.quantize(x))
        print(lowgemm.isa(), hashlib.sha256(y).hexdigest())"""
    tier, digest = run_python(code).split()
    assert tier == lowgemm.isa()
    assert run_python(code, LOWGEMM_ISA="scalar") == f"scalar {digest}"


@pytest.mark.parametrize("variable", ["LOWGEMM_ISA", "LOWGEMM_THREADS"])
def test_a_bad_variable_is_an_error_that_names_it(variable):
    code = "import lowgemm; lowgemm.matmul([1], lowgemm.quantize([[1]]))"
    last_line = run_python(code, **{variable: "plenty"})
    assert last_line.startswith("ValueError") and variable in last_line and "plenty" in last_line


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_no_thread_starts_beyond_omp_num_threads_or_the_cpus():
    code = """if True:
        import os, numpy as np, lowgemm
        x, before = np.ones((512, 512)), len(os.listdir("/proc/self/task"))
        lowgemm.matmul(x, lowgemm.quantize(x), threads={})
        print(len(os.listdir("/proc/self/task")) - before)"""
    assert run_python(code.format(None), OMP_NUM_THREADS="1", LOWGEMM_THREADS="") == "0"
    assert int(run_python(code.format(1000))) < len(os.sched_getaffinity(0))


def test_numpy_is_the_only_dependency(tmp_path):
    (tmp_path / "model").write_bytes(b"GGUF")
    code = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys(["gguf", "onnx", "ml_dtypes", "torch", "onnxruntime"]))
        import lowgemm
        w = lowgemm.quantize([[1, 2]])
        w.to_nbits(), lowgemm.matmul([1, 2], w)
        lowgemm.load({str(tmp_path / "model")!r})"""
    assert run_python(code).endswith("needs the gguf package: pip install gguf")

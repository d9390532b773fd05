"""Builds this folder's C programs against the ONNX Runtime that Python has, and runs them."""

import os
import subprocess
from pathlib import Path

import onnxruntime

from lowgemm.onnxruntime import library_path


def run_c_host(name, model):
    [runtime] = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    Path("libonnxruntime.so.1").symlink_to(runtime)
    headers = next(Path(os.environ["ONNXRUNTIME_ROOT"]).rglob("onnxruntime_c_api.h")).parent
    source = Path(__file__).with_name(name)
    subprocess.run(["cc", source, "-isystem", headers, runtime, "-Wl,-rpath,$ORIGIN"], check=True)
    Path("m.onnx").write_bytes(model)
    return subprocess.check_output(["./a.out", library_path(), "m.onnx"])

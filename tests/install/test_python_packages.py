"""What `make dist` wrote, and the repository itself, each in a fresh environment."""

import platform
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import onnxruntime
import pytest
from outside import ROOT, run

EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[0]
PLUG_INS = "libggml-lowgemm.so", "liblowgemm_onnxruntime.so"
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="not an x86-64 machine")


def only(pattern):
    [path] = ROOT.glob(f"dist/{pattern}")
    return path


def install(folder, *requirements, **variables):
    """Gives the Python of a new environment that has nothing else."""
    venv.create(folder / "env", symlinks=True)
    python = folder / "env/bin/python"
    # The same relative paths as in the checkout let ccache supply the objects.
    variables |= {"TMPDIR": folder, "CCACHE_BASEDIR": folder, "SKBUILD_BUILD_DIR": "build/wheel"}
    pip = sys.executable, "-m", "pip", "--python", python
    run(*pip, "install", "--no-compile", *requirements, cwd=folder, **variables)
    return python


def check_example(python):
    folder = python.parents[2]
    run(python, "-c", EXAMPLE, cwd=folder)
    package = Path(
        run(python, "-c", "import lowgemm; print(*lowgemm.__path__)", cwd=folder).strip()
    )
    assert package.is_relative_to(folder)
    assert (package / "py.typed").exists()
    info = run(python.with_name("lowgemm"), "info", cwd=folder)
    for plug_in in PLUG_INS:
        assert str(package / plug_in) in info


@pytest.fixture(scope="module")
def with_wheel(tmp_path_factory):
    # From 2.4 on, NumPy needs SSE4.2.
    return install(tmp_path_factory.mktemp("wheel"), only("*.whl"), "numpy<2.4")


def test_wheel(with_wheel):
    check_example(with_wheel)


def test_the_wheels_command_checks_and_measures(with_wheel):
    command, folder = with_wheel.with_name("lowgemm"), with_wheel.parents[2]
    assert "Q4_K" in run(command, "info", cwd=folder)
    run(command, "check", "--quick", "--format=Q4_K", cwd=folder)
    options = [
        "--format=Q4_0",
        "--n=48",
        "--k=256",
        "--m=2",
        "--threads=1",
        "--rounds=1",
        "--cached",
    ]
    assert "Q4_0" in run(command, "bench", *options, cwd=folder)


def test_the_wheels_command_leaves_no_trace_of_python(with_wheel):
    """Python ignores signals and sets a locale, and OpenMP would bind the process to one core."""

    def state(*launcher):
        variables = {"PATH": "/usr/bin:/bin", "OMP_PROC_BIND": "true"}
        command = [*launcher, "cat", "/proc/self/status", "/proc/self/environ"]
        text = subprocess.check_output(command, env=variables, text=True)
        return re.findall(r"Sig(?:Ign|Blk):.*|Cpus_allowed:.*|LC_CTYPE", text)

    assert state(with_wheel.with_name("lowgemm"), "run", "--") == state()


def test_source_package(tmp_path):
    check_example(install(tmp_path, only("lowgemm-*[0-9].[0-9].tar.gz")))


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_repository_fetches_the_runtimes_headers(tmp_path):
    python = install(tmp_path, f"git+{ROOT.as_uri()}", ONNXRUNTIME_ROOT=None, CONDA_PREFIX=None)
    check_example(python)


def test_a_build_that_lacks_a_plug_in_says_why(tmp_path):
    options = [
        "-DLOWGEMM_PYTHON=ON",
        f"-DPython_EXECUTABLE={sys.executable}",
        "-DLOWGEMM_TIERS=scalar",
    ]
    options += ["-DLOWGEMM_LLAMA_CPP=OFF", f"-DONNXRUNTIME_INCLUDE_DIR={tmp_path}"]
    done = subprocess.run(
        ["cmake", "-S", ROOT, "-B", tmp_path, *options], capture_output=True, text=True
    )
    warnings = " ".join(done.stderr.split())
    assert done.returncode == 0
    assert "lack the llama.cpp plug-in, which needs" in warnings
    assert "cannot build the ONNX Runtime plug-in without the headers" in warnings


def test_one_manylinux_wheel_serves_every_python_and_bundles_nothing():
    wheel = only("*.whl")
    assert re.fullmatch(r"lowgemm-[\d.]+-cp311-abi3-manylinux.*\.whl", wheel.name)
    libraries = {name for name in zipfile.ZipFile(wheel).namelist() if ".so" in name}
    assert libraries == {f"lowgemm/{name}" for name in ("_core.abi3.so", *PLUG_INS)}


def test_the_wheels_plug_in_loads(with_wheel):
    folder = with_wheel.parents[2]
    (folder / "extra").mkdir()
    (folder / "extra/onnxruntime").symlink_to(Path(onnxruntime.__file__).parent)
    code = (
        "import lowgemm.onnxruntime as o, onnxruntime.datasets as d;"
        "print(o.session(d.get_example('mul_1.onnx')).get_providers()[0])"
    )
    assert run(with_wheel, "-c", code, cwd=folder, PYTHONPATH="extra").startswith("Lowgemm")


def emulated(python, cpu, code):
    command = "qemu-x86_64", "-cpu", cpu, python, "-c", code
    # Choices that were made for the real CPU do not hold for this one.
    return run(*command, cwd=python.parents[2], LOWGEMM_ISA=None, OPENBLAS_CORETYPE=None).split()


@x86_only
def test_the_package_multiplies_on_the_oldest_cpu_that_numpy_allows(with_wheel):
    code = """
import lowgemm, numpy as np
y = lowgemm.matmul(np.full((33, 64), 127.0), lowgemm.quantize(np.full((40, 64), 2.0)))
print(lowgemm.isa(), *np.unique(y))
"""
    assert emulated(with_wheel, "qemu64", code) == ["sse2", "16256.0"]  # SSE3, without SSSE3


@x86_only
def test_the_extension_multiplies_on_sse2_alone(with_wheel):
    code = """
import array, importlib.util, sys
sys.path += importlib.util.find_spec("lowgemm").submodule_search_locations
import _core
floats = lambda value, count: array.array("f", [value] * count)
weights, y = _core.quantize(floats(2, 40 * 64), 0, 40, 64, 4, 32, True), floats(0, 33 * 40)
_core.matmul(weights, floats(127, 33 * 64), y, 33, 0, None, 0, 2)
print(_core.isa(), *set(y))
"""
    assert emulated(with_wheel, "qemu64,-pni", code) == ["sse2", "16256.0"]


def test_the_package_runs_as_the_command(with_wheel):
    folder, mask = with_wheel.parents[2], ("grep", "Cpus_allowed:", "/proc/self/status")
    module = with_wheel, "-m", "lowgemm"
    assert run(*module, "help", cwd=folder) == run(
        with_wheel.with_name("lowgemm"), "-h", cwd=folder
    )
    assert run(*module, "run", *mask, cwd=folder, OMP_PROC_BIND="true") == run(*mask, cwd=folder)

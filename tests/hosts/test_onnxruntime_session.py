"""Making sessions, from Python and from C, and what goes wrong."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from c_hosts import run_c_host
from nbits_graphs import OLDEST, Layer, error, kernel_steps, model, options, profiled
from numpy.testing import assert_array_equal
from onnx.helper import make_function, make_node, make_opsetid

import lowgemm
from lowgemm.onnxruntime import PROVIDER, library_path, session

LAYER = Layer(n=256, k=512)
BIAS = np.arange(256, dtype=np.float32)
X = LAYER.input(9)
WITH_ADD = model(
    [LAYER.node(), make_node("Add", ["y", "bias"], ["sum"])], LAYER.constants() | {"bias": BIAS}
)
OPTION = "ep.lowgemmexecutionprovider."


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("external", [False, True])
def test_an_ordinary_session_that_outlives_its_files(external, capfd):
    folder = Path("model")
    folder.mkdir()
    for source, bias in (LAYER.model(), None), (WITH_ADD, BIAS):
        onnx.save(onnx.load_from_string(source), folder / "m.onnx", save_as_external_data=external)
        loaded = session(folder / "m.onnx")
        for file in folder.iterdir():
            file.unlink()
        assert type(loaded) is onnxruntime.InferenceSession
        assert loaded.get_providers() == [PROVIDER, "CPUExecutionProvider"]
        assert_array_equal(loaded.run(None, {"x": X})[0], LAYER.direct(X, bias=bias))
    assert "lowgemm" not in capfd.readouterr().err


def test_options_can_be_used_again():
    shared = options()
    if OLDEST:
        session(LAYER.model(), shared)
        with pytest.raises(ValueError, match="pass new ones"):
            session(LAYER.model(), shared)
        return
    for compute in "int16", None, "fp32":
        [y] = session(LAYER.model(), shared, compute).run(None, {"x": X})
        assert_array_equal(y, LAYER.direct(X, compute or "int8"))
    assert onnxruntime.InferenceSession(LAYER.model(), shared).get_providers()[0] != PROVIDER


@pytest.mark.parametrize("threads", [1, 3])
def test_runs_overlap_on_the_runtimes_threads_alone(threads):
    loaded = session(WITH_ADD, options(intra_op_num_threads=threads))
    inputs = [LAYER.input(rows) for rows in range(1, 200, 7)]
    before = set(os.listdir("/proc/self/task"))
    loaded.run(None, {"x": inputs[-1]})
    assert set(os.listdir("/proc/self/task")) <= before
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: loaded.run(None, {"x": x})[0], inputs))
    for x, y in zip(inputs, outputs, strict=True):
        assert_array_equal(y, LAYER.direct(x, bias=BIAS))


@pytest.mark.parametrize("prepacking", ["0", "1"])
@pytest.mark.parametrize("file", ["saved.onnx", "saved.ort"])
def test_the_optimized_model_can_be_saved(file, prepacking):
    chosen = options({"session.disable_prepacking": prepacking}, optimized_model_filepath=file)
    session(WITH_ADD, chosen)
    [y], steps = profiled(file, {"x": X})
    assert steps == ["lowgemm", "lowgemm"]
    assert_array_equal(y, LAYER.direct(X, bias=BIAS))


@pytest.mark.parametrize("prepacking", ["0", "1"])
@pytest.mark.parametrize(
    "entries",
    [
        {"ep.context_enable": "1"},
        {"ep.context_enable": "1", "ep.context_embed_mode": "1", "ep.context_file_path": "c.onnx"},
        {"session.disable_model_compile": "1"},
        {"session.use_device_allocator_for_initializers": "1"},
        {"session.use_env_allocators": "1"},
    ],
    ids=str,
)
def test_options_that_the_built_in_kernel_runs_under(entries, prepacking):
    Path("m.onnx").write_bytes(WITH_ADD)
    entries = entries | {"session.disable_prepacking": prepacking}
    [y], steps = profiled("m.onnx", {"x": X}, None, entries)
    assert steps == ["lowgemm", "lowgemm"]
    assert_array_equal(y, LAYER.direct(X, bias=BIAS))


@pytest.mark.parametrize(
    "entries",
    [{OPTION + "fold_add": "0"}, {"session.graph_optimizations_loop_level": "2"}],
    ids=str,
)
def test_folding_can_be_turned_off(entries):
    assert profiled(WITH_ADD, {"x": X}, None, entries)[1] == ["lowgemm", "Add"]


@pytest.mark.parametrize("prepacking", ["0", "1"])
def test_many_adds_are_folded_without_fusing_a_node(prepacking):
    """The runtime walks the whole graph for each fused node, and gives it a new operator."""
    count, layer = 2000, Layer(n=32, k=32)
    nodes, constants = [], layer.constants()
    for i in range(count):
        nodes += [layer.node(f"x{i}"), make_node("Add", [f"y{i}", f"bias{i}"], [f"sum{i}"])]
        nodes[-2].name = nodes[-2].output[0] = f"y{i}"
        constants[f"bias{i}"] = np.full(32, i + 1, np.float32)
    nodes.insert(0, make_node("Split", ["x"], [f"x{i}" for i in range(count)], num_outputs=count))
    nodes.append(make_node("Concat", [f"sum{i}" for i in range(count)], ["all"], axis=0))
    chosen = options({"session.disable_prepacking": prepacking}, enable_profiling=True)
    loaded, x = session(model(nodes, constants), chosen), layer.input(count)
    [y] = loaded.run(None, {"x": x})
    assert_array_equal(y, layer.direct(x) + np.arange(1, count + 1, dtype=np.float32)[:, None])
    ours = [step["op_name"] for step in kernel_steps(loaded) if step["provider"] == PROVIDER]
    assert Counter(ours) == {"MatMulNBits": count, "Add": count}


@pytest.mark.parametrize(("count", "n"), [(2000, 128), (100, 2048)])
def test_mappings_do_not_grow_with_the_matrices(count, n):
    layer = Layer(n=n, k=2048)
    nodes = [layer.node() for _ in range(count)]
    for i, node in enumerate(nodes):
        node.name = node.output[0] = f"y{i}"
    source = model(nodes, layer.constants(), outputs=[node.name for node in nodes])
    # The runtime would merge the equal nodes.
    level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    chosen = options(graph_optimization_level=level, enable_profiling=True)
    before = Path("/proc/self/maps").read_text().count("\n")
    loaded = session(source, chosen)
    loaded.run(None, {"x": layer.input(1)})
    assert Path("/proc/self/maps").read_text().count("\n") < before + 40
    assert [step["provider"] for step in kernel_steps(loaded)] == [PROVIDER] * count


@pytest.mark.parametrize("default_level", range(5))
def test_a_success_is_logged_as_information(default_level, capfd):
    onnxruntime.set_default_logger_severity(default_level)
    try:
        session(WITH_ADD, options(log_severity_level=1))
    finally:
        onnxruntime.set_default_logger_severity(2)
    [line] = [line for line in capfd.readouterr().err.splitlines() if "lowgemm: " in line]
    assert re.search(r"\[I[]:].*took 1 of 1 MatMulNBits nodes and 1 Add", line)


def test_omp_num_threads_does_not_size_the_runtimes_pool(monkeypatch, capfd):
    def threads(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        session(WITH_ADD, options(log_severity_level=0))
        return int(re.search(r"cut for (\d+) threads", capfd.readouterr().err)[1])

    assert (
        threads(LOWGEMM_THREADS="")
        == threads(OMP_NUM_THREADS="1")
        == threads(OMP_NUM_THREADS="999")
    )
    assert threads(LOWGEMM_THREADS="7") == 7


def test_a_model_with_nothing_to_take_gets_a_warning(capfd):
    session(model([make_node("Relu", ["x"], ["y"])], {}))
    assert "no MatMulNBits nodes" in capfd.readouterr().err


@pytest.mark.parametrize("place", ["inside", "before", "nowhere"])
def test_the_log_is_right_about_a_model_with_functions(place, capfd):
    product, relu = LAYER.node(), make_node("Relu", ["y" if place == "before" else "x"], ["z"])
    inner = product if place == "inside" else relu
    call = make_node("Function", inner.input, inner.output, domain="my")
    nodes = [product, call] if place == "before" else [call]
    whole = onnx.load_from_string(model(nodes, LAYER.constants()))
    function = make_function(
        "my", "Function", inner.input, inner.output, [inner], whole.opset_import
    )
    whole.functions.append(function)
    whole.opset_import.append(make_opsetid("my", 1))
    session(whole.SerializeToString(), options(log_severity_level=1))
    lines = set(re.findall(r"lowgemm: (.*?) MatMulNBits", capfd.readouterr().err))
    assert lines == {"the model has no" if place == "nowhere" else "took 1 of 1"}


def test_raises_if_the_plug_in_is_not_active(monkeypatch):
    real = onnxruntime.InferenceSession
    without = lambda path, *_, **__: real(path, providers=["CPUExecutionProvider"])  # noqa: E731
    monkeypatch.setattr(onnxruntime, "InferenceSession", without)
    with pytest.raises(RuntimeError, match="not active"):
        session(LAYER.model())


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"compute: expected .*int16.*'int4'"):
        session(LAYER.model(), compute="int4")
    with pytest.raises(TypeError, match="options: expected"):
        session(LAYER.model(), "int8")
    for key, value in ("compute", "int4"), ("fold_add", "maybe"), ("computer", "int8"):
        with pytest.raises(Exception, match=f"lowgemm: .*{key}"):
            session(LAYER.model(), options({OPTION + key: value}))


@pytest.mark.parametrize("prepacking", ["0", "1"])
@pytest.mark.parametrize(("index", "name"), [(1, "B"), (2, "scales"), (3, "zero"), (5, "bias")])
def test_a_short_tensor_is_named_with_its_node(index, name, prepacking):
    layer = Layer(zeros="packed", biased=True)
    constants = layer.constants()
    constants[f"y.{index}"] = constants[f"y.{index}"][:-1]
    with pytest.raises(Exception, match=f"node 'y': .*{name}|Shape|shape"):
        chosen = options({"session.disable_prepacking": prepacking})
        session(model([layer.node()], constants), chosen)


@pytest.mark.parametrize("prepacking", ["0", "1"])
@pytest.mark.parametrize(
    ("index", "spoil", "message"),
    [
        (1, np.transpose, "B: expected a flat tensor or N = 37 rows, got 16"),
        (2, np.transpose, "scales: expected a flat tensor or N = 37 rows, got 10"),
        (3, np.transpose, "zero_points: expected a flat tensor or N = 37 rows, got 5"),
        (3, lambda tensor: tensor[:0], "zero_points: the tensor is empty"),
        (2, lambda tensor: tensor.ravel()[1:], "scales_bytes: expected 1480, got 1476"),
    ],
)
def test_a_tensor_of_the_wrong_shape_is_refused(index, spoil, message, prepacking):
    layer = Layer(zeros="packed")
    constants = layer.constants()
    constants[f"y.{index}"] = spoil(constants[f"y.{index}"])
    chosen = options({"session.disable_prepacking": prepacking})
    with pytest.raises(Exception, match=f"node 'y': {message}"):
        session(model([layer.node()], constants), chosen)


@pytest.mark.parametrize("shape", [(), (2, 511), (512, 2)])
def test_a_wrong_input_shape_is_an_error_and_the_session_goes_on(shape):
    loaded = session(LAYER.model())
    with pytest.raises(Exception, match="node 'y': A: expected"):
        loaded.run(None, {"x": np.zeros(shape, np.float32)})
    assert_array_equal(loaded.run(None, {"x": X})[0], LAYER.direct(X))


def test_a_build_without_the_plug_in_says_what_to_install():
    package = Path(lowgemm.__file__).parent
    shutil.copytree(package, "lowgemm", ignore=shutil.ignore_patterns(Path(library_path()).name))
    code = "import lowgemm.onnxruntime as o; o.session('model.onnx')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 1
    assert "onnxruntime-cpp" in result.stderr
    assert "ONNXRUNTIME_ROOT" in result.stderr


def test_the_plug_in_exports_two_symbols():
    listing = subprocess.check_output(["nm", "-Dj", "--defined-only", library_path()], text=True)
    assert listing.split() == ["CreateEpFactories", "ReleaseEpFactory"]


def test_a_c_host_loads_the_same_library():
    """It runs a row of ones, in the int16 mode."""
    printed = run_c_host("ort_host.c", WITH_ADD)
    ones = np.ones(512, np.float32)
    y = np.frombuffer(printed, np.float32)
    assert_array_equal(y, LAYER.direct(ones, "int16", BIAS))
    assert error(y, LAYER.exact(ones) + BIAS) < 1e-4

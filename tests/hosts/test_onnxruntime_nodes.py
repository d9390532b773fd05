"""Which nodes the plug-in takes, and what it computes for them."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from nbits_graphs import OLDEST, Layer, built_in, error, graph, model, options, prepacking, profiled
from numpy.testing import assert_array_equal
from onnx.helper import make_node

from lowgemm.onnxruntime import session

pytestmark = pytest.mark.sanitized

VERBOSE = {"log_severity_level": 0}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("zeros", [None, "packed", "float"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_every_form_runs_on_lowgemm(bits, zeros, dtype):
    for block, biased, level in itertools.product([16, 32, 64, 128, 256], [False, True], [0, 4]):
        layer = Layer("y", 37, 300, bits, block, level, zeros, dtype, biased)
        x = layer.input(2, 5)
        [y], steps = profiled(layer.model(), {"x": x})
        assert steps == ["lowgemm"]
        assert y.dtype == dtype
        assert error(y, layer.exact(x)) < (0.01 if level else 4 * np.finfo(dtype).resolution)
        assert_array_equal(y, layer.direct(x, "int8" if level else "fp32"))


@pytest.mark.parametrize("level", range(5))
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_as_accurate_as_the_built_in_kernel(bits, level):
    layer = Layer(n=128, k=256, bits=bits, level=level, zeros="packed", biased=True)
    x = np.abs(layer.input(33))
    [ours], _ = profiled(layer.model(), {"x": x})
    [theirs] = built_in(layer.model(), x=x)
    bound = 1.1 * error(theirs, layer.exact(x)) + 1e-6
    if level == 4 and bound < 1e-5:  # the runtime has no int8 kernel for these
        bound = 0.006
    assert error(ours, layer.exact(x)) < bound


@pytest.mark.parametrize("batch", [(), (1,), (0,), (2, 0), (3, 1, 4), (700,)])
@prepacking
def test_any_rank_and_no_rows(batch, entries):
    layer = Layer(n=300, biased=True)
    x = layer.input(*batch)
    [y], steps = profiled(layer.model(), {"x": x}, entries=entries)
    assert steps == ["lowgemm"]
    assert_array_equal(y, layer.direct(x), strict=True)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1), (1, -1)])
@pytest.mark.parametrize("n", [1, 37])
def test_flat_scales_and_zero_points(n, shape):
    layer = Layer(n=n, zeros="packed")
    flat = {name: t.reshape(shape) if t.ndim == 2 else t for name, t in layer.constants().items()}
    [y], _ = profiled(model([layer.node()], flat), {"x": layer.input(3)})
    assert_array_equal(y, layer.direct(layer.input(3)))


def test_every_fp16_bias_is_widened_exactly():
    layer = Layer(n=2**16, k=32, dtype=np.float16, biased=True)
    layer.bias = np.arange(2**16, dtype=np.uint16).view(np.float16)
    [y], _ = profiled(layer.model(), {"x": np.zeros(32, np.float16)})
    assert_array_equal(y, layer.bias)


def test_bfloat16():
    layer = Layer(dtype=ml_dtypes.bfloat16, biased=True)
    nodes = [
        make_node("Cast", ["x"], ["narrow"], to=16),
        layer.node("narrow"),
        make_node("Cast", ["y"], ["wide"], to=1),
    ]
    x = layer.input(3)
    [y], steps = profiled(model(nodes, layer.constants()), {"x": x.astype(np.float32)})
    assert "lowgemm" in steps
    assert_array_equal(y, layer.direct(x).astype(np.float32))


@prepacking
def test_weights_shared_with_other_nodes(entries):
    layer = Layer(n=64, k=64)
    again = layer.node("y")
    again.name = again.output[0] = "again"
    nodes = [layer.node(), again, make_node("Mul", ["y.2", "gain"], ["scaled"])]
    shared = model(nodes, layer.constants(), {"gain": np.float32}, ["again", "scaled"])
    x = layer.input(3)
    [y, scales], steps = profiled(shared, {"x": x, "gain": np.ones(1, np.float32)}, None, entries)
    assert sorted(steps) == ["Mul", "lowgemm", "lowgemm"]
    assert_array_equal(y, layer.direct(layer.direct(x)))
    assert_array_equal(scales, layer.scales)


@pytest.mark.parametrize("add", [False, True])
@prepacking
def test_subgraphs_with_inner_and_outer_weights(add, entries):
    inner, outer = Layer("inner"), Layer("outer")
    bias = np.arange(37, dtype=np.float32) * add

    def branch(layer, constants):
        adding = make_node("Add", [layer.name, "bias"], [f"{layer.name}+"])
        return graph([layer.node(), *[adding] * add], constants)

    branches = {"then_branch": branch(inner, inner.constants()), "else_branch": branch(outer, {})}
    node = make_node("If", ["which"], ["y"], **branches)
    both = model([node], outer.constants() | {"bias": bias}, {"which": bool})
    for which, layer in (True, inner), (False, outer):
        feed = {"x": layer.input(3), "which": np.array(which)}
        [y], steps = profiled(both, feed, entries=entries)
        assert steps == ["lowgemm", *["Add"] * add, "If"]
        assert error(y, layer.exact(feed["x"]) + bias) < 0.01


# ---- The Add after a product ----


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("terms", [["y", "bias"], ["bias", "y"]])
def test_add_is_folded(terms, dtype):
    layer, bias = Layer(dtype=dtype), np.arange(37).astype(dtype)
    nodes = [layer.node(), make_node("Add", terms, ["sum"])]
    x = layer.input(2, 3)
    [y], steps = profiled(model(nodes, layer.constants() | {"bias": bias}, dtype=dtype), {"x": x})
    assert steps == ["lowgemm", "lowgemm"]
    assert_array_equal(y, layer.direct(x, bias=bias))


@pytest.mark.parametrize("batch", [(), (0,), (2, 500)])
@pytest.mark.parametrize("known_shape", [False, True], ids=["copied", "in place"])
@pytest.mark.parametrize("terms", [["y", "bias"], ["bias", "y"]])
@prepacking
def test_a_folded_sum_reaches_the_next_node_in_every_run(terms, known_shape, batch, entries):
    layer, bias = Layer(), np.arange(37, dtype=np.float32)
    nodes = [layer.node(), make_node("Add", terms, ["sum"]), make_node("Neg", ["sum"], ["z"])]
    x = layer.input(*batch)
    whole = model(nodes, layer.constants() | {"bias": bias}, {"x": x} if known_shape else {})
    loaded = session(whole, options(entries))
    for _ in range(3):
        assert_array_equal(loaded.run(None, {"x": x})[0], -layer.direct(x, bias=bias), strict=True)


def test_an_add_that_is_listed_before_its_product_stays_with_the_runtime():
    layer, bias = Layer(), np.arange(37, dtype=np.float32)
    nodes = [make_node("Add", ["y", "bias"], ["sum"]), layer.node()]
    x = layer.input(3)
    [y], steps = profiled(model(nodes, layer.constants() | {"bias": bias}, (), ["sum"]), {"x": x})
    assert steps == ["lowgemm", "Add"]
    assert_array_equal(y, layer.direct(x) + bias)


@pytest.mark.parametrize(
    "case", ["scalar", "matrix", "variable", "has bias", "is output", "read twice", "Sub"]
)
def test_other_sums_stay_with_the_runtime(case):
    layer = Layer(biased=case == "has bias", level=0)
    shape = {"scalar": (1,), "matrix": (37, 1)}.get(case, (37,))
    bias = np.arange(1, 38, dtype=np.float32)[: shape[0]].reshape(shape)
    nodes = [layer.node(), make_node("Sub" if case == "Sub" else "Add", ["y", "bias"], ["sum"])]
    if case == "read twice":
        nodes.append(make_node("Mul", ["sum", "y"], ["product"]))
    feed = {"x": layer.input(37)} | ({"bias": bias} if case == "variable" else {})
    constants = layer.constants() | ({} if case == "variable" else {"bias": bias})
    outputs = ["sum", "y"] if case == "is output" else None
    whole = model(nodes, constants, dict.fromkeys(feed, np.float32), outputs)
    actual, steps = profiled(whole, feed)
    assert steps == ["lowgemm", *(node.op_type for node in nodes[1:])]
    for ours, theirs in zip(actual, built_in(whole, **feed), strict=True):
        assert error(ours, theirs) < 1e-5


# ---- Falling back ----


def with_g_idx(layer):
    node = layer.node()
    node.input.extend(["", "g_idx"])
    g_idx = np.arange(layer.k, dtype=np.int32) // layer.block_size
    return node, layer.constants() | {"g_idx": g_idx}, {}


def with_fed_scales(layer):
    constants = layer.constants()
    return layer.node(), constants, {"y.2": constants.pop("y.2")}


def with_overridable_scales(layer):
    return layer.node(), layer.constants(), {"y.2": 2 * layer.scales}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (with_g_idx, "it has g_idx"),
        (with_fed_scales, "its input scales is not constant"),
        (with_overridable_scales, "its input scales is not constant"),
    ],
)
def test_fallback_is_per_node_and_gives_its_reason(change, reason, capfd):
    refused, taken = Layer(k=64, level=0), Layer("z", k=64)
    node, constants, feed = change(refused)
    feed["x"] = refused.input(3)
    inputs = dict.fromkeys(feed, np.float32)
    whole = model([node, taken.node()], constants | taken.constants(), inputs, ["y", "z"])
    [y, z], steps = profiled(whole, feed, **VERBOSE)
    assert sorted(steps) == ["MatMulNBits", "lowgemm"]
    log = capfd.readouterr().err
    assert f"node 'y' stays with the runtime: {reason}" in log
    assert "took 1 of 2 MatMulNBits nodes" in log
    assert_array_equal(y, built_in(whole, **feed)[0])
    assert_array_equal(z, taken.direct(feed["x"]))


@pytest.mark.parametrize(("name", "value"), [("bits", 3), ("block_size", 48)])
def test_nodes_that_nobody_runs_are_left_to_the_runtime_to_refuse(name, value, capfd):
    layer = Layer()
    odd = model([layer.node(**{name: value})], layer.constants())
    with pytest.raises(Exception, match="ONNXRuntimeError") as caught:
        session(odd, options(**VERBOSE)).run(None, {"x": layer.input(1)})
    assert "lowgemm:" not in str(caught.value)
    assert f"stays with the runtime: {name} is {value}" in capfd.readouterr().err


@pytest.mark.skipif(OLDEST, reason="1.24 lacks the attribute")
def test_weights_prepacked_for_another_kernel_are_left_alone(capfd):
    layer = Layer()
    session(model([layer.node(weight_prepacked=1)], layer.constants()), options(**VERBOSE))
    assert "stays with the runtime: weight_prepacked" in capfd.readouterr().err


@prepacking
def test_an_empty_b_is_left_to_a_runtime_that_can_run_it(entries, capfd):
    layer = Layer()
    empty, x = model([layer.node()], layer.constants() | {"y.1": layer.b[:0]}), layer.input(3)
    if OLDEST:
        with pytest.raises(Exception, match="node 'y': B: the tensor is empty"):
            session(empty, options(entries))
        return
    [y], steps = profiled(empty, {"x": x}, None, entries, **VERBOSE)
    assert steps == ["MatMulNBits"]
    assert "stays with the runtime: its input B is empty" in capfd.readouterr().err
    assert_array_equal(y, built_in(empty, x=x)[0], strict=True)


# ---- Modes ----


@pytest.mark.parametrize("compute", ["int8", "int8_row", "lut", "int16", "fp32", "Int16"])
@pytest.mark.parametrize("level", [0, 4])
def test_compute_overrides_the_level(compute, level):
    layer = Layer(bits=2, level=level, biased=True)
    x = layer.input(33)
    [y], _ = profiled(layer.model(), {"x": x}, compute)
    assert_array_equal(y, layer.direct(x, compute))


@pytest.mark.parametrize(
    ("compute", "entries"), [("lut", {}), (None, {"mlas.use_lut_gemm": "1"})], ids=str
)
def test_lut_is_routed_per_node(compute, entries, capfd):
    layers = {
        "lut": Layer("a", bits=2, biased=True),
        "int8": Layer("b", bits=4),
        "fp32": Layer("c", bits=2, block_size=16, level=0),
    }
    constants = {name: t for layer in layers.values() for name, t in layer.constants().items()}
    whole = model([layer.node() for layer in layers.values()], constants, outputs="abc")
    x = layers["lut"].input(33)
    outputs, _ = profiled(whole, {"x": x}, compute, entries, **VERBOSE)
    for y, (mode, layer) in zip(outputs, layers.items(), strict=True):
        assert_array_equal(y, layer.direct(x, mode))
    log = capfd.readouterr().err
    for line in "'a' runs in lut", "'b' keeps int8, not lut", "'c' keeps fp32, not lut":
        assert line in log


def test_compute_overrides_the_runtimes_lut_option():
    layer = Layer(bits=2)
    [y], _ = profiled(layer.model(), {"x": layer.input(3)}, "int16", {"mlas.use_lut_gemm": "1"})
    assert_array_equal(y, layer.direct(layer.input(3), "int16"))


@pytest.mark.parametrize(
    ("level", "compute", "warnings"),
    [(0, None, 1), (2, None, 1), (1, None, 0), (4, None, 0), (0, "fp32", 0), (0, "int8", 0)],
)
def test_fp32_that_nobody_asked_for_is_mentioned_once(level, compute, warnings, capfd):
    first, second = Layer("a", level=level), Layer("b", level=level)
    constants = first.constants() | second.constants()
    whole = model([first.node(), second.node()], constants, outputs="ab")
    session(whole, compute=compute).run(None, {"x": first.input(1)})
    lines = [line for line in capfd.readouterr().err.splitlines() if "lowgemm: " in line]
    assert len(lines) == warnings
    assert all('compute="int8" or "int16" would be faster' in line for line in lines)

"""DequantizeLinear into MatMul or Gemm: what is taken, in which mode, and with which constants."""

import copy
import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from nbits_graphs import (
    OLDEST,
    TRUE,
    as_value,
    built_in,
    error,
    graph,
    kernel_steps,
    model,
    nested,
    options,
    prepacking,
    profiled,
    run_profiled,
)
from numpy.testing import assert_array_equal
from onnx.helper import make_node
from qdq_graphs import CODE_TYPES, Product

from lowgemm.onnxruntime import session

pytestmark = pytest.mark.sanitized

LEVEL, BLOCK = "session.qdq_matmulnbits_accuracy_level", "session.qdq_matmulnbits_block_size"
PAIR = ["lowgemm"] * 2


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("code_type", CODE_TYPES)
def test_every_form_keeps_every_weight(code_type, transposed):
    """An identity matrix reads the weights out. N and K are odd, so rows start within bytes."""
    spans = [16, 32, 48, 256, 301, 512, "channel", "tensor"]
    form = {"operator": "Gemm" if transposed else "MatMul", "transposed": transposed}
    for span, zeros in itertools.product(spans, [False, True]):
        product = Product(n=67, code_type=code_type, span=span, zeros=zeros, **form)
        [y], steps = profiled(product.model(), {"x": np.eye(301, dtype=np.float32)}, "fp32")
        assert steps == PAIR
        assert_array_equal(y, product.matrix().astype(np.float32))


@pytest.mark.parametrize("span", [512, "channel"])
@pytest.mark.parametrize("code_type", CODE_TYPES)
def test_extreme_codes_do_not_overflow(code_type, span):
    product = Product(n=2, k=4096, code_type=code_type, span=span, zeros=True)
    low, high = product.limits().min, product.limits().max
    product.codes[:], product.zero_points[:] = [low, high], [high, low]
    product.scales[:] = [1e30, -1e-30]
    x = np.full((5, 4096), -3, np.float32)
    [y], steps = profiled(product.model(), {"x": x}, "int8")
    assert steps == PAIR
    np.testing.assert_allclose(y, product.exact(x), rtol=1e-5)


@pytest.mark.parametrize("batch", [(), (0,), (3, 1, 4), (300,)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_any_rank_and_type(dtype, batch):
    product = Product(dtype=dtype, zeros=True)
    x = product.input(*batch)
    [y], steps = profiled(product.model(), {"x": x})
    assert (steps, y.dtype, y.shape) == (PAIR, dtype, (*batch, 37))
    assert not x.size or error(y, product.exact(x)) < 0.01


def test_bfloat16():
    product = Product(dtype=ml_dtypes.bfloat16)
    casts = make_node("Cast", ["x"], ["narrow"], to=16), make_node("Cast", ["y"], ["wide"], to=1)
    source = model([casts[0], *product.nodes("narrow"), casts[1]], product.constants())
    x = product.input(3)
    [y], steps = profiled(source, {"x": x.astype(np.float32)})
    assert steps.count("lowgemm") == 2
    assert error(y, product.exact(x)) < 0.005


@pytest.mark.parametrize("opset", [10, 13, 19, 21, 23, 24, 25, *[28] * (not OLDEST)])
def test_every_version_of_the_operators(opset):
    product = Product(code_type=np.int8, span="tensor", zeros=True, operator="Gemm", biased=True)
    source, x = model(product.nodes(), product.constants(), opset=opset), product.input(3)
    [y], steps = profiled(source, {"x": x}, "fp32")
    assert steps == PAIR
    assert error(y, product.exact(x)) < 1e-6


# ---- The mode ----


def runtimes_choice(source, entries):
    """The level and block size of the MatMulNBits that the runtime makes, or None."""
    level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    chosen = options(entries, optimized_model_filepath="fused.onnx", graph_optimization_level=level)
    onnxruntime.InferenceSession(source, chosen, ["CPUExecutionProvider"])
    for node in onnx.load("fused.onnx").graph.node:
        if node.op_type == "MatMulNBits":
            values = {attribute.name: attribute.i for attribute in node.attribute}
            return values["accuracy_level"], values["block_size"]
    return None


def check_mode(product, source, entries, capfd):
    """Where the runtime fuses, the bits are those that lowgemm gives for the fused model."""
    choice, feed = runtimes_choice(source, entries), {"x": product.input(3)}
    [y], steps = profiled(source, feed, None, entries, log_severity_level=0)
    assert steps == PAIR
    [mode] = re.findall(r"node 'y' runs in (\w+)", capfd.readouterr().err)
    assert mode == ("int8" if choice and choice[0] == 4 else "fp32")
    assert error(y, product.exact(feed["x"])) < (0.01 if mode == "int8" else 1e-6)
    if choice:
        assert_array_equal(y, profiled("fused.onnx", feed)[0][0])


@pytest.mark.parametrize("span", [16, 48, 128, "channel", "tensor"])
@pytest.mark.parametrize("code_type", CODE_TYPES)
def test_the_mode_is_the_one_that_the_runtime_would_choose(code_type, span, capfd):
    for form in {}, {"operator": "Gemm", "biased": True}, {"operator": "Gemm", "transposed": True}:
        product = Product(n=32, k=384, code_type=code_type, span=span, zeros=True, **form)
        check_mode(product, product.model(), {}, capfd)


@pytest.mark.parametrize("span", [32, "channel"])
@pytest.mark.parametrize(
    "entries",
    [*({LEVEL: str(level)} for level in range(5)), *({BLOCK: b} for b in ("-1", "0", "16", "256"))],
    ids=str,
)
def test_the_runtimes_options_for_its_fusion_hold(entries, span, capfd):
    product = Product(n=32, k=380, span=span)
    check_mode(product, product.model(), entries, capfd)


@pytest.mark.parametrize(("span", "axis"), [(32, -2), ("channel", -1), ("tensor", 1)])
def test_spellings_that_the_runtime_does_not_fuse(span, axis, capfd):
    product = Product(n=32, k=64, span=span)
    product.scales = np.atleast_1d(product.scales)
    source = model([product.dequantize(axis=axis), product.multiply()], product.constants())
    check_mode(product, source, {}, capfd)


# ---- Neighbours ----


@prepacking
@pytest.mark.parametrize("known_shape", [False, True], ids=["Add", "made a Gemm"])
def test_a_bias_is_folded(known_shape, entries):
    product, bias = Product(), np.arange(37, dtype=np.float32)
    nodes, x = [*product.nodes(), make_node("Add", ["y", "bias"], ["sum"])], product.input(3)
    source = model(nodes, product.constants() | {"bias": bias}, {"x": x} if known_shape else {})
    [y], steps = profiled(source, {"x": x}, "fp32", entries)
    assert steps == ["lowgemm"] * (2 if known_shape else 3)
    assert error(y, product.exact(x) + bias) < 1e-6


@prepacking
@pytest.mark.parametrize("sequential", [True, False], ids=["sequential", "parallel"])
def test_tied_weights_among_activations_of_their_shape(sequential, entries):
    """The runtime adds a DequantizeLinear after its reader, and plans to reuse their outputs."""
    product, nodes, x = Product(n=64, k=64), [], "x"
    for i in range(4):
        nodes += [
            make_node("MatMul", [x, "y.b"], [f"y{i}"]),
            make_node("Sin", [f"y{i}"], [f"s{i}"]),
        ]
        nodes += [make_node("Softmax", [f"s{i}"], [x := f"x{i}"])]
    feed = {"x": product.input(64)}
    source = model([product.dequantize(), *nodes], product.constants(), feed)
    chosen = options(entries, enable_profiling=True)
    if not sequential:
        chosen.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    loaded, exact = session(source, chosen, "fp32"), feed["x"]
    for _ in range(4):
        exact = np.exp(np.sin(product.exact(exact)))
        exact /= exact.sum(axis=1, keepdims=True)
    for _ in range(3):
        assert error(loaded.run(None, feed)[0], exact) < 1e-5
    ours = [step for step in kernel_steps(loaded) if step["op_name"] == "DequantizeLinear"]
    assert [step["output_size"] for step in ours] == ["0"] * 12


def declined(case):
    """Nodes, constants, further inputs and outputs."""
    gemm = case in ("alpha", "beta", "transA", "matrix C", "fed C")
    kind = {"operator": "Gemm", "biased": True} if gemm else {}
    product = Product(n=64, k=64, code_type=np.uint8, span="channel", zeros=True, **kind)
    nodes, constants, feed, outputs = product.nodes(), product.constants(), {}, ["y"]
    if case in ("alpha", "beta", "transA"):
        nodes[1] = product.multiply(**{case: 1 if case == "transA" else 0.5})
    elif case == "matrix C":
        constants["y.c"] = constants["y.c"][:, None]
    elif case == "fed C":
        feed["y.c"] = constants.pop("y.c")
    elif case == "overridden scales":
        feed["y.scale"] = 2 * product.scales
    elif case == "scales along K":
        nodes[0] = product.dequantize(axis=0)
    elif case in ("blocks along N", "blocks of 8"):
        axis, block = (1, 32) if case == "blocks along N" else (0, 8)
        nodes[0] = product.dequantize(axis=axis, block_size=block)
        for name in "y.scale", "y.zero":
            constants[name] = np.resize(constants[name], (64, 2) if axis else (8, 64))
    elif case == "16 bits":
        constants |= {name: constants[name].astype(np.int16) for name in ("y.x", "y.zero")}
    elif case == "batched":
        nodes[0], constants["y.x"] = product.dequantize(axis=2), constants["y.x"][None]
    elif case == "contrib":
        nodes[0].domain = "com.microsoft"
    elif case == "weights are an output":
        outputs.append("y.b")
    elif case.startswith("quantized"):
        before, after = ("x", "a") if case == "quantized input" else ("y", "z")
        rounding = [
            make_node("QuantizeLinear", [before, "step", "middle"], ["q"]),
            make_node("DequantizeLinear", ["q", "step", "middle"], [after]),
        ]
        constants |= {"step": np.array(0.1, np.float32), "middle": np.array(128, np.uint8)}
        nodes = rounding + product.nodes("a") if before == "x" else nodes + rounding
        outputs = None
    feed["x"] = product.input(64)
    return model(nodes, constants, dict.fromkeys(feed, np.float32), outputs), feed


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("alpha", "alpha is not 1"),
        ("beta", "beta is not 1"),
        ("transA", "transA is set"),
        ("matrix C", "C is not a constant [N]"),
        ("fed C", "C is not a constant [N]"),
        ("overridden scales", "its DequantizeLinear's x_scale is not constant"),
        ("scales along K", "its scales are not one for each output"),
        ("blocks along N", "its blocks do not run along K"),
        ("blocks of 8", "its block_size is no multiple of 16"),
        ("16 bits", "its weights are not integers of 2, 4 or 8 bits"),
        ("batched", "its weights are no matrix"),
        ("contrib", "DequantizeLinear of the domain com.microsoft is unknown"),
        ("quantized input", "its activations are quantized too"),
        ("quantized output", "its activations are quantized too"),
    ],
)
def test_what_is_declined_gives_its_reason_and_the_runtimes_bits(case, reason, capfd):
    source, feed = declined(case)
    outputs, steps = profiled(source, feed, log_severity_level=0)
    log = capfd.readouterr().err
    assert "lowgemm" not in steps
    assert f"node 'y' stays with the runtime: {reason}" in log
    assert re.search(r"\[W[]:].*took 0 of 1 QDQ products", log)
    assert_array_equal(outputs[0], built_in(source, **feed)[0])


def test_weights_that_are_also_an_output_are_still_written():
    source, feed = declined("weights are an output")
    [y, b], _ = profiled(source, feed, "fp32")
    assert_array_equal(b, built_in(source, **feed)[1])
    assert error(y, feed["x"].astype(np.float64) @ b) < 1e-6


def test_dynamic_int8_is_left_alone():
    product = Product(code_type=np.int8)
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["q", "step", "zero"]),
        make_node("MatMulInteger", ["q", "y.x", "zero"], ["sums"]),
        make_node("Cast", ["sums"], ["y"], to=1),
    ]
    source, x = model(nodes, {"y.x": product.codes}), product.input(3)
    [y], steps = profiled(source, {"x": x})
    assert "MatMulInteger" in steps and "lowgemm" not in steps
    assert_array_equal(y, built_in(source, x=x)[0])


def test_qdq_products_can_be_left_to_the_runtime():
    product, entries = Product(), {"ep.lowgemmexecutionprovider.take_qdq": "0"}
    assert profiled(product.model(), {"x": product.input(3)}, None, entries)[1] == ["MatMulNBits"]


def test_a_session_that_disables_qdq_keeps_its_floats():
    product, level = Product(), onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    x, entries = product.input(3), {"session.disable_quant_qdq": "1"}
    [y], steps = profiled(product.model(), {"x": x}, None, entries, graph_optimization_level=level)
    assert steps == ["DequantizeLinear", "MatMul"]
    assert error(y, product.exact(x)) < 1e-6


# ---- Constants ----


@prepacking
@pytest.mark.parametrize(
    ("part", "depth"),
    [*itertools.product(["codes", "scales", "zero_points"], range(3)), ("bias", 0)],
)
def test_add_initializer(part, depth, entries):
    kind = {"code_type": np.int8, "zeros": True, "operator": "Gemm", "biased": not depth}
    old, value = Product(**kind), getattr(Product("other", **kind), part)
    new = copy.copy(old)
    setattr(new, part, value)
    [name] = (name for name, t in new.constants().items() if np.array_equal(t, value))
    chosen, replacement, x = options(entries), as_value(value), old.input(3)
    chosen.add_initializer(name, replacement)
    source = nested(old.nodes(), [old.constants(), *[{}] * depth])
    [y], steps = run_profiled(source, chosen, {"x": x, "go": TRUE}, "fp32")
    assert steps.count("lowgemm") == 2
    assert error(y, new.exact(x)) < 1e-6 < 0.1 < error(y, old.exact(x))


@prepacking
@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("y.x", lambda t: t.view(np.uint8), "x: expected the type and shape"),
        ("y.x", lambda t: t.T.copy(), "x: expected the type and shape"),
        ("y.scale", lambda t: t[1:], "x_scale: expected the type and shape"),
        ("y.zero", lambda t: t[1:], "x_zero_point: expected the type and shape"),
        ("y.c", lambda t: t[1:], "bias: expected 37 values"),
    ],
)
def test_a_replacement_that_does_not_fit_is_refused(name, spoil, message, entries):
    product = Product(code_type=np.int8, zeros=True, operator="Gemm", biased=True)
    chosen, value = options(entries), as_value(spoil(product.constants()[name]))
    chosen.add_initializer(name, value)
    with pytest.raises(Exception, match=f"node 'y(.b)?': {message}"):
        session(product.model(), chosen)


@prepacking
def test_branches_with_the_same_names_keep_their_own_weights(entries):
    products = Product(span=32), Product(span="channel", zeros=True)
    then, otherwise = (graph(product.nodes(), product.constants()) for product in products)
    choice = make_node("If", ["go"], ["z"], then_branch=then, else_branch=otherwise)
    source, x = model([choice], {}, {"go": bool}), products[0].input(3)
    for go, product in zip((True, False), products, strict=True):
        [y], steps = profiled(source, {"x": x, "go": np.array(go)}, "fp32", entries)
        assert steps == [*PAIR, "If"]
        assert error(y, product.exact(x)) < 1e-6


def test_first_runs_that_overlap():
    product = Product(n=512, k=1024)
    loaded = session(nested(product.nodes(), [product.constants(), {}, {}]), options(), "fp32")
    x = product.input(2)
    with ThreadPoolExecutor(4) as pool:
        for [y] in pool.map(lambda _: loaded.run(None, {"x": x, "go": TRUE}), range(8)):
            assert error(y, product.exact(x)) < 1e-6


@pytest.mark.parametrize(("file", "nodes"), [("saved.onnx", 2), ("saved.ort", 1)])
def test_the_optimized_model_can_be_saved(file, nodes):
    product = Product(zeros=True)
    feed = {"x": product.input(3)}
    session(product.model(), options(optimized_model_filepath=file))
    [y], steps = profiled(file, feed)
    assert steps == ["lowgemm"] * nodes
    assert_array_equal(y, profiled(product.model(), feed)[0][0])
    assert error(built_in(file, **feed)[0], product.exact(feed["x"])) < 0.01


def test_a_session_outlives_its_external_data():
    product = Product()
    onnx.save(onnx.load_from_string(product.model()), "m.onnx", save_as_external_data=True)
    loaded, x = session("m.onnx"), product.input(3)
    for file in Path().iterdir():
        file.unlink()
    assert error(loaded.run(None, {"x": x})[0], product.exact(x)) < 0.01

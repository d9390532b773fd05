"""QMoE nodes, against float64 and against the runtime's own kernel."""

import os
import platform
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from nbits_graphs import (
    NO_PREPACKING,
    OLDEST,
    TRUE,
    as_value,
    built_in,
    error,
    model,
    nested,
    options,
    prepacking,
    profiled,
    run_profiled,
)
from numpy.testing import assert_array_equal
from onnx.helper import make_node
from qmoe_graphs import PLAIN, Experts

import lowgemm
from lowgemm import _verify
from lowgemm.onnxruntime import session

pytestmark = pytest.mark.sanitized

FP32, INT16, INT8 = 2e-6, 3e-4, 0.04  # the relative error that each mode stays under
GPT_OSS = {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.75}
ADVICE = 'compute="int8" or "int16" would be faster'
X86 = platform.machine() == "x86_64"
newest = pytest.mark.skipif(OLDEST, reason="1.24's schema lacks it")


def ours(source, feed, compute=None, entries=(), **fields):
    [y], steps = profiled(source, feed, compute, entries, **fields)
    assert steps.count("lowgemm") == 1
    assert "QMoE" not in steps
    return y


def check(experts, feed=None, against_runtime=True):
    feed, source = feed or experts.feed(19), experts.model()
    y = ours(source, feed, "fp32")
    assert error(y, experts.exact(feed)) < FP32
    if against_runtime:
        assert error(y, built_in(source, **feed)[0]) < FP32
    return y


# ---- Weights and activations ----


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("block", [0, 16, 32, 256, 512])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_every_format(bits, block, zeros):
    shape = {"count": 3, "hidden": max(2 * block, 320), "inter": 64}
    experts = Experts(**shape, bits=bits, block=block, zeros=zeros, biased=zeros)
    feed, source = experts.feed(11), experts.model()
    exact = experts.exact(feed)
    for compute, bound in ("fp32", FP32), ("int16", INT16), ("int8", INT8):
        assert bound / 100 < error(ours(source, feed, compute), exact) < bound
    if not OLDEST or (bits > 2 and block in (16, 32)):  # 1.24 refuses or miscomputes others
        assert error(built_in(source, **feed)[0], exact) < INT8


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(
    ("hidden", "inter", "block"), [(36, 20, 0), (300, 260, 0), (160, 96, 64), (768, 40, 512)]
)
def test_sizes_that_are_no_whole_blocks_run_load_and_verify(hidden, inter, block, bits):
    experts = Experts(3, hidden=hidden, inter=inter, bits=bits, block=block, zeros=True)
    check(experts, against_runtime=not OLDEST)
    Path("model.onnx").write_bytes(experts.model())
    for name, values in experts.matrices.items():
        loaded = lowgemm.load("model.onnx")[f"{name}.codes"].dequantize()
        assert_array_equal(loaded, values.astype(np.float32))
    assert _verify.main(["model.onnx"]) == 0


def test_scales_by_channel_despite_a_block_size():
    check(Experts(block=0, attributes={"block_size": 32}), against_runtime=not OLDEST)


@pytest.mark.parametrize("activation", PLAIN)
def test_plain_activations_ignore_swiglus_numbers(activation):
    experts = Experts(activation=activation, fusion=0, biased=True, attributes=GPT_OSS)
    check(experts, against_runtime=not OLDEST)


@pytest.mark.parametrize("attributes", [{}, GPT_OSS], ids=["plain", "clamped"])
@pytest.mark.parametrize("fusion", [0, 1, 2])
def test_swiglu(fusion, attributes):
    experts = Experts(fusion=fusion, fc3=not fusion, zeros=True, biased=True, attributes=attributes)
    check(experts, against_runtime=fusion == 1)


def test_silu_with_fc3_is_gated():
    check(Experts(activation="silu", fusion=0, fc3=True), against_runtime=False)


@newest
def test_each_projection_may_have_its_own_bits():
    widths = {"fc1_expert_weight_bits": 2, "fc3_expert_weight_bits": 8}
    check(Experts(fusion=0, fc3=True, zeros=True, attributes=widths), against_runtime=False)


@pytest.mark.parametrize("block", [0, 32])
def test_fp16(block):
    kind = {"zeros": not block, "biased": True, "router_weights": not OLDEST}
    experts = Experts(block=block, dtype=np.float16, **kind)
    feed = experts.feed(2, 5)
    y = ours(experts.model(), feed)
    assert (y.dtype, y.shape) == (np.float16, (2, 5, 128))
    assert error(y, experts.exact(feed)) < 2**-11
    assert error(y, built_in(experts.model(), **feed)[0].astype(np.float64)) < 2**-11


def test_bf16():
    bf16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    experts = Experts(biased=True, dtype=bf16)
    feed, node = {name: t.astype(np.float32) for name, t in experts.feed(5).items()}, experts.node()
    node.input[:2] = "x16", "logits16"
    nodes = [
        make_node("Cast", [name], [f"{name}16"], to=onnx.TensorProto.BFLOAT16) for name in feed
    ]
    nodes += [node, make_node("Cast", ["y"], ["y32"], to=onnx.TensorProto.FLOAT)]
    y = ours(model(nodes, experts.constants, feed), feed)
    assert error(y, experts.exact(feed)) < 2**-8


@pytest.mark.parametrize("compute", ["int8", "int16", "int8_row", "fp32"])
@pytest.mark.parametrize(("bits", "block"), [(2, 256), (4, 0), (8, 0), (8, 32)])
def test_extreme_data_of_one_sign(bits, block, compute):
    experts = Experts(2, hidden=512, inter=256, bits=bits, block=block, zeros=True)
    for name, values in experts.constants.items():
        values[...] = {"codes": 255, "scales": 1, "zeros": 0}[name.split(".")[1]]
    feed, top = experts.feed(9), 2**bits - 1
    feed["x"][...] = 3
    y = ours(experts.model(), feed, compute)
    np.testing.assert_allclose(y, (3.0 * top * 512) ** 2 * top * 256, rtol=1e-4)


# ---- The router ----


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("normalize", [0, 1])
@pytest.mark.parametrize("weighted", [False, pytest.param(True, marks=newest)])
@pytest.mark.parametrize("used", [1, 3, 7])
def test_routing(used, weighted, normalize, ties):
    attributes = {"normalize_routing_weights": normalize}
    experts = Experts(7, used, 64, 64, router_weights=weighted, attributes=attributes)
    feed = experts.feed(70)
    if ties:
        feed["logits"] = feed["logits"].round()
    check(experts, feed)


@newest
@pytest.mark.parametrize("normalize", [0, 1])
@pytest.mark.parametrize(
    "form",
    [{"fusion": 2}, {"fusion": 0, "fc3": True}, {"attributes": {"fc2_expert_weight_bits": 8}}],
    ids=["halves", "fc3", "two widths"],
)
def test_a_form_that_only_we_run_is_routed_as_the_float_operator_is(form, normalize):
    experts = Experts(**form)
    feed, source = experts.feed(9), experts.model(normalize_routing_weights=normalize)
    with pytest.raises(Exception, match=r"not yet implemented|only supports"):
        built_in(source, **feed)
    first = experts.matrices["fc1"]
    if experts.fusion != 1:
        pair = (first, experts.matrices["fc3"]) if experts.fc3 else np.split(first, 2, axis=1)
        first = np.stack(pair, axis=2).reshape(experts.count, -1, experts.hidden)
    floats = {"w1": first.astype(np.float32), "w2": experts.matrices["fc2"].astype(np.float32)}
    settings = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1, "domain": "com.microsoft"}
    settings["normalize_routing_weights"] = normalize
    node = make_node("MoE", [*feed, "w1", "", "w2"], ["y"], **settings)
    [expected] = built_in(model([node], floats, experts.inputs()), **feed)
    assert error(ours(source, feed, "fp32"), expected) < FP32


@newest
@pytest.mark.parametrize("normalize", [0, 1])
def test_weights_that_are_not_positive_leave_their_experts_out(normalize):
    experts = Experts(router_weights=True, attributes={"normalize_routing_weights": normalize})
    feed = experts.feed(40)
    feed["router_weights"] -= 0.7
    feed["router_weights"][::7] = 0
    assert not check(experts, feed)[::7].any()


def test_a_tiny_weight_leaves_its_expert_out():
    experts = Experts(count=2, biased=True)
    experts.constants["fc2.bias"][1] = 1e12
    feed = experts.feed(3)
    feed["logits"][...] = [[0, -18], [0, -19], [0, -np.inf]]  # 1e-8 is exp(-18.4)
    y = check(experts, feed)
    assert y[0].min() > 1e4
    assert abs(y[1:]).max() < 100


@pytest.mark.parametrize("weighted", [False, pytest.param(True, marks=newest)])
@pytest.mark.parametrize("name", ["x", "logits"])
def test_nan_stays_in_its_row(name, weighted):
    experts = Experts(router_weights=weighted)
    feed = experts.feed(12)
    clean = ours(experts.model(), feed, "int8")
    feed[name][range(0, 12, 2), range(6)] = np.nan
    y = ours(experts.model(), feed, "int8")
    assert np.isnan(y[::2]).all()
    assert_array_equal(y[1::2], clean[1::2])


def test_constant_logits():
    experts = Experts()
    feed = experts.feed(3)
    source = model([experts.node()], experts.constants | {"logits": feed["logits"]})
    assert error(ours(source, {"x": feed["x"]}), experts.exact(feed)) < FP32


# ---- Rows ----


def test_a_rows_bits_do_not_depend_on_its_batch():
    """The whole needs more scratch than the plug-in takes at once."""
    experts = Experts(4, 4, hidden=16, inter=1024, block=16, router_weights=not OLDEST)
    loaded, feed = session(experts.model(), options()), experts.feed(8501)
    [whole] = loaded.run(None, feed)
    for rows in slice(0, 1), slice(4200, 4300), slice(-7, None), slice(0, 0):
        some = {name: values[rows] for name, values in feed.items()}
        assert_array_equal(loaded.run(None, some)[0], whole[rows], strict=True)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("x", (3, 64), "input: expected 2 or 3 dimensions, the last of 128"),
        ("x", (128,), "input: expected 2 or 3 dimensions"),
        ("logits", (2, 6), r"router_probs: expected the shape \[3, 6\]"),
        ("logits", (3, 5), r"router_probs: expected the shape \[3, 6\]"),
        pytest.param("router_weights", (18,), "router_weights: expected the shape", marks=newest),
    ],
)
def test_an_input_that_does_not_fit_is_an_error(name, shape, message):
    experts = Experts(router_weights=not OLDEST)
    with pytest.raises(Exception, match=f"node 'y': {message}"):
        ours(experts.model(), experts.feed(3) | {name: np.zeros(shape, np.float32)})


# ---- Modes ----


def check_mode(experts, mode, capfd, entries=()):
    """The runtime's error shows whether it rounds the activations too."""
    feed, source = experts.feed(30), experts.model()
    y, exact = ours(source, feed, None, entries, log_severity_level=0), experts.exact(feed)
    log = capfd.readouterr().err
    assert f"node 'y' runs in {mode}" in log
    assert (ADVICE in log) == (mode == "fp32")
    assert_array_equal(y, ours(source, feed, mode))
    stock = onnxruntime.InferenceSession(source, options(entries), ["CPUExecutionProvider"])
    theirs = error(stock.run(None, feed)[0], exact)
    assert (theirs < FP32) == (mode == "fp32")
    assert error(y, exact) < max(1.2 * theirs, FP32)


@newest
@pytest.mark.parametrize(
    ("bits", "block", "level", "mode"),
    [
        (4, 32, 0, "fp32"),
        (4, 32, 3, "fp32"),
        (4, 32, 4, "int8"),
        (4, 128, 4, "int8"),
        (4, 0, 4, "fp32"),
        (8, 32, 0, "int8"),
        (8, 0, 4, "fp32"),
        (2, 16, 4, "fp32"),
        (2, 0, 4, "fp32"),
        (2, 64, 0, "lut" if X86 else "fp32"),
        (2, 128, 0, "int16" if X86 else "fp32"),
    ],
)
def test_the_mode_is_the_runtimes(bits, block, level, mode, capfd):
    attributes = {"accuracy_level": level}
    check_mode(Experts(inter=128, bits=bits, block=block, attributes=attributes), mode, capfd)


def test_8_bits_follow_the_runtimes_version_and_its_prepacking(capfd):
    check_mode(Experts(bits=8), "fp32" if OLDEST else "int8", capfd)
    check_mode(Experts(bits=8), "fp32", capfd, NO_PREPACKING)


@newest
@pytest.mark.parametrize(
    ("bits", "value", "mode"), [(4, "int8", "int8"), (8, "fp32", "fp32"), (8, "0", "fp32")]
)
def test_the_runtimes_variable_sets_the_mode(bits, value, mode, capfd, monkeypatch):
    monkeypatch.setenv("ORT_QMOE_CPU_QNBIT_GEMM", value)
    check_mode(Experts(bits=bits), mode, capfd)


def test_each_session_hears_once_of_the_faster_modes(capfd):
    experts = Experts()
    nodes = [experts.node("y"), experts.node("z", k=3)]
    source = model(nodes, experts.constants, experts.inputs(), ["y", "z"])
    for compute, times in (None, 1), (None, 1), ("fp32", 0), ("int8", 0):
        session(source, options(), compute)
        assert capfd.readouterr().err.count(ADVICE) == times


def test_lut_serves_2_bits_and_says_when_it_cannot(capfd):
    two, four = Experts(bits=2, block=0), Experts()
    assert INT16 < error(ours(two.model(), two.feed(5), "lut"), two.exact(two.feed(5))) < INT8
    assert "keeps" not in capfd.readouterr().err
    assert error(ours(four.model(), four.feed(5), "lut"), four.exact(four.feed(5))) < FP32
    assert "node 'y' keeps fp32, not lut" in capfd.readouterr().err


# ---- What stays with the runtime ----


def check_declined(source, reason, capfd):
    """Gives the session, unless the runtime refuses the node too."""
    try:
        return session(source, options(log_severity_level=0))
    except Exception as refusal:
        assert "lowgemm" not in str(refusal)
    finally:
        log = capfd.readouterr().err
        assert f"node 'y' stays with the runtime: {reason}" in log
        assert "took 0 of 1 QMoE nodes" in log


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"use_sparse_mixer": 1}, "use_sparse_mixer is 1"),
        ({"__later": 1}, "its attribute __later is unknown"),  # the schema lets such names by
        ({"k": 7}, "k is 7"),
        ({"k": 0}, "k is 0"),
        ({"normalize_routing_weights": 2}, "normalize_routing_weights is 2"),
        ({"block_size": 48}, "block_size is 48"),
        ({"block_size": 64}, "its input fc1_scales is not [6, 128, 2]"),
        ({"expert_weight_bits": 8}, "its input fc1_experts_weights is not [6, 64, 128]"),
        ({"expert_weight_bits": 1}, "expert_weight_bits is 1"),
        ({"activation_type": "geglu"}, "activation_type is geglu"),
        ({"activation_type": "x" * 99}, "its attribute activation_type has an unknown value"),
        ({"activation_type": "relu"}, "swiglu_fusion is 1"),
        ({"swiglu_fusion": 0}, "swiglu needs either swiglu_fusion or fc3"),
        ({"swiglu_fusion": 3}, "swiglu_fusion is 3"),
        ({"activation_alpha": 0.0}, "activation_alpha is 0"),
        ({"swiglu_limit": 0.0}, "swiglu_limit is 0"),
        pytest.param({"quant_type": "fp4"}, "quant_type is fp4", marks=newest),
        pytest.param({"weights_prepacked": 1}, "weights_prepacked is 1", marks=newest),
        pytest.param({"fc3_expert_weight_bits": 8}, "fc3_expert_weight_bits is 8", marks=newest),
        pytest.param(
            {"swiglu_limit_after_activation": 1}, "swiglu_limit_after_activation is 1", marks=newest
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_declined_attributes(attributes, reason, capfd):
    check_declined(Experts().model(**attributes), reason, capfd)


@newest
def test_an_unknown_input_is_declined(capfd):
    experts = Experts(router_weights=True)
    node = experts.node()
    node.input.append("global")
    constants = experts.constants | {"global": np.ones(6, np.float32)}
    check_declined(model([node], constants, experts.inputs()), "its input 15 is unknown", capfd)


def test_weights_that_a_run_can_replace_stay_with_the_runtime(capfd):
    experts, other = Experts(biased=True), Experts(biased=True, seed=1)
    replaced = {"fc2.bias": other.constants["fc2.bias"]}
    source = model([experts.node()], experts.constants, experts.inputs() | replaced)
    loaded = check_declined(source, "its input fc2_experts_bias is not constant", capfd)
    experts.constants |= replaced
    feed = experts.feed(3)
    assert error(loaded.run(None, feed | replaced)[0], experts.exact(feed)) < FP32


# ---- Constants ----


def inside_ifs(experts, homes):
    """The node is two Ifs deep. Its constants take turns among the depths in `homes`."""
    by_depth = [{}, {}, {}]
    for turn, (name, values) in enumerate(experts.constants.items()):
        by_depth[homes[turn % len(homes)]][name] = values
    return nested([experts.node()], by_depth, experts.inputs())


@prepacking
@pytest.mark.parametrize("homes", [(0,), (1,), (2,), (0, 1, 2), (2, 1), (1, 2)], ids=str)
def test_constants_from_any_graph_and_first_runs_that_overlap(homes, entries):
    experts = Experts(hidden=256, inter=256, fusion=0, fc3=True, zeros=True, biased=True)
    source, feed = inside_ifs(experts, homes), experts.feed(20) | {"go": TRUE}
    alone = ours(source, feed, None, entries)
    assert error(alone, experts.exact(feed)) < FP32
    loaded = session(source, options(entries))
    with ThreadPoolExecutor(4) as pool:
        for [y] in pool.map(lambda _: loaded.run(None, feed), range(8)):
            assert_array_equal(y, alone)


@prepacking
def test_two_nodes_share_their_constants(entries):
    two, three = (Experts(used=used, zeros=True, biased=True) for used in (2, 3))
    source = model([two.node("y"), three.node("z")], two.constants, two.inputs(), ["y", "z"])
    outputs, steps = profiled(source, two.feed(4), None, entries)
    assert steps == ["lowgemm", "lowgemm"]
    for y, experts in zip(outputs, (two, three), strict=True):
        assert error(y, experts.exact(two.feed(4))) < FP32


@prepacking
def test_replaced_constants(entries):
    old, new = (Experts(zeros=True, biased=True, seed=seed) for seed in (0, 1))
    chosen, feed = options(entries), new.feed(4)
    values = {n: as_value(t) for n, t in new.constants.items()}
    for name, value in values.items():
        chosen.add_initializer(name, value)
    [y], steps = run_profiled(old.model(), chosen, feed)
    assert steps == ["lowgemm"]
    assert error(y, new.exact(feed)) < FP32


@prepacking
@pytest.mark.parametrize("spoil", [lambda t: t[1:], lambda t: t.astype(np.float16)])
def test_a_replacement_that_does_not_fit_is_refused(spoil, entries):
    experts, chosen = Experts(), options(entries)
    value = as_value(spoil(experts.constants["fc2.scales"]))
    chosen.add_initializer("fc2.scales", value)
    with pytest.raises(Exception, match="node 'y': fc2_scales: expected the type and shape"):
        session(experts.model(), chosen)


RESIDENT_AFTER_LOADING = """
import lowgemm.onnxruntime
print(open("/proc/self/status").read())
loaded = lowgemm.onnxruntime.session("m.onnx")
print(open("/proc/self/status").read())
"""


def test_large_stacks_are_packed_in_parts_and_their_originals_freed():
    few = Experts(2, hidden=1024, inter=256, bits=8, block=256)
    many = Experts(bits=8, block=256)
    many.constants = {name: np.concatenate([t] * 32) for name, t in few.constants.items()}
    source, feed = many.model(), few.feed(32)
    logits = np.full((32, 32, 2), -50, np.float32)  # each row picks its own copy of the two
    logits[range(32), range(32)] = feed["logits"]
    y = ours(source, feed | {"logits": logits.reshape(32, 64)}, "fp32")
    assert error(y, few.exact(feed)) < FP32

    if "SANITIZER" in os.environ:
        pytest.skip("sanitizers keep freed memory")
    Path("m.onnx").write_bytes(source)
    printed = subprocess.check_output([sys.executable, "-c", RESIDENT_AFTER_LOADING], text=True)
    before, after = (1024 * int(kib) for kib in re.findall(r"VmRSS:\s*(\d+)", printed))
    assert len(source) < after - before < 1.5 * len(source)

"""Stacks of experts from GGUF files and from ONNX Runtime's QMoE nodes."""

import gguf
import numpy as np
import onnx
import onnxruntime
import pytest
from gguf import GGMLQuantizationType as Type
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper

import lowgemm
from expert_layers import assert_close, exact_layer, make_rows
from lowgemm import _verify
from model_files import ONES, write_gguf
from samples import same_bits

COUNT, USED = 4, 2


def gguf_stack(rng, n, k, kind=Type.Q4_0):
    return gguf.quantize(rng.standard_normal((COUNT, n, k), np.float32) * k**-0.5, kind), kind


@pytest.fixture
def load_gguf(tmp_path):
    return lambda tensors: lowgemm.load(write_gguf(tmp_path / "model.gguf", tensors))


@pytest.mark.parametrize("scales", [None, [0.3, -2, 1, 0]], ids=["plain", "scaled"])
def test_a_gguf_layer(scales, load_gguf, rng):
    shapes = {"gate": (96, 64, Type.MXFP4), "up": (96, 64, Type.Q5_1), "down": (21, 96, Type.Q8_0)}
    tensors = {f"{name}.weight": gguf_stack(rng, *shape) for name, shape in shapes.items()}
    if scales:
        tensors |= {f"{name}.scale": (np.float32(scales), Type.F32) for name in shapes}
    layers = load_gguf(tensors)
    layer = {name: layers[f"{name}.weight"] for name in shapes}
    for name, experts in layer.items():
        factors = np.float32(scales or [1])[:, None, None]
        values = gguf.dequantize(*tensors[f"{name}.weight"]) * factors
        assert_array_equal(experts.dequantize(), values)
    layer |= {"activation": "silu", "down_bias": rng.standard_normal((COUNT, 21), np.float32)}
    x, ids, mix = make_rows(rng, layer)
    for shares in None, mix:
        y = lowgemm.route(x, ids, mix=shares, compute="fp32", **layer)
        assert_close(y, exact_layer(x, ids, shares, **layer))


@pytest.mark.parametrize("compute", ["int8", "int8_row", "int16", "fp32"])
def test_a_scaled_stack_has_the_bits_of_its_matrices(compute, load_gguf, rng):
    scales = np.float32([0.3, -1.7, 1, 3e-5]), Type.F32
    layers = load_gguf({"up.weight": gguf_stack(rng, 21, 64), "up.scale": scales})
    x, bias = rng.standard_normal((9, 64)), rng.standard_normal((COUNT, 21))
    ids = np.broadcast_to(np.arange(COUNT), (9, COUNT))
    y = lowgemm.route(x, ids, layers["up.weight"], up_bias=bias, compute=compute)
    each = [lowgemm.matmul(x, layers[f"up.weight[{e}]"], bias[e], compute) for e in range(COUNT)]
    assert same_bits(y, np.stack(each, axis=1))
    with pytest.raises(ValueError, match="a scale for each whole matrix"):
        layers["up.weight"].to_nbits()


def test_a_stack_over_a_scaled_matrix_keeps_the_scale(load_gguf):
    w = load_gguf({"a.weight": ONES, "a.scale": (np.float32([0.25]), Type.F32)})["a.weight"]
    up = lowgemm.Experts(w, 1)
    assert lowgemm.route(np.ones(32), [0], up, compute="fp32") == 8
    assert (up.dequantize() == 0.25).all() and (w.dequantize() == 0.25).all()


def test_stacks_are_listed_apart_from_matrices(load_gguf, rng):
    deep = np.tile(ONES[0], (1, 2, 1, 1)), Type.Q4_0
    layers = load_gguf({"dense": ONES, "up": gguf_stack(rng, 3, 32), "deep": deep})
    assert list(layers) == ["dense", *(f"up[{e}]" for e in range(4)), "deep[0][0]", "deep[0][1]"]
    assert {type(w) for w in layers.values()} == {lowgemm.Weights}
    assert "up" not in layers and layers.get("up") is None
    assert layers.get("dense") is layers["dense"]
    assert dict(layers.experts) == {"up": layers["up"]} and layers["up"].shape == (COUNT, 3, 32)
    with pytest.raises(KeyError, match="one matrix, not a stack"):
        layers.experts["dense"]
    with pytest.raises(KeyError, match=r"ask for one expert, from deep\[0\]\[0\]"):
        layers["deep"]


def test_a_gguf_stack_that_cannot_run_is_refused_when_asked_for(load_gguf, rng):
    exotic, one = (np.zeros((2, 1, 292), np.uint8), Type.Q8_K), (np.float32([2]), Type.F32)
    layers = load_gguf({"exotic": exotic, "up.weight": gguf_stack(rng, 3, 32), "up.scale": one})
    assert list(layers.experts) == ["exotic", "up.weight"]
    with pytest.raises(ValueError, match=r"model\.gguf: exotic: .*Q8_K"):
        layers["exotic"]
    with pytest.raises(ValueError, match=r"model\.gguf: up\.weight: cannot apply up\.scale"):
        layers["up.weight"]


# ---- QMoE ----


def pack_fields(fields, bits):
    """Along the last axis, lowest bits first, and padded to whole bytes."""
    step = 8 // bits
    packed = np.zeros((*fields.shape[:-1], -(-fields.shape[-1] // step)), np.uint8)
    for i in range(step):
        some = fields[..., i::step]
        packed[..., : some.shape[-1]] |= some << i * bits
    return packed


def qmoe_matrix(rng, name, n, k, bits, block_size, zeros, dtype=np.float32):
    """Its tensors by name, and its values by the schema's formula."""
    codes = rng.integers(0, 2**bits, (COUNT, n, k), np.uint8)
    shape = (COUNT, n, k // block_size) if block_size else (COUNT, n)
    scales = (rng.uniform(2, 4, shape) / 2**bits / k**0.5).astype(dtype)
    points = rng.integers(0, 2**bits, shape, np.uint8) if zeros else np.full(shape, 2 ** (bits - 1))
    tensors = {name: pack_fields(codes, bits), f"{name}.scales": scales}
    tensors[f"{name}.bias"] = rng.standard_normal((COUNT, n)).astype(dtype)
    if zeros:
        tensors[f"{name}.zeros"] = pack_fields(points, bits)
    points, scales = (a.reshape(COUNT, n, -1, 1).astype(np.float32) for a in (points, scales))
    return tensors, ((codes.reshape(COUNT, n, -1, block_size or k) - points) * scales).reshape(
        codes.shape
    )


def save_qmoe(folder, tensors, more_inputs=(), nodes=1, external=False, **attributes):
    names = [f"fc{i}{part}" for i in (1, 2, 3) for part in ("", ".scales", ".bias")]
    names += [f"fc{i}.zeros" for i in (1, 2, 3)]
    inputs = ["x", "logits", *(name if name in tensors else "" for name in names), *more_inputs]
    attributes |= {"k": USED, "normalize_routing_weights": 1, "domain": "com.microsoft"}
    x, logits, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, None])
        for name in ("x", "logits", "y0")
    )
    graph = helper.make_graph(
        [helper.make_node("QMoE", inputs, [f"y{i}"], **attributes) for i in range(nodes)],
        "graph",
        [x, logits],
        [y],
        [numpy_helper.from_array(array, name) for name, array in tensors.items()],
    )
    versions = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=versions, ir_version=10)
    options = {"save_as_external_data": external, "location": "weights.bin", "size_threshold": 0}
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(
    ("stated", "block_size", "k", "hidden"),
    [
        (None, 0, 300, 36),
        (0, 0, 32, 288),
        (16, 16, 48, 80),
        (32, 32, 64, 96),
        (32, 32, 32, 64),
        (128, 128, 384, 256),
        (512, 512, 1024, 512),
        (32, 0, 64, 96),  # the scales' shape decides
    ],
)
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_qmoe_agrees_with_onnx_runtime(bits, stated, block_size, k, hidden, zeros, tmp_path, rng):
    fc1, up = qmoe_matrix(rng, "fc1", 2 * hidden, k, bits, block_size, zeros)
    fc2, down = qmoe_matrix(rng, "fc2", k, hidden, bits, block_size, zeros)
    # Scales by channel may have a third axis, which the runtime misreads with 4-bit zero points.
    if stated == 0 and not (zeros and bits == 4):
        fc2["fc2.scales"] = fc2["fc2.scales"][..., None]
    attributes = {"activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": 1.5}
    attributes |= {"activation_alpha": 1.702, "activation_beta": 1.0, "expert_weight_bits": bits}
    path = save_qmoe(tmp_path, fc1 | fc2, block_size=stated, **attributes)
    layers = lowgemm.load(path)
    assert_array_equal(layers["fc1"].dequantize(), up)
    assert_array_equal(layers["fc2"].dequantize(), down)

    x, logits = rng.standard_normal((3, k), np.float32), rng.random((3, COUNT), np.float32)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    [expected] = session.run(None, {"x": x, "logits": logits})
    ids = np.argsort(-logits)[:, :USED]
    shares = np.exp(np.take_along_axis(logits, ids, axis=1))
    layer = {"up": layers["fc1"], "up_bias": fc1["fc1.bias"], "fusion": "interleaved"}
    layer |= {"down": layers["fc2"], "down_bias": fc2["fc2.bias"], "compute": "fp32"}
    layer |= {"activation": "silu", "alpha": 1.702, "beta": 1, "limit": 1.5}
    layer["mix"] = shares / shares.sum(axis=1, keepdims=True)
    y = lowgemm.route(x, ids, **layer)
    assert_close(y, exact_layer(x, ids, **layer))
    runtime_may_round_activations = bits != 4 and block_size
    assert_close(y, expected, 0.02 if runtime_may_round_activations else 2e-5)


@pytest.mark.parametrize("block_size", [0, 32])
def test_three_qmoe_stacks_with_their_own_widths(block_size, tmp_path, rng, capsys):
    made = {
        name: qmoe_matrix(rng, name, 7, 96, bits, block_size, True, np.float16)
        for name, bits in [("fc1", 2), ("fc2", 8), ("fc3", 4)]
    }
    tensors = {name: array for part, _ in made.values() for name, array in part.items()}
    widths = {"fc1_expert_weight_bits": 2, "fc2_expert_weight_bits": 8, "weights_prepacked": 0}
    path = save_qmoe(tmp_path, tensors, nodes=2, external=True, block_size=block_size, **widths)
    layers = lowgemm.load(path)
    assert not list(layers) and list(layers.experts) == ["fc1", "fc2", "fc3"]
    for name, (_, values) in made.items():
        assert_array_equal(layers[name].dequantize(), values)

    assert _verify.main([str(path)]) == 0
    assert "3 ok, 0 FAILED, 0 refused" in capsys.readouterr().out
    path.with_name("weights.bin").unlink()
    with pytest.raises(ValueError, match=r"missing: .*weights\.bin"):
        lowgemm.load(path)


@pytest.mark.parametrize(
    ("options", "changed", "message"),
    [
        ({"quant_type": "nvfp4"}, {}, "quant_type: .*'nvfp4'"),
        ({"expert_weight_bits": 3}, {}, "expert_weight_bits: .*got 3"),
        ({"weights_prepacked": 1}, {}, "weights_prepacked"),
        ({"novel_layout": 1}, {}, "does not know: novel_layout"),
        ({"more_inputs": ["", "global"]}, {}, "cannot apply: global"),
        ({"block_size": 48}, {}, "block_size: expected a power of two"),
        ({"block_size": 128}, {}, r"scales: expected shape \(4, 8, 1\)"),
        ({"block_size": 16}, {}, r"scales: expected shape \(4, 8, 4\)"),
        ({}, {"fc1": np.zeros((COUNT, 64, 4), np.uint8)}, r"scales: expected shape \(4, 64, 1\)"),
        ({}, {"fc1": np.zeros((8, 32), np.uint8)}, "weights: expected uint8"),
        ({}, {"fc1.zeros": np.zeros((COUNT, 4), np.uint8)}, "zero_points: expected uint8"),
        ({}, {"fc1.scales": None}, "lacks scales"),
    ],
)
def test_a_qmoe_variant_that_we_lack_is_refused_by_name(options, changed, message, tmp_path, rng):
    tensors = qmoe_matrix(rng, "fc1", 8, 64, 4, 32, True)[0] | changed
    tensors = {name: array for name, array in tensors.items() if array is not None}
    layers = lowgemm.load(save_qmoe(tmp_path, tensors, **{"block_size": 32} | options))
    with pytest.raises(ValueError, match=rf"model\.onnx: fc1: .*{message}"):
        layers["fc1"]

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper

import lowgemm
from lowgemm import _verify
from samples import REORDERED, NBits


def layer(rng, name, form=None, **attributes):
    """A MatMulNBits node, its constants and its values. The scales are flat, as in older models."""
    form = form or NBits(4, 32)
    sample = form.make(rng, 24, 128)
    source = sample.source
    arrays = {
        name: source.codes,
        f"{name}.scales": source.scales.ravel(),
        f"{name}.zeros": source.zero_points,
        f"{name}.g_idx": sample.block_of.astype(np.int32) if form.g_idx else None,
    }
    inputs = ["x", *("" if array is None else key for key, array in arrays.items())]
    attributes = {"K": 128, "N": 24, "block_size": form.block} | attributes
    if form.bits != 4:
        attributes["bits"] = form.bits
    node = helper.make_node("MatMulNBits", inputs, ["y"], domain="com.microsoft", **attributes)
    tensors = [numpy_helper.from_array(a, key) for key, a in arrays.items() if a is not None]
    return node, tensors, sample.values


def graph(nodes, tensors=()):
    return helper.make_graph(nodes, "graph", [], [], tensors)


def branch(then, otherwise):
    return helper.make_node("If", ["flag"], ["y"], then_branch=then, else_branch=otherwise)


def save(folder, nodes, tensors, functions=(), **options):
    versions = [helper.make_opsetid(*pair) for pair in [("", 21), ("com.microsoft", 1), ("my", 1)]]
    model = helper.make_model(graph(nodes, tensors), functions=functions, opset_imports=versions)
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


@pytest.fixture
def external(tmp_path, rng):
    node, tensors, values = layer(rng, "w", NBits(4, 32, "packed"))
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    return save(tmp_path, [node], tensors, **options), values


@pytest.mark.parametrize(
    "form",
    [NBits(4, 32), NBits(2, 16, "packed"), NBits(8, 128, "float", np.float16), *REORDERED],
    ids=str,
)
def test_every_kind_of_node(form, tmp_path, rng):
    node, tensors, values = layer(rng, "w", form, accuracy_level=4)
    path = save(tmp_path, [node], tensors)
    assert_array_equal(lowgemm.load(path)["w"].dequantize(), values)
    assert _verify.main([str(path)]) == 0


def test_subgraphs_see_their_own_and_outer_constants(tmp_path, rng):
    (outer, a, values_a), (inner, b, values_b), (sibling, c, values_c) = (
        layer(rng, name) for name in ("outer", "inner", "inner")
    )
    constants = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in c]
    nested = graph([branch(graph([*constants, sibling]), graph([outer]))])
    layers = lowgemm.load(save(tmp_path, [outer, branch(nested, graph([inner], b))], a))
    assert list(layers) == ["outer", "inner", "inner#2"]
    for weights, values in zip(layers.values(), [values_a, values_b, values_c], strict=True):
        assert_array_equal(weights.dequantize(), values)


def op(name, inputs, output, **attributes):
    return helper.make_node(name, inputs.split(), output.split(), **attributes)


def stored(**arrays):
    return [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]


def reshaped(b):
    return [op("Reshape", "flat shape", "w")], stored(flat=b.ravel(), shape=b.shape)


def from_constant_nodes(b):
    flat = op("Constant", "", "flat", value=numpy_helper.from_array(b.ravel()))
    shape = op("Constant", "", "shape", value_ints=b.shape)
    return [flat, shape, op("Reshape", "flat shape", "w")], []


def cast_and_transposed(b):
    nodes = [op("Transpose", "t", "wide"), op("Cast", "wide", "w", to=onnx.TensorProto.UINT8)]
    return nodes, stored(t=b.T.astype(np.int32))


def split_and_joined(b):
    nodes = [
        op("Split", "swapped", "low high", num_outputs=2),
        op("Concat", "high low", "w", axis=0),
    ]
    return nodes, stored(swapped=np.roll(b, 12, axis=0))


def sliced_without_axes(b):
    node = helper.make_node("Slice", ["twice", "start", "end", "", "step"], ["w"])
    return [node], stored(twice=b.repeat(2, axis=0), start=[0], end=[48], step=[2])


def long_chain(b):
    """Deeper than Python's stack, and each link is used twice."""
    nodes = [op("Max", f"v{i} v{i}", f"v{i + 1}") for i in range(1500)]
    return [*nodes, op("Identity", "v1500", "w")], stored(v0=b)


@pytest.mark.parametrize(
    "route",
    [
        reshaped,
        from_constant_nodes,
        cast_and_transposed,
        split_and_joined,
        sliced_without_axes,
        long_chain,
    ],
)
@pytest.mark.parametrize("external", [False, True])
def test_weights_behind_constant_nodes(route, external, tmp_path, rng):
    node, [b, scales], values = layer(rng, "w")
    nodes, tensors = route(numpy_helper.to_array(b))
    nodes += [op("Mul", "halves two", "w.scales"), node]
    tensors += stored(halves=numpy_helper.to_array(scales) / 2, two=np.float32(2))
    options = {"save_as_external_data": external, "size_threshold": 0, "convert_attribute": True}
    path = save(tmp_path, nodes, tensors, **options)
    assert_array_equal(lowgemm.load(path)["w"].dequantize(), values)
    assert _verify.main([str(path)]) == 0


def test_a_subgraph_sees_outer_nodes_and_the_stored_name_leads_to_the_key(tmp_path, rng):
    node, [b, scales], values = layer(rng, "w")
    nodes, tensors = reshaped(numpy_helper.to_array(b))
    nodes += [branch(graph([node]), graph([node]))]
    layers = lowgemm.load(save(tmp_path, nodes, [*tensors, scales]))
    assert list(layers) == ["w"]
    assert_array_equal(layers["w"].dequantize(), values)
    with pytest.raises(KeyError, match="ask for w"):
        layers["flat"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (op("Mul", "stored x", "w.scales"), "scales is computed by the graph"),
        (op("RandomUniformLike", "stored", "w.scales"), "scales is computed by the graph"),
        (op("Secret", "stored", "w.scales", domain="my"), "scales: cannot evaluate the Secret"),
        (op("Reshape", "stored odd", "w.scales"), "scales: cannot evaluate the Reshape"),
    ],
    ids=["input", "random", "unknown", "malformed"],
)
def test_nodes_that_give_no_constant_are_refused(source, message, tmp_path, rng):
    node, [b, scales], _ = layer(rng, "w")
    tensors = [b, *stored(stored=numpy_helper.to_array(scales), odd=[7])]
    layers = lowgemm.load(save(tmp_path, [source, node], tensors))
    with pytest.raises(ValueError, match=rf"model\.onnx: w: {message}"):
        layers["w"]


def test_nodes_inside_functions(tmp_path, rng):
    node, tensors, values = layer(rng, "w")
    inputs, versions = node.input[:3], [helper.make_opsetid("com.microsoft", 1)]
    function = helper.make_function("my", "Layer", inputs, ["y"], [node], versions)
    call = helper.make_node("Layer", inputs, ["y"], domain="my")
    layers = lowgemm.load(save(tmp_path, [call], tensors, [function]))
    assert_array_equal(layers["w"].dequantize(), values)


@pytest.mark.parametrize(
    ("attributes", "dropped", "message"),
    [
        ({"weight_prepacked": 1}, None, "prepacked"),
        ({"N": 25}, None, "N=25"),
        ({"K": 256}, None, "b: expected shape"),
        ({"K": None}, None, "lacks K"),
        ({}, "bad.scales", "scales is computed by the graph"),
    ],
)
def test_a_bad_node_is_refused_only_when_asked_for(attributes, dropped, message, tmp_path, rng):
    (bad, a, _), (good, b, values) = layer(rng, "bad", **attributes), layer(rng, "good")
    tensors = [tensor for tensor in a + b if tensor.name != dropped]
    layers = lowgemm.load(save(tmp_path, [bad, good], tensors))
    with pytest.raises(ValueError, match=rf"model\.onnx: bad: .*{message}"):
        layers["bad"]
    assert_array_equal(layers["good"].dequantize(), values)


def test_external_data_is_found_from_any_working_directory(external, monkeypatch):
    path, values = external
    monkeypatch.chdir(path.parent)
    layers = lowgemm.load(path.name)
    monkeypatch.chdir(path.parent.parent)
    weights = layers["w"]
    path.with_name("weights.bin").unlink()
    assert_array_equal(weights.dequantize(), values)


def test_short_or_missing_external_data_is_named(external):
    path, _ = external
    data, opened_before = path.with_name("weights.bin"), lowgemm.load(path)
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"model\.onnx: .*truncated: .*weights\.bin"):
        lowgemm.load(path)
    data.unlink()
    with pytest.raises(ValueError, match=r"model\.onnx: .*missing: .*weights\.bin"):
        lowgemm.load(path)
    with pytest.raises(ValueError, match=r"model\.onnx: w: .*weights\.bin"):
        opened_before["w"]


def test_truncated_and_foreign_files_are_refused(tmp_path, rng):
    node, tensors, _ = layer(rng, "w")
    path = save(tmp_path, [node], tensors)
    whole = path.read_bytes()
    for content in [b"<html>Not found</html>", *(whole[:n] for n in (0, 2, 999))]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.onnx: truncated, or not an ONNX model"):
            lowgemm.load(path)


def test_a_float_model_has_no_layers(tmp_path, capsys):
    path = save(tmp_path, [helper.make_node("MatMul", ["a", "b"], ["y"])], [])
    assert len(lowgemm.load(path)) == 0
    assert _verify.main([str(path)]) == 2
    assert "no block-quantized" in capsys.readouterr().err

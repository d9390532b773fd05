"""Every way in which a session can replace a model's constants, wherever node and constant are."""

import copy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from c_hosts import run_c_host
from nbits_graphs import (
    TRUE,
    Layer,
    as_value,
    error,
    graph,
    model,
    nested,
    options,
    prepacking,
    run_profiled,
)
from numpy.testing import assert_array_equal
from onnx.helper import make_node

from lowgemm.onnxruntime import session

pytestmark = pytest.mark.sanitized

NAMES = {"b": "y.1", "scales": "y.2", "zero_points": "y.3", "bias": "y.5", "addend": "addend"}

# How many Ifs the node is inside, and how many its constants are.
places = pytest.mark.parametrize("place", [(0, 0), (1, 1), (1, 0), (2, 1), (2, 0)], ids=str)
outermost_places = pytest.mark.parametrize("place", [(0, 0), (1, 0), (2, 0)], ids=str)
parts = pytest.mark.parametrize("part", NAMES)


ONES = {
    "b": np.full((1, 1, 16), 0x99, np.uint8),
    "scale": np.ones(1, np.float32),
    "addend": np.zeros(1, np.float32),
}


def sum_of_32():
    shape = {"N": 1, "K": 32, "block_size": 32}
    product = make_node("MatMulNBits", ["x", "b", "scale"], ["y"], domain="com.microsoft", **shape)
    return model([product, make_node("Add", ["y", "addend"], ["sum"])], ONES)


class Case:
    """A product with a bias or an Add, and a new value for one of its constants."""

    def __init__(self, part, place):
        self.name, (self.depth, self.home) = NAMES[part], place
        kind = {"k": 64, "level": 0, "zeros": "packed", "biased": True}
        old, other = Layer("y", **kind), Layer("other", **kind)
        field = "bias" if part == "addend" else part
        self.value = getattr(other, field)
        new = copy.copy(old)
        setattr(new, field, self.value)
        self.feed = {"x": old.input(3), "go": TRUE}
        self.old, self.new = (layer.direct(old.input(3), "fp32") for layer in (old, new))
        assert error(self.old, self.new) > 0.1

        self.constants, self.nodes = old.constants(), [old.node()]
        if part != "bias":
            self.constants["addend"] = self.constants.pop("y.5")
            del self.nodes[0].input[4:]
            self.nodes.append(make_node("Add", ["addend", "y"], ["sum"]))
        self.our_steps = len(self.nodes) if self.home == self.depth else 1

    def model(self, inputs=()):
        by_depth = [self.constants if d == self.home else {} for d in range(self.depth + 1)]
        return nested(self.nodes, by_depth, inputs)

    def save_with_external_data(self):
        external = {"all_tensors_to_one_file": False, "size_threshold": 0}
        onnx.save(
            onnx.load_from_string(self.model()), "m.onnx", save_as_external_data=True, **external
        )
        return str(Path("m.onnx").resolve())

    def check_replaced(self, source, chosen):
        [y], steps = run_profiled(source, chosen, self.feed)
        assert steps.count("lowgemm") == self.our_steps
        assert_array_equal(y, self.new)


@prepacking
@pytest.mark.parametrize(
    ("name", "value", "answer"), [("b", 0xBB, 96), ("scale", 2, 64), ("addend", 100, 132)]
)
def test_known_answers(name, value, answer, entries):
    chosen, replacement = options(entries), as_value(np.full_like(ONES[name], value))
    chosen.add_initializer(name, replacement)
    [y], steps = run_profiled(sum_of_32(), chosen, {"x": np.ones((1, 32), np.float32)})
    assert steps == ["lowgemm", "lowgemm"]
    assert y.item() == answer


def test_sessions_that_share_prepacked_weights_keep_their_own_constants(capfd):
    printed = run_c_host("ort_shared_weights.c", sum_of_32())
    assert list(map(float, printed.split())) == [32, 64, 96, 128]
    assert capfd.readouterr().err.count("took 1 of 1 MatMulNBits nodes and 1 Add") == 2


@parts
@places
@prepacking
def test_add_initializer(part, place, entries):
    case, chosen = Case(part, place), options(entries)
    value = as_value(case.value)
    chosen.add_initializer(case.name, value)
    case.check_replaced(case.model(), chosen)


@parts
@outermost_places
@prepacking
def test_add_external_initializers(part, place, entries):
    case, chosen = Case(part, place), options(entries)
    value = as_value(case.value)
    chosen.add_external_initializers([case.name], [value])
    case.check_replaced(case.save_with_external_data(), chosen)


@parts
@outermost_places
@prepacking
def test_external_files_in_memory(part, place, entries):
    case, chosen = Case(part, place), options(entries)
    files = {name: t.tobytes() for name, t in (case.constants | {case.name: case.value}).items()}
    contents = list(files.values())
    chosen.add_external_initializers_from_files_in_memory(
        list(files), contents, list(map(len, contents))
    )
    case.check_replaced(case.save_with_external_data(), chosen)


@parts
@outermost_places
@prepacking
@pytest.mark.parametrize("way", ["feed", "adapter"])
def test_what_a_run_can_replace_is_left_to_the_runtime(way, part, place, entries, capfd):
    case = Case(part, place)
    source = case.model({case.name: case.value})
    loaded = session(source, options(entries, log_severity_level=1))
    taken = int(part == "addend")
    assert f"took {taken} of 1 MatMulNBits nodes and 0 Add" in capfd.readouterr().err

    feed, run = dict(case.feed), onnxruntime.RunOptions()
    value, file, adapter = (
        as_value(case.value),
        onnxruntime.AdapterFormat(),
        onnxruntime.LoraAdapter(),
    )
    if way == "feed":
        feed[case.name] = case.value
    else:
        file.set_parameters({case.name: value})
        file.export_adapter("new.onnx_adapter")
        adapter.Load("new.onnx_adapter")
        run.add_active_adapter(adapter)
    for _ in range(2):
        assert error(loaded.run(None, case.feed)[0], case.old) < 1e-5
        assert error(loaded.run(None, feed, run)[0], case.new) < 1e-5


@prepacking
@pytest.mark.parametrize("depth", [0, 1])
def test_a_loops_variable_hides_the_constant_of_that_name(depth, entries):
    """The scales double in each turn, and the product is in the body or in an If inside it."""
    layer = Layer(k=64, level=0)
    step = layer.node()
    if depth:
        otherwise = graph([make_node("Identity", ["x"], ["else"])], {})
        step = make_node("If", ["on"], ["if"], then_branch=graph([step], {}), else_branch=otherwise)
    nodes = [
        make_node("Identity", ["on"], ["still"]),
        make_node("Add", ["y.2"] * 2, ["twice"]),
        step,
    ]
    variables = {"turn": np.array(0), "on": TRUE, "y.2": np.float32}
    body = graph(nodes, {}, variables, ["still", "twice", step.output[0]])
    body.output[0].type.tensor_type.elem_type = onnx.TensorProto.BOOL
    loop = make_node("Loop", ["turns", "go", "y.2"], ["last", "all"], body=body)
    source = model([loop], layer.constants() | {"turns": np.array(3), "go": TRUE}, outputs=["all"])
    x = layer.input(2)
    [y] = session(source, options(entries)).run(None, {"x": x})
    assert error(y, np.stack([layer.exact(x) * 2**turn for turn in range(3)])) < 1e-5


@prepacking
@pytest.mark.parametrize("adds", [(True, True), (True, False), (False, True)], ids=str)
def test_branches_with_the_same_names_keep_their_own_addends(adds, entries):
    layer = Layer()
    addends = [np.full(37, 100 * (i + 1) * add, np.float32) for i, add in enumerate(adds)]
    nodes = [layer.node(), make_node("Add", ["y", "addend"], ["sum"])]
    then, otherwise = (
        graph(nodes, {"addend": addend}) if addend.any() else graph(nodes[:1], {})
        for addend in addends
    )
    choice = make_node("If", ["go"], ["z"], then_branch=then, else_branch=otherwise)
    source, x = model([choice], layer.constants(), {"go": bool}), layer.input(3)
    for go, add, addend in zip((True, False), adds, addends, strict=True):
        [y], steps = run_profiled(source, options(entries), {"x": x, "go": np.array(go)})
        assert steps.count("lowgemm") == 1 + add
        assert_array_equal(y, layer.direct(x, bias=addend))


@prepacking
def test_constants_from_three_graphs_and_first_runs_that_overlap(entries):
    layer = Layer(n=1024, k=2048, zeros="packed")
    by_depth = [{name: values} for name, values in layer.constants().items()]
    loaded = session(nested([layer.node()], by_depth), options(entries))
    x = layer.input(2)
    with ThreadPoolExecutor(4) as pool:
        for [y] in pool.map(lambda _: loaded.run(None, {"x": x, "go": TRUE}), range(8)):
            assert_array_equal(y, layer.direct(x))


@prepacking
@pytest.mark.parametrize(
    ("part", "spoil", "message"),
    [
        ("b", lambda t: t.view(np.float32), "B: the tensor has the wrong type"),
        ("scales", lambda t: t.view(np.uint8), "scales: the tensor has the wrong type"),
        ("bias", lambda t: t[1:], "bias: expected 37 values"),
        ("addend", lambda t: t[:1], "its Add: expected a vector of N = 37"),
        ("addend", lambda t: t[:, None], "its Add: expected a vector of N = 37"),
    ],
)
def test_a_replacement_that_does_not_fit_is_refused(part, spoil, message, entries):
    case, chosen = Case(part, (0, 0)), options(entries)
    value = as_value(spoil(case.value))
    chosen.add_initializer(case.name, value)
    with pytest.raises(Exception, match=f"node 'y': {message}"):
        session(case.model(), chosen)

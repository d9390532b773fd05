"""Joining, moving and keeping nodes changes nothing that anyone can see."""

import ctypes
import math
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from graphs import Graph, ggml, plans_in, status_of
from random_graphs import RandomGraph
from tensors import K, N, assert_product, blocks, normal

from kit import ROOT
from kit.peers import ggml as reference

pytestmark = pytest.mark.sanitized


@pytest.fixture
def backend(graph, monkeypatch):
    monkeypatch.setenv("LOWGEMM_LOG", "3")
    backend = graph.start_backend(2)
    yield backend
    ggml.backend_free(backend)


def compare_with_node_by_node(backend, seed, heights):
    graph = Graph()
    random = RandomGraph(graph, seed, heights)
    ggml.backend_cpu_set_n_threads(backend, random.pick([1, 2, 2, 3]))
    scheduler = ggml.backend_sched_new(np.array([backend], np.uint64), None, 1, 1024, 0, 0)
    assert status_of(ggml.backend_sched_alloc_graph(scheduler, random.whole)) & 1
    some = {node for node in random.nodes if random.chance(0.1)}
    runs = [(0, set()), (1, set()), (2, some)]  # the second uses the first's plan
    joined = [random.run(scheduler, *run) for run in runs]
    for (inputs, _), seen in zip(runs, joined, strict=True):
        expected = random.run(scheduler, inputs, set(random.nodes))
        wrong = [key for key in seen if seen[key] != expected[key]]
        assert not wrong, f"seed {seed}"
    ggml.backend_sched_free(scheduler)
    graph.close()


def test_random_graphs_have_the_bits_of_their_nodes_run_one_by_one(backend, capfd):
    is_slow = "SANITIZER" in os.environ
    for seed in range(6 if is_slow else 80):
        compare_with_node_by_node(backend, seed, [1, 3, 9] if is_slow else [1, 1, 3, 9, 70, 300])
    steps = [step for plan in plans_in(capfd.readouterr().err) for step in plan]
    joined = Counter(
        row for row, nodes in steps if len(nodes) > 1 or row in ("parked result", "deferred rows")
    )
    assert is_slow or set(joined) == {
        "products",
        "float product",
        "parked result",
        "gated products",
        "small nodes",
        "joined convolution",
        "recurrence",
        "deferred rows",
    }


# ---- The GLUs ----


def gelu_tanh(g):
    return g / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (g + 0.044715 * g**3)))


def sigmoid(g):
    return (1 + np.tanh(g / 2)) / 2


GLUS = {
    ("swiglu_split",): lambda g, u: g * sigmoid(g) * u,
    ("geglu_split",): lambda g, u: gelu_tanh(g) * u,
    ("geglu_quick_split",): lambda g, u: g * sigmoid(1.702 * g) * u,
    ("reglu_split",): lambda g, u: np.maximum(g, 0) * u,
    ("swiglu_oai", 1.702, 7.0): lambda g, u: (
        np.minimum(g, 7) * sigmoid(1.702 * np.minimum(g, 7)) * (np.clip(u, -7, 7) + 1)
    ),
}


@pytest.mark.parametrize("rows", [1, 100])
@pytest.mark.parametrize("glu", GLUS, ids=lambda glu: glu[0])
def test_a_glu_is_near_float64(graph, glu, rows):
    gate, up = 8 * normal(2, rows, 333)
    node = graph.op(glu[0], graph.input(gate), graph.input(up), *glu[1:])
    exact = GLUS[glu](gate.astype(np.float64), up.astype(np.float64))
    np.testing.assert_allclose(graph.compute(node, threads=3), exact, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("gelu", gelu_tanh),
        ("gelu_erf", np.vectorize(lambda g: g / 2 * math.erfc(-g / 2**0.5))),
        ("gelu_quick", lambda g: g * sigmoid(1.702 * g)),
    ],
)
def test_a_gelu_is_near_float64(graph, name, function):
    x = 4 * normal(100, 333)
    ours = graph.compute(graph.op(name, graph.input(x)), threads=3)
    np.testing.assert_allclose(ours, function(x.astype(np.float64)), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["swiglu", "swiglu_swapped", "geglu_erf", "geglu_erf_swapped"])
def test_a_glu_of_halves_is_near_the_hosts(graph, name):
    node = graph.op(name, graph.input(normal(5, 2 * N)))
    ours, plain = graph.compute(node), ggml.backend_cpu_init()
    ggml.backend_graph_compute(plain, graph.build(node))
    ggml.backend_free(plain)
    np.testing.assert_allclose(ours.ravel(), graph.read(node).view("f"), rtol=1e-5, atol=1e-6)


def gated_layer(graph, x, ids=None):
    """Gate, up, their GLU and a node that reads it, in memory that starts out as NaN."""
    inputs = [graph.input(x), *([] if ids is None else [graph.input(ids)])]
    batch, product = ((), "mul_mat") if ids is None else ((3,), "mul_mat_id")
    nodes = [
        graph.op(product, graph.weights(name, (*batch, N, K), blocks(name, *batch)), *inputs)
        for name in ("Q4_0", "Q8_0")
    ]
    nodes.append(graph.op("swiglu_split", *nodes))
    nodes.append(graph.op("neg", nodes[-1]))
    for node in nodes:
        graph.place(node, graph.plain_type(), np.full(ggml.nelements(node), np.nan, np.float32))
    return nodes


def test_joined_experts_give_zeros_for_an_unused_slot_and_nan_for_none(graph, backend, capfd):
    *_, last = gated_layer(graph, normal(1, 1, K), np.array([[-1, 3, 1]], np.int32))
    ggml.backend_graph_compute(backend, graph.build(last))
    rows, log = graph.read(last).view("f").reshape(3, N), capfd.readouterr().err
    assert plans_in(log)[0][0] == ("gated products", ["MUL_MAT_ID", "MUL_MAT_ID", "SWIGLU"])
    assert not rows[0].any() and np.isnan(rows[1]).all() and np.isfinite(rows[2]).all()
    assert "no such expert" in log


# ---- Kept plans ----


def test_a_plan_is_kept_until_what_it_relied_on_changes(graph, backend, capfd):
    x, (data, other) = normal(3, K), blocks("Q4_0", 2)
    weights, rows = graph.weights("Q4_0", (N, K), data), graph.input(normal(4, K)[1:])
    node = graph.place(graph.op("mul_mat", weights, rows), graph.plain_type())
    whole = graph.build(node)
    ggml.backend_tensor_set(rows, x, 0, x.nbytes)

    def plans_made(expected_x):
        assert status_of(ggml.backend_graph_compute(backend, whole)) == 0
        assert_product(graph.read(node).view("f"), expected_x, data, "Q4_0")
        return len(plans_in(capfd.readouterr().err))

    assert [plans_made(x), plans_made(x)] == [1, 0]
    ggml.backend_cpu_set_n_threads(backend, 3)
    assert [plans_made(x), plans_made(x)] == [1, 0]
    data[:2] = other[:2]
    ggml.backend_tensor_set(weights, other, 0, other[:2].nbytes)
    assert [plans_made(x), plans_made(x)] == [1, 0]
    ctypes.c_size_t.from_address(rows + 56).value = 0  # the stride of its rows
    assert [plans_made(x[[0, 0, 0]]), plans_made(x[[0, 0, 0]])] == [1, 0]


def test_a_hidden_result_is_written_once_a_node_beyond_the_graph_reads_it(graph, backend):
    """A scheduler's piece of a graph is the graph's head, with fewer nodes."""
    x = normal(3, K)
    gate, *_, last = gated_layer(graph, x)
    whole = graph.build(last)
    count = ctypes.c_int.from_address(whole + 4)
    piece = count.value
    ggml.backend_graph_compute(backend, whole)
    assert np.isnan(graph.read(gate).view("f")).all()
    ggml.build_forward_expand(whole, graph.op("neg", gate))
    count.value = piece
    ggml.backend_graph_compute(backend, whole)
    assert_product(graph.read(gate).view("f"), x, blocks("Q4_0"), "Q4_0")


def test_the_hosts_own_plans_come_through_us(graph, backend):
    x, data = normal(3, K), blocks("Q4_0")
    node = graph.op("mul_mat", graph.weights("Q4_0", (N, K), data), graph.input(x))
    plan = ggml.backend_graph_plan_create(
        backend, graph.build(graph.place(node, graph.plain_type()))
    )
    assert status_of(ggml.backend_graph_plan_compute(backend, plan)) == 0
    ggml.backend_graph_plan_free(backend, plan)
    assert_product(graph.read(node).view("f"), x, data, "Q4_0")


@pytest.mark.parametrize("polls", [1, 2, 3])
def test_an_abort_ends_the_graph_and_the_next_is_right(graph, backend, polls):
    last = graph.input(normal(3, K))
    for _ in range(4):
        last = graph.op("mul_mat", graph.weights("Q8_0", (K, K), blocks("Q8_0", n=K)), last)
        graph.place(last, graph.plain_type(), np.zeros((3, K), np.float32))
    whole, answers = graph.build(last), iter([False] * (polls - 1) + [True] + [False] * 99)
    callback = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(lambda _: next(answers))
    ggml.backend_cpu_set_abort_callback(backend, callback, None)
    assert status_of(ggml.backend_graph_compute(backend, whole)) == 1
    assert not graph.read(last).any()
    assert status_of(ggml.backend_graph_compute(backend, whole)) == 0
    values = reference.dequantize(blocks("Q8_0", n=K), "Q8_0", K).astype(np.float64)
    exact = normal(3, K) @ np.linalg.matrix_power(values.T, 4)
    assert np.linalg.norm(graph.read(last).view("f") - exact.ravel()) < 0.03 * np.linalg.norm(exact)


# ---- Ways round us ----

ROUND_US = """
from graphs import Graph, ggml
from tensors import K, N, blocks, normal
graph = Graph()
node = graph.op("mul_mat", graph.weights("Q8_0", (N, K), blocks("Q8_0")), graph.input(normal(3, K)))
whole, plain = graph.build(graph.place(node, graph.plain_type())), ggml.backend_cpu_init()
for _ in range(2):
    ggml.backend_graph_compute(plain, whole)
    print(*graph.read(node).view("f"), flush=True)
    graph.run(node)
"""


def test_a_graph_that_goes_round_us_reads_the_right_bytes_or_faults():
    variables = {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests/llama'}:{ROOT / 'build/python'}"}
    process = subprocess.run([sys.executable, "-c", ROUND_US], env=variables, capture_output=True)
    [before_packing] = process.stdout.splitlines()
    exact = normal(3, K) @ reference.dequantize(blocks("Q8_0"), "Q8_0", K).T
    np.testing.assert_allclose(np.array(before_packing.split(), float), exact.ravel(), atol=1)
    assert process.returncode == -11

"""Products with weights in the plug-in's buffer."""

import ctypes

import ml_dtypes
import numpy as np
import pytest
from graphs import ggml
from tensors import K, N, assert_product, blocks, map_file, normal

import lowgemm
from kit.peers import ggml as reference

pytestmark = pytest.mark.sanitized


def assert_host_product(graph, weights, x, data):
    plain = graph.tensor("Q8_0", (len(data), x.shape[1]))
    graph.place(plain, ggml.backend_cpu_buffer_type(), data)
    ours, hosts = (graph.compute(graph.op("mul_mat", w, graph.input(x))) for w in (weights, plain))
    np.testing.assert_array_equal(ours, hosts)


def multiply(graph, type_name, data, x, threads=2):
    weights = graph.weights(type_name, (*data.shape[:-1], K), data)
    rows = graph.compute(graph.op("mul_mat", weights, graph.input(x)), threads)
    return rows.reshape(*x.shape[:-1], -1)


@pytest.mark.parametrize("rows", [1, 33])
@pytest.mark.parametrize("type_name", reference.TYPES)
def test_every_type(graph, type_name, rows):
    data, x = blocks(type_name), normal(rows, K)
    assert_product(multiply(graph, type_name, data, x), x, data, type_name)


@pytest.mark.parametrize("threads", [1, 2, 3, 9])
@pytest.mark.parametrize("rows", [1, 4, 300])
def test_thread_counts(graph, rows, threads):
    data, x = blocks("Q4_0", n=1000), normal(rows, K)
    assert_product(multiply(graph, "Q4_0", data, x, threads), x, data, "Q4_0")


LAYOUTS = {
    "batched": lambda dtype: normal(4, 6, 5, K, dtype=dtype),
    "strided": lambda dtype: normal(4, 7, 10, K + 9, dtype=dtype)[:, 1:, ::2, 3 : K + 3],
    "permuted": lambda dtype: normal(5, 4, 6, K, dtype=dtype).transpose(1, 2, 0, 3),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("batch", [(1, 1), (1, 3), (2, 1), (2, 3), (4, 6)])
def test_batched_and_broadcast_activations(graph, batch, layout, dtype):
    data, x = blocks("Q4_0", *batch), LAYOUTS[layout](dtype)
    rows = multiply(graph, "Q4_0", data, x)
    for i, j in np.ndindex(4, 6):
        assert_product(rows[i, j], x[i, j], data[i * batch[0] // 4, j * batch[1] // 6], "Q4_0")


ROUTES = {
    "one token": np.array([[5, 0, 7]]),
    "random": np.random.default_rng(0).random((70, 8)).argsort()[:, :3],
    "one expert takes all": np.full((40, 3), 6),
    "one row each": np.arange(8).reshape(4, 2),
    "unused slots": np.array([[1, -1], [-1, -1], [4, 1]]),
    "no slot used": np.full((2, 2), -1),
}


@pytest.mark.parametrize("shared_input", [True, False])
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("type_name", ["Q4_0", "Q6_K", "MXFP4"])
def test_experts(graph, type_name, route, shared_input):
    tokens, slots = ROUTES[route].shape
    ids = np.zeros((tokens, 8), np.int32)[:, :slots]  # a view, as top-k leaves it
    ids[:] = ROUTES[route]
    data, x = blocks(type_name, 8), normal(tokens, 1 if shared_input else slots, K)
    weights = graph.weights(type_name, (8, N, K), data)
    node = graph.op("mul_mat_id", weights, graph.input(x), graph.input(ids))
    rows = graph.compute(node, threads=3).reshape(tokens, slots, N)

    assert not rows[ids == -1].any()
    x = np.broadcast_to(x, (tokens, slots, K))
    for expert in np.unique(ids[ids >= 0]):
        assert_product(rows[ids == expert], x[ids == expert], data[expert], type_name)


def test_an_expert_that_does_not_exist_gives_nan_and_an_error(graph, capfd):
    data, x, ids = blocks("Q4_0", 3), normal(1, 1, K), np.array([[3, 1]], np.int32)
    weights = graph.weights("Q4_0", (3, N, K), data)
    ggml.log_set(None, None)
    rows = graph.compute(graph.op("mul_mat_id", weights, graph.input(x), graph.input(ids)))
    assert np.isnan(rows[0]).all()
    assert_product(rows[1], x, data[1], "Q4_0")
    assert "no such expert" in capfd.readouterr().err


def test_nan_stays_in_its_row(graph):
    data, x = blocks("Q4_K"), normal(3, K)
    x[1, 7] = np.nan
    rows = multiply(graph, "Q4_K", data, x)
    assert np.isnan(rows[1]).all()
    assert_product(rows[::2], x[::2], data, "Q4_K")


def with_parameter(node, index, value):
    """They follow a tensor's type, buffer, shape, strides and operation."""
    ctypes.c_int32.from_address(node + 84 + 4 * index).value = value
    return node


@pytest.mark.parametrize(("index", "value"), [(0, 99), (1, 99), (2, 30), (3, 99), (15, 1)])
def test_a_product_with_an_unknown_parameter_stays_with_the_host(graph, index, value):
    data, x = blocks("Q8_0"), normal(3, K)
    plain = graph.place(graph.tensor("Q8_0", (N, K)), graph.plain_type(), data)
    nodes = (
        graph.op("mul_mat", w, graph.input(x)) for w in (graph.weights("Q8_0", (N, K), data), plain)
    )
    ours, hosts = (graph.compute(with_parameter(node, index, value)) for node in nodes)
    np.testing.assert_array_equal(ours, hosts)


@pytest.mark.parametrize(
    ("precision", "mode"), [(10, "fp32"), (15, "int16"), (20, "int16"), (30, "int8"), (40, "int8")]
)
def test_the_input_is_no_coarser_than_the_product_allows(graph, precision, mode):
    data, x = blocks("Q8_0"), normal(3, K)
    node = graph.op("mul_mat", graph.weights("Q8_0", (N, K), data), graph.input(x))
    ggml.prec_set_src(node, precision, 1)
    ggml.prec_set_acc(node, 10)
    expected = lowgemm.matmul(x, lowgemm.from_ggml(data, "Q8_0", N, K), compute=mode)
    np.testing.assert_array_equal(graph.compute(node), expected)


def test_weights_can_be_replaced(graph):
    data, x = blocks("Q8_0", 2), normal(3, K)
    weights = graph.weights("Q8_0", (N, K), data[0])
    ggml.backend_tensor_set(weights, data[1], 0, data[1].nbytes)
    assert_product(graph.compute(graph.op("mul_mat", weights, graph.input(x))), x, data[1], "Q8_0")


def test_weights_that_arrive_in_pieces_are_packed(graph):
    data, x = blocks("Q8_0"), normal(3, K)
    weights = graph.weights("Q8_0", (N, K))
    for i, row in enumerate(data):
        ggml.backend_tensor_set(weights, row, i * row.nbytes, row.nbytes)
    assert_product(graph.compute(graph.op("mul_mat", weights, graph.input(x))), x, data, "Q8_0")


@pytest.mark.parametrize("mapped", [False, True])
def test_weights_that_cannot_be_packed_stay_with_the_host(graph, mapped, tmp_path, capfd):
    repeats = 2**24 // K + 1  # past the limit on K
    data, x = np.tile(blocks("Q8_0", n=1), repeats), np.tile(normal(1, K), repeats)
    ggml.log_set(None, None)
    weights = graph.weights("Q8_0", x.shape, map_file(tmp_path, data) if mapped else data)
    assert_host_product(graph, weights, x, data)
    assert "took 0% of the weights" in capfd.readouterr().err


@pytest.mark.parametrize("shape", [(5, 3, 1), (1, 3, 1), (5, 1, 1), (1, 1, 1)])
@pytest.mark.parametrize("threads", [1, 4])
def test_weighting_rows_has_the_bits_of_a_multiplication(graph, shape, threads):
    rows, weights = normal(5, 6, 41)[:, ::2, :37], normal(*shape)
    result = graph.compute(graph.op("mul", graph.input(rows), graph.input(weights)), threads)
    np.testing.assert_array_equal(result.reshape(rows.shape), rows * weights)

"""Views, look-ups, copies and writes: a packed weight must look like its own bytes."""

import ctypes

import numpy as np
import pytest
from graphs import ggml, our_buffer_type
from tensors import K, N, assert_product, blocks, map_file, normal
from uses import (
    as_floats,
    assert_holds,
    assert_written_between_two_products,
    is_taken,
    look_up,
    product,
    without_data,
)

import lowgemm
from kit.peers import ggml as reference

pytestmark = pytest.mark.sanitized


def test_a_weight_of_ones(graph):
    data = np.frombuffer(64 * (np.float16(1).tobytes() + b"\x99" * 16), np.uint8)
    weights = graph.weights("Q4_0", (32, 64), data.copy())
    view = graph.view("reshape_3d", weights, 64, 16, 2)
    rows = product(graph, view, np.ones((2, 1, 64), np.float32))
    np.testing.assert_allclose(rows, np.full((2, 16), 64), rtol=1e-6)
    np.testing.assert_array_equal(look_up(graph, weights, [19]), np.ones((1, 64)))
    np.testing.assert_array_equal(graph.read(weights), data)


@pytest.mark.parametrize("type_name", reference.TYPES)
def test_every_type_is_looked_up_and_read_back_with_no_second_copy(graph, type_name, capfd):
    data = blocks(type_name, 2)
    weights = graph.weights(type_name, (2, N, K), data)
    ggml.log_set(None, None)
    values = reference.dequantize(data.reshape(2 * N, -1), type_name, K)
    rows = look_up(graph, weights, [[7, 0, N - 1, 7], [1, 2, 3, N - 1]])
    np.testing.assert_array_equal(rows, values[[7, 0, N - 1, 7, N + 1, N + 2, N + 3, 2 * N - 1]])
    np.testing.assert_array_equal(graph.read(weights), data.ravel())
    start = data[0].size - 301
    np.testing.assert_array_equal(graph.read(weights, start, 777), data.ravel()[start:][:777])
    assert "copy" not in capfd.readouterr().err


def test_operations_on_no_rows_need_no_second_copy(graph, capfd):
    dense = graph.weights("Q4_0", (N, K), blocks("Q4_0"))
    experts = graph.weights("Q4_0", (2, N, K), blocks("Q4_0", 2))
    ggml.log_set(None, None)
    graph.run(
        graph.op("mul_mat", dense, graph.tensor("float32", (0, K))),
        graph.op("get_rows", dense, graph.tensor("int32", (0,))),
        graph.op(
            "mul_mat_id", experts, graph.tensor("float32", (0, 1, K)), graph.tensor("int32", (0, 1))
        ),
    )
    assert "copy" not in capfd.readouterr().err


def views_of(weights, data):
    """Each is a ggml view of [N, K], with its blocks as [matrices, rows, bytes], and its K."""
    row, half = data[0].nbytes, data[0].nbytes // 2
    return {
        "same shape": (("reshape_2d", weights, K, N), data[None], K),
        "groups of rows": (("reshape_3d", weights, K, 10, 5), data.reshape(5, 10, -1), K),
        "shorter rows": (("reshape_2d", weights, K // 2, 2 * N), data.reshape(1, -1, half), K // 2),
        "longer rows": (
            ("reshape_2d", weights, 2 * K, N // 2),
            data.reshape(1, -1, 2 * row),
            2 * K,
        ),
        "some rows": (("view_2d", weights, K, 10, row, 5 * row), data[None, 5:15], K),
        "some columns": (("view_2d", weights, K // 2, N, row, half), data[None, :, half:], K // 2),
        "a part of each head": (
            ("view_3d", weights, K, 3, 5, row, 10 * row, 7 * row),
            data.reshape(5, 10, -1)[:, 7:],
            K,
        ),
        "interleaved": (
            ("view_3d", weights, K, 25, 2, 2 * row, row, 0),
            data.reshape(25, 2, -1).swapaxes(0, 1),
            K,
        ),
    }


VIEWS = list(views_of(None, np.zeros((N, 2), np.uint8)))


@pytest.mark.parametrize("type_name", ["Q4_0", "Q6_K"])
@pytest.mark.parametrize("name", VIEWS)
def test_views_follow_their_weight(graph, name, type_name):
    weights, view = graph.weights(type_name, (N, K)), None
    for data in blocks(type_name, 2):
        ggml.backend_tensor_set(weights, data, 0, data.nbytes)
        arguments, matrices, k = views_of(weights, data)[name]
        view = view or graph.view(*arguments)
        x = normal(len(matrices), 3, k)
        rows = product(graph, view, x).reshape(len(matrices), 3, -1)
        found = look_up(graph, view, [[2, 0]] * len(matrices)).reshape(-1, 2, k)
        for i, matrix in enumerate(map(np.ascontiguousarray, matrices)):
            packed = lowgemm.from_ggml(matrix, type_name, n=len(matrix), k=k)
            np.testing.assert_array_equal(rows[i], lowgemm.matmul(x[i], packed))
            values = reference.dequantize(matrix, type_name, k)
            np.testing.assert_array_equal(found[i], values[[2, 0]])


def test_experts_from_a_reshaped_weight(graph):
    data, x, ids = blocks("Q4_K"), normal(1, 1, K), np.array([[4, 1]], np.int32)
    view = graph.view("reshape_3d", graph.weights("Q4_K", (N, K), data), K, 10, 5)
    rows = graph.compute(graph.op("mul_mat_id", view, graph.input(x), graph.input(ids)))
    assert_product(rows[0], x, data[40:], "Q4_K")
    assert_product(rows[1], x, data[10:20], "Q4_K")


def test_endless_views_go_to_the_host(graph, capfd):
    data, x = blocks("Q8_0"), normal(3, K)
    weights, values = graph.weights("Q8_0", (N, K), data), reference.dequantize(data, "Q8_0", K)
    ggml.log_set(None, None)
    for first in range(1, 9):
        view = graph.view("view_2d", weights, K, 40, data[0].nbytes, data[:first].nbytes)
        np.testing.assert_allclose(product(graph, view, x), x @ values[first:][:40].T, atol=1)
    assert capfd.readouterr().err.count("packing a view") == 3


@pytest.mark.parametrize("mapped", [False, True])
def test_the_host_runs_any_other_operation(graph, mapped, tmp_path, capfd):
    data, x = blocks("Q6_K"), normal(3, K)
    weights = graph.weights("Q6_K", (N, K), map_file(tmp_path, data) if mapped else data)
    early_view = graph.view("view_2d", weights, K, 10, data[0].nbytes, data[:5].nbytes)
    values = reference.dequantize(data, "Q6_K", K)
    ggml.log_set(None, None)
    np.testing.assert_array_equal(as_floats(graph, weights), values)
    np.testing.assert_array_equal(as_floats(graph, early_view), values[5:15])
    np.testing.assert_array_equal(graph.read(early_view), data[5:15].ravel())
    assert capfd.readouterr().err.count("CPY needs a second, unpacked copy") == (not mapped)
    assert_product(product(graph, weights, x), x, data, "Q6_K")


def test_a_row_that_does_not_exist_gives_nan_and_an_error(graph, capfd):
    weights = graph.weights("Q4_0", (N, K), blocks("Q4_0"))
    ggml.log_set(None, None)
    assert np.isnan(look_up(graph, weights, [-1, 3, N])).all(axis=1).tolist() == [True, False, True]
    assert f"has no row {N}" in capfd.readouterr().err


def test_copies_to_and_from_the_host(graph):
    data, x = blocks("Q5_K"), normal(3, K)
    plain = graph.place(graph.tensor("Q5_K", (N, K)), ggml.backend_cpu_buffer_type())
    other = graph.weights("Q5_K", (N, K))
    ggml.backend_tensor_copy(graph.weights("Q5_K", (N, K), data), plain)
    ggml.backend_tensor_copy(plain, other)
    np.testing.assert_array_equal(graph.read(plain), data.ravel())
    assert_product(product(graph, other, x), x, data, "Q5_K")


def test_a_packed_weight_can_be_changed_in_part_or_whole(graph):
    data, other = blocks("Q4_0", 2)
    weights = graph.weights("Q4_0", (N, K), data)
    row = data[0].nbytes

    data[3:9] = other[:6]
    ggml.backend_tensor_set(weights, other, 3 * row, 6 * row)
    assert_holds(graph, weights, data, "Q4_0")

    data[20:22] = other[:2]
    ggml.backend_tensor_set(graph.view("view_2d", weights, K, 2, row, 20 * row), other, 0, 2 * row)
    data[30] = 0
    ggml.backend_tensor_memset(weights, 0, 30 * row, row)
    assert_holds(graph, weights, data, "Q4_0")

    ggml.backend_tensor_set(weights, other, 0, other.nbytes)
    assert_holds(graph, weights, other, "Q4_0")

    ggml.backend_buffer_clear(graph.buffers[0], 0)
    assert not graph.read(weights).any()
    assert not product(graph, weights, normal(3, K)).any()
    ggml.backend_tensor_set(weights, data, 0, data.nbytes)
    assert_holds(graph, weights, data, "Q4_0")


def test_a_graph_can_write_a_weight_between_two_products(graph):
    assert_written_between_two_products(graph, ggml.backend_cpu_buffer_type())


@pytest.mark.parametrize(
    ("type_name", "name", "operation", "taken"),
    [
        ("Q4_0", b"other", "mul_mat", True),
        ("Q4_0", b"other", "get_rows", False),
        ("Q4_0", b"token_embd.weight", "get_rows", True),
        ("float16", b"token_embd.weight", "get_rows", False),
        ("Q8_K", b"other", "mul_mat", False),
        ("float16", b"other", "mul_mat", False),
        ("float32", b"other", "add", False),
    ],
)
def test_what_the_loader_may_give_us(graph, type_name, name, operation, taken):
    assert is_taken(graph, without_data(graph, type_name, name), operation) == taken


def test_a_model_that_is_only_measured_may_use_its_weights_in_any_way(graph):
    weights = without_data(graph, "Q4_0")
    ggml.backend_buffer_set_usage(graph.buffers[-1], 1)
    assert graph.supports(graph.op("cast", weights, 0))


@pytest.mark.parametrize("mapped", [False, True])
def test_an_embedding_that_is_only_looked_up_stays_as_it_is(graph, mapped, tmp_path):
    assert is_taken(graph, without_data(graph, "Q4_0", b"token_embd.weight"), "get_rows")
    data, other = blocks("Q4_0", 2)
    table = ggml.set_name(graph.tensor("Q4_0", (N, K)), b"token_embd.weight")
    graph.place(table, our_buffer_type(), map_file(tmp_path, data) if mapped else data)
    assert ctypes.string_at(ggml.get_data(table), data.nbytes) == data.tobytes()
    with open("/proc/self/maps") as maps:
        assert (str(tmp_path) in maps.read()) == mapped

    for _ in range(2):
        values = reference.dequantize(data, "Q4_0", K)
        np.testing.assert_array_equal(look_up(graph, table, range(N)), values)
        data[0] = other[0]
        ggml.backend_tensor_set(table, other, 0, data[0].nbytes)

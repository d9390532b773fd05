"""The ways in which a host uses a weight."""

import ctypes

import numpy as np
from graphs import ggml, our_buffer_type
from tensors import K, N, assert_product, blocks, normal

from kit.peers import ggml as reference


def product(graph, weights, x):
    return graph.compute(graph.op("mul_mat", weights, graph.input(x)))


def look_up(graph, weights, ids):
    return graph.compute(graph.op("get_rows", weights, graph.input(np.array(ids, np.int32))), 3)


def as_floats(graph, weights):
    """By an operation that only the host has."""
    return graph.compute(graph.op("cast", weights, 0))


def assert_holds(graph, weights, data, type_name):
    x, values = normal(3, K), reference.dequantize(data, type_name, K)
    np.testing.assert_array_equal(look_up(graph, weights, range(N)), values)
    assert_product(product(graph, weights, x), x, data, type_name)
    np.testing.assert_array_equal(graph.read(weights), data.ravel())
    np.testing.assert_array_equal(as_floats(graph, weights), values)


def assert_written_between_two_products(graph, results_buffer_type):
    data, x = blocks("Q8_0"), normal(3, K)
    weights, new = graph.weights("Q8_0", (N, K), data), normal(N, K)[::-1].copy()
    before, after = (graph.op("mul_mat", weights, graph.input(x)) for _ in range(2))
    for node in (before, after):
        graph.place(node, results_buffer_type)
    graph.run(before, graph.view("cpy", graph.input(new), weights), after)
    values = reference.dequantize(data, "Q8_0", K)
    for node, matrix in (before, values), (after, values[::-1]):
        rows, exact = graph.read(node).view(np.float32).reshape(3, N), x @ matrix.T
        assert np.linalg.norm(rows - exact) <= 0.012 * np.linalg.norm(exact)


def without_data(graph, type_name, name=b"other"):
    """As llama.cpp's loader asks: `buffer`, a tensor's second word, is set and `data` is not."""
    weights = ggml.set_name(graph.tensor(type_name, (N, K)), name)
    graph.buffers.append(ggml.backend_buft_alloc_buffer(our_buffer_type(), 0))
    ctypes.c_void_p.from_address(weights + 8).value = graph.buffers[-1]
    return weights


def is_taken(graph, weights, operation):
    other = graph.tensor(*(("int32", (3,)) if operation == "get_rows" else ("float32", (N, K))))
    return graph.supports(graph.op(operation, weights, other))

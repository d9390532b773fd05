"""Products by float matrices, and the nodes around them in encoders."""

import ml_dtypes
import numpy as np
import pytest
from graphs import ggml, plans_in
from tensors import normal

import lowgemm

pytestmark = pytest.mark.sanitized

TYPES = [np.float32, np.float16, ml_dtypes.bfloat16]
AT_F32 = 10


def assert_float_product(rows, x, w, compute=None):
    x = x.astype(np.float32)
    np.testing.assert_array_equal(rows.reshape(-1), lowgemm.matmul(x, w, compute=compute).ravel())
    exact = x.astype(np.float64) @ w.astype(np.float64).swapaxes(-1, -2)
    bound = 4e-3 if w.dtype == ml_dtypes.bfloat16 and not compute else 1e-6
    assert np.linalg.norm(rows.ravel() - exact.ravel()) <= bound * np.linalg.norm(exact)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("m", "n", "k"), [(1, 3, 5), (1, 700, 300), (8, 70, 300), (40, 70, 300)])
def test_a_strided_matrix(graph, m, n, k, dtype):
    w, x = normal(n, k + 3, dtype=dtype)[:, 1 : k + 1], normal(m, k)
    rows = graph.compute(graph.op("mul_mat", graph.input(w), graph.input(x)), threads=3)
    assert_float_product(rows, x, w)


@pytest.mark.parametrize("x_type", TYPES[:2])
@pytest.mark.parametrize("tokens", [1, 30])
@pytest.mark.parametrize("batch", [(1, 1), (1, 3), (2, 1), (4, 6)])
def test_heads_that_share_a_cache(graph, batch, tokens, x_type):
    w = normal(batch[0], 50, batch[1], 40, dtype=np.float16).transpose(0, 2, 1, 3)
    x = normal(4, tokens, 6, 40, dtype=x_type).transpose(0, 2, 1, 3)
    rows = graph.compute(graph.op("mul_mat", graph.input(w), graph.input(x)), threads=3)
    assert_float_product(rows, x, w.repeat(4 // batch[0], 0).repeat(6 // batch[1], 1))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("tokens", [1, 40])
def test_experts(graph, tokens, dtype):
    w, x = normal(4, 37, 100, dtype=dtype), normal(tokens, 1, 100)
    ids = np.random.default_rng(0).integers(4, size=(tokens, 2), dtype=np.int32)
    rows = graph.compute(graph.op("mul_mat_id", *map(graph.input, (w, x, ids))))
    assert_float_product(rows, x[:, None], w[ids])


def test_bf16_weights_get_fp32_activations_on_demand(graph):
    w, x = normal(20, 64, dtype=ml_dtypes.bfloat16), normal(3, 64)
    node = graph.op("mul_mat", graph.input(w), graph.input(x))
    ggml.prec_set_src(node, AT_F32, 1)
    assert_float_product(graph.compute(node), x, w, "fp32")


def test_rows_that_overlap_stay_with_the_host(graph):
    signal, x = normal(300), normal(20, 64)
    windows = np.lib.stride_tricks.sliding_window_view(signal, 64)
    whole = graph.input(signal)
    node = graph.op("mul_mat", graph.view("view_2d", whole, 64, 4, 4, 0), graph.input(x))
    np.testing.assert_allclose(graph.compute(node), x @ windows[:4].T, atol=1e-4)


def test_narrowing_rounds_as_numpy_does(graph, monkeypatch, capfd):
    monkeypatch.setenv("LOWGEMM_LOG", "3")
    x = (normal(2, 300, 5, 33) ** 11).transpose(0, 2, 1, 3)
    node = graph.place(graph.op("cast", graph.input(x), 1), graph.plain_type())
    graph.run(node, threads=3)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(graph.read(node).view("e"), x.astype("e").ravel())
    assert plans_in(capfd.readouterr().err) == [[("narrowing", ["CPY"])]]

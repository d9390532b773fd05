"""FLASH_ATTN_EXT with the plug-in loaded, beside float64 and the host's own node."""

import ctypes

import ml_dtypes
import numpy as np
import pytest
from graphs import ggml, our_buffer_type
from tensors import normal

import lowgemm
from kit.measures.exact_attention import exact_attention
from kit.peers import ggml as reference

pytestmark = pytest.mark.sanitized

FLOATS = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
FLOATS["f8_e4m3"] = ml_dtypes.float8_e4m3fn
HEADS, KV_HEADS, KEYS, D, DV = 6, 2, 768, 96, 64
LAST_PARAMETER = 84 + 60  # its offset in a ggml_tensor


class Node:
    """Tensors laid out as llama.cpp has them: a row's heads lie side by side."""

    def __init__(self, graph, cache="float16", queries=5, batches=1, cache_batches=None):
        our_buffer_type()
        self.graph, self.stored = graph, []
        self.q = normal(batches, queries, HEADS, D).swapaxes(1, 2)
        self.k, k = self.cache(cache, cache_batches or batches, D)
        self.v, v = self.cache(cache, cache_batches or batches, DV)
        self.tensors = [graph.input(self.q), k, v]

    def cache(self, name, batches, size):
        values = normal(batches, KEYS, KV_HEADS, size)
        if name in FLOATS:
            data = values = values.astype(FLOATS[name])
        else:
            data = reference.quantize(values.reshape(-1, size), name)
            values = reference.dequantize(data, name, size).reshape(values.shape)
        self.stored.append(data.reshape(*values.shape[:-1], -1).swapaxes(1, 2))
        tensor = self.graph.tensor(name, values.shape)
        self.graph.place(tensor, ggml.backend_cpu_buffer_type(), data)
        return values.swapaxes(1, 2), self.graph.view("permute", tensor, 0, 2, 1, 3)

    def build(self, mask=None, cells=None, sinks=None, scale=0.1, max_bias=0, softcap=0):
        graph = self.graph
        factors = map(ctypes.c_float, (scale, max_bias, softcap))
        sources = [*self.tensors, None if mask is None else graph.input(mask)]
        if cells is None:
            node = graph.op("flash_attn_ext", *sources, *factors)
        else:
            node = graph.op("flash_attn_ext_rows", *sources, graph.input(cells), *factors)
        if sinks is not None:
            ggml.flash_attn_ext_add_sinks(node, graph.input(sinks))
        return node

    def compute(self, node, threads=2):
        return self.graph.compute(node, threads).reshape(len(self.q), -1, HEADS, DV).swapaxes(1, 2)

    def ours(self, threads=2, **options):
        return self.compute(self.build(**options), threads)

    def hosts(self, **options):
        """The host ignores a parameter that it does not know, and the plug-in declines it."""
        node = self.build(**options)
        ctypes.c_int32.from_address(node + LAST_PARAMETER).value = 1
        return self.compute(node)


def causal_mask(queries, batches=1):
    visible = np.tri(queries, KEYS, KEYS - 100 - queries, dtype=bool)
    return np.tile(np.where(visible, 0, -np.inf).astype(np.float16), (batches, 1, 1, 1)).copy()


def assert_agrees(node, exact, **options):
    """The host rounds the queries to the cache's type, so it is the less exact one."""
    ours, hosts = node.ours(**options), node.hosts(**options)
    assert np.abs(ours - exact).max() < 3e-4
    assert np.abs(ours - hosts).max() < 0.01
    assert not np.array_equal(ours, hosts)
    return ours


@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("cache", [*FLOATS, "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL"])
def test_every_cache(graph, cache, queries):
    node, mask = Node(graph, cache, queries, batches=2), causal_mask(queries, batches=2)
    ours = assert_agrees(node, exact_attention(node.q, node.k, node.v, mask, scale=0.1), mask=mask)
    types = {} if cache in FLOATS else {"k_type": cache, "v_type": cache}
    same = lowgemm.attention(node.q, *node.stored, mask, scale=0.1, compute="int16", **types)
    np.testing.assert_array_equal(ours, same)
    for threads in (1, 3, 9):
        np.testing.assert_array_equal(node.ours(threads, mask=mask), ours)


def test_no_mask(graph):
    node = Node(graph)
    assert_agrees(node, exact_attention(node.q, node.k, node.v, scale=0.1))


def test_a_padded_mask_soft_capping_and_sinks(graph):
    node, mask = Node(graph), causal_mask(64)
    options = {"sinks": 5 + normal(HEADS), "softcap": 2}
    exact = exact_attention(node.q, node.k, node.v, mask[:, :, :5], scale=0.1, **options)
    assert_agrees(node, exact, mask=mask, **options)


def test_alibi(graph):
    node, mask = Node(graph), causal_mask(5) + np.arange(-667, KEYS - 667, dtype=np.float16)
    slopes = 2.0 ** -np.array([2, 4, 6, 8, 1, 3])[:, None, None]  # the paper's, for six heads
    exact = exact_attention(node.q, node.k, node.v, slopes * mask, scale=0.1)
    assert_agrees(node, exact, mask=mask, max_bias=8)


def listed_cells():
    cells = np.random.default_rng(0).random((3, KEYS)).argsort()[:, :600].astype(np.int32)
    cells[1, 200:] = -1
    return cells, np.where(cells < 0, -np.inf, 0).astype(np.float16)[:, None, None].copy()


def test_sequences_that_list_their_cells_in_one_cache(graph):
    node, (cells, mask) = Node(graph, queries=1, batches=3, cache_batches=1), listed_cells()
    k, v = (cache[0][:, cells].swapaxes(0, 1) for cache in (node.k, node.v))
    ours = assert_agrees(
        node, exact_attention(node.q, k, v, mask, scale=0.1), mask=mask, cells=cells
    )
    np.testing.assert_array_equal(
        ours, lowgemm.attention(node.q, k, v, mask, scale=0.1, compute="int16")
    )


def test_a_cell_beyond_the_cache_gives_nan_and_a_message(graph, capfd):
    node, (cells, mask) = Node(graph, queries=1, batches=3, cache_batches=1), listed_cells()
    cells[2, 7] = KEYS
    ggml.log_set(None, None)
    assert np.isnan(node.ours(mask=mask, cells=cells)).all()
    assert "lowgemm: attention gives NaN: cells[1207]" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("cache", "options"),
    [("MXFP4", {}), ("float16", {"scale": 0}), ("float16", {"mask": np.zeros((2, 5, KEYS), "f2")})],
    ids=["another cache", "a scale of 0", "a mask that repeats over the heads"],
)
def test_what_we_lack_is_left_to_the_host(graph, cache, options):
    node = Node(graph, cache)
    np.testing.assert_array_equal(node.ours(**options), node.hosts(**options))

"""Workers with the plug-in, for a client without it."""

import ctypes
import re
import shutil
import subprocess
from dataclasses import replace

import gguf
import numpy as np
import pytest
from graphs import Graph, ggml
from models import evaluate, with_sanitizer
from tensors import K, N, assert_product, blocks, normal
from uses import as_floats, assert_holds, assert_written_between_two_products, look_up, product

from kit import ROOT
from kit.hosts import llama_programs, servers
from kit.models.llama_models import HOST, LLAMA_1B, PLUGIN, random_model
from kit.peers import ggml as reference


def start_worker(folder, program=HOST / "ggml-rpc-server", **variables):
    variables = with_sanitizer(
        variables | {"OMP_WAIT_POLICY": "passive", "LD_PRELOAD": str(PLUGIN)}
    )
    return servers.rpc_worker([program, "--threads", "2"], folder, **variables)


def lines(worker):
    return re.findall(r"lowgemm: (\w+ kernels took .*)", worker.log())


def on_workers(model, *workers, **options):
    return evaluate(model, plugin=None, WORKERS=servers.addresses(workers), **options)


def test_each_model_that_two_workers_are_sent_has_the_bits_of_one_machine(make_model, tmp_path):
    q8_0 = {"CACHE": str(gguf.GGMLQuantizationType.Q8_0.value)}
    models = [
        (make_model("tied", "Q4_0"), {}),
        (make_model("tied", "IQ4_NL"), {}),  # as large, and so at the same addresses
        (make_model("experts"), {}),
        (make_model("untied", "Q8_0"), q8_0),
        (make_model("untied", "Q8_0"), q8_0 | {"PROMPT_TOKENS": "1"}),
    ]
    with start_worker(tmp_path) as first, start_worker(tmp_path) as second:
        for count, (model, options) in enumerate(models, 1):
            split, alone = on_workers(model, first, second, **options), evaluate(model, **options)
            np.testing.assert_array_equal(split.logits, alone.logits)
            assert len(lines(first)) == len(lines(second)) == count
            taken = (re.search(r"took (\d+) tensors", lines(w)[-1])[1] for w in (first, second))
            assert f"took {sum(map(int, taken))} tensors" in alone.lines()[0]
        assert "unpacked copy" not in first.log() + second.log()


def test_a_worker_says_what_it_leaves(make_model, tmp_path):
    """Under another name, which it is not known by."""
    program = shutil.copy(HOST / "ggml-rpc-server", tmp_path / "worker")
    with start_worker(tmp_path, program, LOWGEMM_CACHE=str(tmp_path / "cache")) as worker:
        on_workers(make_model("tied", "F16"), worker)
        on_workers(make_model("tied"), worker, FLASH="0")
        floats, unfused = lines(worker)
    assert "(100% of the weights) and 100% of attention; these are floats" in floats
    assert "(100% of the weights) and attention's products; LOWGEMM_CACHE has no effect" in unfused


def test_a_workers_memory_stays_near_its_share(tmp_path):
    """The head is over a third of it, and is never held in both forms."""
    model = tmp_path / "model.gguf"
    random_model(model, replace(LLAMA_1B, layers=5, vocabulary=64000), "Q4_0")
    with start_worker(tmp_path) as worker:
        options = f"-p 1 -n 2 -r 1 -rpc {servers.addresses([worker])}"
        for _ in range(2):
            llama_programs.run("llama-bench", model, options, plugin=False)
        assert ["(100% of the weights)" in line for line in lines(worker)] == [True, True]
        assert 1 < worker.peak_memory() / model.stat().st_size < 1.2
    model.unlink()


@pytest.mark.sanitized
def test_of_several_first_products_at_once_one_packs(tmp_path):
    (program := tmp_path / "rpc-server").symlink_to(ROOT / "build/llama/first_products")
    variables = with_sanitizer({"LD_PRELOAD": str(PLUGIN)})
    process = subprocess.run([program], env=variables, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3000:]
    assert "kernels took 1 tensors" in process.stderr


# ---- A client may do anything with a buffer ----


class RemoteGraph(Graph):
    def __init__(self, worker):
        super().__init__()
        self.address = servers.addresses([worker]).encode()

    def plain_type(self):
        return ggml.backend_rpc_buffer_type(self.address, 0)

    def start_backend(self, threads):
        return ggml.backend_rpc_init(self.address, 0)

    def supports(self, node):
        return True

    def weights(self, type_name, shape, data=None):
        return self.place(self.tensor(type_name, shape), self.plain_type(), data)

    def alias(self, type_name, shape, of, offset=0):
        """Another tensor in the same bytes. A tensor's second word is its buffer."""
        tensor, buffer = self.tensor(type_name, shape), ctypes.c_void_p.from_address(of + 8).value
        ggml.backend_tensor_alloc(buffer, tensor, ggml.get_data(of) + offset)
        return tensor


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with start_worker(tmp_path_factory.mktemp("worker")) as worker:
        yield worker


@pytest.fixture
def graph(worker):
    graph = RemoteGraph(worker)
    yield graph
    graph.close()


def packed(graph, type_name, data):
    weights, x = graph.weights(type_name, (N, K), data), normal(3, K)
    assert_product(product(graph, weights, x), x, data, type_name)
    return weights


@pytest.mark.parametrize("type_name", ["Q4_0", "Q6_K", "IQ2_S"])
def test_a_packed_weight_serves_every_other_use(graph, type_name):
    data = blocks(type_name)
    weights = packed(graph, type_name, data)
    np.testing.assert_array_equal(graph.read(weights, 301, 5000), data.ravel()[301:5301])
    assert_holds(graph, weights, data, type_name)


@pytest.mark.sanitized
def test_no_write_leaves_a_stale_copy(graph):
    data, other = blocks("Q8_0", 2)
    weights, row, x = packed(graph, "Q8_0", data), data[0].nbytes, normal(3, K)

    data[3:9] = other[:6]
    ggml.backend_tensor_set(weights, other, 3 * row, 6 * row)
    assert_product(product(graph, weights, x), x, data, "Q8_0")
    data[30] = 0
    ggml.backend_tensor_memset(weights, 0, 30 * row, row)
    assert_product(product(graph, weights, x), x, data, "Q8_0")
    ggml.backend_tensor_set(weights, other, 0, other.nbytes)
    assert_product(product(graph, weights, x), x, other, "Q8_0")
    ggml.backend_buffer_clear(graph.buffers[0], 0)
    assert not product(graph, weights, x).any()


@pytest.mark.sanitized
def test_copies_among_packed_and_plain_tensors(graph):
    data, other = blocks("Q8_0", 2)
    source, target = packed(graph, "Q8_0", data), packed(graph, "Q8_0", other)
    plain = graph.weights("Q8_0", (N, K))
    for start, end in (source, plain), (plain, target):
        ggml.backend_tensor_copy(start, end)
        np.testing.assert_array_equal(graph.read(end), data.ravel())
    assert_holds(graph, target, data, "Q8_0")


@pytest.mark.sanitized
def test_another_tensor_in_the_same_bytes(graph):
    data, x = blocks("Q8_0"), normal(3, K)
    weights, row = packed(graph, "Q8_0", data), data[0].nbytes
    part = graph.alias("Q8_0", (20, K), weights, 16 * row)
    values = reference.dequantize(data, "Q8_0", K)
    np.testing.assert_allclose(product(graph, part, x), x @ values[16:36].T, atol=1)

    graph.run(graph.view("cpy", graph.input(np.zeros((20, K), np.float32)), part))
    data[16:36], values[16:36] = 0, 0
    np.testing.assert_array_equal(graph.read(weights), data.ravel())
    np.testing.assert_array_equal(look_up(graph, weights, range(N)), values)
    np.testing.assert_allclose(product(graph, weights, x), x @ values.T, atol=1)


@pytest.mark.parametrize("first", ["get_rows", "cast"])
def test_a_use_that_comes_before_the_first_product_in_its_graph(graph, first):
    data, x = blocks("Q8_0"), normal(3, K)
    weights, values = graph.weights("Q8_0", (N, K), data), reference.dequantize(data, "Q8_0", K)
    other = graph.input(np.arange(N, dtype=np.int32)) if first == "get_rows" else 0
    nodes = graph.op(first, weights, other), graph.op("mul_mat", weights, graph.input(x))
    for node in nodes:
        graph.place(node, graph.plain_type())
    graph.run(*nodes)
    floats, rows = (graph.read(node).view(np.float32) for node in nodes)
    np.testing.assert_array_equal(floats, values.ravel())
    np.testing.assert_allclose(rows, (x @ values.T).ravel(), atol=1)
    if first == "get_rows":
        assert_product(rows, x, data, "Q8_0")
    np.testing.assert_array_equal(look_up(graph, weights, range(N)), as_floats(graph, weights))


@pytest.mark.sanitized
def test_a_graph_writes_a_weight_between_two_products(graph):
    assert_written_between_two_products(graph, graph.plain_type())


def test_weights_and_activations_in_one_buffer(graph):
    data, values = blocks("Q4_K"), normal(3, K)
    weights, x = graph.tensor("Q4_K", (N, K)), graph.tensor("float32", (3, K))
    node = graph.op("mul_mat", weights, x)
    graph.buffers.append(
        ggml.backend_alloc_ctx_tensors_from_buft(graph.context, graph.plain_type())
    )
    ggml.backend_tensor_set(weights, data, 0, data.nbytes)
    for rows in values, -values:
        ggml.backend_tensor_set(x, rows, 0, rows.nbytes)
        graph.run(node)
        assert_product(graph.read(node).view(np.float32), rows, data, "Q4_K")

"""Real weights, quantized by the hosts' own tools. `make test-python` makes them."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kit.peers import ggml, ort
from lowgemm._readers.gguf.layer import GgufLayer
from lowgemm._readers.load import read_contents
from lowgemm._verify import check_layers, gaussian_input
from references import relative_error

MODELS = Path(os.environ.get("LOWGEMM_MODELS", Path.home() / ".cache/lowgemm/models"))


def host_error(layer):
    source, values = layer.source(), layer.pack().dequantize()
    x = gaussian_input(source.k)
    if isinstance(source, GgufLayer):
        y = ggml.matmul(x, source.data, source.type)
    else:
        tensors = source.b, source.scales, source.zero_points
        y = ort.matmul(x, ort.NBits(*tensors, source.k, source.bits, source.block_size), level=4)
    return relative_error(y, x.astype(np.float64) @ values.T)


@pytest.mark.parametrize(
    ("name", "layers", "formats"),
    [
        ("minilm-2bit.onnx", 36, {"2b/32"}),
        ("minilm-4bit.onnx", 36, {"4b/32"}),
        ("minilm-8bit.onnx", 36, {"8b/32"}),
        ("smollm2-Q4_0.gguf", 211, {"Q4_0"}),
        ("smollm2-Q8_0.gguf", 211, {"Q8_0"}),
        ("gpt2-Q4_K_M.gguf", 49, {"Q4_K", "Q6_K"}),
        ("gpt2-Q5_K_M.gguf", 49, {"Q5_K", "Q6_K"}),
        ("gpt2-Q3_K_M.gguf", 49, {"Q3_K", "Q4_K"}),
        ("gpt2-Q2_K.gguf", 49, {"Q2_K", "Q3_K"}),
        ("gpt2-IQ4_XS.gguf", 49, {"IQ4_XS"}),
        ("gpt2-IQ3_XXS.gguf", 49, {"IQ3_XXS"}),
        ("gpt2-IQ2_M.gguf", 49, {"IQ2_S", "IQ3_S"}),
    ],
)
def test_every_kind_of_layer_is_lossless_and_as_accurate_as_its_host(name, layers, formats):
    contents = read_contents(MODELS / name)
    assert len(contents.layers) == layers
    if name.endswith(".gguf"):  # a layer is like any other of its type and shape
        kinds = {
            (s.type, s.data.shape): key
            for key, each in contents.layers.items()
            if (s := each.source())
        }
        contents = replace(contents, layers={key: contents.layers[key] for key in kinds.values()})
    results = dict(check_layers(contents))
    assert {key: r for key, r in results.items() if isinstance(r, str) or not r.passed} == {}
    assert all(result.equal for result in results.values())
    assert formats <= {result.format for result in results.values()}

    one_of_each = {result.format: key for key, result in results.items()}
    for key in one_of_each.values():
        theirs = host_error(contents.layers[key])
        if theirs > 1e-4:  # or the host has no int8 path for it on this CPU
            assert max(results[key].error, results[key].expected_error) < 1.1 * theirs, key

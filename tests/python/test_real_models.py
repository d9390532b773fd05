"""Real weights, quantized by the hosts' own tools. `make test-python` makes them."""

import os
from pathlib import Path

import pytest

from lowgemm._load import read_contents
from verify import check_layers

MODELS = Path(os.environ.get("LOWGEMM_MODELS", Path.home() / ".cache/lowgemm/models"))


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
def test_every_layer_is_lossless_and_as_accurate_as_its_host(name, layers, formats):
    results = dict(check_layers(read_contents(MODELS / name)))
    assert {key: r for key, r in results.items() if isinstance(r, str) or not r.passed} == {}
    assert len(results) == layers
    assert formats <= {result.format for result in results.values()}

"""Accuracy and memory on whole models, by the code that `make bench` reports them with."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime_genai as genai
import pytest
from nbits_graphs import Layer, built_in, error, profiled
from numpy.testing import assert_array_equal

from kit.measures import torch_accuracy, torch_memory
from kit.models import onnx_models
from lowgemm.onnxruntime import PROVIDER, genai_model, library_path


def made_model(name: str) -> str:
    """What `make onnx-host-models` has written."""
    return str(Path(os.environ["LOWGEMM_MODELS"], name))


@pytest.mark.parametrize("bits", [4, 8])
def test_minilm_is_as_close_to_float_as_on_the_built_in_kernel(bits):
    theirs, ours = onnx_models.embedding_errors(bits, onnx_models.passages(16, 48))
    assert ours < 1.05 * theirs


def test_all_of_minilms_products_and_biases_run_on_lowgemm(capfd):
    _, steps = profiled(onnx_models.minilm(4), onnx_models.passages(1, 16), log_severity_level=1)
    assert steps.count("lowgemm") == 2 * 36
    assert "took 36 of 36 MatMulNBits nodes and 36 Add nodes" in capfd.readouterr().err


def test_a_qdq_minilm_runs_on_lowgemm_from_its_own_file(capfd):
    path, feed = made_model("minilm-qdq.onnx"), onnx_models.passages(4, 32)
    [ours], steps = profiled(path, feed, log_severity_level=1)
    assert steps.count("lowgemm") == 3 * 36
    assert "took 36 of 36 QDQ products and 36 Add nodes" in capfd.readouterr().err

    in_floats = {"session.disable_quant_qdq": "1"}
    [exact], steps = profiled(path, feed, entries=in_floats)
    assert "lowgemm" not in steps
    assert 0 < error(ours, exact) < 1.1 * error(built_in(path, **feed)[0], exact)


def answer(model: genai.Model) -> tuple[str, np.ndarray]:
    """The greedy answer to a question, and the logits of its first token."""
    tokenizer, parameters = genai.Tokenizer(model), genai.GeneratorParams(model)
    question = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
    prompt = tokenizer.encode(question)
    parameters.set_search_options(do_sample=False, max_length=len(prompt) + 8)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(prompt)
    logits = np.array(generator.get_logits())
    while not generator.is_done():
        generator.generate_next_token()
    return tokenizer.decode(generator.get_sequence(0)[len(prompt) :]), logits


def test_a_genai_model_runs_on_lowgemm_beside_an_ordinary_session():
    layer, folder = Layer(), made_model("smollm2-genai")
    profiled(layer.model(), {"x": layer.input(3)})
    config = genai.Config(folder)
    config.overlay(
        json.dumps({"model": {"decoder": {"session_options": {"enable_profiling": "p"}}}})
    )
    text, ours = answer(genai_model(config))
    assert "Paris" in text

    [profile] = Path().glob("p_*.json")
    steps = [event.get("args", {}) for event in json.loads(profile.read_text())]
    runners = Counter(s["provider"] for s in steps if s.get("op_name") == "MatMulNBits")
    assert list(runners) == [PROVIDER]
    assert runners[PROVIDER] > 8 * 30 * 4

    _, theirs = answer(genai.Model(folder))
    _, exact = answer(genai_model(Path(folder), "fp32"))
    assert 0 < error(ours, exact) < 1.5 * error(theirs, exact) < 0.3

    [y], _ = profiled(layer.model(), {"x": layer.input(3)})
    assert_array_equal(y, layer.direct(layer.input(3)))
    assert len(loaded_plug_ins()) == 2, "each of the two runtimes needs its own"


def test_the_plug_ins_warnings_are_seen_under_genai(capfd):
    genai_model(made_model("smollm2-genai"), "lut")
    assert "keeps int8, not lut" in capfd.readouterr().err


def test_two_runtimes_on_one_loaded_plug_in_get_a_warning():
    code = f"""
import onnxruntime, onnxruntime_genai
for runtime in onnxruntime, onnxruntime_genai:
    runtime.register_execution_provider_library({PROVIDER!r}, {library_path()!r})
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert result.stderr.count("a second ONNX Runtime has loaded this library") == 1


def loaded_plug_ins() -> set[str]:
    mappings = Path("/proc/self/maps").read_text().splitlines()
    return {line.split()[4] for line in mappings if "lowgemm_onnxruntime" in line}


@pytest.mark.parametrize(("external", "qdq"), [(False, False), (True, False), (False, True)])
def test_peak_memory_is_no_higher_than_the_built_in_kernels(external, qdq, tmp_path):
    onnx.save(
        onnx_models.stack(3, qdq=qdq), tmp_path / "stack.onnx", save_as_external_data=external
    )
    theirs, ours = onnx_models.peak_memory(tmp_path / "stack.onnx", rows=1)
    assert ours <= theirs


@pytest.mark.parametrize("name", torch_accuracy.REAL_MODELS)
def test_predictions_are_kept_at_8_bits_and_closer_than_torchaos_at_4(name):
    """On so short a text, chance moves the perplexity of 4 bits by 1%, and not the divergence."""
    exact, eight, four, torchao = torch_accuracy.scores(name, windows=1)
    assert exact.perplexity < 100, "the model should understand the text"
    assert 0 < abs(eight.perplexity / exact.perplexity - 1) < 0.005
    assert 10 * eight.divergence < four.divergence < min(0.09, torchao.divergence)


def test_loading_needs_little_more_than_the_quantized_model(tmp_path):
    sizes = {
        "num_hidden_layers": 6,
        "hidden_size": 512,
        "intermediate_size": 1024,
        "vocab_size": 4096,
    }
    torch_memory.save_random("mixtral", tmp_path, **sizes)
    used = torch_memory.measure(tmp_path, "float32")
    assert used.quantized < used.peak < 1.2 * (used.quantized + used.largest_float)

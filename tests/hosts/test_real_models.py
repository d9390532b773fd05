"""Accuracy and memory on whole models, by the code that `make bench` reports them with."""

import onnx
import pytest
from nbits_graphs import profiled

from bench import onnx_models, torch_models


@pytest.mark.parametrize("bits", [4, 8])
def test_minilm_is_as_close_to_float_as_on_the_built_in_kernel(bits):
    theirs, ours = onnx_models.embedding_errors(bits, onnx_models.passages(16, 48))
    assert ours < 1.05 * theirs


def test_all_of_minilms_products_and_biases_run_on_lowgemm(capfd):
    _, steps = profiled(onnx_models.minilm(4), onnx_models.passages(1, 16), log_severity_level=1)
    assert steps.count("lowgemm") == 2 * 36
    assert "took 36 of 36 MatMulNBits nodes and 36 Add nodes" in capfd.readouterr().err


@pytest.mark.parametrize("external", [False, True])
def test_peak_memory_is_no_higher_than_the_built_in_kernels(external, tmp_path):
    onnx.save(onnx_models.stack(3), tmp_path / "stack.onnx", save_as_external_data=external)
    theirs, ours = onnx_models.peak_memory(tmp_path / "stack.onnx", rows=1)
    assert ours <= theirs


# GPT-2's head misses the bound in int8, for the outliers in its input: see docs/pytorch.md.
@pytest.mark.parametrize(
    ("name", "skip"), list(zip(torch_models.REAL_MODELS, ["", "lm_head"], strict=True))
)
def test_perplexity_at_8_bits_is_within_1_percent(name, skip):
    exact, swapped = torch_models.perplexities(name, [(8, skip)])
    assert exact < 100, "the model should understand the text"
    assert 0 < abs(swapped / exact - 1) < 0.01

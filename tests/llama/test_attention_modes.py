"""The plug-in's attention in int16 and in fp32, in whole models."""

from dataclasses import replace

import numpy as np
import pytest
from models import DENSE, environment, evaluate

REAL = {"smollm2": (49152, 576), "gpt2": (50257, 768)}


def divergence(truth, other):
    """The mean Kullback-Leibler divergence of the next token."""

    def logarithms(logits):
        shifted = logits - logits.max(1, keepdims=True).astype(np.float64)
        return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))

    p, q = logarithms(truth), logarithms(other)
    return (np.exp(p) * (p - q)).sum(1).mean()


@pytest.mark.parametrize("name", REAL)
def test_int16_strays_from_fp32_at_most_twice_as_far_as_the_hosts_attention(name, tmp_path):
    model = tmp_path / "model.gguf"
    model.symlink_to(environment("GGUF_MODELS") / f"{name}-F16.gguf")
    shape = replace(DENSE, vocabulary=REAL[name][0], width=REAL[name][1])
    text = (environment("LLAMA_SOURCE") / "docs/build.md").read_text()[:4000]

    def logits(**options):
        lengths = {"ALL_TOKENS": "160", "PROMPT_TOKENS": "160"}
        return evaluate(model, shape=shape, TEXT=text, **lengths, **options).logits

    truth = logits(LOWGEMM_ATTENTION="fp32")
    ours, hosts = logits(LOWGEMM_ATTENTION="int16"), logits(plugin=None)
    assert 0 < divergence(truth, ours) < 2 * divergence(truth, hosts)


def test_a_variable_chooses_the_mode(make_model):
    def run(value):
        return evaluate(make_model("tied"), LOWGEMM_ATTENTION=value)

    fp32, int16, usual, misspelled = map(run, ["FP32", "int16", "", "int8"])
    assert not np.array_equal(fp32.logits, int16.logits)
    assert any(np.array_equal(usual.logits, mode.logits) for mode in (fp32, int16))
    assert fp32.lines() == int16.lines() == usual.lines()
    np.testing.assert_array_equal(misspelled.logits, usual.logits)
    assert 'ignoring LOWGEMM_ATTENTION: expected int16 or fp32, got "int8"' in misspelled.lines()

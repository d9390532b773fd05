"""Small models of today's families in llama.cpp."""

import functools
import re
import shlex

import gguf
import numpy as np
import pytest
from graphs import plans_in
from models import environment, evaluate

from kit.hosts import llama_programs
from kit.models.families import FAMILIES, write_family


@pytest.fixture(scope="module")
def make_family(tmp_path_factory):
    @functools.cache
    def make(name, as_floats=False):
        path = tmp_path_factory.mktemp("families") / "model.gguf"
        return write_family(path, FAMILIES[name].small(), as_floats)

    return make


@pytest.mark.parametrize("name", FAMILIES)
def test_logits_are_as_near_the_truth_as_the_hosts(make_family, name):
    """The truth is the host's result for the same weights as floats."""
    truth = evaluate(make_family(name, True), plugin=None).logits
    ours, hosts = evaluate(make_family(name)), evaluate(make_family(name), plugin=None)
    our_error, hosts_error = (
        np.median(np.linalg.norm(side.logits - truth, axis=1) / np.linalg.norm(truth, axis=1))
        for side in (ours, hosts)
    )
    assert our_error < min(0.15, 1.15 * hosts_error)
    [line] = ours.lines()
    assert line.endswith("(100% of the weights) and 100% of attention")


@pytest.mark.parametrize("setting", ["CACHE=1", "CACHE=8", "FLASH=0", "floats"])
@pytest.mark.parametrize("name", FAMILIES)
def test_neither_the_batch_nor_the_threads_change_a_bit(make_family, name, setting):
    """The caches are f16 and Q8_0."""
    model = make_family(name, True) if setting == "floats" else make_family(name)
    options = {"ALL_TOKENS": "20"} | dict([setting.split("=")] if "=" in setting else [])
    alone = evaluate(model, threads=1, PROMPT_TOKENS="1", **options)
    together = evaluate(model, threads=3, PROMPT_TOKENS="20", **options)
    np.testing.assert_array_equal(alone.logits, together.logits)


@pytest.mark.parametrize(
    ("name", "gated", "barriers_a_layer"),
    [
        ("gemma4", ["MUL_MAT", "MUL_MAT", "GEGLU"], 8),
        ("qwen35-experts", ["MUL_MAT_ID", "MUL_MAT_ID", "SWIGLU"], 12),
        ("gpt-oss", ["MUL_MAT_ID", "ADD_ID", "MUL_MAT_ID", "ADD_ID", "SWIGLU_OAI"], 7),
    ],
)
def test_a_tokens_plan_is_joined_and_kept(make_family, name, gated, barriers_a_layer):
    log, layers = evaluate(make_family(name), LOWGEMM_LOG="3").log, FAMILIES[name].shape.layers
    prompt, token = plans_in(log)
    assert prompt.count(("gated products", gated)) == layers
    assert token.count(("gated products", gated)) == layers
    assert ("products", 3 * ["MUL_MAT", "ADD"][: 1 + (name == "gpt-oss")]) in token
    assert int(re.findall(r"(\d+) barriers", log)[-1]) <= barriers_a_layer * layers


def importances(model, text, plugin):
    output = text.with_name(f"{plugin}.gguf")
    files = shlex.join(["-f", str(text), "-o", str(output)])
    llama_programs.run("llama-imatrix", model, f"{files} -c 128 -b 128 --chunks 2", plugin)
    return {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(output).tensors}


@pytest.mark.parametrize("name", ["smollm2", "gpt-oss"])
def test_llama_imatrix_writes_the_same_statistics(make_family, name, tmp_path):
    real = environment("GGUF_MODELS") / "smollm2-Q8_0.gguf"
    model, text = real if name == "smollm2" else make_family(name), tmp_path / "text"
    text.write_text((environment("LLAMA_SOURCE") / "docs/build.md").read_text()[:4000])
    ours, hosts = importances(model, text, True), importances(model, text, False)
    assert ours.keys() == hosts.keys() and any("ffn_down" in key for key in ours)
    squares = [key for key in hosts if key.endswith(".in_sum2")]
    errors = [np.linalg.norm(ours[k] - hosts[k]) / np.linalg.norm(hosts[k]) for k in squares]
    assert np.median(errors) < 0.01 and max(errors) < 0.1
    assert all(ours[k].sum() == hosts[k].sum() for k in hosts if k.endswith(".counts"))

"""A model on lowgemm runs its recurrent layers there too, beside the same model on PyTorch's."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from tiny_models import (
    IDS,
    LEFT_PADDED,
    error,
    generated_logits,
    input_gradient,
    logits,
    tiny_model,
)
from tiny_models import load_nearly_exact as load

import lowgemm.torch
from lowgemm import _core
from lowgemm.transformers._recurrent import unmark_recurrent_layers

BOTH = ["convolve", "recur"]
CALLS = dict.fromkeys(["qwen3_5_text", "olmo_hybrid", "kimi_linear", "nemotron_h"], BOTH)
CALLS |= {"lfm2": ["convolve"]}


@pytest.fixture
def calls(monkeypatch):
    made = []
    for name in BOTH:
        run = getattr(_core, name)
        monkeypatch.setattr(_core, name, lambda *a, n=name, run=run: made.append(run(*a) or n))
    return made


def on_pytorch(folder):
    unmark_recurrent_layers(model := load(folder))
    return model


@pytest.mark.parametrize("family", CALLS)
@pytest.mark.parametrize(
    "options",
    [{}, {"attention_mask": LEFT_PADDED}, {"num_beams": 3}, {"cache_implementation": "static"}],
    ids=lambda options: "-".join(options),
)
def test_generates_the_same(family, options, saved, calls):
    ours, theirs = load(saved(family)), on_pytorch(saved(family))
    calls.clear()
    expected = generated_logits(theirs, **options)
    assert not calls
    assert error(generated_logits(ours, **options), expected) < 1e-5
    assert calls == 6 * CALLS[family]


@pytest.mark.parametrize("family", CALLS)
@torch.no_grad()
def test_a_prompt_in_pieces(family, saved):
    """The first is shorter than the convolution."""
    model, cache, pieces = load(saved(family)), None, []
    for piece in IDS.split([2, 1, 6, 3], dim=1):
        result = model(piece, cache=cache, use_cache=True)
        cache = result.cache
        pieces.append(result.logits)
    assert error(torch.cat(pieces, 1), logits(on_pytorch(saved(family)))) < 1e-5


@pytest.mark.parametrize("family", ["qwen3_5_text", "nemotron_h"])
def test_a_rejected_draft_is_rolled_back(family, saved):
    model, prompt = load(saved(family)), IDS[:1].repeat(1, 2)
    steps = {"max_new_tokens": 40, "pad_token_id": 0}
    expected = on_pytorch(saved(family)).generate(prompt, **steps)
    assert torch.equal(model.generate(prompt, prompt_lookup_num_tokens=3, **steps), expected)


@pytest.mark.parametrize(
    ("family", "dtype"), [("qwen3_5_text", torch.bfloat16), ("nemotron_h", torch.float32)]
)
def test_compiled_copied_and_pickled(family, dtype, saved, calls):
    model = load(saved(family), dtype=dtype)
    expected = logits(model)
    assert error(expected, logits(on_pytorch(saved(family)))) < 0.1
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for twin in compiled, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        calls.clear()
        assert error(logits(twin), expected) < 1e-6 and calls == BOTH


@pytest.mark.parametrize(
    "start",
    [
        "model = torch.load('model.pt', weights_only=False)",
        # Then the functions that we wrap are plain ones.
        "os.environ['USE_HUB_KERNELS'] = '0'; import lowgemm.transformers as t, pickle; "
        "model = pickle.loads(pickle.dumps(t.from_pretrained('saved')))",
    ],
    ids=["unpickled", "without-kernels"],
)
def test_runs_there_in_a_new_process(start, saved, tmp_path):
    torch.save(model := load(saved("qwen3_5_text")), tmp_path / "model.pt")
    model.save_pretrained(tmp_path / "saved")
    program = f"""
import os, torch
{start}
with torch.no_grad(), torch.profiler.profile() as profile:
    model(torch.tensor([[3, 4]]))
names = [event.name for event in profile.events()]
assert "lowgemm::recur" in names and "lowgemm::convolve" in names
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize("family", ["qwen3_5_text", "nemotron_h"])
def test_gradients_and_float_models_are_pytorchs(family, saved, calls):
    ours, theirs = load(saved(family)), on_pytorch(saved(family))
    plain = [pickle.loads(pickle.dumps(tiny_model(family))), load(saved(family)).dequantize()]
    calls.clear()
    assert torch.equal(input_gradient(ours), input_gradient(theirs))
    for model in plain:
        logits(model)
    assert not calls
    logits(lowgemm.torch.quantize_(plain[0], bits=8))
    assert calls == BOTH

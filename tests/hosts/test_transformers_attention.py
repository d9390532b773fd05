"""A model on lowgemm runs its attention there too, beside the same model on PyTorch's."""

import copy
import pickle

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
from transformers import AutoModel, AutoTokenizer

import lowgemm.torch
from lowgemm import _core
from lowgemm.transformers import LowgemmConfig

FAMILIES = ["llama", "gpt2", "gemma3_text", "gemma2", "gpt_oss"]


@pytest.fixture
def calls(monkeypatch):
    made, attention = [], _core.attention
    monkeypatch.setattr(_core, "attention", lambda *given: made.append(attention(*given)))
    return made


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_is_the_models_own_attention(family, saved, calls):
    ours, theirs = load(saved(family)), load(saved(family), attn_implementation="eager")
    calls.clear()
    expected = [theirs(IDS).logits, theirs(IDS, attention_mask=LEFT_PADDED).logits]
    assert not calls
    assert error(ours(IDS).logits, expected[0]) < 1e-5
    assert len(calls) == ours.config.num_hidden_layers
    real = LEFT_PADDED.bool()
    assert error(ours(IDS, attention_mask=LEFT_PADDED).logits[real], expected[1][real]) < 1e-5


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"attention_mask": LEFT_PADDED},
        {"num_beams": 3},
        {"cache_implementation": "static"},
        {"cache_implementation": "static", "attention_mask": LEFT_PADDED},
    ],
    ids=lambda options: "-".join(options),
)
def test_generates_the_same(family, options, saved, calls):
    ours, theirs = load(saved(family)), load(saved(family), attn_implementation="eager")
    expected = generated_logits(theirs, **options)
    calls.clear()
    assert error(generated_logits(ours, **options), expected) < 1e-5
    assert len(calls) == 6 * ours.config.num_hidden_layers


@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
def test_gradients_and_attention_weights_are_pytorchs(family, saved, calls):
    ours, theirs = load(saved(family)), load(saved(family), attn_implementation="eager")
    calls.clear()
    assert error(input_gradient(ours), input_gradient(theirs)) < 1e-5
    if family == "gpt_oss":
        with torch.no_grad():
            weights = [model(IDS, output_attentions=True).attentions for model in (ours, theirs)]
        assert all(map(torch.equal, *weights)) and len(weights[0]) == 2
    assert not calls


@pytest.mark.parametrize(
    ("family", "dtype"),
    [("llama", torch.bfloat16), ("gemma2", torch.float32), ("gemma2", torch.float16)],
)
def test_compiled_copied_and_pickled(family, dtype, saved, calls):
    model = load(saved(family), dtype=dtype)
    expected = logits(model)
    assert error(expected, logits(load(saved(family), attn_implementation="eager"))) < 0.1
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for twin in compiled, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        calls.clear()
        assert torch.equal(logits(twin), expected) and len(calls) == 2


def test_only_models_on_lowgemm_that_name_no_other(saved, calls):
    plain, named, ours = (
        tiny_model("llama"),
        load(saved("llama"), attn_implementation="sdpa"),
        tiny_model("llama"),
    )
    unpacked = [load(saved(family)).dequantize() for family in ("llama", "gpt_oss")]
    lowgemm.torch.quantize_(ours)
    calls.clear()
    for model in plain, named, *unpacked:
        logits(model)
    assert not calls
    logits(ours)
    assert len(calls) == 2


@torch.no_grad()
def test_an_embedding_has_the_same_bits_in_a_padded_batch():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = AutoModel.from_pretrained(name, quantization_config=LowgemmConfig())
    tokenizer = AutoTokenizer.from_pretrained(name)
    texts = ["A short text, and then some more of it. " * count for count in (1, 2, 5, 9)]
    together = model(**tokenizer(texts, padding=True, return_tensors="pt")).last_hidden_state
    for text, padded in zip(texts, together, strict=True):
        [alone] = model(**tokenizer(text, return_tensors="pt")).last_hidden_state
        assert torch.equal(alone, padded[: len(alone)])

"""What people do to a loaded model: tying, training, resizing, compiling and unpacking."""

import copy
import pickle
import warnings

import pytest
import torch
from tiny_models import (
    FAMILIES,
    IDS,
    VOCABULARY,
    each_family,
    error,
    load,
    logits,
    reload,
    rounded_in_float,
    tiny_model,
)

from lowgemm.torch import Linear, quantize_

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@each_family
def test_tying_changes_nothing_until_the_embedding_does(family, saved):
    model = load(saved(family))
    before = logits(model)
    model.tie_weights()
    assert torch.equal(logits(model), before)
    if model.config.tie_word_embeddings:
        model.get_input_embeddings().weight.data[VOCABULARY - 1] = 0
        model.tie_weights()
        assert type(model.lm_head) is Linear
        assert not logits(model)[..., -1].any()


def zero_the_last_row(weight):
    weight.data = torch.cat([weight.data[:-1], 0 * weight.data[-1:]])


EDITS = {
    "in place": lambda weight: weight[-1].zero_(),
    "through data": lambda weight: weight.data[-1].zero_(),
    "new data": zero_the_last_row,
}
TIED = {
    "loaded": lambda folder, _: load(folder),
    "for inference": lambda folder, _: torch.inference_mode()(load)(folder),
    "swapped": lambda *_: quantize_(tiny_model("llama"), bits=8),
    "saved": lambda folder, other: reload(load(folder), other),
    "copied": lambda folder, _: copy.deepcopy(load(folder)),
    "pickled": lambda folder, _: pickle.loads(pickle.dumps(load(folder))),
}


@torch.no_grad()
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("kind", TIED)
def test_a_tied_head_follows_its_embedding(kind, edit, saved, tmp_path):
    model = TIED[kind](saved("llama"), tmp_path)
    packed = model.lm_head._weights
    assert model.to(torch.float64).to(torch.float32).lm_head._weights is packed
    EDITS[edit](model.get_input_embeddings().weight)
    assert not model.lm_head(torch.ones(64))[-1].any()
    assert type(model.lm_head) is Linear


def test_a_compiled_tied_head_follows_too(saved):
    model = load(saved("llama"))
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert logits(compiled)[..., -1].all()
    model.get_input_embeddings().weight.data[-1] = 0
    assert not logits(compiled)[..., -1].any()


@pytest.mark.parametrize("fused", [False, True])
def test_a_tied_embedding_learns_from_the_head_too(fused, saved):
    ours, theirs = (load(saved("llama"), compute="fp32", head=head) for head in (8, "float"))
    for model in ours, theirs:
        optimizer = torch.optim.SGD([model.get_input_embeddings().weight], 1, fused=fused)
        model(IDS, labels=IDS).loss.backward()
        optimizer.step()
    assert (
        error(logits(ours), logits(theirs))
        < 0.01
        < 0.1 * error(logits(ours), logits(load(saved("llama"))))
    )


def test_a_head_that_could_not_be_tied_again_stays_float(saved, said):
    model = load(saved("bert"), head="auto")
    model.tie_weights()
    assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
    assert "could no longer tie it" in said()


@each_family
def test_resizing_gives_a_float_head(family, saved, tmp_path):
    model = load(saved(family))
    before = logits(model)
    model.resize_token_embeddings(VOCABULARY + 8)
    assert logits(model).shape[-1] == VOCABULARY + 8
    assert error(logits(model)[..., :VOCABULARY], before) < 0.01
    assert torch.equal(logits(reload(model, tmp_path)), logits(model))


@each_family
def test_the_footprint_counts_packed_weights(family, saved):
    model = load(saved(family))
    stored = sum(tensor.nbytes for tensor in model.state_dict().values())
    assert 0.98 * stored < model.get_memory_footprint() < 1.15 * stored


@each_family
def test_compiles_into_one_graph(family, saved):
    model = load(saved(family))
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert torch.equal(logits(compiled), logits(model))


@pytest.mark.parametrize("family", [*FAMILIES, "gpt_oss"])
def test_dequantize_gives_a_plain_model(family, saved, tmp_path):
    model = load(saved(family), compute="fp32", head="float").dequantize()
    assert [type(each) for each in model.modules()] == [
        type(each) for each in tiny_model(family).modules()
    ]
    assert error(logits(reload(model, tmp_path)), logits(rounded_in_float(family, 4))) < 1e-6
    assert "lowgemm" not in (tmp_path / "config.json").read_text()


@pytest.mark.parametrize("family", [*FAMILIES, "gpt_oss"])
def test_unfreezing_or_float_weights_give_a_plain_model(family, saved, tmp_path):
    plain, unfrozen, loaded = tiny_model(family), load(saved(family)), load(saved(family))
    warnings.filterwarnings("ignore", "a lowgemm layer that")
    unfrozen.requires_grad_()(IDS, labels=IDS).loss.backward()
    learning = {name for name, each in unfrozen.named_parameters() if each.grad is not None}
    assert learning == dict(plain.named_parameters()).keys()
    loaded.load_state_dict(plain.state_dict())
    assert torch.equal(logits(reload(loaded, tmp_path)), logits(plain))


def test_dequantize_ties_the_head_again(saved):
    model = load(saved("llama"), torch.bfloat16).dequantize(torch.float32)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert logits(model).dtype == torch.float32

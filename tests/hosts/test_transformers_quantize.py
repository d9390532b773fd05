"""`quantize_` on transformers models, whole and in parts, and saving those."""

import copy
import json
import warnings

import pytest
import torch
import transformers
from safetensors.torch import load_file
from tiny_models import (
    VOCABULARY,
    each_family,
    error,
    load,
    logits,
    reload,
    tiny_model,
)
from transformers import AutoModelForCausalLM

import lowgemm
import lowgemm.transformers
from lowgemm.torch import Linear, quantize_

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def not_the_head(layer, name):
    return name != "lm_head"


@each_family
def test_quantize_swaps_the_same_layers_and_they_come_back(family, saved, tmp_path):
    model = quantize_(tiny_model(family), symmetric=False, filter=not_the_head, experts=True)
    assert torch.equal(logits(model), logits(load(saved(family), head="float")))
    assert torch.equal(logits(reload(model, tmp_path)), logits(model))
    assert logits(model.half()).dtype == torch.float16


@pytest.mark.parametrize(
    "parts",
    [
        lambda model: [model],
        lambda model: [model.model],
        lambda model: model.model.layers,
    ],
    ids=["whole", "base", "layers"],
)
def test_a_swapped_part_comes_back(parts, tmp_path):
    model = tiny_model("mixtral")
    for bits, part in zip([8, 4], parts(model), strict=False):
        quantize_(part, bits, experts=True)
    assert torch.equal(logits(reload(model, tmp_path)), logits(model))


@pytest.mark.parametrize("family", ["bert", "falcon_mamba"])
def test_models_that_look_for_their_weights_come_back(family, tmp_path):
    warnings.filterwarnings("ignore", ".*weights stay float|the model multiplies")
    model = quantize_(tiny_model(family), bits=8)
    assert torch.equal(logits(reload(model, tmp_path)), logits(model))


def tiny_llava():
    torch.manual_seed(0)
    size = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    size["num_hidden_layers"] = 1
    config = transformers.LlavaConfig(
        text_config={"model_type": "llama", "vocab_size": VOCABULARY} | size,
        vision_config={"model_type": "clip_vision_model", "image_size": 4, "patch_size": 2} | size,
        image_token_index=0,
        vision_feature_layer=-1,
    )
    return transformers.LlavaForConditionalGeneration(config).eval()


@pytest.mark.parametrize("part", ["vision_tower", "multi_modal_projector", "language_model"])
def test_a_swapped_part_with_another_config_or_none_comes_back(part, tmp_path):
    model = tiny_llava()
    given = {"input_ids": torch.tensor([[0, 0, 0, 0, 7]]), "pixel_values": torch.ones(1, 3, 4, 4)}
    quantize_(model.model.get_submodule(part), bits=8)
    twin = reload(model, tmp_path, type(model))
    assert torch.equal(twin(**given).logits, model(**given).logits)


def test_a_layer_that_was_swapped_by_hand_comes_back(tmp_path):
    model = tiny_model("gpt2")
    model.transformer.h[0].mlp.c_fc = Linear(model.transformer.h[0].mlp.c_fc)
    assert torch.equal(logits(reload(model, tmp_path)), logits(model))


@pytest.mark.parametrize("family", ["gpt2", "falcon"])
def test_the_docs_way_to_convert_a_folder_without_our_config(family, tmp_path):
    """As the first release wrote one. It left Falcon's own kind of layer float."""
    warnings.filterwarnings("ignore", "a lowgemm layer that is given float weights")
    old = quantize_(tiny_model(family), 8, filter=lambda layer, _: "Falcon" not in str(type(layer)))
    type(old).save_pretrained.__wrapped__(old, tmp_path / "old")
    converted = quantize_(AutoModelForCausalLM.from_pretrained(tmp_path / "old"), 8)
    converted.load_state_dict(load_file(tmp_path / "old/model.safetensors"), strict=False)
    assert torch.equal(logits(reload(converted, tmp_path / "new")), logits(old))
    fresh = quantize_(tiny_model(family), 8)
    fresh.load_state_dict(old.state_dict())
    assert torch.equal(logits(fresh), logits(old))


def test_a_folder_whose_config_has_our_layers_in_a_part_opens(tmp_path):
    model = tiny_llava()
    quantize_(model.model.vision_tower, bits=8)
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["vision_config"]["quantization_config"] = config.pop("quantization_config")
    (tmp_path / "config.json").write_text(json.dumps(config))
    twin = lowgemm.transformers.from_pretrained(tmp_path)
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_quantize_warns_of_a_coarse_head_and_of_float_experts():
    with pytest.warns(UserWarning, match="rounds the output head to 4 bits.*'lm_head'"):
        quantize_(tiny_model("gpt2"))
    with pytest.warns(UserWarning, match=r"9\d% of the model's weights stay float.*experts=True"):
        quantize_(tiny_model("mixtral"), bits=8)


def test_quantize_gives_8_bits_to_a_head_that_fewer_would_ruin():
    """Either kind of head loads into the other."""
    warnings.filterwarnings("ignore", "quantize_ rounds the output head")
    exact, usual = tiny_model("qwen2").train(), quantize_(tiny_model("qwen2"))
    exact.model.norm.weight.data[5], exact.lm_head.weight.data[:, 5] = 200, 0.01
    with pytest.warns(UserWarning, match="gives the output head 8 bits"):
        model = quantize_(copy.deepcopy(exact), filter=lambda _, name: name == "lm_head")
    assert model.training
    assert error(logits(model).log_softmax(-1), logits(exact).log_softmax(-1)) < 0.03
    heads = model.lm_head, usual.lm_head
    for source, target in zip(heads, copy.deepcopy(heads[::-1]), strict=True):
        target.load_state_dict(source.state_dict())
        assert torch.equal(target(torch.arange(64.0)), source(torch.arange(64.0)))

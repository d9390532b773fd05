"""Quantizing a transformers model while it loads."""

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from tiny_models import (
    FAMILIES,
    IDS,
    each_family,
    error,
    float_matrices,
    load,
    logits,
    packed_names,
    reload,
    rounded_in_float,
    tiny_model,
)
from transformers import AutoModelForCausalLM

import lowgemm
import lowgemm.transformers
from lowgemm.torch import Linear
from lowgemm.transformers import LowgemmConfig

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


STAYING_FLOAT = {
    "llama": {"embed_tokens.weight"},
    "gpt2": {"wte.weight", "wpe.weight"},
    "falcon": {"word_embeddings.weight"},
    "qwen3_moe": {"embed_tokens.weight", "gate.weight"},
    "mixtral": {"embed_tokens.weight", "gate.weight"},
}


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("family", [*FAMILIES, "gpt_oss"])
def test_runs_the_rounded_weights(family, bits, saved):
    model = load(saved(family), bits=bits, compute="fp32", head="float")
    assert error(logits(model), logits(rounded_in_float(family, bits))) < 1e-5
    assert error(logits(model), logits(tiny_model(family))) > 1e-3


@each_family
def test_only_embeddings_and_routers_stay_float(family, saved):
    model = load(saved(family))
    assert float_matrices(model) == STAYING_FLOAT[family]
    assert (model.lm_head._form.bits, model.lm_head.compute) == (8, "int16")
    assert model.generate(IDS, min_new_tokens=4, max_new_tokens=4).shape == (2, 16)


def test_experts_are_one_call_a_layer(saved, monkeypatch):
    model, calls, route = load(saved("qwen3_moe")), [], lowgemm._core.route
    monkeypatch.setattr(lowgemm._core, "route", lambda *given: calls.append(route(*given)))
    logits(model)
    assert len(calls) == model.config.num_hidden_layers


def test_experts_are_the_same_whether_the_file_has_them_fused_or_single(saved, tmp_path):
    tiny_model("mixtral").save_pretrained(tmp_path, save_original_format=False)
    assert "model.layers.0.mlp.experts.down_proj" in load_file(tmp_path / "model.safetensors")
    assert torch.equal(logits(load(tmp_path)), logits(load(saved("mixtral"))))


def test_leaves_float_what_it_is_told_to(saved, tmp_path):
    names = ["o_proj", "model.layers.1.self_attn", "lm_head"]
    model = load(saved("mixtral"), experts=False, modules_to_not_convert=names)
    assert packed_names(model) == {f"model.layers.0.self_attn.{x}_proj" for x in "qkv"}
    assert torch.equal(logits(reload(model, tmp_path)), logits(model))
    with pytest.warns(UserWarning, match="no module matches 'o_prj'"):
        load(saved("llama"), modules_to_not_convert=["o_prj"])


def test_warns_of_experts_that_it_cannot_take(tmp_path):
    sizes = {
        "hidden_size": 64,
        "intermediate_size": 64,
        "intermediate_size_mlp": 64,
        "head_dim": 16,
    }
    config = transformers.Llama4TextConfig(
        vocab_size=96, num_hidden_layers=1, num_attention_heads=8, **sizes
    )
    transformers.Llama4ForCausalLM(config).save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match=r"stay float, such as those of .*\.experts"):
        load(tmp_path)


def test_a_new_head_for_a_task_stays_float_and_can_learn(saved):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        saved("llama"), quantization_config=LowgemmConfig(), pad_token_id=0
    )
    model(IDS, labels=torch.tensor([0, 1])).loss.backward()
    assert model.score.weight.grad.abs().sum() > 0


def test_the_head_stays_float_where_outliers_would_magnify_its_rounding(saved, tmp_path, said):
    assert type(load(saved("llama"), head="auto").lm_head) is Linear
    assert not said()
    source = tiny_model("llama")
    source.model.norm.weight.data[5] = 500
    source.lm_head.weight.data[:, 5] = 0.01
    source.save_pretrained(tmp_path)
    model = load(tmp_path, head="auto")
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert "leaves the output head float" in said()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 3}, "bits"),
        ({"block_size": 48}, "block_size"),
        ({"compute": "lut"}, "lut"),
        ({"head": 16}, "head"),
        ({"experts": "no"}, "experts"),
        ({"modules_to_not_convert": [3]}, "modules_to_not_convert"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        LowgemmConfig(**options)


def test_runs_on_the_cpu_alone(saved):
    def on(device_map):
        config = LowgemmConfig(head=8, calibration=False)
        options = {"quantization_config": config, "device_map": device_map}
        return AutoModelForCausalLM.from_pretrained(saved("llama"), **options)

    for device_map in "auto", "cpu":
        assert torch.equal(logits(on(device_map)), logits(load(saved("llama"))))
    with pytest.raises(ValueError, match="CPU alone, got disk"):
        on({"model": "cpu", "lm_head": "disk"})


def test_a_weight_that_is_not_finite_stops_the_load(tmp_path, said):
    source = tiny_model("llama")
    source.model.layers[1].mlp.up_proj.weight.data[3, 4] = np.nan
    source.save_pretrained(tmp_path)
    with pytest.raises(RuntimeError, match="CONVERSION"):
        load(tmp_path)
    assert "matrix[3][4]" in said()

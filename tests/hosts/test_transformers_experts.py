"""Checkpoints that hold their experts in another way than the float model does."""

import copy
import json
import re

import numpy as np
import pytest
import torch
from tiny_models import IDS, edit_tensors, error, float_matrices, logits, tiny_model
from transformers import AutoModelForCausalLM
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import lowgemm
from checkpoints import write_tensors
from lowgemm.transformers import from_pretrained


def single_experts(model, form):
    """Views of its fused experts, by the names that quantizers give them."""
    views = {}
    for owner, module in model.named_modules():
        for name, stack in module.named_parameters(recurse=False):
            if not owner.endswith(".experts"):
                continue
            kind = "bias" if name.endswith("bias") else "weight"
            stack = stack.data.mT if kind == "weight" and module.is_transposed else stack.data
            parts = {name.partition("_proj")[0]: stack}
            if "gate_up" in parts and form.endswith("_proj"):
                pair = (
                    stack.chunk(2, 1) if module.is_concatenated else (stack[:, ::2], stack[:, 1::2])
                )
                parts = dict(zip(("gate", "up"), pair, strict=True))
            for part, experts in parts.items():
                for number, view in enumerate(experts):
                    views[f"{owner}.{form.format(part=part, number=number)}.{kind}"] = view
    return views


def write_one_by_one(model, folder, form="{number}.{part}_proj", **options):
    """Leaves the model with the checkpoint's values."""
    state = {key: each for key, each in model.state_dict().items() if ".experts." not in key}
    state |= single_experts(model, form)
    config = model.config.to_dict()
    copies = {key: each.clone() for key, each in state.items()}
    for name, values in write_tensors(copies, folder, "gptq", config, **options).items():
        state[f"{name}.weight"].copy_(torch.from_numpy(values))


def assert_runs_and_saves(folder, reference):
    model, report = from_pretrained(folder, compute="fp32", output_loading_info=True)
    assert not any(report.values())
    assert error(logits(model), logits(reference)) < 1e-5
    model.save_pretrained(folder / "ours")
    twin = AutoModelForCausalLM.from_pretrained(folder / "ours")
    assert torch.equal(logits(twin), logits(model))
    assert torch.equal(logits(copy.deepcopy(twin)), logits(model))
    assert torch.equal(logits(twin.dequantize()), logits(reference))
    return model


@pytest.mark.parametrize("form", ["{number}.{part}_proj", "{part}.{number}"])
@pytest.mark.parametrize("family", ["granitemoe", "gpt_oss"])
def test_experts_one_by_one_with_their_biases(family, form, tmp_path):
    reference = tiny_model(family)
    write_one_by_one(reference, tmp_path, form)
    model = assert_runs_and_saves(tmp_path, reference)
    assert not any(name.endswith("proj") for name in float_matrices(model))


@pytest.mark.parametrize("family", ["qwen3_moe", "granitemoe", "gpt_oss"])
def test_experts_that_are_float_or_wider_than_the_others(family, tmp_path, monkeypatch):
    float_layers = r"embed|(gate|router|layer)$|0\.\w+\.experts\.2\.|1\.\w+\.experts\.\d+\.down"
    monkeypatch.setattr("checkpoints.FLOAT_LAYERS", re.compile(float_layers))
    reference = tiny_model(family)
    write_one_by_one(reference, tmp_path, overrides={r".*s\.0\..*\.5\.up": {"bits": 8}})
    assert_runs_and_saves(tmp_path, reference)

    model = from_pretrained(tmp_path, dtype=torch.bfloat16)
    assert model.generate(IDS, max_new_tokens=2, min_new_tokens=2).shape == (2, 14)
    embedded = model.get_input_embeddings()(IDS).detach().requires_grad_()
    model(inputs_embeds=embedded).logits.sum().backward()
    assert embedded.grad.abs().sum() > 0


def test_a_float_experts_scale_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("checkpoints.FLOAT_LAYERS", re.compile(r"embed|router|experts\.2\."))
    write_one_by_one(tiny_model("granitemoe"), tmp_path)
    key = "model.layers.0.block_sparse_moe.experts.2.up_proj.weight_scale"
    edit_tensors(tmp_path, lambda tensors: tensors.update({key: torch.ones(1)}))
    with pytest.raises(ValueError, match=f"cannot apply {key}"):
        from_pretrained(tmp_path)


def test_biases_of_zero_where_the_model_has_none(tmp_path):
    def add_zeros(tensors):
        for key in [key for key in tensors if key.endswith(".scales")]:
            tensors[key.replace("scales", "bias")] = torch.zeros(tensors[key].shape[1]).half()

    reference = tiny_model("qwen3_moe")
    write_one_by_one(reference, tmp_path)
    edit_tensors(tmp_path, add_zeros)
    model, report = from_pretrained(tmp_path, compute="fp32", output_loading_info=True)
    assert not any(report.values())
    assert error(logits(model), logits(reference)) < 1e-5


def test_gpt_oss_as_it_is_published(tmp_path):
    def to_mxfp4(tensors):
        for key in [key for key in tensors if key.endswith("_proj")]:
            count, k, n = tensors.pop(key).shape
            blocks = torch.randint(256, (count, n, k // 32, 16), dtype=torch.uint8)
            scales = torch.randint(119, 124, (count, n, k // 32), dtype=torch.uint8)
            tensors |= {f"{key}_blocks": blocks, f"{key}_scales": scales}
            values = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
            reference.get_parameter(key).data.copy_(values)

    reference = tiny_model("gpt_oss")
    reference.save_pretrained(tmp_path)
    edit_tensors(tmp_path, to_mxfp4)
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_runs_and_saves(tmp_path, reference)
    name = "model.layers.1.mlp.experts.down_proj"
    expected = reference.get_parameter(name).detach().mT.numpy()
    np.testing.assert_array_equal(lowgemm.load(tmp_path)[name].dequantize(), expected)

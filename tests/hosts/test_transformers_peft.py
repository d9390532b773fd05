"""LoRA adapters on a model that runs on lowgemm."""

import peft
import pytest
import torch
from tiny_models import FAMILIES, IDS, error, logits
from transformers import AutoModelForCausalLM

from lowgemm.transformers import LowgemmConfig

each_family = pytest.mark.parametrize("family", FAMILIES)
TARGETS = {"gpt2": ["c_attn", "c_proj"], "falcon": ["query_key_value", "dense_4h_to_h"]}


def load(folder, **options):
    config = LowgemmConfig(**{"compute": "fp32", "head": "float"} | options)
    return AutoModelForCausalLM.from_pretrained(folder, quantization_config=config)


def adapted(model, targets=None):
    torch.manual_seed(1)
    targets = targets or TARGETS.get(model.config.model_type, ["q_proj", "o_proj"])
    config = peft.LoraConfig(r=4, target_modules=targets, init_lora_weights=False)
    return peft.get_peft_model(model, config)


def gradients(model):
    model(IDS, labels=IDS).loss.backward()
    return torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad])


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("family", [*FAMILIES, "gpt_oss"])
def test_gradients_are_those_of_the_float_model(family, saved):
    ours, theirs = load(saved(family)), load(saved(family)).dequantize()
    assert error(gradients(adapted(ours)), gradients(adapted(theirs))) < 1e-4


@each_family
def test_trains_saves_and_loads(family, saved, tmp_path):
    options = {"compute": "int8", "head": 8}
    model = adapted(peft.prepare_model_for_kbit_training(load(saved(family), **options)))
    model.gradient_checkpointing_enable()
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 0.01)
    before = model(IDS, labels=IDS).loss
    for _ in range(5):
        model.train()(IDS, labels=IDS).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert model.eval()(IDS, labels=IDS).loss < 0.95 * before

    model.save_pretrained(tmp_path)
    by_peft = peft.PeftModel.from_pretrained(load(saved(family), **options), tmp_path)
    by_transformers = load(saved(family), **options)
    by_transformers.load_adapter(tmp_path)
    by_transformers.save_pretrained(tmp_path / "again")
    for twin in (
        by_peft,
        by_transformers,
        load(tmp_path, **options),
        load(tmp_path / "again", **options),
    ):
        assert torch.equal(logits(twin), logits(model))


@each_family
def test_merging_asks_for_dequantize_and_then_works(family, saved):
    model = adapted(load(saved(family)))
    expected = logits(model)
    with pytest.raises(TypeError, match=r"first call dequantize\(\)"):
        model.merge_and_unload()
    model.dequantize()
    assert error(logits(model.merge_and_unload()), expected) < 1e-4


@pytest.mark.parametrize(
    ("family", "targets"),
    [
        ("qwen3_moe", ["q_proj", "down_proj"]),
        ("qwen3_moe", "all-linear"),
        ("mixtral", ["gate", "w2"]),
    ],
)
def test_an_adapter_for_packed_experts_is_refused(family, targets, saved):
    with pytest.raises(AttributeError, match="experts=False"):
        adapted(load(saved(family)), targets)
    assert gradients(adapted(load(saved(family), experts=False), targets)).any()

"""LoRA adapters on a model that runs on lowgemm."""

import copy

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_models import FAMILIES, IDS, each_family, error, logits, packed_names, tiny_model
from transformers import AutoModelForCausalLM

from lowgemm.torch import quantize_
from lowgemm.transformers import LowgemmConfig

TARGETS = {"gpt2": ["c_attn", "c_proj"], "falcon": ["query_key_value", "dense_4h_to_h"]}


def load(folder, **options):
    config = LowgemmConfig(**{"compute": "fp32", "head": "float"} | options)
    return AutoModelForCausalLM.from_pretrained(folder, quantization_config=config)


def adapted(model, targets=None, **options):
    torch.manual_seed(1)
    targets = targets or TARGETS.get(model.config.model_type, ["q_proj", "o_proj"])
    config = peft.LoraConfig(r=4, target_modules=targets, init_lora_weights=False, **options)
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


@pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:Model has `tie_word_embeddings")
@pytest.mark.parametrize("module", ["lm_head", "mlp"])
@pytest.mark.parametrize("family", ["llama", "gpt2", "mixtral"])
def test_modules_to_save_train_as_in_the_float_model(family, module, saved):
    models = load(saved(family), head=8), load(saved(family), head=8).dequantize()
    targets = ["c_attn" if family == "gpt2" else "q_proj"]
    ours, theirs = (gradients(adapted(m, targets, modules_to_save=[module])) for m in models)
    assert error(ours, theirs) < 0.02


def test_a_tasks_head_trains_after_quantize(saved):
    options = {"pad_token_id": 0}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        saved("llama"), **options
    )
    model = adapted(quantize_(model, bits=8), task_type="SEQ_CLS")
    model(IDS, labels=torch.tensor([0, 1])).loss.backward()
    assert model.score.weight.grad.any()


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`", "ignore:a lowgemm layer")
@pytest.mark.filterwarnings("ignore:Already found a `peft_config`")
@pytest.mark.parametrize("second", [False, True], ids=["alone", "after another"])
@pytest.mark.parametrize(
    "options", [{"modules_to_save": ["lm_head"]}, {"targets": ["lm_head"]}], ids=["copy", "base"]
)
def test_an_adapter_that_brings_a_head_gives_the_float_models_logits(options, second, saved):
    exact = adapted(load(saved("qwen2")).dequantize(), **options)
    exact.save_pretrained("first")
    for name, parameter in exact.named_parameters():
        parameter.data += 0.1 * torch.randn_like(parameter) * ("lm_head" in name)
    exact.save_pretrained("tuned")
    folder = "first" if second else "tuned"
    by_peft = peft.PeftModel.from_pretrained(load(saved("qwen2"), head=8), folder)
    (by_transformers := load(saved("qwen2"), head=8)).load_adapter(folder)
    for model in by_peft, by_transformers:
        if second:
            model.load_adapter("tuned", "second")
            model.set_adapter("second")
        assert error(logits(model), logits(exact)) < 1e-4


def test_an_adapter_whose_head_was_saved_packed_opens(saved):
    head = load(saved("qwen2"), head=8).lm_head.state_dict(prefix="base_model.model.lm_head.")
    exact = adapted(load(saved("qwen2"), head=8), modules_to_save=["lm_head"])
    exact.save_pretrained(".")
    tensors = load_file("adapter_model.safetensors", backend="pread")
    del tensors["base_model.model.lm_head.weight"]
    save_file(tensors | head, "adapter_model.safetensors")
    twin = peft.PeftModel.from_pretrained(load(saved("qwen2"), head=8), ".")
    assert torch.equal(logits(twin), logits(exact))


@pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:a lowgemm layer")
def test_merging_into_a_conv1d_that_has_become_float(saved):
    model = adapted(load(saved("gpt2"))).requires_grad_()
    expected = logits(model)
    assert error(logits(model.merge_and_unload()), expected) < 1e-4


def train(model, folder="checkpoints"):
    settings = {"max_steps": 2, "use_cpu": True, "report_to": [], "disable_tqdm": True}
    data = [{"input_ids": row, "labels": row} for row in IDS]
    arguments = transformers.TrainingArguments(folder, **settings)
    trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data)
    trainer.evaluate()
    trainer.train()


@pytest.mark.parametrize("part", ["", "model", "model.layers.0.mlp"])
def test_trainer_refuses_packed_layers_unless_they_are_frozen_or_adapted(part):
    model = tiny_model("qwen2")
    quantize_(model.get_submodule(part), bits=8)
    with pytest.raises(ValueError, match=r"lowgemm has packed 'model\.layers\.0.*Trainer would"):
        train(model)
    train(adapted(copy.deepcopy(model)), "adapters")
    for name in packed_names(model):
        model.get_submodule(name).requires_grad_(False)
    train(model)
    twin = AutoModelForCausalLM.from_pretrained("checkpoints/checkpoint-2")
    assert torch.equal(logits(twin), logits(model))

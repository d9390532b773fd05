"""lowgemm.transformers.from_pretrained on checkpoints that their makers' packers wrote."""

import json
import re

import pytest
import torch
from tiny_models import (
    FAMILIES,
    edit_tensors,
    error,
    float_matrices,
    logits,
    packed_names,
    tiny_model,
)
from transformers import AutoModelForCausalLM

import lowgemm
from checkpoints import write_checkpoint
from lowgemm.transformers import from_pretrained


def with_values(family, values, folder):
    """A float model that transformers loads from those values, under the checkpoint's names."""
    tiny_model(family).save_pretrained(folder)
    matrices = {}
    for name, matrix in values.items():
        is_conv1d = family == "gpt2" and name != "lm_head"
        matrices[f"{name}.weight"] = torch.from_numpy(
            matrix.T if is_conv1d else matrix
        ).contiguous()
    edit_tensors(folder, lambda tensors: tensors.update(matrices))
    return AutoModelForCausalLM.from_pretrained(folder)


@pytest.mark.parametrize(
    ("family", "method", "options"),
    [
        *((family, "gptq", {"desc_act": True}) for family in FAMILIES),
        ("llama", "gptq", {"format": "gptq_v2", "bits": 3, "shards": 3}),
        ("llama", "awq", {"group_size": 64}),
        ("qwen3_moe", "awq", {}),
        ("llama", "auto-round", {"sym": True, "overrides": {".*down_proj": {"bits": 8}}}),
        ("mixtral", "auto-round", {"format": "auto_round:auto_awq"}),
        ("mixtral", "gptq", {"overrides": {r".*\.3\.w1": {"bits": 8}, r".*5\.w2": {"bits": 2}}}),
        ("qwen3_moe", "gptq", {"sym": True, "lm_head": True, "group_size": -1}),
        ("mixtral", "compressed-tensors", {"scale_type": torch.bfloat16, "shards": 2}),
        ("mixtral", "compressed-tensors", {"bits": 8, "sym": True, "format": "int-quantized"}),
        ("llama", "compressed-tensors", {"bits": 8, "sym": True, "format": "int-quantized"}),
    ],
    ids=str,
)
def test_runs_a_checkpoints_own_values_and_saves_them(family, method, options, tmp_path):
    values = write_checkpoint(tiny_model(family), tmp_path / "theirs", method, **options)
    model, report = from_pretrained(tmp_path / "theirs", compute="fp32", output_loading_info=True)
    assert not any(report.values())
    assert not any("proj" in name or "dense" in name for name in float_matrices(model))
    reference = with_values(family, values, tmp_path / "float")
    assert error(logits(model), logits(reference)) < 1e-5

    model.save_pretrained(tmp_path / "ours")
    twin = AutoModelForCausalLM.from_pretrained(tmp_path / "ours")
    assert torch.equal(logits(twin), logits(model))
    assert torch.equal(logits(twin.dequantize()), logits(reference))


def test_options_reach_the_model(tmp_path):
    write_checkpoint(tiny_model("llama"), tmp_path, "gptq")
    assert "lm_head" not in packed_names(from_pretrained(tmp_path))
    model = from_pretrained(
        str(tmp_path), head=8, dtype=torch.bfloat16, attn_implementation="eager", use_cache=False
    )
    assert (model.lm_head.compute, model.model.layers[0].mlp.up_proj.compute) == ("int16", "int8")
    assert (logits(model).dtype, model.config._attn_implementation) == (torch.bfloat16, "eager")
    assert model.config.use_cache is False


def test_a_repository_in_the_hubs_cache(tmp_path):
    """Its files are links to blobs that are named by their hashes."""
    write_checkpoint(tiny_model("llama"), tmp_path / "plain", "awq", shards=2)
    repository, commit = tmp_path / "models--maker--tiny", "1" * 40
    for folder in "blobs", "refs", f"snapshots/{commit}":
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    for index, file in enumerate((tmp_path / "plain").iterdir()):
        (repository / f"blobs/{index}").write_bytes(file.read_bytes())
        (repository / "snapshots" / commit / file.name).symlink_to(f"../../blobs/{index}")
    expected = logits(from_pretrained(tmp_path / "plain"))
    for name in "maker/tiny", repository / "snapshots" / commit:
        model = from_pretrained(name, cache_dir=tmp_path, local_files_only=True)
        assert torch.equal(logits(model), expected)


def test_autogptqs_file_names_and_biases(tmp_path):
    write_checkpoint(tiny_model("llama"), tmp_path, "gptq")
    plain = logits(from_pretrained(tmp_path))
    name = "model.layers.0.mlp.down_proj.bias"
    edit_tensors(tmp_path, lambda tensors: tensors.update({name: torch.ones(64)}))
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "quantize_config.json").write_text(json.dumps(config.pop("quantization_config")))
    (tmp_path / "config.json").write_text(json.dumps(config))
    file = (tmp_path / "model.safetensors").rename(tmp_path / "gptq_model-4bit-32g.safetensors")
    model = from_pretrained(tmp_path)
    assert error(logits(model), plain) > 0.1
    model.save_pretrained(tmp_path / "ours")
    for source in file, tmp_path / "ours":
        assert torch.equal(logits(from_pretrained(source)), logits(model))


def test_a_quantized_router_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("checkpoints.FLOAT_LAYERS", re.compile("embed"))
    values = write_checkpoint(tiny_model("qwen3_moe"), tmp_path, "compressed-tensors")
    model = from_pretrained(tmp_path, compute="fp32")
    assert "model.layers.0.mlp.gate" in values
    assert error(logits(model), logits(with_values("qwen3_moe", values, tmp_path / "float"))) < 1e-5


def test_experts_in_orders_of_their_own_are_not_given_out_as_a_stack(tmp_path):
    write_checkpoint(tiny_model("mixtral"), tmp_path, "gptq", desc_act=True)
    from_pretrained(tmp_path).save_pretrained(tmp_path / "ours")
    with pytest.raises(ValueError, match="an order of its own"):
        lowgemm.load(tmp_path / "ours")["model.layers.0.mlp.experts.down"]


def without(part):
    return lambda tensors: [tensors.pop(key) for key in list(tensors) if part in key]


def with_tensor(name, tensor):
    return lambda tensors: tensors.update({f"model.layers.0.block_sparse_moe.{name}": tensor})


@pytest.mark.filterwarnings("ignore:this model divides")
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (without("layers.1.self_attn.v_proj"), "no tensor for model.layers.1.self_attn.v_proj"),
        (without("model.norm"), "no tensor for model.norm.weight"),
        (without("experts.3.w1"), "expert 3 is missing"),
        (without("experts.11.w1"), "expert 11 is missing"),
        (with_tensor("experts.2.w1.bias", torch.ones(128)), "no place for its experts' biases"),
        (with_tensor("experts.12.w1.weight", torch.ones(128, 64)), "12 experts have no free place"),
        (without(".w2."), "the model's experts have"),
        (
            lambda t: t.update({"model.layers.0.mlp.act.scales": torch.ones(8)}),
            "scaled activations",
        ),
    ],
)
def test_a_checkpoint_that_would_run_wrongly_is_refused(edit, message, tmp_path):
    write_checkpoint(tiny_model("mixtral"), tmp_path, "awq")
    edit_tensors(tmp_path, edit)
    with pytest.raises(ValueError, match=message):
        from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("dtype", "extra", "message"),
    [
        (torch.float8_e4m3fn, "weight_scale_inv", r"cannot apply .*weight_scale_inv to .* F8_E4M3"),
        (torch.float8_e4m3fn, "weight_scale", "cannot apply .*weight_scale to"),
        (torch.float16, "lora_A.weight", "cannot apply .*lora_A.weight to"),
        (torch.int8, None, "weight is I8, and no part of a quantized layer"),
    ],
)
@pytest.mark.parametrize("name", ["lm_head", "model.layers.0.block_sparse_moe.gate"])
def test_a_layer_that_is_quantized_in_another_way_is_refused(name, dtype, extra, message, tmp_path):
    def edit(tensors):
        tensors[f"{name}.weight"] = tensors[f"{name}.weight"].to(dtype)
        tensors.update({f"{name}.{extra}": torch.ones(1, 1)} if extra else {})

    write_checkpoint(tiny_model("mixtral"), tmp_path, "gptq")
    edit_tensors(tmp_path, edit)
    with pytest.raises(ValueError, match=message):
        from_pretrained(tmp_path)


def test_a_missing_index_of_shards_is_named(tmp_path):
    write_checkpoint(tiny_model("llama"), tmp_path, "gptq", shards=2)
    (tmp_path / "model.safetensors.index.json").unlink()
    with pytest.raises(ValueError, match=r"is a shard, and no model\.safetensors\.index\.json"):
        from_pretrained(tmp_path)


def test_other_models_are_refused_by_name(saved, tmp_path):
    with pytest.raises(ValueError, match=r"no layer is quantized.*LowgemmConfig"):
        from_pretrained(saved("llama"))
    config = json.loads((saved("llama") / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"quantization_config": {"quant_method": "hqq"}})
    )
    with pytest.raises(ValueError, match="quant_method hqq is not supported"):
        from_pretrained(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"absent\.gguf"):
        from_pretrained(tmp_path / "absent.gguf")

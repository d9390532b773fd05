"""A transformers model on lowgemm, from loading to saving."""

import copy
import json
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from tiny_models import (
    FAMILIES,
    IDS,
    VOCABULARY,
    edit_tensors,
    error,
    float_matrices,
    logits,
    packed_names,
    tiny_model,
)
from transformers import AutoModel, AutoModelForCausalLM

import lowgemm
import lowgemm.transformers
from lowgemm import _verify
from lowgemm.torch import Linear, quantize_
from lowgemm.transformers import LowgemmConfig

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
each_family = pytest.mark.parametrize("family", FAMILIES)

STAYING_FLOAT = {
    "llama": {"embed_tokens.weight"},
    "gpt2": {"wte.weight", "wpe.weight"},
    "falcon": {"word_embeddings.weight"},
    "qwen3_moe": {"embed_tokens.weight", "gate.weight"},
    "mixtral": {"embed_tokens.weight", "gate.weight"},
}


def load(folder, dtype="auto", **options):
    config = LowgemmConfig(**{"head": 8, "calibration": False} | options)
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, quantization_config=config)


def reload(model, folder, model_class=AutoModelForCausalLM, **options):
    model.save_pretrained(folder, **options)
    twin, report = model_class.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return twin


def not_the_head(layer, name):
    return name != "lm_head"


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] |= changes
    (folder / "config.json").write_text(json.dumps(config))


# ---- Loading ----


def rounded_in_float(family, bits):
    """transformers' own code on the values that NumPy's path gives."""
    model = tiny_model(family)
    for name, parameter in model.named_parameters():
        is_bias, is_router = name.endswith("bias"), name.split(".")[-2] in ("gate", "router")
        if (
            parameter.ndim > 1
            and (".layers." in name or ".h." in name)
            and not is_bias
            and not is_router
        ):
            view = (
                parameter.data.mT
                if family == "gpt2" or (family, parameter.ndim) == ("gpt_oss", 3)
                else parameter.data
            )
            weights = lowgemm.quantize(view.flatten(0, -2).numpy(), bits, symmetric=bits == 8)
            view.copy_(torch.from_numpy(weights.dequantize()).view(view.shape))
    return model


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


# ---- Saving ----


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", [*FAMILIES, "gpt_oss"])
def test_comes_back_with_the_same_bits(family, dtype, saved, tmp_path):
    model = load(saved(family), dtype)
    twin = reload(reload(model, tmp_path / "a", max_shard_size="20KB"), tmp_path / "b")
    assert packed_names(twin) == packed_names(model)
    for each in twin, lowgemm.transformers.from_pretrained(tmp_path / "a"):
        assert torch.equal(logits(each), logits(model))


@each_family
def test_copies_and_pickles(family, saved, tmp_path):
    model = load(saved(family))
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(logits(reload(twin, tmp_path)), logits(model))


def test_the_files_hold_matmulnbits_tensors_and_a_version(saved, tmp_path):
    model = load(saved("mixtral"))
    model.save_pretrained(tmp_path)
    tensors, name = load_file(tmp_path / "model.safetensors"), "model.layers.0.self_attn.q_proj"
    arrays = (tensors[f"{name}.{part}"].numpy() for part in ("qweight", "scales", "zero_points"))
    values = model.get_submodule(name).weight.numpy()
    np.testing.assert_array_equal(lowgemm.from_nbits(*arrays, k=64).dequantize(), values)
    layers = lowgemm.load(tmp_path)
    np.testing.assert_array_equal(layers[name].dequantize(), values)
    assert layers.experts["model.layers.1.mlp.experts.gate_up"].shape == (12, 256, 64)
    assert _verify.main([str(tmp_path)]) == 0
    load(saved("mixtral"), symmetric=True).load_state_dict(tensors)

    edit_config(tmp_path, format_version=2, new_option=True)
    for open_ in (
        AutoModelForCausalLM.from_pretrained,
        lowgemm.transformers.from_pretrained,
        lowgemm.load,
    ):
        with pytest.raises(ValueError, match=r"format_version 2.*upgrade lowgemm"):
            open_(tmp_path)


def test_a_layers_own_width_and_mode_are_saved(saved, tmp_path):
    model = load(saved("llama"), modules_to_not_convert=["model.layers.1.mlp"])
    quantize_(model, bits=2, block_size=64)
    model.model.layers[0].mlp.up_proj.compute = "fp32"
    assert torch.equal(logits(reload(model, tmp_path)), logits(model))
    forced = lowgemm.transformers.from_pretrained(tmp_path, compute="int16")
    assert {each.compute for each in forced.modules() if type(each) is Linear} == {"int16"}


def test_the_base_model_loads_and_saves_alone(saved, tmp_path):
    model = load(saved("mixtral"))
    model.save_pretrained(tmp_path / "whole")
    expected = model.model(IDS).last_hidden_state
    for base in (
        AutoModel.from_pretrained(tmp_path / "whole"),
        reload(model.model, tmp_path, AutoModel),
    ):
        assert torch.equal(base(IDS).last_hidden_state, expected)


def test_without_lowgemm_a_saved_model_does_not_load(saved, tmp_path):
    load(saved("mixtral")).save_pretrained(tmp_path / "loaded")
    quantize_(tiny_model("gpt2"), bits=8).save_pretrained(tmp_path / "swapped")
    code = """
from transformers import AutoModel, AutoModelForCausalLM
for folder in "loaded", "swapped":
    for model_class in AutoModel, AutoModelForCausalLM:
        try:
            model_class.from_pretrained(folder)
        except RuntimeError:
            print("refused")
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert result.stdout.split() == ["refused"] * 4
    assert "needs_import_lowgemm_transformers" in result.stderr


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t, name: t.pop(f"{name}.scales"), "up_proj.*scales is missing"),
        (lambda t, name: t.update({f"{name}.qweight": t[f"{name}.qweight"][1:]}), "fit none"),
        (lambda t, name: t.update({f"{name}.shift": torch.ones(1)}), "cannot apply .* shift"),
        (lambda t, name: [t.pop(key) for key in list(t) if name in key], "no tensor for .*up_proj"),
    ],
)
def test_damaged_files_are_refused(spoil, message, saved, tmp_path):
    load(saved("llama")).save_pretrained(tmp_path)
    edit_tensors(tmp_path, lambda tensors: spoil(tensors, "model.layers.0.mlp.up_proj"))
    with pytest.raises(ValueError, match=message):
        lowgemm.transformers.from_pretrained(tmp_path)


# ---- In between ----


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


# ---- quantize_ ----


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


def test_a_float_model_with_the_same_config_stays_float(saved, tmp_path):
    for model in quantize_(tiny_model("llama"), bits=8), load(saved("llama")):
        twin = type(model)(model.config).eval()
        reload(model, tmp_path / "packed")
        assert torch.equal(logits(reload(twin, tmp_path / "float")), logits(twin))
        assert "lowgemm" not in (tmp_path / "float/config.json").read_text()
    (tmp_path / "packed/config.json").replace(tmp_path / "float/config.json")
    with pytest.warns(UserWarning, match="the files hold a float model"):
        marked = AutoModelForCausalLM.from_pretrained(tmp_path / "float")
    assert torch.equal(logits(marked), logits(twin))


def test_the_state_dict_that_is_given_is_the_one_saved(saved, tmp_path):
    model, other = load(saved("gpt2")), load(saved("gpt2"))
    other.transformer.h[0].mlp.c_fc.bias.data += 1
    assert torch.equal(
        logits(reload(model, tmp_path, state_dict=other.state_dict())), logits(other)
    )


def test_a_pipeline_comes_back(saved, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    for each in tokenizer, tiny_model("llama"):
        each.save_pretrained(tmp_path / "float")
    options = {"quantization_config": LowgemmConfig()}
    pipeline = transformers.pipeline(
        "text-generation", str(tmp_path / "float"), model_kwargs=options
    )
    pipeline.save_pretrained(tmp_path / "packed")
    twin = transformers.pipeline("text-generation", str(tmp_path / "packed"))
    assert torch.equal(logits(twin.model), logits(pipeline.model))
    assert twin.tokenizer("a text") == tokenizer("a text")


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_an_exported_model_has_its_own_weights(family, saved, tmp_path):
    model = load(saved(family))
    warnings.filterwarnings("ignore", "No complete tensor")  # the claims of memory
    expected, options = logits(model), {"use_cache": False, "return_dict": False}
    with torch.no_grad():
        torch.export.save(torch.export.export(model, (IDS,), options), tmp_path / "model.pt2")
    lowgemm.torch._keys._held.clear()  # as in a new process
    graph = torch.export.load(tmp_path / "model.pt2").module()
    assert torch.equal(graph(IDS, **options)[0], expected)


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

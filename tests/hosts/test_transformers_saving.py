"""A transformers model on lowgemm comes back from its files as it was."""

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
    each_family,
    edit_tensors,
    load,
    logits,
    packed_names,
    reload,
    tiny_model,
)
from transformers import AutoModel, AutoModelForCausalLM

import lowgemm
import lowgemm.transformers
from lowgemm import _verify
from lowgemm.torch import Linear, quantize_
from lowgemm.transformers import LowgemmConfig

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] |= changes
    (folder / "config.json").write_text(json.dumps(config))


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

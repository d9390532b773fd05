"""Checkpoints as people have them: configs, shards and links, and what is refused."""

import cProfile
import json
import os
import pstats
import resource
import subprocess
import sys
from copy import deepcopy
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch
from numpy.testing import assert_array_equal
from safetensors.torch import load_file

import lowgemm
from checkpoints import save_shards, write_tensors
from lowgemm import _verify
from model_files import as_in_a_download_cache

CT = "compressed-tensors"
INDEX = "model.safetensors.index.json"


@cache
def packed(method, **options):
    weight = torch.randn(32, 64, generator=torch.Generator().manual_seed(0))
    tensors = {"up.weight": weight, "up.bias": torch.ones(32), "down.weight": -weight}
    with TemporaryDirectory() as name:
        folder = Path(name)
        values = write_tensors(tensors | {"lm_head.weight": weight}, folder, method, **options)
        config = json.loads((folder / "config.json").read_text())["quantization_config"]
        return config, load_file(folder / "model.safetensors", backend="pread"), values


class Sample:
    """A small checkpoint, to change before it is written."""

    def __init__(self, folder, method="gptq", **options):
        self.folder = folder
        self.config, self.tensors, self.values = deepcopy(packed(method, **options))

    def write(self, configs=None, shards=1):
        self.folder.mkdir(exist_ok=True)
        configs = configs or {"config.json": {"quantization_config": self.config}}
        for name, config in configs.items():
            (self.folder / name).write_text(json.dumps(config))
        save_shards(self.tensors, self.folder, shards)
        return self.folder

    def assert_opens(self, path):
        layers = lowgemm.load(path)
        assert sorted(layers) == ["down", "up"]
        for name, values in self.values.items():
            assert_array_equal(layers[name].dequantize(), values)

    def assert_refuses_one_layer(self, cause):
        layers = lowgemm.load(self.write())
        with pytest.raises(ValueError, match=f"model: up: .*{cause}"):
            layers["up"]
        assert_array_equal(layers["down"].dequantize(), self.values["down"])


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


def assert_refused(path, cause):
    with pytest.raises(ValueError, match=f"model.*: .*{cause}"):
        lowgemm.load(path)


@pytest.mark.parametrize("method", ["gptq", "awq", CT])
@pytest.mark.parametrize(
    "place",
    [
        lambda config: {"config.json": {"compression_config": config}},
        lambda config: {"config.json": {"text_config": {"quantization_config": config}}},
        lambda config: {"config.json": {"quantization_config": None}, "quant_config.json": config},
        lambda config: {"quantize_config.json": config | {"quant_method": None, "method": None}},
    ],
)
def test_the_config_is_found(method, place, folder):
    sample = Sample(folder, method)
    sample.assert_opens(sample.write(place(sample.config)))


@pytest.mark.parametrize(
    ("method", "config"),
    [
        ("gptq", {"bits": 4, "group_size": 32}),
        ("gptq", {"bits": 4, "group_size": 32, "quant_method": "GPTQ", "format": "GPTQ"}),
        ("awq", {"w_bit": 4, "q_group_size": 32, "zero_point": True, "version": "GEMM"}),
        ("awq", {"w_bit": 4, "q_group_size": 32}),
    ],
)
def test_old_and_terse_configs(method, config, folder):
    sample = Sample(folder, method)
    sample.assert_opens(sample.write({"quant_config.json": config}))


def test_two_configs_add_up_but_may_not_disagree(folder):
    sample = Sample(folder, format="gptq_v2")
    brief = {"quant_method": "gptq", "bits": 4, "group_size": 32}
    configs = {"config.json": {"quantization_config": brief}, "quantize_config.json": sample.config}
    sample.assert_opens(sample.write(configs))
    brief["checkpoint_format"] = "gptq"
    assert_refused(sample.write(configs), "gptq in config.json, but gptq_v2 in quantize_config")


@pytest.mark.parametrize(("stored", "named"), [("gptq", "gptq_v2"), ("gptq_v2", "gptq")])
def test_symmetric_weights_that_name_the_wrong_format(stored, named, folder):
    sample = Sample(folder, sym=True, format=stored)
    sample.config |= {"format": named, "checkpoint_format": named}
    sample.assert_opens(sample.write())


def test_groups_that_were_never_filled_in(folder):
    sample = Sample(folder)
    del sample.tensors["down.g_idx"]
    sample.tensors["up.g_idx"].zero_()
    sample.assert_opens(sample.write())
    sample = Sample(folder, CT)
    sample.tensors["up.weight_g_idx"] = torch.full([64], -1, dtype=torch.int32)
    sample.assert_opens(sample.write())


def group(**weights):
    return {"config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}}}


@pytest.mark.parametrize(
    ("method", "change", "cause"),
    [
        *(("gptq", {"quant_method": name}, name) for name in ("fp8", "bitsandbytes", "hqq")),
        *(
            ("gptq", {"format": name, "checkpoint_format": name}, f"format {name}")
            for name in ("marlin", "bitblas", "gptq_p")
        ),
        ("gptq", {"format": "gptq_v2"}, "two formats"),
        ("gptq", {"is_marlin_format": True}, "marlin"),
        ("gptq", {"adapter": {"name": "lora", "rank": 8}}, "EoRA"),
        ("gptq", {"rotation": "hadamard"}, "rotation"),
        ("gptq", {"bits": 5}, "5 bits"),
        ("gptq", {"bits": None}, "1 to 8 bits, got None"),
        ("gptq", {"group_size": 0}, "group_size"),
        ("awq", {"version": "GEMV_FAST"}, "gemv_fast"),
        ("awq", {"version": "marlin"}, "marlin"),
        ("awq", {"backend": "llm-awq"}, "llm-awq"),
        ("awq", {"bits": 8}, "8 bits"),
        (CT, {"format": "float-quantized"} | group(type="float"), "float weights of 8 bits"),
        (CT, {"format": "nvfp4-pack-quantized"} | group(type="float", num_bits=4), "nvfp4"),
        (CT, {"format": "marlin-24"}, "marlin-24"),
        (CT, {"format": "dense"}, "format dense"),
        (CT, group(strategy="block"), "strategy block"),
        (CT, {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        (CT, {"transform_config": {"config_groups": {"u": {}}}}, "transform"),
        (CT, {"config_groups": None}, "no weights"),
        (CT, {"quant_method": "gptq", "format": None, "bits": 4}, "says gptq, but no layer"),
    ],
)
def test_a_variant_is_refused_by_name(method, change, cause, folder):
    sample = Sample(folder, method)
    sample.config |= change
    assert_refused(sample.write(), cause)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "llama"}, "no quantization_config"),
        ({"quantization": {"bits": 4}, "quantization_config": {"bits": 4}}, "mlx"),
        ({"quantization_config": {"load_in_4bit": True}}, "bitsandbytes"),
        ([], "expected a JSON object"),
    ],
)
def test_other_kinds_of_folder(config, cause, folder):
    assert_refused(Sample(folder).write({"config.json": config}), cause)


@pytest.mark.parametrize(
    ("method", "part", "change", "cause"),
    [
        ("gptq", "qweight", None, "qweight is missing"),
        ("gptq", "scales", lambda t: t[:1], r"scales F16 \[1, 32\].* do not fit .* group_size 32"),
        ("gptq", "scales", lambda t: t.double(), "got F64"),
        ("gptq", "g_idx", lambda t: t + 1, "expected groups 0 to 1"),
        ("gptq", "g_idx", lambda t: t.clamp(min=1), "group 0 has scales, but no members"),
        ("gptq", "g_idx", lambda _: (torch.arange(64) >= 24).int(), "groups of 24 weights"),
        ("gptq", "lora_A.weight", lambda _: torch.ones(8, 64), "cannot apply .* lora_A.weight"),
        ("awq", "qzeros", None, "qzeros is missing"),
        ("awq", "qweight", lambda t: t.T, "do not fit"),
        ("awq", "pre_quant_scale", lambda _: torch.ones(64), "cannot apply .* pre_quant_scale"),
        (CT, "weight_zero_point", None, "weight_zero_point is missing"),
        (CT, "weight_zero_point", lambda t: t.T, "do not fit"),
        (CT, "weight_shape", lambda t: t.flip(0), "weight_shape"),
        (CT, "weight_packed", lambda t: t[None], "expected 2-D"),
        (CT, "weight_global_scale", lambda _: torch.ones(1), "cannot apply .* weight_global_scale"),
    ],
)
def test_a_damaged_layer_is_refused_and_the_others_open(method, part, change, cause, folder):
    sample = Sample(folder, method)
    tensor = sample.tensors.pop(f"up.{part}", None)
    if change:
        sample.tensors[f"up.{part}"] = change(tensor)
    sample.assert_refuses_one_layer(cause)


@pytest.mark.parametrize("spoil", [dict.pop, lambda tensors, key: tensors[key].zero_()])
def test_reordered_inputs_need_their_groups(spoil, folder):
    sample = Sample(folder, desc_act=True)
    spoil(sample.tensors, "up.g_idx")
    sample.assert_refuses_one_layer("g_idx is (missing|all zeros), and the config's desc_act")


def test_static_groups_are_in_order(folder):
    sample = Sample(folder)
    sample.config |= {"desc_act": True, "static_groups": True}
    del sample.tensors["up.g_idx"]
    sample.assert_opens(sample.write())


def test_compressed_tensors_reordered_inputs_need_their_groups(folder):
    sample = Sample(folder, CT)
    for group in sample.config["config_groups"].values():
        group["weights"]["actorder"] = "group"
    sample.tensors["down.weight_g_idx"] = torch.arange(64, dtype=torch.int32) // 32
    sample.assert_refuses_one_layer("weight_g_idx is missing, and the config's actorder")


def test_a_file_that_is_overwritten_gives_no_more_layers(folder):
    file = Sample(folder).write() / "model.safetensors"
    os.utime(file, (0, 0))
    layers = lowgemm.load(folder)
    file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(ValueError, match="has changed since it was opened"):
        layers["up"]


def test_having_no_descriptor_left_is_named(folder):
    path, limits = Sample(folder).write(shards=8), resource.getrlimit(resource.RLIMIT_NOFILE)
    lowgemm.load(path)  # imports the reader
    with open(os.devnull) as lowest_free:
        few = lowest_free.fileno() + 2
    resource.setrlimit(resource.RLIMIT_NOFILE, (few, limits[1]))
    try:
        with pytest.raises(OSError, match="Too many open files"):
            lowgemm.load(path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def with_own_settings(method, sample, names):
    if method == CT:
        [group] = sample.config["config_groups"].values()
        sample.config["config_groups"] = dict.fromkeys(names, group)
    elif method != "lowgemm":
        sample.config["dynamic"] = {f"+:{name}": {"bits": 4} for name in names}
    else:
        form = {"n": 32, "k": 64, "bits": 4, "block_size": 32, "type": None, "count": None}
        modes = {"int8": names[1:], "int16": names[:1]}
        layers = [form | {"compute": mode, "names": each} for mode, each in modes.items()]
        sample.config = {"quant_method": method, "layers": layers}
        b, scales, _ = lowgemm.quantize(sample.values["up"]).to_nbits()
        sample.tensors = {"up.qweight": torch.tensor(b), "up.scales": torch.tensor(scales)}
    up = {key[2:]: tensor for key, tensor in sample.tensors.items() if key.startswith("up.")}
    sample.tensors = {name + part: each.clone() for name in names for part, each in up.items()}
    return sample.write()


@pytest.mark.parametrize("method", ["gptq", "awq", CT, "lowgemm"])
def test_work_grows_no_faster_than_the_layers(method, tmp_path):
    def calls(count):
        sample = Sample(tmp_path / str(count), "gptq" if method == "lowgemm" else method)
        path = with_own_settings(method, sample, [f"layers.{i}.up" for i in range(count)])
        with cProfile.Profile() as profile:
            assert len(list(lowgemm.load(path).values())) == count
        return pstats.Stats(profile).total_calls

    _, few, many = map(calls, [2, 20, 200])
    assert many < 11 * few


def test_bytes_must_fit_the_width(folder):
    sample = Sample(folder, CT, format="naive-quantized")
    sample.tensors["up.weight"][3, 5] = 8
    sample.assert_refuses_one_layer("do not fit the config's 4 bits")


def test_a_float_layer_among_integer_ones(folder):
    sample = Sample(folder, CT)
    fp8 = {"targets": ["up"], "weights": {"type": "float"}, "format": "float-quantized"}
    sample.config["config_groups"]["group_1"] = fp8
    del sample.tensors["up.weight_packed"]
    sample.tensors["up.weight"] = torch.zeros(32, 64, dtype=torch.float8_e4m3fn)
    sample.assert_refuses_one_layer("F8_E4M3; float weights of 8 bits")


def test_a_layer_that_two_group_sizes_fit_is_not_guessed_at(folder):
    sample = Sample(folder, CT)
    sample.config["config_groups"]["group_1"] = {"weights": {"num_bits": 4, "group_size": 48}}
    with pytest.raises(ValueError, match=r"could be .* group_size 32 or .* group_size 48"):
        lowgemm.load(sample.write())["up"]


@pytest.mark.parametrize(
    ("method", "change", "extra", "named"),
    [
        (CT, {"kv_cache_scheme": {"num_bits": 8}}, "attention.k_scale", "kv_cache_scheme"),
        (CT, {"input_activations": {"num_bits": 8}}, "up.input_scale", "input_activations"),
        ("gptq", {"activation": "fp8"}, "other", "activation"),
        ("awq", {}, "mlp.act.scales", "mlp.act.scales"),
    ],
)
def test_what_concerns_activations_is_left_with_a_warning(method, change, extra, named, folder):
    sample = Sample(folder, method)
    in_a_group = "input_activations" in change
    (sample.config["config_groups"]["group_0"] if in_a_group else sample.config).update(change)
    sample.tensors[extra] = torch.ones(1)
    with pytest.warns(UserWarning, match=named) as caught:
        sample.assert_opens(sample.write())
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("name", "hint"),
    [("lm_head", "F32"), ("up.weight", "ask for the layer, up"), ("other", "no quantized matrix")],
)
def test_other_names_say_why_they_are_not_keys(name, hint, folder):
    with pytest.raises(KeyError, match=hint):
        lowgemm.load(Sample(folder).write())[name]


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("shards", [1, 3])
def test_any_file_opens_a_checkpoint_behind_links(link, shards, folder):
    sample = Sample(folder)
    as_in_a_download_cache(sample.write(shards=shards), link)
    for number, path in enumerate([folder, *folder.glob("*.safetensors")]):
        sample.assert_opens(path)
        (shortcut := folder.with_name(f"shortcut{number}")).symlink_to(path)
        sample.assert_opens(shortcut)


def test_files_with_other_names(folder):
    sample = Sample(folder)
    file = (sample.write() / "model.safetensors").rename(folder / "gptq_model-4bit.safetensors")
    (folder / "._gptq_model-4bit.safetensors").write_text("left by macOS")
    sample.assert_opens(folder)
    (folder / "other.safetensors").touch()
    assert_refused(folder, "gptq_model-4bit.safetensors, other.safetensors: give the path of one")
    sample.assert_opens(file)
    file.rename(file.with_suffix(".bin"))
    (folder / "other.safetensors").unlink()
    assert_refused(folder, "no .safetensors file; convert gptq_model-4bit.bin")


def test_a_missing_or_mixed_up_shard_is_named(folder):
    first, second = sorted(Sample(folder).write(shards=2).glob("*.safetensors"))
    second.unlink()
    assert_refused(folder, f"missing: {second.name}")
    second.symlink_to("gone")
    assert_refused(first, f"missing: {second.name}, a link to gone")
    second.write_bytes(first.read_bytes())
    assert_refused(folder, f"{second.name} lacks")
    (folder / INDEX).write_text(json.dumps({"weight_map": {"up.qweight": f"../{first.name}"}}))
    assert_refused(folder, "outside the model's folder")
    (folder / INDEX).write_text("{")
    assert_refused(folder, f"{INDEX} is not JSON")
    (folder / INDEX).unlink()
    for path in folder, second:
        assert_refused(path, f"is a shard, and no {INDEX}")


def test_a_file_cut_anywhere_is_refused(folder):
    file = Sample(folder).write() / "model.safetensors"
    whole, opened = file.read_bytes(), lowgemm.load(folder)
    for size in [*range(0, len(whole), 499), len(whole) - 1, 3]:
        file.write_bytes(whole[:size])
        for path in folder, file:
            assert_refused(path, "model.safetensors is truncated")
    with pytest.raises(ValueError, match=r"up: up\.qweight: "):
        opened["up"]


def test_torch_is_not_needed_even_for_bfloat16(folder):
    Sample(folder, CT, scale_type=torch.bfloat16).write()
    code = f"""if True:
        import sys, lowgemm
        lowgemm.load({str(folder)!r})["up"]
        assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("method", "options"),
    [("gptq", {"bits": 3, "desc_act": True}), ("awq", {}), (CT, {"sym": True})],
)
def test_verify_takes_a_checkpoint(method, options, tmp_path, capsys):
    assert _verify.main([str(Sample(tmp_path, method, **options).write())]) == 0
    assert "2 ok, 0 FAILED, 0 refused" in capsys.readouterr().out

"""Checkpoints from their makers' own packers, read back bit for bit."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_array_equal

import lowgemm
from checkpoints import write_checkpoint, write_tensors
from lowgemm._readers.checkpoint.model import read

CT, OLD_CT = "compressed-tensors", "old-compressed-tensors"


def cases(*rows):
    ids = ["-".join([row[0], *(f"{k}={v}" for k, v in row[1].items())]) for row in rows]
    return pytest.mark.parametrize(("method", "options"), rows, ids=ids)


def matrix(n, k):
    """Rows of one sign have a zero point at either end. Others have scales at fp16's limits."""
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(n, k, generator=generator)
    kinds = torch.randint(6, (n, 1), generator=generator)
    weight = torch.where(kinds == 0, weight.abs(), torch.where(kinds == 1, -weight.abs(), weight))
    return weight * torch.tensor([1, 1, 1e-6, 5e3, 0, 1])[kinds]


def assert_opens(folder, expected):
    layers = lowgemm.load(folder)
    assert sorted(layers) == sorted(expected) != []
    for name, values in expected.items():
        assert_array_equal(layers[name].dequantize(), values, strict=True)


def round_trip(folder, method, n=64, k=128, **options):
    expected = write_tensors({"up.weight": matrix(n, k)}, folder, method, **options)
    assert_opens(folder, expected)
    return read(folder).layers["up"].source()


@pytest.mark.parametrize("sym", [True, False])
@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@cases(
    *(("auto-round", {"format": f}) for f in (None, "auto_round", "auto_round:gptqmodel")),
    *(("gptq", {"format": f, "desc_act": d}) for f in ("gptq", "gptq_v2") for d in (False, True)),
    (CT, {}),
    (CT, {"group_size": -1}),
    (CT, {"format": "naive-quantized"}),
)
def test_each_width(method, options, bits, sym, tmp_path):
    nbits = round_trip(tmp_path, method, bits=bits, sym=sym, **options)
    assert nbits.bits == (4 if bits == 3 else bits)
    assert (nbits.zero_points is None) == sym
    assert (nbits.g_idx is not None) == options.get("desc_act", False)


@pytest.mark.parametrize("sym", [True, False])
@cases(
    *(("awq", {"format": f, "group_size": g}) for f in ("gemm", "gemv") for g in (32, 64, 128, -1)),
    ("awq", {"k": 608}),
    ("awq", {"k": 301, "group_size": -1}),
    ("gptq", {"pack_dtype": torch.int8}),
    ("gptq", {"pack_dtype": torch.int16}),
    ("gptq", {"bits": 3, "gptqmodel": "6.0.3"}),
    ("gptq", {"n": 13, "k": 1100}),
    *((CT, {"bits": bits, "n": 13}) for bits in (1, 5, 6, 7)),
    (CT, {"n": 13, "k": 77, "group_size": -1}),
    (CT, {"bits": 3, "n": 300, "k": 1024}),
    (CT, {"per_tensor": True, "group_size": -1}),
    (CT, {"format": "int-quantized", "bits": 8, "group_size": -1}),
    (CT, {"format": "int-quantized", "bits": 8, "group_size": -1, "per_tensor": True}),
    (OLD_CT, {}),
    (OLD_CT, {"desc_act": True}),
    (OLD_CT, {"desc_act": True, "bits": 8, "format": "int-quantized"}),
)
def test_other_layouts(method, options, sym, tmp_path):
    assert (round_trip(tmp_path, method, sym=sym, **options).zero_points is None) == sym


@pytest.mark.parametrize("desc_act", [False, True])
@pytest.mark.parametrize(
    ("k", "group_size", "block_size"),
    [
        (1024, 512, 256),
        (1120, 1024, 256),
        (288, 96, 32),
        (160, 48, 16),
        (328, 128, 128),
        (64, 128, 64),
        (576, -1, 64),
        (72, -1, 32),
    ],
)
def test_groups_become_blocks(k, group_size, block_size, desc_act, tmp_path):
    nbits = round_trip(tmp_path, "gptq", n=16, k=k, group_size=group_size, desc_act=desc_act)
    blocks = -(-k // block_size)
    assert (nbits.block_size, nbits.k) == (block_size, k)
    assert nbits.b.shape == (16, blocks, block_size // 2) and nbits.scales.shape == (16, blocks)


@pytest.mark.parametrize("method", ["gptq", CT])
@pytest.mark.parametrize("scale_type", ["float16", "bfloat16", "float32"])
def test_scales_keep_their_type(method, scale_type, tmp_path):
    round_trip(tmp_path, method, scale_type=getattr(torch, scale_type))
    assert lowgemm.load(tmp_path)["up"].to_nbits()[1].dtype.name == scale_type


@pytest.mark.parametrize("method", ["gptq", CT])
def test_layers_with_settings_of_their_own(method, tmp_path):
    overrides = {
        "a": {"bits": 8, "sym": True},
        "b": {"bits": 3, "group_size": 64},
        "c": {"group_size": -1},
        "d": {"sym": True},
    }
    tensors = {f"{name}.weight": matrix(32, 128) for name in "abcde"}
    assert_opens(tmp_path, write_tensors(tensors, tmp_path, method, overrides=overrides))
    assert [layer.source().zero_points is None for layer in read(tmp_path).layers.values()] == [
        name in "ad" for name in "abcde"
    ]


@pytest.mark.parametrize("sym", [True, False])
@pytest.mark.parametrize(("version", "bits"), [("2.2.0", 3), ("2.2.0", 8), ("7.3.1", 4)])
def test_old_gptqmodel_shifts_all_zero_points_as_for_one_width(version, bits, sym, tmp_path):
    overrides = {f"b{own}": {"bits": own} for own in (2, 3, 4, 8)}
    tensors = {f"{name}.weight": matrix(64, 64) for name in overrides}
    options = {"bits": bits, "sym": sym, "gptqmodel": version, "gptqmodel_bits": bits}
    assert_opens(tmp_path, write_tensors(tensors, tmp_path, "gptq", overrides=overrides, **options))


@cases(("gptq", {"group_size": 8}), (OLD_CT, {"bits": 3}))
def test_layouts_that_are_refused(method, options, tmp_path):
    with pytest.raises(ValueError, match=r"up: (groups of 8 weights|.*do not fit .* 3 bits)"):
        round_trip(tmp_path, method, **options)


@cases(
    ("gptq", {"desc_act": True, "lm_head": True}),
    ("awq", {}),
    (CT, {"sym": True, "scale_type": torch.bfloat16}),
)
def test_a_whole_mixture_of_experts_in_shards(method, options, tmp_path):
    torch.manual_seed(0)
    config = transformers.MixtralConfig(
        vocab_size=32,
        hidden_size=64,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        num_local_experts=2,
    )
    model = transformers.MixtralForCausalLM(config)
    expected = write_checkpoint(model, tmp_path, method, shards=3, **options)
    assert "model.layers.0.block_sparse_moe.experts.1.w2" in expected
    assert ("lm_head" in expected) == options.get("lm_head", False)
    assert_opens(tmp_path, expected)

    layers = read(tmp_path).layers
    stored = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    consumed = {key for layer in layers.values() for key in layer.keys}
    assert consumed == {key for key in stored if key.rpartition(".")[0] in expected}

    names = list(layers) * 4
    with ThreadPoolExecutor(4) as pool:
        packed = pool.map(lambda name: layers[name].pack(), names)
    for name, weights in zip(names, packed, strict=True):
        x = np.eye(weights.shape[1], dtype=np.float32)
        assert_array_equal(lowgemm.matmul(x, weights, compute="fp32").T, expected[name])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"packing_format": "auto_round:llm_compressor"}, "packing_format auto_round:llm_com"),
        ({"data_type": "mx_fp"}, "data_type mx_fp"),
        ({"extra_config": {"up": {"data_type": "nv_fp"}}}, "data_type nv_fp"),
        ({"act_bits": 8}, "activations of 8 bits"),
        ({"rotation_config": {"block_size": 32}}, "rotated weights"),
    ],
)
def test_auto_rounds_other_forms_are_refused(setting, message, tmp_path):
    round_trip(tmp_path, "auto-round")
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] |= setting
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=message):
        lowgemm.load(tmp_path)

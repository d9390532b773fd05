"""Folders that earlier releases saved."""

import numpy as np
import torch
from safetensors.torch import save_file
from tiny_models import tiny_model
from transformers import AutoModelForCausalLM

import lowgemm.transformers  # noqa: F401


def test_opens_format_version_1_as_it_was_first_written(tmp_path):
    """The folder is made without lowgemm, so that a change to the writer cannot hide one here."""
    source, rng = tiny_model("mixtral", num_hidden_layers=1), np.random.default_rng(0)
    tensors, layers, expected = source.state_dict(), [], {}
    for parameter, name, bits, count in [
        ("model.layers.0.self_attn.k_proj.weight", "model.layers.0.self_attn.k_proj", 4, None),
        ("model.layers.0.mlp.experts.gate_up_proj", "model.layers.0.mlp.experts.gate_up", 4, 12),
        ("model.layers.0.mlp.experts.down_proj", "model.layers.0.mlp.experts.down", 4, 12),
        ("lm_head.weight", "lm_head", 8, None),
    ]:
        shape = tensors.pop(parameter).shape
        n, k = shape[:-1].numel(), shape[-1]
        codes = rng.integers(2**bits, size=(n, k // 32, 32), dtype=np.uint8)
        scales, zeros = rng.random((n, k // 32), np.float32), np.float32(128)
        parts = {"qweight": codes, "scales": scales}
        if bits == 4:
            zeros = rng.integers(16, size=(n, k // 32), dtype=np.uint8)
            parts["qweight"] = codes[..., ::2] | codes[..., 1::2] << 4
            parts["zero_points"] = zeros[:, ::2] | zeros[:, 1::2] << 4
        values = (codes - np.float32(zeros)[..., None]) * scales[..., None]
        expected[parameter] = torch.from_numpy(values).reshape(shape)
        tensors |= {f"{name}.{part}": torch.from_numpy(each) for part, each in parts.items()}
        form = {"bits": bits, "block_size": 32, "n": n, "k": k, "type": None, "count": count}
        layers.append(form | {"compute": "int8" if bits == 4 else "int16", "names": [name]})
    for tripwire in "weight", "needs_import_lowgemm_transformers":
        tensors[f"lm_head.{tripwire}"] = torch.zeros(1)
    save_file(tensors, tmp_path / "model.safetensors")
    source.config.quantization_config = {
        **{"quant_method": "lowgemm", "format_version": 1, "bits": 4, "block_size": 32, "head": 8},
        **{"compute": "int8", "experts": True, "modules_to_not_convert": None, "symmetric": False},
        "layers": layers,
    }
    source.config.save_pretrained(tmp_path)
    state = AutoModelForCausalLM.from_pretrained(tmp_path).dequantize().state_dict()
    for key, values in (source.state_dict() | expected).items():
        assert torch.equal(state[key], values), key

"""A GGUF file as a transformers model: its config, its float tensors and its quantized layers."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from torch import Tensor

from .._arguments import Array
from .._readers.contents import blaming
from .._readers.gguf.layer import GgufLayer
from .._readers.gguf.model import find_matrices, open_parts
from ._gguf_config import config_of
from ._origin import StoredLayer

# transformers' modules, by GGUF's names. # is a block's number.
_LLAMA = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "blk.#.attn_norm": "model.layers.#.input_layernorm",
    "blk.#.attn_q": "model.layers.#.self_attn.q_proj",
    "blk.#.attn_k": "model.layers.#.self_attn.k_proj",
    "blk.#.attn_v": "model.layers.#.self_attn.v_proj",
    "blk.#.attn_q_norm": "model.layers.#.self_attn.q_norm",
    "blk.#.attn_k_norm": "model.layers.#.self_attn.k_norm",
    "blk.#.attn_output": "model.layers.#.self_attn.o_proj",
    "blk.#.ffn_norm": "model.layers.#.post_attention_layernorm",
    "blk.#.ffn_gate": "model.layers.#.mlp.gate_proj",
    "blk.#.ffn_up": "model.layers.#.mlp.up_proj",
    "blk.#.ffn_down": "model.layers.#.mlp.down_proj",
    "blk.#.ffn_gate_inp": "model.layers.#.mlp.gate",
    "blk.#.ffn_gate_exps": "model.layers.#.mlp.experts.gate",
    "blk.#.ffn_up_exps": "model.layers.#.mlp.experts.up",
    "blk.#.ffn_down_exps": "model.layers.#.mlp.experts.down",
}
_GEMMA3 = _LLAMA | {
    "blk.#.post_attention_norm": "model.layers.#.post_attention_layernorm",
    "blk.#.ffn_norm": "model.layers.#.pre_feedforward_layernorm",
    "blk.#.post_ffw_norm": "model.layers.#.post_feedforward_layernorm",
}
_GPT2 = {
    "token_embd": "transformer.wte",
    "position_embd": "transformer.wpe",
    "output_norm": "transformer.ln_f",
    "output": "lm_head",
    "blk.#.attn_norm": "transformer.h.#.ln_1",
    "blk.#.attn_qkv": "transformer.h.#.attn.c_attn",
    "blk.#.attn_output": "transformer.h.#.attn.c_proj",
    "blk.#.ffn_norm": "transformer.h.#.ln_2",
    "blk.#.ffn_up": "transformer.h.#.mlp.c_fc",
    "blk.#.ffn_down": "transformer.h.#.mlp.c_proj",
}


def read_model(path: Path) -> tuple[Any, dict[str, Tensor], dict[str, StoredLayer]]:
    """The float tensors are by parameter name, and the layers by module name."""
    parts = open_parts(path)
    tensors = {tensor.name: tensor for part in parts for tensor in part.tensors}
    contents = find_matrices(tensors)
    stored: dict[str, Any] = {**contents.layers, **contents.stacks}
    floats, layers = {}, {}
    with blaming(str(path), ValueError):
        config = config_of(parts[0], tensors)
        if not stored:
            raise ValueError("none of its tensors is quantized")
        for name, tensor in tensors.items():
            layer, _, kind = name.rpartition(".")
            in_config = layer == "rope_freqs" and config.model_type == "llama"
            # A layer applies its own scale. input_scale is for 4-bit activations alone.
            if in_config or (kind in ("scale", "input_scale") and f"{layer}.weight" in stored):
                continue
            module, heads = _module_name(config, layer), _paired_heads(config, layer)
            if name not in stored:
                floats[f"{module}.{kind}"] = _read_floats(config, tensor, heads)
            elif heads and isinstance(stored[name], GgufLayer):
                layers[module] = replace(
                    stored[name], rows=_unpair(np.arange(len(tensor.data)), heads)
                )
            else:
                layers[module] = stored[name]
    return config, floats, layers


def _module_name(config: Any, layer: str) -> str:
    names = {"gemma3_text": _GEMMA3, "gpt2": _GPT2}.get(config.model_type, _LLAMA)
    pattern, block = re.sub(r"(?<=^blk\.)\d+", "#", layer), "".join(layer.split(".")[1:2])
    if pattern not in names:
        raise ValueError(f"its tensor {layer} is not supported in a {config.model_type} model")
    return names[pattern].replace("#", block)


def _paired_heads(config: Any, layer: str) -> int:
    """llama.cpp's Llama has the two rows that rotate together side by side. 0 for other layers."""
    if config.model_type not in ("llama", "mixtral"):
        return 0
    heads = {"attn_q": config.num_attention_heads, "attn_k": config.num_key_value_heads}
    return int(heads.get(layer.rpartition(".")[2], 0))


def _unpair(rows: Array, heads: int) -> Array:
    return rows.reshape(heads, -1, 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def _read_floats(config: Any, tensor: gguf.ReaderTensor, heads: int) -> Tensor:
    if tensor.data.ndim > 2:
        raise ValueError(f"float experts, such as {tensor.name}, are not supported")
    values = np.array(gguf.dequantize(tensor.data, tensor.tensor_type))
    if heads:
        values = _unpair(values, heads)
    elif config.model_type == "gpt2" and tensor.name.startswith("blk."):
        values = values.T  # a Conv1D
    elif config.model_type == "gemma3_text" and tensor.name.endswith("norm.weight"):
        values -= 1  # which its norms add again
    return torch.from_numpy(np.ascontiguousarray(values))

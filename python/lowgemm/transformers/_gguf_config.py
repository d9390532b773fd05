"""A transformers config from a GGUF file's metadata.

transformers' own conversion drops settings in silence, such as a Mixtral's experts and Llama 3's
rotary factors. Here each is applied or refused.
"""

from collections.abc import Callable, Mapping
from typing import Any

import gguf
import numpy as np
from transformers import AutoConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from .._readers.gguf.model import Reader
from ._gguf_ends import end_tokens

_Settings = dict[str, Any]
_Tensors = Mapping[str, gguf.ReaderTensor]

_SIZES = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
}
# These change no logit.
_IGNORED = (
    "vocab_size",
    "pooling_type",
    "rope.scaling.finetuned",
    "rope.scaling.original_context_length",
)
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}


def config_of(reader: Reader, tensors: _Tensors) -> Any:
    def value(key: str) -> Any:
        field = reader.get_field(key)
        return field and field.contents()

    name = value("general.architecture")
    if name not in _ARCHITECTURES:
        raise ValueError(
            f"the architecture {name} is not supported, only {', '.join(_ARCHITECTURES)}"
        )
    if "token_embd.weight" not in tensors:
        raise ValueError("it has no token_embd.weight, so it is not a whole model")
    ends = end_tokens(reader)
    settings = {
        "vocab_size": int(tensors["token_embd.weight"].shape[1]),
        "tie_word_embeddings": "output.weight" not in tensors,
        "bos_token_id": value("tokenizer.ggml.bos_token_id"),
        "eos_token_id": ends if ends[1:] else next(iter(ends), None),
    }

    # Each setting is taken out as it is applied. prism's are about rotated weights.
    keys = [key for key in reader.fields if key.startswith((f"{name}.", "prism."))]
    metadata = {key.removeprefix(f"{name}."): value(key) for key in keys}
    try:
        settings |= {setting: metadata.pop(key) for key, setting in _SIZES.items()}
        config = _ARCHITECTURES[name](settings, metadata, tensors)
    except KeyError as error:
        raise ValueError(f"its setting {name}.{error.args[0]} is missing") from None
    head_dim = getattr(config, "head_dim", None)
    usual = {
        "attention.value_length": head_dim,
        "rope.dimension_count": head_dim,
        "attention.causal": True,
        "rope.scaling.yarn_beta_fast": 32,
        "rope.scaling.yarn_beta_slow": 1,
    }
    for key, stated in metadata.items():
        if key not in _IGNORED and stated != usual.get(key, 0):
            raise ValueError(f"its setting {key} = {stated} is not supported")
    return config


def _gpt2(settings: _Settings, metadata: _Settings, tensors: _Tensors) -> Any:
    settings["n_inner"] = settings.pop("intermediate_size")
    settings["layer_norm_epsilon"] = metadata.pop("attention.layer_norm_epsilon")
    return AutoConfig.for_model("gpt2", **settings)


def _llama(settings: _Settings, metadata: _Settings, tensors: _Tensors) -> Any:
    settings = _like_llama(settings, metadata)
    if metadata.get("expert_count"):
        return AutoConfig.for_model("mixtral", **settings, **_experts(metadata))
    settings["attention_bias"] = "blk.0.attn_q.bias" in tensors
    settings["mlp_bias"] = "blk.0.ffn_up.bias" in tensors
    if "rope_freqs.weight" in tensors:
        return _llama3(settings, tensors["rope_freqs.weight"].data)
    return AutoConfig.for_model("llama", **settings)


def _llama3(settings: _Settings, factors: Any) -> Any:
    """The file has a divisor for each frequency, and transformers wants the rule that gave them."""
    stated = settings["rope_parameters"]
    rope = stated | _LLAMA3_ROPE | {"factor": float(factors.max())}
    config = AutoConfig.for_model("llama", **settings | {"rope_parameters": rope})
    plain = rope["rope_theta"] ** -(np.arange(0, config.head_dim, 2) / config.head_dim)
    scaled = ROPE_INIT_FUNCTIONS["llama3"](config)[0].numpy()
    if stated["rope_type"] != "default" or not np.allclose(plain / scaled, factors, rtol=1e-4):
        raise ValueError("its rope_freqs are not those of Llama 3, and no others are supported")
    return config


def _qwen2(settings: _Settings, metadata: _Settings, tensors: _Tensors) -> Any:
    return AutoConfig.for_model("qwen2", **_like_llama(settings, metadata))


def _qwen3(settings: _Settings, metadata: _Settings, tensors: _Tensors) -> Any:
    return AutoConfig.for_model("qwen3", **_like_llama(settings, metadata))


def _qwen3_moe(settings: _Settings, metadata: _Settings, tensors: _Tensors) -> Any:
    settings = _like_llama(settings, metadata) | _experts(metadata)
    settings["moe_intermediate_size"] = metadata.pop("expert_feed_forward_length")
    return AutoConfig.for_model("qwen3_moe", norm_topk_prob=True, **settings)


def _gemma3(settings: _Settings, metadata: _Settings, tensors: _Tensors) -> Any:
    settings = _like_llama(settings, metadata)
    local = {"rope_type": "default", "rope_theta": metadata.pop("rope.freq_base_swa", 10000.0)}
    # No setting has it, so llama.cpp too knows the one model that differs by its depth.
    is_27b = settings["num_hidden_layers"] == 62
    width = settings["hidden_size"] // settings["num_attention_heads"]
    settings |= {
        "query_pre_attn_scalar": width if is_27b else settings["head_dim"],
        "rope_parameters": {
            "full_attention": settings["rope_parameters"],
            "sliding_attention": local,
        },
        "sliding_window": metadata.pop("attention.sliding_window"),
        "final_logit_softcapping": metadata.pop("final_logit_softcapping", None) or None,
    }
    return AutoConfig.for_model("gemma3_text", **settings)


def _like_llama(settings: _Settings, metadata: _Settings) -> _Settings:
    heads = settings["num_attention_heads"]
    return settings | {
        "num_key_value_heads": metadata.pop("attention.head_count_kv", heads),
        "head_dim": metadata.pop("attention.key_length", settings["hidden_size"] // heads),
        "rms_norm_eps": metadata.pop("attention.layer_norm_rms_epsilon"),
        "rope_parameters": _rope(metadata),
    }


def _experts(metadata: _Settings) -> _Settings:
    count, used = metadata.pop("expert_count"), metadata.pop("expert_used_count")
    return {"num_local_experts": count, "num_experts_per_tok": used}


def _rope(metadata: _Settings) -> _Settings:
    theta = metadata.pop("rope.freq_base", 10000.0)
    kind = metadata.pop("rope.scaling.type", "linear")
    factor = metadata.pop("rope.scaling.factor", metadata.pop("rope.scale_linear", 0))
    if kind == "none" or (kind == "linear" and not factor):
        return {"rope_type": "default", "rope_theta": theta}
    rope = {"rope_type": kind, "rope_theta": theta, "factor": factor}
    if kind == "yarn":
        rope["original_max_position_embeddings"] = metadata["rope.scaling.original_context_length"]
    elif kind != "linear":
        raise ValueError(f"its rope.scaling.type {kind} is not supported")
    return rope


_ARCHITECTURES: dict[str, Callable[[_Settings, _Settings, _Tensors], Any]] = {
    "gemma3": _gemma3,
    "gpt2": _gpt2,
    "llama": _llama,
    "qwen2": _qwen2,
    "qwen3": _qwen3,
    "qwen3moe": _qwen3_moe,
}

"""Small transformers models with random weights, and ways to load and compare them."""

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

import lowgemm
from lowgemm.torch._packed import PackedModule
from lowgemm.transformers import LowgemmConfig

transformers.utils.logging.disable_progress_bar()

VOCABULARY = 96
_SIZES = {"vocab_size": VOCABULARY, "hidden_size": 64, "num_hidden_layers": 2}
_SIZES |= {"num_attention_heads": 4, "max_position_embeddings": 64}
_SIZES |= {"bos_token_id": 1, "eos_token_id": 2}
_LLAMA = _SIZES | {"intermediate_size": 128, "num_key_value_heads": 2}
_EXPERTS = _LLAMA | {"num_local_experts": 12, "num_experts_per_tok": 2}
_GEMMA3 = {"num_hidden_layers": 6, "sliding_window": 8, "head_dim": 32, "query_pre_attn_scalar": 32}
_HYBRID = _LLAMA | {"layer_types": ["linear_attention", "full_attention"], "pad_token_id": 0}
_DELTA = {"linear_key_head_dim": 16, "linear_value_head_dim": 24, "linear_num_key_heads": 2}
_KIMI = {"linear_head_dim": 16, "linear_num_heads": 4, "mlp_layer_types": ["dense"] * 2}
_MAMBA = {"ssm_state_size": 24, "mamba_num_heads": 8, "mamba_head_dim": 16, "n_groups": 2}
SETTINGS = {
    "qwen3_5_text": _HYBRID | _DELTA | {"linear_num_value_heads": 4, "head_dim": 32},
    "olmo_hybrid": _HYBRID | _DELTA | {"linear_num_value_heads": 2},
    "kimi_linear": _HYBRID | _KIMI | {"num_key_value_heads": 4, "kv_lora_rank": 32},
    "nemotron_h": _LLAMA | _MAMBA | {"layers_block_type": ["mamba", "attention"], "head_dim": 16},
    "lfm2": _LLAMA | {"layer_types": ["conv", "full_attention"]},
    "llama": _LLAMA | {"tie_word_embeddings": True},
    "gpt2": _SIZES,
    "falcon": _SIZES,
    "qwen3_moe": _EXPERTS | {"moe_intermediate_size": 96, "norm_topk_prob": True, "head_dim": 32},
    "mixtral": _EXPERTS,
    "granitemoe": _EXPERTS,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA | {"head_dim": 32},
    "bert": _SIZES | {"intermediate_size": 128, "is_decoder": True},
    "falcon_mamba": _SIZES,
    "phi3": _LLAMA | {"pad_token_id": 0},
    "gemma3_text": _LLAMA | _GEMMA3,
    "gemma2": _LLAMA | {"head_dim": 16, "sliding_window": 8, "attn_logit_softcapping": 0.5},
    "gpt_oss": _EXPERTS | {"head_dim": 16, "sliding_window": 8},
}
FAMILIES = ["llama", "gpt2", "falcon", "qwen3_moe", "mixtral"]
each_family = pytest.mark.parametrize("family", FAMILIES)
IDS = torch.arange(24).reshape(2, 12) * 7 % VOCABULARY
LEFT_PADDED = (torch.arange(12) >= torch.tensor([[0], [5]])).long()


def tiny_model(family, **settings):
    """Its weights are large enough for every layer to matter, and no bias or norm is trivial."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **SETTINGS[family] | settings)
    model = AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.1
    return model


def load(folder, dtype="auto", **options):
    config = LowgemmConfig(**{"head": 8, "calibration": False} | options)
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, quantization_config=config)


def reload(model, folder, model_class=AutoModelForCausalLM, **options):
    model.save_pretrained(folder, **options)
    twin, report = model_class.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return twin


def rounded_in_float(family, bits):
    """transformers' own code on the values that NumPy's path gives."""
    model = tiny_model(family)
    for name, parameter in model.named_parameters():
        is_bias, is_router = name.endswith("bias"), name.split(".")[-2] in ("gate", "router")
        is_in_a_layer = ".layers." in name or ".h." in name
        if parameter.ndim > 1 and is_in_a_layer and not is_bias and not is_router:
            is_transposed = family == "gpt2" or (family, parameter.ndim) == ("gpt_oss", 3)
            view = parameter.data.mT if is_transposed else parameter.data
            weights = lowgemm.quantize(view.flatten(0, -2).numpy(), bits, symmetric=bits == 8)
            view.copy_(torch.from_numpy(weights.dequantize()).view(view.shape))
    return model


def load_nearly_exact(folder, **options):
    config = LowgemmConfig(bits=8, compute="fp32")
    return AutoModelForCausalLM.from_pretrained(folder, quantization_config=config, **options)


def edit_tensors(folder, edit):
    tensors = load_file(folder / "model.safetensors", backend="pread")
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


@torch.no_grad()
def logits(model):
    return model(IDS).logits


def generated_logits(model, **options):
    """Of six new tokens."""
    steps = {"max_new_tokens": 6, "min_new_tokens": 6, "pad_token_id": 0}
    result = model.generate(
        IDS, output_logits=True, return_dict_in_generate=True, **steps, **options
    )
    return torch.stack(result.logits)


def input_gradient(model):
    embedded = model.get_input_embeddings()(IDS).detach().requires_grad_()
    model(inputs_embeds=embedded, use_cache=False).logits.square().sum().backward()
    return embedded.grad


def error(ours, reference):
    return float((ours.float() - reference.float()).norm() / reference.float().norm())


def packed_names(model):
    return {name for name, module in model.named_modules() if isinstance(module, PackedModule)}


def float_matrices(model):
    """The last two parts of their names, such as "gate.weight"."""
    names = (name for name, each in model.named_parameters() if each.ndim > 1)
    return {".".join(name.split(".")[-2:]) for name in names}

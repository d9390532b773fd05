"""Makes small hybrids in transformers, and has llama.cpp convert them: LLAMA_SOURCE FOLDER."""

import runpy
import sys
from pathlib import Path

import torch
import transformers

SIZES = {"vocab_size": 300, "hidden_size": 64, "intermediate_size": 96, "head_dim": 32}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.1}
CONFIGS = {
    "qwen35": lambda: transformers.Qwen3_5TextConfig(
        num_hidden_layers=4,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=32,
        linear_value_head_dim=32,
        **SIZES,
    ),
    "nemotron": lambda: transformers.NemotronHConfig(
        hybrid_override_pattern="MEM*",
        n_routed_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=32,
        moe_shared_expert_intermediate_size=32,
        mamba_num_heads=8,
        mamba_head_dim=16,
        ssm_state_size=32,
        n_groups=2,
        **SIZES,
    ),
}


def add_no_tokenizer(converter):
    converter.gguf_writer.add_tokenizer_model("none")
    converter.gguf_writer.add_vocab_size(SIZES["vocab_size"])


def main():
    source, folder = map(Path, sys.argv[1:])
    sys.path.insert(0, str(source))
    script = runpy.run_path(str(source / "convert_hf_to_gguf.py"))
    torch.manual_seed(0)
    for name, config in CONFIGS.items():
        model = transformers.AutoModelForCausalLM.from_config(config(), dtype=torch.float32)
        model.save_pretrained(folder / name)
        converter = script["get_model_class"](type(model).__name__)
        converter.set_vocab, converter.no_mtp = add_no_tokenizer, True
        all_f32 = script["gguf"].LlamaFileType.ALL_F32
        converter(folder / name, all_f32, folder / f"{name}.gguf").write()


if __name__ == "__main__":
    main()

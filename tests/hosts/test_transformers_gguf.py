"""lowgemm.transformers.from_pretrained on GGUF files that llama.cpp's converter wrote."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from tiny_models import VOCABULARY, error, float_matrices, logits, tiny_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from kit.models.llama_models import HOST, Shape, random_model
from lowgemm.transformers import from_pretrained


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5e5, "factor": 8.0} | settings}


def llama3(high=4.0):
    settings = {"low_freq_factor": 1.0, "high_freq_factor": high}
    long = {"max_position_embeddings": 65536}
    return rope("llama3", original_max_position_embeddings=8192, **settings) | long


MODELS = {
    "llama": ("llama", {}),
    "llama-biased-split": ("llama", {"attention_bias": True, "tie_word_embeddings": False}),
    "llama-3": ("llama", llama3()),
    "llama-linear": ("llama", rope("linear")),
    "mixtral": ("mixtral", {}),
    "gpt2": ("gpt2", {"n_ctx": 64}),
    "qwen2": ("qwen2", {}),
    "qwen3-yarn": ("qwen3", rope("yarn", original_max_position_embeddings=8)),
    "qwen2-usual-betas": (
        "qwen2",
        rope("yarn", original_max_position_embeddings=8, beta_fast=32.0, beta_slow=1.0),
    ),
    "qwen3_moe": ("qwen3_moe", {}),
    "gemma3": ("gemma3_text", {}),
}
REFUSED = {
    "phi3": ("phi3", {}, "the architecture phi3 is not supported"),
    "biased": ("qwen3", {"attention_bias": True}, "Qwen3ForCausalLM has no place for .*bias"),
    "other-factors": ("llama", llama3(high=32.0), "rope_freqs are not those of Llama 3"),
    "other-yarn": (
        "qwen2",
        rope("yarn", original_max_position_embeddings=8, beta_fast=16.0),
        "rope.scaling.yarn_beta_fast = 16.0 is not supported",
    ),
}


def exact_in_q8_0(family, settings, *_):
    """So that the converter loses nothing, and the float model is the reference."""
    model, q8_0 = tiny_model(family, **settings), gguf.GGMLQuantizationType.Q8_0
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            view = parameter.data.T if family == "gpt2" and ".h." in name else parameter.data
            view.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(view.numpy(), q8_0), q8_0)))
    return model


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder, cases = tmp_path_factory.mktemp("gguf"), MODELS | REFUSED
    for name, case in cases.items():
        exact_in_q8_0(*case).save_pretrained(folder / name)
    script = Path(__file__).with_name("convert_to_gguf.py")
    subprocess.run(
        [sys.executable, script, os.environ["LLAMA_SOURCE"], *cases], cwd=folder, check=True
    )
    return lambda name: max([*folder.glob(f"{name}.gguf"), *folder.glob(f"{name}-0*.gguf")])


@pytest.mark.parametrize("name", MODELS)
def test_is_the_model_that_was_converted_and_saves_as_it_is(name, converted, tmp_path):
    model = from_pretrained(converted(name), compute="fp32")
    reference = exact_in_q8_0(*MODELS[name])
    assert error(logits(model), logits(reference)) < 1e-5
    assert float_matrices(model) <= {"gate.weight", "wpe.weight"}
    assert model.generation_config.eos_token_id == 2

    model.tie_weights()
    model.save_pretrained(tmp_path)
    twin = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert torch.equal(logits(twin), logits(model))
    assert twin.get_memory_footprint() == model.get_memory_footprint()
    assert error(logits(twin.dequantize()), logits(reference)) < 1e-6


def test_a_tied_head_shares_the_packed_embedding(converted):
    file = converted("llama")
    model = from_pretrained(file.parent, gguf_file=file.name, dtype=torch.bfloat16, use_cache=False)
    assert model.lm_head._weights is model.model.embed_tokens._weights
    assert model.get_memory_footprint() < 1.1 * file.stat().st_size
    assert (logits(model).dtype, model.config.use_cache) == (torch.bfloat16, False)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert torch.equal(logits(compiled), logits(model))
    with pytest.raises(IndexError, match="from 0 to 95"):
        model(torch.tensor([[VOCABULARY]]))
    with pytest.raises(TypeError, match=r"first call dequantize\(\)"):
        model.resize_token_embeddings(VOCABULARY + 1)


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_run_differently_is_refused(name, converted):
    with pytest.raises(ValueError, match=REFUSED[name][2]):
        from_pretrained(converted(name))


def test_ropes_older_key_and_a_scale_for_inputs(tmp_path, monkeypatch):
    def logits_with(key, input_scale=False):
        def write_header(writer, *arguments):
            writer.add_float32(f"llama.rope.{key}", 4.0)
            if input_scale:
                writer.add_tensor("blk.0.ffn_up.input_scale", np.full(1, 7, np.float32))
            write_plain_header(writer, *arguments)

        monkeypatch.setattr(gguf.GGUFWriter, "write_header_to_file", write_header)
        random_model(tmp_path / f"{key}.gguf", shape, "Q8_0")
        return logits(from_pretrained(tmp_path / f"{key}.gguf"))

    write_plain_header = gguf.GGUFWriter.write_header_to_file
    shape = Shape(1, 256, 256, heads=2, kv_heads=2, vocabulary=400)
    assert torch.equal(logits_with("scale_linear", True), logits_with("scaling.factor"))


def ends_in_llama_cpp(file):
    class Options(ctypes.Structure):
        _fields_ = (("words", ctypes.c_uint64 * 32),)  # more than it has, and passed in memory

    llama = ctypes.CDLL(str(HOST / "libllama.so"))
    llama.llama_model_default_params.restype = Options
    for function in llama.llama_model_load_from_file, llama.llama_model_get_vocab:
        function.restype = ctypes.c_void_p
    model = llama.llama_model_load_from_file(bytes(file), llama.llama_model_default_params())
    vocabulary = ctypes.c_void_p(llama.llama_model_get_vocab(ctypes.c_void_p(model)))
    tokens = range(llama.llama_vocab_n_tokens(vocabulary))
    return {token for token in tokens if llama.llama_vocab_is_eog(vocabulary, token) & 0xFF}


@pytest.mark.parametrize(
    "texts",
    [
        "<end_of_turn> <start_of_turn> </s> <|end|> <|fim_pad|> <|repo_name|> <|file_sep|>",
        "<|im_end|> <|eot_id|> <|eom_id|> <|end|> <|return|> <|call|> <|tool_response> </s> <eos>",
    ],
)
def test_generation_ends_where_it_does_in_llama_cpp(texts, tmp_path, monkeypatch):
    """No key names these tokens."""

    def add_token_list(writer, tokens):
        tokens[300 : 300 + len(texts.split())] = texts.split()
        writer.add_array("tokenizer.ggml.tokens", tokens)

    monkeypatch.setattr(gguf.GGUFWriter, "add_token_list", add_token_list)
    file, shape = tmp_path / "model.gguf", Shape(1, 256, 256, heads=2, kv_heads=2, vocabulary=400)
    random_model(file, shape, "Q8_0", tokens=True)
    model = from_pretrained(file)
    assert set(model.generation_config.eos_token_id) == ends_in_llama_cpp(file)
    options = {"max_new_tokens": 8, "sequence_bias": [[[300], 100.0]]}
    assert model.generate(torch.tensor([[5]]), **options).tolist() == [[5, 300]]


@pytest.mark.parametrize("file_type", ["Q4_K_M", "IQ4_XS"])
def test_a_real_model_answers(file_type):
    model = from_pretrained(Path(os.environ["LOWGEMM_MODELS"], f"smollm2-{file_type}.gguf"))
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    prompt = tokenizer("The capital of France is", return_tensors="pt")
    assert "Paris" in tokenizer.decode(model.generate(**prompt, max_new_tokens=4)[0])

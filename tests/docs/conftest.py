"""A user's machine: the wheel in a new environment, and a folder with the files that pages name."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from kit import ROOT


@pytest.fixture(scope="session")
def wheel():
    [path] = ROOT.glob("dist/*.whl")
    return path


@pytest.fixture(scope="session")
def variables(wheel, tmp_path_factory):
    """The new environment borrows this one's packages, which do not include lowgemm."""
    from kit.models.llama_models import HOST

    folder, prebuilt = tmp_path_factory.mktemp("environment"), Path(os.environ["PREBUILT"])
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    borrowed = sysconfig.get_path("purelib"), os.environ["LLAMA_PACKAGE"]
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", "--no-compile", wheel], check=True)
    hosts = ("llama.cpp-9222", "whisper.cpp-1.8.3", "ollama-0.24.0")
    programs = [folder / "bin", HOST, *(prebuilt / host / "bin" for host in hosts)]
    return os.environ | {
        "PATH": os.pathsep.join([*map(str, programs), os.defpath]),
        "PYTHONPATH": "",
        "LLAMA_CPP_LIB_PATH": str(HOST),
        "LOWGEMM_FIRST": "1",
        "OMP_WAIT_POLICY": "passive",
    }


def write_checkpoints(folder):
    import torch
    from safetensors.torch import save_file
    from transformers import AutoConfig, AutoModelForCausalLM

    from checkpoints import write_checkpoint

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    config = AutoConfig.for_model("llama", vocab_size=96, num_hidden_layers=1, **sizes)
    model = AutoModelForCausalLM.from_config(config)
    write_checkpoint(model, folder / "model-awq", "awq")

    # The tensors of quantized layers, under a config that does not name them.
    config.save_pretrained(folder / "old")
    tensors = model.state_dict()
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            n, k = tensors.pop(f"{name}.weight").shape
            tensors[f"{name}.qweight"] = torch.randint(256, (n, k // 32, 16), dtype=torch.uint8)
            tensors[f"{name}.scales"] = torch.rand(n, k // 32)
    save_file(tensors, folder / "old/model.safetensors")


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    from kit.models.llama_models import Shape, random_model

    folder, models = tmp_path_factory.mktemp("user"), Path(os.environ["LOWGEMM_MODELS"])
    shape = Shape(layers=1, width=256, hidden=256, heads=4, kv_heads=2, vocabulary=512)
    random_model(folder / "model.gguf", shape, "Q4_K_M", tokens=True)
    write_checkpoints(folder)
    subprocess.run(["espeak-ng", "-w", folder / "speech.wav", "Good morning."], check=True)
    links = {
        "model.onnx": models / "minilm-4bit.onnx",
        "folder": models / "smollm2-genai",
        "ggml-base-q5_0.bin": models / "whisper-tiny-q5_0.bin",
        "build": ROOT / "build",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    return folder

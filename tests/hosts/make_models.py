"""Writes FOLDER/minilm-qdq.onnx and FOLDER/smollm2-genai with the hosts' own tools, if missing."""

import logging
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def make_qdq_minilm(target: Path) -> None:
    from kit.models.onnx_models import minilm

    logging.disable(logging.INFO)
    target.write_bytes(minilm(4, qdq=True))


def make_genai_smollm2(target: Path) -> None:
    from huggingface_hub import snapshot_download

    source = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        allow_patterns=["*config.json", "tokenizer.json", "model.safetensors"],
    )
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
    places = ["-i", source, "-o", target, "-c", target.with_name("cache")]
    command = [*builder, *places, "--extra_options", "hf_token=false"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)


if __name__ == "__main__":
    for name, make in ("minilm-qdq.onnx", make_qdq_minilm), ("smollm2-genai", make_genai_smollm2):
        if not (target := Path(sys.argv[1], name)).exists():
            print(f"Making {target}", flush=True)
            with tempfile.TemporaryDirectory(dir=target.parent) as folder:
                make(Path(folder, name))
                shutil.move(Path(folder, name), target)

"""Converts three small real models to GGUF with llama.cpp's own tools. Keeps files that exist."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# GPT-2's K is a multiple of 256, so it gets K-quants where SmolLM2 gets their fallbacks.
MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}
MODELS["minilm"] = "sentence-transformers/all-MiniLM-L6-v2"
TYPES = ["Q4_0", "Q8_0", "Q4_K_M", "Q5_K_M", "Q3_K_M", "Q2_K", "IQ4_XS"]
CALIBRATED = {"gpt2": ["IQ3_XXS", "IQ2_M"]}  # these need an importance matrix
MODEL_FILES = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.json", "merges.txt"]
MODEL_FILES += ["vocab.txt", "modules.json", "1_Pooling/config.json"]


def download(repository: str, folder: Path) -> Path:
    """Copies a checkpoint without GPT-2's stored attention masks, which the converter rejects."""
    # Imported late: PyTorch takes seconds, and the models usually exist already.
    from huggingface_hub import snapshot_download
    from safetensors.torch import load_file, save_file

    shutil.copytree(snapshot_download(repository, allow_patterns=MODEL_FILES), folder)
    file = folder / "model.safetensors"
    tensors = {name: t for name, t in load_file(file).items() if not name.endswith(".attn.bias")}
    file.unlink()  # the tensors may still map it
    save_file(tensors, file)
    return folder


def produce(target: Path, before: list[str | Path], after: list[str]) -> None:
    """Runs a command that writes `target`, which appears only once it is complete."""
    print(f"Making {target}", flush=True)
    partial = target.with_suffix(f".partial{target.suffix}")  # llama-imatrix reads the suffix
    result = subprocess.run([*before, partial, *after], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    partial.rename(target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="llama.cpp's source folder")
    parser.add_argument("programs", type=Path, help="the folder of its programs")
    parser.add_argument("folder", type=Path, help="where the models go")
    args = parser.parse_args()
    quantize = args.programs / "llama-quantize"

    for name, repository in MODELS.items():
        full = args.folder / f"{name}-F16.gguf"
        if not full.exists():
            with tempfile.TemporaryDirectory(dir=args.folder) as temporary:
                checkpoint = download(repository, Path(temporary, name))
                convert = [sys.executable, args.source / "convert_hf_to_gguf.py", checkpoint]
                produce(full, [*convert, "--outtype", "f16", "--outfile"], [])
        for file_type in ["Q8_0"] if name == "minilm" else TYPES:
            target = args.folder / f"{name}-{file_type}.gguf"
            if not target.exists():
                produce(target, [quantize, full], [file_type])
        importances = args.folder / f"{name}-importances.gguf"
        for file_type in CALIBRATED.get(name, []):
            if not importances.exists():
                text = ["-f", args.source / "README.md", "-c", "512", "--chunks", "8"]
                produce(importances, [args.programs / "llama-imatrix", "-m", full, *text, "-o"], [])
            target = args.folder / f"{name}-{file_type}.gguf"
            if not target.exists():
                produce(target, [quantize, "--imatrix", importances, full], [file_type])


if __name__ == "__main__":
    main()

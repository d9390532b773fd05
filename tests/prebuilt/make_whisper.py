"""Writes Whisper's tiny model for whisper.cpp: `make_whisper.py QUANTIZER F16 Q5_0`."""

import json
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from transformers import WhisperFeatureExtractor

SIZES = [
    "vocab_size",
    "max_source_positions",
    "d_model",
    "encoder_attention_heads",
    "encoder_layers",
    "max_target_positions",
    "d_model",
    "decoder_attention_heads",
    "decoder_layers",
    "num_mel_bins",
]
RENAMED = {
    r"^model\.": "",
    r"\.layers\.": ".blocks.",
    r"embed_positions\.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    r"^encoder\.layer_norm": "encoder.ln_post",
    r"^decoder\.layer_norm": "decoder.ln",
    "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}


def integers(*values):
    return struct.pack(f"<{len(values)}i", *values)


def token_bytes(token):
    """The vocabulary spells unprintable bytes as the characters from 256 on."""
    unprintable = [*range(33), *range(127, 161), 173]
    return bytes(ord(c) if ord(c) < 256 else unprintable[ord(c) - 256] for c in token)


def tensor_record(name, values):
    for old, new in RENAMED.items():
        name = re.sub(old, new, name)
    is_half = values.ndim > 1 and "positional" not in name
    if "conv" in name and values.ndim == 1:
        values = values[:, None]
    data = values.astype(np.float16 if is_half else np.float32).tobytes()
    return integers(values.ndim, len(name), is_half, *values.shape[::-1]) + name.encode() + data


def records(folder):
    config = json.loads((folder / "config.json").read_text())
    yield b"lmgg" + integers(*(config[name] for name in SIZES), 1)
    filters = WhisperFeatureExtractor.from_pretrained(folder).mel_filters.T
    yield integers(*filters.shape) + filters.astype(np.float32).tobytes()
    vocabulary = json.loads((folder / "vocab.json").read_text())
    yield integers(len(vocabulary))
    for token in map(token_bytes, sorted(vocabulary, key=vocabulary.get)):
        yield integers(len(token)) + token
    for name, values in load_file(folder / "model.safetensors").items():
        yield tensor_record(name, values)


if __name__ == "__main__":
    quantizer, halves_target, target = map(Path, sys.argv[1:])
    files = ["config.json", "preprocessor_config.json", "vocab.json", "model.safetensors"]
    checkpoint = Path(snapshot_download("openai/whisper-tiny", allow_patterns=files))
    with tempfile.TemporaryDirectory(dir=target.parent) as work:
        halves, quantized = Path(work, "halves"), Path(work, "quantized")
        halves.write_bytes(b"".join(records(checkpoint)))
        subprocess.run([quantizer, halves, quantized, "q5_0"], check=True, capture_output=True)
        quantized.rename(target)
        halves.rename(halves_target)

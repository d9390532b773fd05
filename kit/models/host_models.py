"""What the ONNX Runtime and PyTorch measurements have in common."""

import os
from pydoc_data.topics import topics

THREADS = min(2, len(os.sched_getaffinity(0)))

LLAMA_1B = {
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}


def english() -> str:
    """Prose that needs no download: parts of the language reference, which ship with Python."""
    parts = ("objects", "execmodel", "types", "specialnames")
    return " ".join(word for part in parts for word in topics[part].split() if word.strip("*=-"))

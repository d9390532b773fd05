"""Llama models of any size with random weights, as GGUF files."""

import math
import os
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from kit import ROOT

HOST = ROOT / "build/llama/bin"
PLUGIN = Path(os.environ.get("SANITIZED_LLAMA", ROOT / "build/libggml-lowgemm.so"))

# A name, its floats or rows of blocks, and the blocks' type.
Tensor = tuple[str, NDArray[Any], gguf.GGMLQuantizationType | None]


@dataclass(frozen=True)
class Shape:
    """`width` and `hidden` are multiples of 256, as K-quants need."""

    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int
    experts: int = 0
    tied: bool = True
    used: int = 2  # of the experts

    def matrices(self) -> dict[str, tuple[int, ...]]:
        """Each weight's name and (N, K), or (experts, N, K)."""
        width, kv_width = self.width, self.width // self.heads * self.kv_heads
        layer: dict[str, tuple[int, ...]] = {
            "attn_q": (width, width),
            "attn_k": (kv_width, width),
            "attn_v": (kv_width, width),
            "attn_output": (width, width),
        }
        up, down = (self.hidden, width), (width, self.hidden)
        feed_forward = {"ffn_gate": up, "ffn_up": up, "ffn_down": down}
        if self.experts:
            layer["ffn_gate_inp"] = (self.experts, width)
            layer |= {f"{name}_exps": (self.experts, *nk) for name, nk in feed_forward.items()}
        else:
            layer |= feed_forward
        ends = ["token_embd"] if self.tied else ["token_embd", "output"]
        return {f"{name}.weight": (self.vocabulary, width) for name in ends} | {
            f"blk.{i}.{name}.weight": nk for i in range(self.layers) for name, nk in layer.items()
        }


LLAMA_1B = Shape(layers=16, width=2048, hidden=8192, heads=32, kv_heads=8, vocabulary=128256)


def save(writer: gguf.GGUFWriter, tensors: Iterable[Tensor]) -> None:
    for name, data, block_type in tensors:
        writer.add_tensor(name, data, raw_dtype=block_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(writer: gguf.GGUFWriter, vocabulary: int) -> None:
    """Each byte of a text in letters is one token. The other tokens are numbers, and an end."""
    unprintable = [*range(33), *range(127, 161), 173]
    singles = [chr(256 + unprintable.index(b) if b in unprintable else b) for b in range(256)]
    tokens = [*singles, *map(str, range(10, vocabulary - 247)), "<|endoftext|>"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.NORMAL] * (vocabulary - 1) + [gguf.TokenType.CONTROL])
    writer.add_token_merges(["1 0"])
    writer.add_bos_token_id(vocabulary - 1)
    writer.add_eos_token_id(vocabulary - 1)
    writer.add_add_bos_token(False)


def write_model(
    path: Path,
    shape: Shape,
    matrices: Iterable[Tensor],
    tokens: bool = False,
    shard_tensors: int = 0,
) -> None:
    writer = gguf.GGUFWriter(path, "llama", split_max_tensors=shard_tensors)
    writer.add_block_count(shape.layers)
    writer.add_context_length(32768)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(shape.vocabulary)
    if tokens:
        add_tokenizer(writer, shape.vocabulary)
    else:
        writer.add_tokenizer_model("none")
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.used)
    norms = [f"blk.{i}.{part}_norm" for i in range(shape.layers) for part in ("attn", "ffn")]
    for name in [*norms, "output_norm"]:
        writer.add_tensor(f"{name}.weight", np.ones(shape.width, np.float32))
    save(writer, matrices)


def write_equal_importances(path: Path, shape: Shape) -> None:
    """An importance matrix, without which llama-quantize refuses the smallest types."""
    writer = gguf.GGUFWriter(path, "imatrix")
    writer.add_array("imatrix.datasets", ["none"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 1)
    for name, (*experts, _, k) in shape.matrices().items():
        for part, columns in ("in_sum2", k), ("counts", 1):
            writer.add_tensor(f"{name}.{part}", np.ones((math.prod(experts), columns), np.float32))
    save(writer, [])


def random_model(path: Path, shape: Shape, file_type: str, tokens: bool = False) -> None:
    """Writes a model with the tensor types that llama-quantize gives `file_type`.

    To take seconds, it quantizes a narrow model and draws each tensor's blocks from that one's.
    """
    rng = np.random.default_rng(0)
    narrow = replace(shape, width=256, hidden=256, vocabulary=256)

    def widen(tensor: gguf.ReaderTensor, dimensions: tuple[int, ...]) -> Tensor:
        rows = np.asarray(tensor.data).reshape(-1, tensor.data.shape[-1])
        drawn = rows[rng.integers(len(rows), size=math.prod(dimensions) // 256)]
        return tensor.name, drawn.reshape(*dimensions[:-1], -1), tensor.tensor_type

    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        floats, quantized, wide = (Path(folder, name) for name in ("floats", "quantized", "wide"))
        weights = [
            (name, 0.02 * rng.standard_normal(dimensions, np.float32), None)
            for name, dimensions in narrow.matrices().items()
        ]
        write_model(floats, narrow, weights)
        options: list[str | Path] = []
        if file_type.startswith("IQ"):
            write_equal_importances(importances := Path(folder, "importances"), narrow)
            options = ["--imatrix", importances]
        quantize = [HOST / "llama-quantize", *options, floats, quantized, file_type]
        subprocess.run([str(word) for word in quantize], check=True, capture_output=True)
        sources = {tensor.name: tensor for tensor in gguf.GGUFReader(quantized).tensors}
        widened = (widen(sources[name], nk) for name, nk in shape.matrices().items())
        write_model(wide, shape, widened, tokens)
        wide.rename(path)

"""An encoder of one BERT layer with random F16 weights, as a GGUF file."""

from pathlib import Path

import gguf
import numpy as np

from kit.models.llama_models import Tensor, add_tokenizer, save


def write_bert(path: Path, width: int = 128, vocabulary: int = 300) -> Path:
    rng = np.random.default_rng(0)
    layers = [f"blk.0.attn_{name}" for name in ("q", "k", "v", "output")]
    layers += ["blk.0.ffn_up", "blk.0.ffn_down"]
    norms = ["token_embd_norm", "blk.0.attn_output_norm", "blk.0.layer_output_norm"]
    halves: dict[str, tuple[int, ...]] = dict.fromkeys(layers, (width, width)) | {
        "token_embd": (vocabulary, width)
    }
    singles: dict[str, tuple[int, ...]] = {"token_types": (2, width), "position_embd": (512, width)}
    singles |= dict.fromkeys(norms, (width,))
    tensors: list[Tensor] = [
        (f"{name}.weight", (0.1 * rng.standard_normal(shape)).astype(dtype), None)
        for dtype, shapes in ((np.float16, halves), (np.float32, singles))
        for name, shape in shapes.items()
    ]
    tensors += [(f"{name}.bias", np.zeros(width, np.float32), None) for name in layers + norms]

    writer = gguf.GGUFWriter(path, "bert")
    writer.add_block_count(1)
    writer.add_context_length(512)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(2)
    writer.add_layer_norm_eps(1e-12)
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(2)
    add_tokenizer(writer, vocabulary)
    save(writer, tensors)
    return path

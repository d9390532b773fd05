"""A model of one RWKV-6 layer with random weights, as a GGUF file."""

import gguf
import numpy as np

from kit.models.llama_models import save


def write_rwkv(path, width, vocabulary, block_type):
    """RWKV-6 reshapes its weight time_mix_w2 before it multiplies by it."""
    rng, mix = np.random.default_rng(0), 32
    layer = {
        f"time_mix_{name}": (width, width)
        for name in ("key", "value", "receptance", "gate", "output")
    }
    layer |= {f"channel_mix_{name}": (width, width) for name in ("key", "value", "receptance")}
    layer |= {"time_mix_w1": (5 * mix, width), "time_mix_w2": (5, width, mix)}
    layer |= {"time_mix_decay_w1": (mix, width), "time_mix_decay_w2": (width, mix)}
    shapes = {f"blk.0.{name}": shape for name, shape in layer.items()}
    shapes |= dict.fromkeys(["token_embd", "output"], (vocabulary, width))
    tensors, q8_0 = [], gguf.GGMLQuantizationType.Q8_0
    for name, shape in shapes.items():
        data = gguf.quantize(0.05 * rng.standard_normal(shape, np.float32), q8_0)
        tensors.append(
            (f"{name}.weight", data if block_type else gguf.dequantize(data, q8_0), block_type)
        )

    vectors = {
        f"blk.0.{name}.weight": (width,)
        for name in (
            "time_mix_lerp_x",
            "time_mix_decay",
            "channel_mix_lerp_k",
            "channel_mix_lerp_r",
        )
    }
    vectors |= {
        "blk.0.time_mix_lerp_fused.weight": (5, 1, 1, width),
        "blk.0.time_mix_first.weight": (width // 64, 64),
    }
    for norm in (
        "token_embd_norm",
        "output_norm",
        "blk.0.attn_norm",
        "blk.0.attn_norm_2",
        "blk.0.time_mix_ln",
    ):
        vectors |= {f"{norm}.weight": (width,), f"{norm}.bias": (width,)}
    tensors += [(name, rng.random(shape, np.float32), None) for name, shape in vectors.items()]

    writer = gguf.GGUFWriter(path, "rwkv6")
    sizes = {
        "block_count": 1,
        "context_length": 4096,
        "embedding_length": width,
        "feed_forward_length": width,
        "wkv.head_size": 64,
        "time_mix_extra_dim": mix,
        "time_decay_extra_dim": mix,
        "vocab_size": vocabulary,
    }
    for key, size in sizes.items():
        writer.add_uint32(f"rwkv6.{key}", size)
    writer.add_layer_norm_eps(1e-5)
    writer.add_tokenizer_model("none")
    save(writer, tensors)
    return path

"""A few layers of today's model families, with random weights, as GGUF files.

At full size each has its model's shapes, types and mix of layers, and that share of its head.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from kit.models.llama_models import Shape, Tensor, add_tokenizer, save
from kit.peers import Bytes, ggml

BLOCKS_TO_DRAW_FROM = 2048


@dataclass(frozen=True)
class Part:
    """A tensor of normal numbers. One that is quantized has the default mean and deviation."""

    type: str
    shape: tuple[int, ...]
    mean: float = 0
    deviation: float = 0.02


@dataclass
class Blueprint:
    architecture: str
    keys: dict[str, Any]
    parts: dict[str, Part] = field(default_factory=dict)

    def add(self, layer: int | None, parts: dict[str, Part]) -> None:
        """Most names end in `.weight`, which is left out here."""
        for name, part in parts.items():
            whole = name if "." in name or name in ("ssm_a", "ssm_d") else f"{name}.weight"
            self.parts[whole if layer is None else f"blk.{layer}.{whole}"] = part


def norms(size: int, *names: str, mean: float = 1) -> dict[str, Part]:
    return dict.fromkeys(names, Part("F32", (size,), mean))


def attention(s: Shape, type_name: str, head: int, query_parts: int = 1) -> dict[str, Part]:
    return {
        "attn_q": Part(type_name, (query_parts * s.heads * head, s.width)),
        "attn_k": Part(type_name, (s.kv_heads * head, s.width)),
        "attn_v": Part(type_name, (s.kv_heads * head, s.width)),
        "attn_output": Part(type_name, (s.width, s.heads * head)),
    }


def feed_forward(s: Shape, up: str, down: str, suffix: str = "") -> dict[str, Part]:
    experts = (s.experts,) if suffix == "_exps" else ()
    return {
        f"ffn_gate{suffix}": Part(up, (*experts, s.hidden, s.width)),
        f"ffn_up{suffix}": Part(up, (*experts, s.hidden, s.width)),
        f"ffn_down{suffix}": Part(down, (*experts, s.width, s.hidden)),
    } | ({"ffn_gate_inp": Part("F32", (s.experts, s.width))} if experts else {})


def mixed_down(layer: int) -> str:
    """As Q4_K_M has it in about half of the layers."""
    return "Q4_K" if layer % 2 else "Q6_K"


def begin(
    architecture: str, s: Shape, embedding: str, head: int, keys: dict[str, Any]
) -> Blueprint:
    usual = {
        "block_count": s.layers,
        "context_length": 32768,
        "embedding_length": s.width,
        "feed_forward_length": s.hidden,
        "vocab_size": s.vocabulary,
        "attention.head_count": s.heads,
        "attention.head_count_kv": s.kv_heads,
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": 1e-6,
    }
    if s.experts:
        usual |= {"expert_count": s.experts, "expert_used_count": s.used}
        usual |= {"expert_feed_forward_length": s.hidden}
    plan = Blueprint(architecture, usual | keys)
    tables = ["token_embd"] if s.tied else ["token_embd", "output"]
    plan.add(None, dict.fromkeys(tables, Part(embedding, (s.vocabulary, s.width))))
    plan.add(None, norms(s.width, "output_norm"))
    return plan


def gemma4(s: Shape) -> Blueprint:
    """Windows with heads of 256, then a global layer with 512; an embedding for each layer."""
    own = 256
    keys = {
        "attention.sliding_window": 512,
        "attention.sliding_window_pattern": [i < s.layers - 1 for i in range(s.layers)],
        "attention.key_length_swa": 256,
        "attention.value_length_swa": 256,
        "rope.dimension_count": 512,
        "rope.dimension_count_swa": 256,
        "embedding_length_per_layer_input": own,
        "final_logit_softcapping": 30.0,
    }
    plan = begin("gemma4", s, "Q6_K", 512, keys)
    plan.add(None, norms(own, "per_layer_proj_norm") | norms(256, "rope_freqs"))
    plan.add(None, {"per_layer_token_embd": Part("Q6_K", (s.vocabulary, s.layers * own))})
    plan.add(None, {"per_layer_model_proj": Part("BF16", (s.layers * own, s.width))})
    for i in range(s.layers):
        head = 256 if i < s.layers - 1 else 512
        plan.add(i, attention(s, "Q4_K", head) | feed_forward(s, "Q4_K", mixed_down(i)))
        plan.add(i, norms(head, "attn_q_norm", "attn_k_norm", mean=0.25))
        plan.add(i, norms(s.width, "attn_norm", "post_attention_norm", "post_norm"))
        plan.add(i, norms(s.width, "ffn_norm", "post_ffw_norm"))
        plan.add(
            i, {"inp_gate": Part("Q4_K", (own, s.width)), "proj": Part("Q4_K", (s.width, own))}
        )
    return plan


def qwen35(s: Shape) -> Blueprint:
    """Three gated delta nets to one layer of attention. Experts come with a shared one."""
    state, key_heads, value_heads, taps = 128, s.heads, 2 * s.heads, 4
    inner, channels = value_heads * state, (2 * key_heads + value_heads) * state
    keys = {
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.conv_kernel": taps,
        "ssm.state_size": state,
        "ssm.inner_size": inner,
        "ssm.time_step_rank": value_heads,
        "ssm.group_count": key_heads,
    } | ({"expert_shared_feed_forward_length": s.hidden} if s.experts else {})
    delta_net = norms(state, "ssm_norm") | {
        "attn_qkv": Part("Q5_K", (channels, s.width)),
        "attn_gate": Part("Q4_K", (inner, s.width)),
        "ssm_alpha": Part("Q8_0", (value_heads, s.width)),
        "ssm_beta": Part("Q8_0", (value_heads, s.width)),
        "ssm_conv1d": Part("F32", (channels, taps), deviation=0.5),
        "ssm_dt.bias": Part("F32", (value_heads,), -2),
        "ssm_a": Part("F32", (value_heads,), -0.5),
        "ssm_out": Part("Q4_K", (s.width, inner)),
    }
    gated_attention = attention(s, "Q4_K", 256, 2) | norms(256, "attn_q_norm", "attn_k_norm")
    plan = begin("qwen35moe" if s.experts else "qwen35", s, "Q6_K", 256, keys)
    for i in range(s.layers):
        plan.add(i, norms(s.width, "attn_norm", "post_attention_norm"))
        plan.add(i, gated_attention if i % 4 == 3 else delta_net)
        plan.add(i, feed_forward(s, "Q4_K", mixed_down(i), "_exps" if s.experts else ""))
        if s.experts:
            plan.add(i, feed_forward(s, "Q8_0", "Q8_0", "_shexp"))
            plan.add(i, norms(s.width, "ffn_gate_inp_shexp", mean=0))
    return plan


def gpt_oss(s: Shape) -> Blueprint:
    """Windows and full attention in turn, with sinks, and a bias on every product."""
    plan = begin("gpt-oss", s, "Q8_0", 64, {"attention.sliding_window": 128})
    matrices = attention(s, "Q8_0", 64) | feed_forward(s, "MXFP4", "MXFP4", "_exps")
    biases = {f"{name}.bias": Part("F32", part.shape[:-1]) for name, part in matrices.items()}
    for i in range(s.layers):
        plan.add(i, matrices | biases | norms(s.heads, "attn_sinks"))
        plan.add(i, norms(s.width, "attn_norm", "post_attention_norm"))
    return plan


def nemotron(s: Shape) -> Blueprint:
    """Each layer is one thing: Mamba-2, experts without a gate, or attention."""
    kinds = [("mamba", "experts", "mamba", "attention", "experts")[i % 5] for i in range(s.layers)]
    heads, groups, state, taps, shared = 2 * s.heads, max(s.heads // 4, 1), 128, 4, 2 * s.hidden
    inner = 64 * heads
    channels = inner + 2 * groups * state
    keys = {
        "feed_forward_length": [s.hidden * (kind == "experts") for kind in kinds],
        "attention.head_count_kv": [s.kv_heads * (kind == "attention") for kind in kinds],
        "attention.layer_norm_epsilon": 1e-5,
        "ssm.conv_kernel": taps,
        "ssm.state_size": state,
        "ssm.inner_size": inner,
        "ssm.time_step_rank": heads,
        "ssm.group_count": groups,
        "expert_shared_feed_forward_length": shared,
        "expert_weights_norm": True,
        "expert_weights_scale": 2.5,
    }
    mamba = {
        "ssm_in": Part("Q5_0", (inner + channels + heads, s.width)),
        "ssm_conv1d": Part("F32", (channels, taps), deviation=0.5),
        "ssm_conv1d.bias": Part("F32", (channels,)),
        "ssm_dt.bias": Part("F32", (heads,), -2),
        "ssm_a": Part("F32", (heads, 1), -0.5),
        "ssm_d": Part("F32", (heads, 1), 1),
        "ssm_norm": Part("F32", (groups, inner // groups), 1),
        "ssm_out": Part("Q4_K", (s.width, inner)),
    }
    experts = feed_forward(s, "Q4_0", "Q4_0", "_exps")
    experts |= feed_forward(replace(s, hidden=shared), "Q5_0", "Q8_0", "_shexp")
    experts["exp_probs_b.bias"] = Part("F32", (s.experts,), deviation=0.001)
    del experts["ffn_gate_exps"], experts["ffn_gate_shexp"]
    layers = {"mamba": mamba, "experts": experts, "attention": attention(s, "Q5_0", 128)}
    plan = begin("nemotron_h_moe", s, "Q8_0", 128, keys)
    for i, kind in enumerate(kinds):
        plan.add(i, layers[kind] | norms(s.width, "attn_norm"))
    return plan


@dataclass(frozen=True)
class Family:
    model: str  # whose shapes it has
    describe: Callable[[Shape], Blueprint]
    shape: Shape

    def small(self) -> "Family":
        """For tests."""
        shape = replace(self.shape, width=256, hidden=256, heads=4, kv_heads=2, vocabulary=1000)
        return replace(self, shape=replace(shape, experts=min(shape.experts, 8), used=2))


FAMILIES = {
    "gemma4": Family("Gemma 4 E4B", gemma4, Shape(6, 2560, 10240, 8, 2, 37440)),
    "qwen35": Family("Qwen3.5 4B", qwen35, Shape(4, 2560, 9216, 16, 4, 31040)),
    "qwen35-experts": Family(
        "Qwen3.5 35B-A3B", qwen35, Shape(4, 2048, 512, 16, 2, 24832, experts=256, used=8)
    ),
    "gpt-oss": Family(
        "gpt-oss 20b", gpt_oss, Shape(2, 2880, 2880, 64, 8, 16768, experts=32, tied=False, used=4)
    ),
    "nemotron": Family(
        "Nemotron 3 Nano", nemotron, Shape(5, 2688, 1856, 32, 2, 12608, experts=128, used=6)
    ),
}


@functools.cache
def some_blocks(type_name: str) -> Bytes:
    """Quantizing every weight would take minutes."""
    shape = BLOCKS_TO_DRAW_FROM, ggml.block(type_name)[0]
    return ggml.quantize(np.random.default_rng(0).normal(0, 0.02, shape).astype("f"), type_name)


def tensors_of(plan: Blueprint, as_floats: bool) -> Iterator[Tensor]:
    rng = np.random.default_rng(1)
    for name, part in plan.parts.items():
        block_type = gguf.GGMLQuantizationType[part.type]
        if part.type in ggml.TYPES:
            count = math.prod(part.shape) // ggml.block(part.type)[0]
            drawn = some_blocks(part.type)[rng.integers(BLOCKS_TO_DRAW_FROM, size=count)]
            data = drawn.reshape(*part.shape[:-1], -1)
        else:
            values = rng.normal(part.mean, part.deviation, part.shape).astype(np.float32)
            data = gguf.quantize(values, block_type)
        yield (
            (name, gguf.dequantize(data, block_type), None)
            if as_floats
            else (name, data, block_type)
        )


def write_family(path: Path, family: Family, as_floats: bool = False) -> Path:
    """With `as_floats`, the same weights in F32."""
    plan, draft = family.describe(family.shape), path.with_suffix(".part")
    writer = gguf.GGUFWriter(draft, plan.architecture)
    adders: dict[type, Callable[[str, Any], None]] = {
        bool: writer.add_bool,
        int: writer.add_uint32,
        float: writer.add_float32,
        list: writer.add_array,
    }
    for key, value in plan.keys.items():
        adders[type(value)](f"{plan.architecture}.{key}", value)
    add_tokenizer(writer, family.shape.vocabulary)
    save(writer, tensors_of(plan, as_floats))
    return draft.rename(path)

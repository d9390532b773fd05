"""Small ONNX models around QMoE, and what they should compute in float64."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx
from nbits_graphs import model, pack_bits
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Tensors: TypeAlias = dict[str, Array]

INPUTS = (
    "x",
    "logits",
    *(f"fc{i}.{part}" for i in (1, 2, 3) for part in ("codes", "scales", "bias")),
    *(f"fc{i}.zeros" for i in (1, 2, 3)),
    "router_weights",
)
PLAIN = {
    "identity": lambda h: h,
    "relu": lambda h: np.maximum(h, 0),
    "silu": lambda h: h * sigmoid(h),
    "gelu": lambda h: h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))),
}


def sigmoid(values: Array) -> Array:
    return (1 + np.tanh(values / 2)) / 2


@dataclass
class Experts:
    """One node with random weights. A `block` of 0 means one scale a channel."""

    count: int = 6
    used: int = 2
    hidden: int = 128
    inter: int = 64
    bits: int = 4
    block: int = 32
    zeros: bool = False
    biased: bool = False
    activation: str = "swiglu"
    fusion: int = 1
    fc3: bool = False
    router_weights: bool = False
    dtype: type = np.float32
    attributes: dict[str, Any] = field(default_factory=dict)
    seed: int = 0

    def __post_init__(self) -> None:
        self.constants: Tensors = {}
        self.matrices: Tensors = {}
        rng = np.random.default_rng(self.seed)
        self._draw(rng, "fc1", self.inter * (2 if self.fusion else 1), self.hidden)
        self._draw(rng, "fc2", self.hidden, self.inter)
        if self.fc3:
            self._draw(rng, "fc3", self.inter, self.hidden)

    def _draw(self, rng: np.random.Generator, name: str, n: int, k: int) -> None:
        bits = self.attributes.get(f"{name}_expert_weight_bits", self.bits)
        top, block = 2**bits, self.block or k
        shape = (self.count, n, -(-k // block))
        codes = rng.integers(top, size=(self.count, n, k), dtype=np.uint8)
        scales = (rng.standard_normal(shape) * 3 / top / k**0.5).astype(self.dtype)
        zeros = rng.integers(top, size=shape) if self.zeros else np.full(shape, top // 2)
        owner = np.arange(k) // block
        self.matrices[name] = (codes - zeros[..., owner]) * scales[..., owner].astype(np.float64)
        self.constants[f"{name}.codes"] = pack_bits(codes, bits)
        self.constants[f"{name}.scales"] = scales if self.block else scales[..., 0]
        if self.zeros:
            self.constants[f"{name}.zeros"] = pack_bits(
                zeros if self.block else zeros[..., 0], bits
            )
        if self.biased:
            self.constants[f"{name}.bias"] = rng.normal(0, 0.5, shape[:2]).astype(self.dtype)

    def node(self, name: str = "y", **attributes: Any) -> onnx.NodeProto:
        known = {*self.constants, *self.feed(0)}
        inputs = [tensor if tensor in known else "" for tensor in INPUTS]
        while not inputs[-1]:
            inputs.pop()
        usual = {
            "k": self.used,
            "expert_weight_bits": self.bits,
            "activation_type": self.activation,
            "swiglu_fusion": self.fusion,
            "block_size": self.block or None,
        }
        chosen = usual | self.attributes | attributes
        return onnx.helper.make_node("QMoE", inputs, [name], name, domain="com.microsoft", **chosen)

    def inputs(self) -> dict[str, type]:
        return dict.fromkeys(self.feed(0), self.dtype)

    def model(self, **attributes: Any) -> bytes:
        return model([self.node(**attributes)], self.constants, self.inputs(), dtype=self.dtype)

    def feed(self, *batch: int) -> Tensors:
        rng, scores = np.random.default_rng(1), (int(np.prod(batch)), self.count)
        feed = {"x": rng.normal(size=(*batch, self.hidden)), "logits": rng.normal(size=scores)}
        if self.router_weights:
            feed["router_weights"] = rng.uniform(0.1, 2, scores)
        return {name: values.astype(self.dtype) for name, values in feed.items()}

    def runs_in_the_runtime(self) -> bool:
        widths = {self.attributes.get(f"fc{i}_expert_weight_bits", self.bits) for i in (1, 2)}
        is_bf16 = np.dtype(self.dtype).name == "bfloat16"
        return not (self.fusion == 2 or self.fc3 or len(widths) > 1 or is_bf16)

    def mix(self, feed: Tensors) -> Array:
        """Each row's weight for every expert."""
        logits = feed["logits"].astype(np.float64)
        chosen = np.argsort(logits, kind="stable")[:, -self.used :]
        scores = feed.get("router_weights", np.exp(logits - logits.max(axis=1, keepdims=True)))
        mix = np.zeros_like(logits)
        np.put_along_axis(mix, chosen, np.take_along_axis(scores, chosen, 1), 1)
        normalize = self.attributes.get("normalize_routing_weights")
        if not (normalize or self.router_weights or self.runs_in_the_runtime()):
            mix /= scores.sum(axis=1, keepdims=True)
        elif normalize or not self.router_weights:
            sums = mix.sum(axis=1, keepdims=True)
            mix = np.divide(mix, sums, out=np.zeros_like(mix), where=sums != 0)
        return np.where(mix > 1e-8, mix, 0)

    def _project(self, name: str, rows: Array) -> Array:
        products = rows @ self.matrices[name].swapaxes(1, 2)
        return products + self.constants[f"{name}.bias"][:, None] if self.biased else products

    def _activate(self, x: Array) -> Array:
        gate = self._project("fc1", x)
        linear = self._project("fc3", x) if self.fc3 else 1
        if self.activation != "swiglu":
            return PLAIN[self.activation](gate) * linear
        if self.fusion:
            halves = np.split(gate, 2, axis=-1)
            gate, linear = halves if self.fusion == 2 else (gate[..., ::2], gate[..., 1::2])
        limit = self.attributes.get("swiglu_limit", np.inf)
        gate, linear = np.minimum(gate, limit), np.clip(linear, -limit, limit)
        swish = gate * sigmoid(self.attributes.get("activation_alpha", 1) * gate)
        return swish * (linear + self.attributes.get("activation_beta", 0))

    def exact(self, feed: Tensors) -> Array:
        x = feed["x"].astype(np.float64).reshape(-1, self.hidden)
        outputs = self._project("fc2", self._activate(x))
        return np.einsum("re,erh->rh", self.mix(feed), outputs).reshape(feed["x"].shape)

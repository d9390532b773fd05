"""Made-up layers of experts, and what they give in float64."""

import math

import numpy as np

import lowgemm

ACTIVATIONS = {
    "identity": lambda g, alpha: g,
    "relu": lambda g, alpha: np.maximum(g, 0),
    "silu": lambda g, alpha: g / (1 + np.exp(-alpha * g)),
    "gelu": lambda g, alpha: g * (1 + np.vectorize(math.erf)(g / math.sqrt(2))) / 2,
    "gelu_tanh": lambda g, alpha: (
        g * (1 + np.tanh(math.sqrt(2 / math.pi) * (g + 0.044715 * g**3))) / 2
    ),
}
FORMS = ["projection", "ungated", "separate", "interleaved", "halves"]


def make_layer(rng, form, count=5, k=70, hidden=37, n=21, biases=True):
    """Keywords for `route`. The stacks differ in format, so that gate and up share no input."""
    fused = form in ("interleaved", "halves")
    shapes = {"up": (n if form == "projection" else 2 * hidden if fused else hidden, k, 4, 32)}
    layer = {"fusion": form} if fused else {}
    if form == "separate":
        shapes["gate"] = hidden, k, 8, 64
    if form != "projection":
        shapes["down"] = n, hidden, 4, 16
        layer["activation"] = "silu"
    for name, (outputs, inputs, bits, block_size) in shapes.items():
        values = rng.standard_normal((count, outputs, inputs), np.float32) * inputs**-0.5
        layer[name] = lowgemm.Experts.quantize(values, bits, block_size)
        if biases:
            layer[f"{name}_bias"] = rng.standard_normal((count, outputs), np.float32)
    return layer


def make_rows(rng, layer, lead=(9,), used=3):
    """x, ids and mix. A row may choose an expert twice."""
    count, _, k = layer["up"].shape
    x = rng.standard_normal((*lead, k), np.float32)
    return x, rng.integers(0, count, (*lead, used)), rng.random((*lead, used), np.float32)


def exact_layer(x, ids, mix=None, **layer):
    def product(name, rows):
        matrices = layer[name].dequantize().astype(np.float64)[ids]
        bias = layer.get(f"{name}_bias")
        return (matrices @ rows[..., None])[..., 0] + (0 if bias is None else bias[ids])

    rows = x.astype(np.float64)[..., None, :]
    y = product("up", rows)
    if "down" in layer:
        gate = product("gate", rows) if "gate" in layer else None
        if layer.get("fusion") == "interleaved":
            gate, y = y[..., 0::2], y[..., 1::2]
        elif layer.get("fusion") == "halves":
            gate, y = np.split(y, 2, axis=-1)
        activate, alpha = ACTIVATIONS[layer["activation"]], layer.get("alpha", 1)
        if gate is None:
            y = activate(y, alpha)
        else:
            limit = layer.get("limit", math.inf)
            linear = np.clip(y, -limit, limit) + layer.get("beta", 0)
            y = activate(np.minimum(gate, limit), alpha) * linear
        y = product("down", y)
    return y if mix is None else (y * mix[..., None]).sum(axis=-2)


def assert_close(y, expected, tolerance=3e-6):
    """Each element, against the size of the largest."""
    assert y.shape == expected.shape
    error = np.abs(y.astype(np.float64) - expected).max() / np.abs(expected).max()
    assert error <= tolerance, f"off by {error:.2g} of the largest"

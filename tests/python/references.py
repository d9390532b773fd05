"""MatMulNBits by its definition, and the measure of error that the tests use."""

import numpy as np


def unpack(data, bits):
    """Splits each row's bytes into fields, lowest bits first."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    fields = data.reshape(len(data), -1, 1) >> shifts & (1 << bits) - 1
    return fields.reshape(len(data), -1).astype(np.uint8, copy=False)


def nbits_values(weights, g_idx=None):
    """(code - zero point) * scale, in float32."""
    block_of = np.arange(weights.k) // weights.block_size if g_idx is None else g_idx
    zeros = weights.zero_points
    if zeros is None:
        zeros = np.full(weights.scales.shape, 1 << weights.bits - 1)
    elif zeros.dtype == np.uint8:
        zeros = unpack(zeros, weights.bits)
    codes = unpack(weights.codes, weights.bits)[:, : weights.k]
    centred = codes - zeros.astype(np.float32)[:, block_of]
    return centred * weights.scales.astype(np.float32)[:, block_of]


def host_runs(weights):
    """ONNX Runtime refuses float zero points at 8 bits."""
    zeros = weights.zero_points
    return weights.bits < 8 or zeros is None or zeros.dtype == np.uint8


def relative_error(y, exact):
    return float(np.linalg.norm(y - exact) / (np.linalg.norm(exact) or 1))

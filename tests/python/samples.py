"""Made-up weights in every format, with values that lowgemm had no part in computing.

A style is "random"; "extreme" (whole blocks of the same outermost code, under zero, subnormal,
negative and huge scales); "patchy" (the same, in runs of 16 bytes, under ordinary scales); or "any"
(arbitrary bits, so infinite and NaN scales too).
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from ml_dtypes import bfloat16

import lowgemm
from kit.peers import ggml, ort
from references import nbits_values, unpack

MODES = ["int8", "int8_row", "lut", "int16", "fp32"]
DTYPES = [np.float32, np.float16, bfloat16]
BITS = [2, 4, 8]
BLOCKS = [16, 32, 64, 128, 256]
ZERO_KINDS = ["none", "packed", "float"]


@dataclass
class Sample:
    source: object
    weights: lowgemm.Weights
    find_values: Callable[[], np.ndarray]
    find_span: Callable[[], np.ndarray]
    block_of: np.ndarray  # [K]: which activations share an int8 scale

    @cached_property
    def values(self):
        """float32 [N, K], by the format's reference."""
        with np.errstate(all="ignore"):
            return self.find_values()

    @cached_property
    def span(self):
        """[N, K]: at least the sum of the magnitudes of the terms that make up each weight."""
        return self.find_span().astype(np.float64)


def code_bytes(rng, shape, style):
    if style == "patchy":
        patches = rng.choice(np.uint8([0x00, 0xFF, 0x81]), (*shape[:-1], -(-shape[-1] // 16)))
        return np.repeat(patches, 16, axis=-1)[..., : shape[-1]].copy()
    if style != "extreme":
        return rng.integers(0, 256, shape, np.uint8)
    fill = rng.choice(np.uint8([0x00, 0xFF, 0x80, 0x7F, 0x88, 0x77]), (*shape[:-1], 1))
    fill[::2] = fill[::2, :1]  # every other output has one code throughout
    return np.repeat(fill, shape[-1], axis=-1)


def scale_values(rng, shape, style, dtype=np.float16):
    if style == "any":
        return rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8).view(dtype)[
            ..., 0
        ]
    if style == "extreme":
        return rng.choice([0.0, -0.0, 2.0**-24, -(2.0**-20), 1, -1, 65504], shape).astype(dtype)
    return (rng.choice([-1, 1], shape) * rng.uniform(0.005, 0.02, shape)).astype(dtype)


@dataclass(frozen=True)
class NBits:
    bits: int
    block: int
    zeros: str = "none"
    scale_type: type = np.float32
    g_idx: bool = False

    def __str__(self):
        order = "-g_idx" if self.g_idx else ""
        return f"nbits{self.bits}-{self.block}-{self.zeros}-{self.scale_type.__name__}{order}"

    @property
    def k_step(self):
        return self.block if self.g_idx else 1

    @property
    def has_lut(self):
        return self.bits == 2 and self.block >= 32

    def make(self, rng, n, k, style="random"):
        bits, block, blocks = self.bits, self.block, -(-k // self.block)
        codes = code_bytes(rng, (n, blocks, block * bits // 8), style)
        scales = scale_values(rng, (n, blocks), style, self.scale_type)
        zeros = None
        if self.zeros == "packed":
            zeros = code_bytes(rng, (n, -(-blocks * bits // 8), 1), style)[..., 0]
        elif self.zeros == "float":
            zeros = rng.uniform(-1, 2**bits, (n, blocks)).astype(self.scale_type)
        block_of = np.arange(k) // block
        g_idx = rng.permutation(block_of) if self.g_idx else None
        block_of = block_of if g_idx is None else g_idx
        source = ort.NBits(codes, scales, zeros, k, bits, block)
        return Sample(
            source,
            lowgemm.from_nbits(codes, scales, zeros, g_idx, k=k, bits=bits, block_size=block),
            lambda: nbits_values(source, g_idx),
            lambda: np.abs(scales.astype(np.float64))[:, block_of] * 2 ** (bits + 1),
            block_of,
        )


@dataclass(frozen=True)
class Ggml:
    name: str
    offsets: tuple[int, ...]  # of a block's fp16 scales, as ggml-common.h lays them out

    def __str__(self):
        return self.name

    @property
    def k_step(self):
        return ggml.block(self.name)[0]

    @property
    def has_lut(self):
        return self.name in ("TQ1_0", "TQ2_0", "Q2_0")

    def make(self, rng, n, k, style="random"):
        block, size = ggml.block(self.name)
        data = code_bytes(rng, (n, k // block, size), style)
        for offset in self.offsets:
            scales = scale_values(rng, (n, k // block, 1), style)
            data[..., offset : offset + 2] = scales.view(np.uint8)
        if self.name == "IQ1_M":  # the scale is the top nibbles of the last four words
            scales = scale_values(rng, (n, k // block, 1), style).view(np.uint16)
            data[..., 49::2] = data[..., 49::2] & 15 | (scales >> np.arange(0, 16, 4) & 15) << 4
        if self.name == "NVFP4" and style != "any":
            scales = [0, 1, 7, 8, 0x7E, 0x7F, 0x80, 0xFF] if style == "extreme" else range(4, 20)
            data[..., :4] = rng.choice(scales, (*data.shape[:2], 4))
        if self.name == "MXFP4" and style != "any":
            exponents = [0, 1, 2, 127, 160] if style == "extreme" else [119, 120, 121]
            data[..., 0] = rng.choice(exponents, data.shape[:2])
        return Sample(
            data.reshape(n, -1),
            lowgemm.from_ggml(data.reshape(n, -1), self.name, n=n, k=k),
            lambda: ggml.dequantize(data, self.name, k),
            lambda: np.repeat(self._block_spans(data), block, axis=1),
            np.arange(k) // {"Q1_0": 32, "Q2_0": 32, "NVFP4": 16}.get(self.name, block),
        )

    def _block_spans(self, data):
        def largest(without=None):
            blocks = data.copy()
            if without is not None:
                blocks[..., without : without + 2] = 0
            values = ggml.dequantize(blocks, self.name, self.k_step)
            return np.abs(values).max(axis=1).reshape(data.shape[:2])

        if self.has_lut:
            scales = data[..., self.offsets[0] :][..., :2].copy().view(np.float16)
            return 8 * np.abs(scales[..., 0].astype(np.float64))
        return sum(map(largest, self.offsets)) if len(self.offsets) == 2 else largest()


@dataclass(frozen=True)
class Xnnpack:
    bits: int
    block: int | None
    signed: bool
    scale_type: type = np.float32
    has_lut = False

    def __str__(self):
        sign = "signed" if self.signed else "unsigned"
        return f"xnnpack{self.bits}-{self.block or 'channel'}-{sign}-{self.scale_type.__name__}"

    @property
    def k_step(self):
        return self.block or 1

    def make(self, rng, n, k, style="random"):
        half, block = 1 << self.bits - 1, self.block or k
        data = code_bytes(rng, (n, 1, -(-k * self.bits // 8)), style)[:, 0]
        scales = scale_values(rng, (n, k // block), style, self.scale_type)
        codes = unpack(data, self.bits)[:, :k] ^ (half if self.signed else 0)
        each_scale = np.repeat(scales.astype(np.float32), block, axis=1)
        options = {"block_size": self.block, "zero_point": 0 if self.signed else half}
        step = 256 if block == k else max(s for s in range(32, 257, 32) if block % s == 0)
        return Sample(
            (data, scales),
            lowgemm.from_xnnpack(data, scales, k=k, bits=self.bits, **options),
            lambda: (codes.astype(np.float32) - half) * each_scale,
            lambda: np.abs(each_scale) * 2.0**self.bits,
            np.arange(k) // step,
        )


CODEBOOKS = [
    *(Ggml(name, (0,)) for name in ["IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]),
    Ggml("IQ1_M", ()),
]
GGML = [
    *(Ggml(name, (0,)) for name in ["Q4_0", "Q5_0", "Q8_0", "IQ4_NL", "IQ4_XS", "Q1_0", "Q2_0"]),
    *(Ggml(name, (0, 2)) for name in ["Q4_1", "Q5_1", "Q4_K", "Q5_K"]),
    Ggml("Q2_K", (80, 82)),
    Ggml("Q3_K", (108,)),
    Ggml("Q6_K", (208,)),
    Ggml("TQ1_0", (52,)),
    Ggml("TQ2_0", (64,)),
    Ggml("MXFP4", ()),
    Ggml("NVFP4", ()),
    *CODEBOOKS,
]
NBITS = list(itertools.starmap(NBits, itertools.product(BITS, BLOCKS, ZERO_KINDS, DTYPES)))
REORDERED = [NBits(2, 64, "float", g_idx=True), NBits(4, 32, "packed", np.float16, g_idx=True)]
XNNPACK = [
    Xnnpack(4, 32, False, bfloat16),
    Xnnpack(4, 96, True, np.float16),
    Xnnpack(4, 256, True, bfloat16),
    Xnnpack(4, 384, False, np.float16),
    *(Xnnpack(bits, None, signed) for bits in (4, 8) for signed in (True, False)),
]
# Every width, block and kind of zero point, taking the scale types in turn. K=768 suits them all.
EVERY_KIND = [
    *(
        NBits(bits, block, zeros, DTYPES[(i + j) % 3])
        for bits in BITS
        for i, block in enumerate(BLOCKS)
        for j, zeros in enumerate(ZERO_KINDS)
    ),
    *REORDERED,
    *GGML,
    *XNNPACK,
]


def modes_of(form):
    return [mode for mode in MODES if mode != "lut" or form.has_lut]


def same_bits(a, b):
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())

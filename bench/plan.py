"""The benchmark's sections: which arms race each other, and the targets that they are held to."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from . import formats
from .measure import COLD_ROWS
from .results import Arm

Race = list[Arm]
Shape = tuple[int, int]

SQUARE, PREFILL_ROWS, BATCH_ROWS, THREADS = (4096, 4096), 512, 8, (1, 2)


class Format(NamedTuple):
    bits: int
    target: float  # for prefill over the host's, where both run AVX2


FORMATS = {
    "nbits2-32": Format(2, 3.0),
    "nbits2-64": Format(2, 2.5),
    "nbits2-128": Format(2, 2.5),
    "nbits4-32": Format(4, 3.0),
    "nbits4-32-zp": Format(4, 2.7),
    "nbits4-128": Format(4, 2.5),
    "nbits8-32": Format(8, 2.0),
    "Q4_0": Format(4, 2.5),
    "Q4_1": Format(4, 1.5),
    "Q5_0": Format(5, 2.5),
    "Q5_1": Format(5, 1.5),
    "Q8_0": Format(8, 1.6),
    "Q2_K": Format(2, 1.8),
    "Q3_K": Format(3, 1.8),
    "Q4_K": Format(4, 2.3),
    "Q5_K": Format(5, 1.8),
    "Q6_K": Format(6, 1.8),
    "IQ4_NL": Format(4, 1.5),
    "IQ4_XS": Format(4, 1.9),
    "MXFP4": Format(4, 2.5),
    "TQ1_0": Format(2, 1.5),
    "TQ2_0": Format(2, 2.0),
    "Q2_0": Format(2, 2.5),
}
# The codebook types, NVFP4 and Q1_0, with their targets over the host at each of SMALL_TYPE_ROWS.
SMALL_TYPE_ROWS = (PREFILL_ROWS, BATCH_ROWS, 1)
CODEBOOK_TYPES = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")
SMALL_TYPES = dict.fromkeys((*CODEBOOK_TYPES, "NVFP4"), (1.4, 3.0, 1.5)) | {"Q1_0": (1.0, 1.0, 1.0)}
CODEBOOK_YARDSTICK, CODEBOOK_SHARE = "Q6_K", 0.9  # at prefill
# The targets for prefill on a VNNI tier, as shares of the vpdpbusd limit.
VNNI_SHARES = {
    **dict.fromkeys(("nbits4-32", "Q4_0", "Q8_0", "MXFP4", "Q6_K"), 0.70),
    **dict.fromkeys(("Q4_K", "Q5_K", "IQ4_XS"), 0.73),
    "Q2_K": 0.80,
    "Q3_K": 0.82,
    **dict.fromkeys(("nbits2-128", "nbits4-128"), 0.84),
}
INTEL_ALLOWANCE = 0.07  # its cores run conversions and additions on the ports of vpdpbusd
# nbits2-64 runs the kernels of nbits2-128, and a ring of either takes ONNX Runtime 10 s to pack.
DECODE_FORMATS = {name: row for name, row in FORMATS.items() if name != "nbits2-64"}
LUT_FORMATS = ("nbits2-32", "nbits2-128")
MODE_FORMATS = ("nbits2-32", "nbits4-32", "Q8_0")
FP32_FORMAT, FP32_ROWS = "nbits4-32", (1, 2, 4, 8, 16, 32, 128, 512)
SSE_FORMAT, SSE_TARGETS = "nbits4-32", {"sse41": 1.1, "sse2": 0.75}
LOWER_TIERS = ("avx2", *SSE_TARGETS)
TINY_CALL = Arm("Q4_0", 16, 32, 1, who="call")

GRID_SHAPES = ((16, 1024), (128, 1024), (4096, 1024), (11008, 4096), (32000, 4096))
GRID_FORMATS, GRID_ROWS = ("qb4w-32", "qb4w-256", "qc4w"), 128

SWEEP_ROWS = (1, 2, 3, 4, 5, 8, 16, 32, 128, 512, 2048)


# One format of every weight class, and its two shapes in the default sweep.
SWEEP = {
    "nbits2-16": ((384, 384), (896, 4864)),
    "nbits2-32": ((1000, 1000), (2880, 2880)),
    "TQ2_0": ((576, 1536), (14336, 4096)),
    "Q2_K": ((896, 4864), (14336, 4096)),
    "Q3_K": ((576, 1536), (4096, 14336)),
    "nbits4-16": ((384, 384), (4096, 4096)),
    "Q4_0": ((16, 1024), (896, 4864)),
    "nbits4-128-zp": ((1000, 1000), (4096, 14336)),
    "Q4_1": ((384, 384), (896, 4864)),
    "Q4_K": ((576, 1536), (4096, 14336)),
    "MXFP4": ((384, 384), (2880, 2880)),
    "IQ4_NL": ((576, 1536), (4096, 4096)),
    "IQ4_XS": ((896, 4864), (4096, 4096)),
    "Q5_0": ((384, 384), (896, 4864)),
    "Q5_1": ((576, 1536), (2880, 2880)),
    "Q5_K": ((576, 1536), (4096, 4096)),
    "Q6_K": ((16, 1024), (128256, 2048)),
    "Q1_0": ((384, 384), (4096, 4096)),
    "NVFP4": ((384, 384), (2880, 2880)),
    "IQ2_S": ((16, 1024), (4096, 4096)),
    "IQ3_XXS": ((576, 1536), (4096, 4096)),
    "nbits8-16": ((576, 1536), (2880, 2880)),
    "Q8_0": ((16, 1024), (576, 1536)),
    "nbits8-128": ((1000, 1000), (4096, 14336)),
}
SWEEP_SHAPES = sorted({shape for shapes in SWEEP.values() for shape in shapes})
# By default, products of more multiply-adds than this are left out, except for one format.
SWEEP_LIMIT, SWEPT_IN_FULL = 3 * 10**9, "Q4_K"


def vnni_share(name: str, hardware: str) -> float:
    """NaN for a format without a target."""
    return VNNI_SHARES.get(name, math.nan) - (INTEL_ALLOWANCE if "Intel" in hardware else 0)


def decode_share(name: str) -> float:
    """The target, as a share of the read loop's speed."""
    return 0.92 if FORMATS[name].bits >= 4 else 0.8


def square(name: str, m: int = PREFILL_ROWS, threads: int = 1, mode: str = "int8") -> Arm:
    return Arm(name, *SQUARE, m, threads, mode=mode)


def packing_arm(name: str) -> Arm:
    return Arm(name, *SQUARE, 0, who="pack")


def grid_arm(name: str, shape: Shape) -> Arm:
    return Arm(name, *shape, GRID_ROWS, mode="int8_row")


def _peers(arm: Arm) -> Sequence[Arm]:
    has_openvino = arm.mode != "lut" and formats.runs_on_openvino(arm.format, arm.k)
    return arm.peers if has_openvino else [arm.host]


def _with_peers(arms: Iterable[Arm]) -> Race:
    return [each for arm in arms for each in (arm, *_peers(arm))]


def _prefill(names: Iterable[str], threads: Sequence[int]) -> list[Race]:
    return [_with_peers(square(name, threads=count) for count in threads) for name in names]


def _decode(name: str) -> Race:
    ones = [square(name, 1, threads) for threads in THREADS]
    reads = [arm.read for arm in ones]
    return [*_with_peers(ones), *reads, square(name, 2), *_with_peers([square(name, BATCH_ROWS)])]


def _small_types() -> list[Race]:
    prefill = [*_with_peers(map(square, SMALL_TYPES)), square(CODEBOOK_YARDSTICK)]
    few_rows = (_with_peers(square(name, m) for m in SMALL_TYPE_ROWS[1:]) for name in SMALL_TYPES)
    return [prefill, *few_rows]


def _modes(name: str) -> Race:
    prefill = [square(name, mode=mode) for mode in ("int8", "int8_row", "int16", "fp32")]
    halves = [square(name)._replace(type=half) for half in ("fp16", "bf16")]
    return [*prefill, *halves, square(name, 1), square(name, 1, mode="int16")]


def _grid(shape: Shape, everything: bool) -> Race:
    ours = [grid_arm(name, shape) for name in GRID_FORMATS]
    return _with_peers(ours) if everything or shape != GRID_SHAPES[-1] else ours


def cells(
    names: Iterable[str],
    shapes: Iterable[Shape],
    rows: Sequence[int] = SWEEP_ROWS,
    threads: Sequence[int] = THREADS,
    mode: str = "int8",
) -> list[Race]:
    """A race for each format and each shape that it can have."""
    return [
        _with_peers(Arm(name, n, k, m, count, mode=mode) for count in threads for m in rows)
        for name, (n, k) in itertools.product(names, shapes)
        if formats.fits(name, k)
    ]


def _swept_by_default(arm: Arm) -> bool:
    # OpenVINO packs a ring anew for each M and thread count, which would take minutes.
    if arm.who == "openvino" and arm.m <= COLD_ROWS:
        return False
    return arm.m * arm.n * arm.k <= SWEEP_LIMIT or arm.format == SWEPT_IN_FULL


def _sweep(everything: bool) -> list[Race]:
    if everything:
        return cells(SWEEP, SWEEP_SHAPES)
    races = (race for name, shapes in SWEEP.items() for race in cells([name], shapes))
    return [list(filter(_swept_by_default, race)) for race in races]


def sections(everything: bool) -> dict[str, list[Race]]:
    return {
        "prefill": _prefill(FORMATS, THREADS),
        "decode": [_decode(name) for name in DECODE_FORMATS],
        "small": _small_types(),
        "lut": [[*_with_peers([square(name, mode="lut")]), square(name)] for name in LUT_FORMATS],
        "modes": [_modes(name) for name in MODE_FORMATS],
        "fp32": [_with_peers(square(FP32_FORMAT, m, mode="fp32") for m in FP32_ROWS)],
        "packing": [*([packing_arm(name)] for name in [*FORMATS, *SMALL_TYPES]), [TINY_CALL]],
        "xnnpack": [_grid(shape, everything) for shape in GRID_SHAPES],
        "avx2": _prefill(FORMATS, THREADS),
        **{tier: [[square(SSE_FORMAT), square(SSE_FORMAT).host]] for tier in SSE_TARGETS},
        "sweep": _sweep(everything),
    }

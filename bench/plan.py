"""The benchmark's sections: which cases race each other."""

import itertools
from collections.abc import Iterable, Sequence

from . import formats
from .measure import COLD_ROWS
from .results import Case

Race = list[Case]
Shape = tuple[int, int]

SQUARE, PREFILL_ROWS, BATCH_ROWS, THREADS = (4096, 4096), 512, 8, (1, 2)
TABLE_ROWS = (PREFILL_ROWS, BATCH_ROWS, 1)

FORMATS = (
    *("nbits2-32", "nbits2-64", "nbits2-128", "nbits4-32", "nbits4-32-zp", "nbits4-128"),
    *("nbits8-32", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"),
    *("IQ4_NL", "IQ4_XS", "MXFP4", "TQ1_0", "TQ2_0", "Q2_0"),
)
# These run on one thread only.
SMALL_TYPES = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "NVFP4", "Q1_0")
# nbits2-64 runs the kernels of nbits2-128, and a ring of either takes ONNX Runtime 10 s to pack.
DECODE_FORMATS = tuple(name for name in FORMATS if name != "nbits2-64")
LUT_FORMATS = ("nbits2-32", "nbits2-128")
MODE_FORMATS = ("nbits2-32", "nbits4-32", "Q8_0")
FP32_FORMAT, FP32_ROWS = "nbits4-32", (1, 2, 4, 8, 16, 32, 128, 512)
SSE_FORMAT, SSE_TIERS = "nbits4-32", ("sse41", "sse2")
LOWER_TIERS = ("avx2", *SSE_TIERS)
TINY_CALL = Case("Q4_0", 16, 32, 1, who="call")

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

# The sections behind docs/performance.md, apart from the sweep.
BESIDE_PEERS = ("xnnpack", "fp32", "lut", "small", "decode", "prefill")
KERNELS = (*reversed(BESIDE_PEERS), "modes", "packing")


def square(name: str, m: int = PREFILL_ROWS, threads: int = 1, mode: str = "int8") -> Case:
    return Case(name, *SQUARE, m, threads, mode=mode)


def packing_case(name: str) -> Case:
    return Case(name, *SQUARE, 0, who="pack")


def grid_case(name: str, shape: Shape) -> Case:
    return Case(name, *shape, GRID_ROWS, mode="int8_row")


def _peers(case: Case) -> Sequence[Case]:
    has_openvino = case.mode != "lut" and formats.runs_on_openvino(case.format, case.k)
    return case.peers if has_openvino else [case.host]


def _with_peers(cases: Iterable[Case]) -> Race:
    return [each for case in cases for each in (case, *_peers(case))]


def _prefill(names: Iterable[str], threads: Sequence[int]) -> list[Race]:
    return [_with_peers(square(name, threads=count) for count in threads) for name in names]


def _decode(name: str) -> Race:
    ones = [square(name, 1, threads) for threads in THREADS]
    reads = [case.read for case in ones]
    return [*_with_peers(ones), *reads, square(name, 2), *_with_peers([square(name, BATCH_ROWS)])]


def _small_types() -> list[Race]:
    prefill = _with_peers(map(square, SMALL_TYPES))
    few_rows = (_with_peers(square(name, m) for m in TABLE_ROWS[1:]) for name in SMALL_TYPES)
    return [prefill, *few_rows]


def _modes(name: str) -> Race:
    prefill = [square(name, mode=mode) for mode in ("int8", "int8_row", "int16", "fp32")]
    halves = [square(name)._replace(type=half) for half in ("fp16", "bf16")]
    return [*prefill, *halves, square(name, 1), square(name, 1, mode="int16")]


def _grid(shape: Shape, everything: bool) -> Race:
    ours = [grid_case(name, shape) for name in GRID_FORMATS]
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
        _with_peers(Case(name, n, k, m, count, mode=mode) for count in threads for m in rows)
        for name, (n, k) in itertools.product(names, shapes)
        if formats.fits(name, k)
    ]


def _swept_by_default(case: Case) -> bool:
    # OpenVINO packs a ring anew for each M and thread count, which would take minutes.
    if case.who == "openvino" and case.m <= COLD_ROWS:
        return False
    return case.m * case.n * case.k <= SWEEP_LIMIT or case.format == SWEPT_IN_FULL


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
        "packing": [*([packing_case(name)] for name in [*FORMATS, *SMALL_TYPES]), [TINY_CALL]],
        "xnnpack": [_grid(shape, everything) for shape in GRID_SHAPES],
        "avx2": _prefill(FORMATS, THREADS),
        **{tier: [[square(SSE_FORMAT), square(SSE_FORMAT).host]] for tier in SSE_TIERS},
        "sweep": _sweep(everything),
    }

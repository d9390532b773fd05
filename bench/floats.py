"""Float weights beside ggml, OpenBLAS and oneDNN, on one core."""

import functools
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

import lowgemm
from bench import measure, report, run
from bench.timing import Contender, race
from kit.peers import Floats, aligned, ggml

TYPES = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
PEERS = ["ggml", "OpenBLAS", "oneDNN"]
ROUNDS = 31
# The type, M, N and K. The one in F32 is a router.
CASES = [
    *((name, m, 3072, 3072) for m in (512, 1) for name in ("F16", "BF16")),
    ("F16", 512, 1536, 384),
    ("F32", 512, 256, 2048),
]

Call = Callable[[], Any]


def onednn(x: Floats, w: NDArray[Any]) -> Call:
    """With weights that it has packed ahead: in bf16 where it has that, and otherwise in fp32."""
    kernels = torch.ops.mkldnn
    is_native = w.dtype == ml_dtypes.bfloat16 and kernels._is_mkldnn_bf16_supported()
    dtype = torch.bfloat16 if is_native else torch.float32
    packed = kernels._reorder_linear_weight(torch.tensor(w.astype(np.float32)).to(dtype), len(x))
    rows = torch.tensor(x).to(dtype)
    return functools.partial(kernels._linear_pointwise, rows, packed, None, "none", [], "")


def calls(name: str, x: Floats, w: NDArray[Any], copies: int) -> dict[str, tuple[Call, Call]]:
    """Each side's run, and its result. One row reads many copies, which the fp32 peers would have
    to read at twice the size."""
    y = aligned((len(x), len(w)))
    ring = [aligned((len(w), w[0].nbytes // 4), w.view("f")).view(w.dtype) for _ in range(copies)]
    host = ggml.Layers(w.view(np.uint8), name, w.shape[1], copies).bind(x)

    def ours() -> None:
        for each in ring:
            lowgemm.matmul(x, each, threads=1, out=y)

    sides: dict[str, tuple[Call, Call]] = {"ours": (ours, lambda: y), "ggml": (host.run, host.y)}
    if copies == 1:
        blas = functools.partial(np.matmul, x, w.astype(np.float32).T, out=np.empty_like(y))
        dnn = onednn(x, w)
        sides |= {"OpenBLAS": (blas, blas), "oneDNN": (dnn, lambda: dnn().float().numpy())}
    return sides


def measure_row(case: tuple[str, int, int, int], rounds: int, peak_gops: float) -> list[str]:
    name, m, n, k = case
    rng = np.random.default_rng(0)
    x = aligned((m, k), rng.standard_normal((m, k), np.float32))
    w = rng.standard_normal((n, k)).astype(TYPES[name])
    copies = math.ceil(measure.RING_BYTES / w.nbytes) if m == 1 else 1
    sides = calls(name, x, w, copies)
    timed = {who: Contender(who, "", [call]) for who, (call, _) in sides.items()}
    race(list(timed.values()), rounds)
    exact = x.astype(np.float64) @ w.astype(np.float64).T
    errors = {who: np.linalg.norm(result() - exact) for who, (_, result) in sides.items()}
    if max(errors.values()) > 0.01 * np.linalg.norm(exact):
        raise RuntimeError(f"a side computes something else: {errors}")
    seconds = timed["ours"].best / copies
    gops = 2e-9 * m * n * k / seconds
    speed = f"{gops:.0f} GOP/s, {gops / peak_gops:.0%} of FMA"
    gains = [
        report.times(timed[who].best / timed["ours"].best) if who in timed else "" for who in PEERS
    ]
    return [
        f"{name}, {m} \N{MULTIPLICATION SIGN} {n} \N{MULTIPLICATION SIGN} {k}",
        f"{1e-9 * w.nbytes / seconds:.1f} GB/s" if m == 1 else speed,
        *gains,
        *(f"{errors[who] / np.linalg.norm(exact):.0e}" for who in ("ours", "ggml")),
        f"{max(side.spread for side in timed.values()):.0%}",
    ]


def main() -> None:
    torch.set_num_threads(1)
    peak = run.limits(ROUNDS, 1)["float_gops"] or math.nan
    header = ["Weights, M, N and K", "lowgemm", *(f"Over {who}" for who in PEERS)]
    rows = [measure_row(case, ROUNDS, peak) for case in CASES]
    table = report.table([*header, "Error", "ggml's", "Spread"], rows)
    setting = (
        f"`make bench-floats` on {report.hardware()}; tier `{lowgemm.isa()}`, one thread, "
        f"ggml {ggml.version()}, NumPy {np.__version__}, PyTorch {torch.__version__}."
    )
    report.publish(report.MEASUREMENTS, "floats", f"{setting}\n\n{table}")


if __name__ == "__main__":
    main()

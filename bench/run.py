"""Runs one section in a process of its own, since lowgemm reads LOWGEMM_ISA once."""

import ctypes
import multiprocessing
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import lowgemm

from . import plan, report
from .measure import measure
from .peers import ggml, openvino, ort, xnnpack
from .results import Arm, Results

AVX2_ONLY = report.ROOT / "build/bench/libavx2_only.so"
_AVX2_PEERS = {
    "LD_PRELOAD": str(AVX2_ONLY),
    "GGML_LIBRARIES": str(report.ROOT / "build/bench/ggml-avx2"),
}
TIER_ENVIRONMENTS = {tier: {"LOWGEMM_ISA": tier, **_AVX2_PEERS} for tier in plan.LOWER_TIERS}
# OpenMP's workers (ggml's and lowgemm's) spin about as long as ONNX Runtime's, and then sleep.
ENVIRONMENT = {"GOMP_SPINCOUNT": "30000", "OPENBLAS_NUM_THREADS": "1"}


def _figures(results: Results, arm: Arm) -> str:
    result = results[arm]
    return f"{results.gops(arm):6.1f} GOP/s +{result.spread:<4.0%} error {result.error:.1e}"


def _lines(results: Results, race: plan.Race) -> Iterator[str]:
    for arm in race:
        if arm.is_peer or arm.who == "read":
            continue
        label = f"{arm.format:13} {f'{arm.n}x{arm.k}':>11}"
        if arm.who == "pack":
            yield f"{label} packs {results.gbs(arm):.2f} GB/s"
            continue
        line = f"{label} M={arm.m:<4} T={arm.threads} {arm.mode:8} {arm.type} "
        line += f"{1e6 * results[arm].seconds:9.1f} us {results.gbs(arm):5.1f} GB/s "
        line += _figures(results, arm)
        for peer in arm.peers:
            if peer in race:
                line += f" | {results.speedup(arm, peer):5.2f}x {results[peer].path:13} "
                line += _figures(results, peer)
        if arm.read in race:
            line += f" | {results.share_of_bandwidth(arm):.0%} of the read loop"
        yield line


def _measure(name: str, races: Sequence[plan.Race], rounds: int, ring_bytes: int) -> Results:
    peers = (
        f"ONNX Runtime {ort.VERSION}, OpenVINO {openvino.VERSION}, ggml {ggml.version()}, "
        f"LiteRT {xnnpack.VERSION}"
    )
    results = Results({"tier": lowgemm.isa(), "hardware": report.hardware(), "peers": peers})
    if name in TIER_ENVIRONMENTS and lowgemm.isa() != name:
        print(f"{name}: skipped, since this CPU or build lacks the tier", flush=True)
        return results
    if name in plan.LOWER_TIERS and not ctypes.CDLL(str(AVX2_ONLY)).shows_at_most_avx2():
        print(f"{name}: skipped, since this CPU cannot hold the peers to AVX2", flush=True)
        return results
    if max(arm.threads for race in races for arm in race) > len(os.sched_getaffinity(0)):
        print(f"{name}: more threads than CPUs (is OMP_PROC_BIND set?); distrust the figures")
    start = time.monotonic()
    for done, race in enumerate(races, 1):
        results.arms.update(measure(race, rounds, ring_bytes))
        print(*_lines(results, race), sep="\n")
        seconds = time.monotonic() - start
        print(f"-- {name} on {lowgemm.isa()}: {done} of {len(races)}, {seconds:.0f} s", flush=True)
    return results


def section(name: str, races: Sequence[plan.Race], rounds: int, ring_bytes: int) -> Results:
    with (
        mock.patch.dict(os.environ, ENVIRONMENT | TIER_ENVIRONMENTS.get(name, {})),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(_measure, name, races, rounds, ring_bytes).result()


def limits(rounds: int, threads: int = 1) -> bytes:
    """The command's own benchmark, for the arithmetic limits and the cost of a call from C."""
    options = f"bench --json --format Q4_0 --m 1,32 --threads {threads} --rounds {rounds}"
    return subprocess.check_output([report.ROOT / "build/lowgemm", *options.split()])

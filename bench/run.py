"""Runs one section in a process of its own, since lowgemm reads LOWGEMM_ISA once."""

import ctypes
import json
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from unittest import mock

import lowgemm
from kit import ROOT
from kit.measures.process import in_new_process
from kit.peers import ggml, openvino, ort, xnnpack

from . import plan, report
from .measure import measure
from .results import Case, Results

AVX2_ONLY = ROOT / "build/bench/libavx2_only.so"
_AVX2_PEERS = {
    "LD_PRELOAD": str(AVX2_ONLY),
    "GGML_LIBRARIES": str(ROOT / "build/bench/ggml-avx2"),
}
TIER_ENVIRONMENTS = {tier: {"LOWGEMM_ISA": tier, **_AVX2_PEERS} for tier in plan.LOWER_TIERS}
# OpenMP's workers (ggml's and lowgemm's) spin about as long as ONNX Runtime's, and then sleep.
ENVIRONMENT = {"GOMP_SPINCOUNT": "30000", "OPENBLAS_NUM_THREADS": "1"}


def _figures(results: Results, case: Case) -> str:
    result = results[case]
    return f"{results.gops(case):6.1f} GOP/s +{result.spread:<4.0%} error {result.error:.1e}"


def _lines(results: Results, race: plan.Race) -> Iterator[str]:
    for case in race:
        if case.is_peer or case.who == "read":
            continue
        label = f"{case.format:13} {f'{case.n}x{case.k}':>11}"
        if case.who == "pack":
            yield f"{label} packs {results.gbs(case):.2f} GB/s"
            continue
        line = f"{label} M={case.m:<4} T={case.threads} {case.mode:8} {case.type} "
        line += f"{1e6 * results[case].seconds:9.1f} us {results.gbs(case):5.1f} GB/s "
        line += _figures(results, case)
        for peer in case.peers:
            if peer in race:
                line += f" | {results.speedup(case, peer):5.2f}x {results[peer].path:13} "
                line += _figures(results, peer)
        if case.read in race:
            line += f" | {results.share_of_bandwidth(case):.0%} of the read loop"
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
    if max(case.threads for race in races for case in race) > len(os.sched_getaffinity(0)):
        print(f"{name}: more threads than CPUs (is OMP_PROC_BIND set?); distrust the figures")
    start = time.monotonic()
    for done, race in enumerate(races, 1):
        results.cases.update(measure(race, rounds, ring_bytes))
        print(*_lines(results, race), sep="\n")
        seconds = time.monotonic() - start
        print(f"-- {name} on {lowgemm.isa()}: {done} of {len(races)}, {seconds:.0f} s", flush=True)
    return results


def section(name: str, races: Sequence[plan.Race], rounds: int, ring_bytes: int) -> Results:
    with mock.patch.dict(os.environ, ENVIRONMENT | TIER_ENVIRONMENTS.get(name, {})):
        return in_new_process(_measure, name, races, rounds, ring_bytes)


def limits(rounds: int, threads: int = 1) -> dict[str, float | None]:
    """What `lowgemm bench` finds that memory and arithmetic allow."""
    options = f"bench --json --format Q4_0 --m 1,32 --threads {threads} --rounds {rounds}"
    printed = subprocess.check_output([ROOT / "build/lowgemm", *options.split()])
    return dict(json.loads(printed)["layers"][0]["limits"][0])

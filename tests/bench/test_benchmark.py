"""Runs the whole benchmark on tiny matrices. Nothing here depends on how long anything takes."""

import re
import shutil
import subprocess
import sys
from itertools import chain
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from bench import page, plan, report, run, tables, timing
from bench.measure import measure
from bench.peers import ort
from bench.results import Arm, Limits, Result, Results

RING_BYTES = 1 << 17
ERROR_BOUNDS = {"int8": 0.015, "int8_row": 0.015, "lut": 0.015, "int16": 1e-4, "fp32": 1e-5}


def shrink(arm):
    return arm._replace(n=128, k=256, m=min(arm.m, 17), threads=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Results in which every planned arm has the figures of a tiny stand-in."""
    folder = tmp_path_factory.mktemp("results")
    sections = {name: list(chain(*races)) for name, races in plan.sections(False).items()}
    stand_ins = {shrink(arm) for arms in sections.values() for arm in arms}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timing, "SAMPLE_SECONDS", 0)
        measured = measure(sorted(stand_ins), rounds=1, ring_bytes=RING_BYTES)
    about = {"tier": "avx2", "hardware": report.hardware(), "peers": "the peers"}
    for name, arms in sections.items():
        Results(about, {arm: measured[shrink(arm)] for arm in arms}).save(folder / f"{name}.json")
    (folder / "limits.json").write_bytes(run.limits(rounds=1))
    return folder


def command(*arguments):
    line = [sys.executable, "-m", "bench", *map(str, arguments)]
    return subprocess.run(line, cwd=report.ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("section", plan.sections(False))
def test_every_arm_computes_the_product(folder, section):
    arms = Results.load(folder / f"{section}.json").arms
    assert arms
    for arm, result in arms.items():
        if arm.who not in ("read", "pack"):
            assert result.error < ERROR_BOUNDS[arm.mode], arm


def test_page_is_filled_in(folder):
    copy = folder / "performance.md"
    shutil.copy(report.DOCS / copy.name, copy)
    marked = re.compile(r"(<!-- begin \S+ -->)(.*?)(<!-- end)", re.DOTALL)
    copy.write_text(marked.sub(r"\1\n\3", copy.read_text()))
    page.write(folder, copy)
    text = copy.read_text()
    for marker, body, _ in marked.findall(text):
        assert "| --- |" in body, marker
        assert "nan" not in body, marker
    charts = re.findall(r"\((charts/\S+\.svg)\)", text)
    assert len(charts) == 3
    for chart in charts:
        assert len(ElementTree.parse(folder / chart).getroot()) > 50


def prefill_row(tier, limits, hardware="AMD"):
    """nbits4-32 at 300 GOP/s, where OpenVINO leads on one thread and ONNX Runtime on two."""
    one, two = (plan.square("nbits4-32", threads=count) for count in plan.THREADS)
    gops = {one: 300, one.host: 120, one.openvino: 200, two: 600, two.host: 400, two.openvino: 300}
    arms = {arm: Result(arm.who, arm.operations / 1e9 / value) for arm, value in gops.items()}
    lines = tables.prefill(Results({"tier": tier, "hardware": hardware}, arms), limits).splitlines()
    row = next(line for line in lines if line.startswith("| nbits4-32 "))
    return list(zip(*(line[2:-2].split(" | ") for line in (lines[0], row)), strict=True))


def test_ratio_is_over_the_fastest_peer_and_the_avx2_target_over_the_host():
    assert set(prefill_row("avx2", Limits())) >= {
        ("Fastest peer", "openvino"),
        ("GOP/s", "300 / 200"),
        ("Ratio", "1.50x"),
        ("On 2 threads", "1.50x (host)"),
        ("Over host", f"2.50x {tables.MISSED}"),
    }


def test_vnni_tier_is_held_to_its_own_limit():
    limits, share = Limits("avx512vnni", 25, 449, 450, 118, 1), "Of `vpdpbusd`"
    assert dict(prefill_row("avx512vnni", limits))[share] == f"67% {tables.MISSED}"
    assert dict(prefill_row("avx512vnni", limits, "Intel(R) Xeon(R)"))[share] == "67%"
    assert share not in dict(prefill_row("avxvnni", limits))
    assert "| `vpdpbusd`, for weights of any width | 450 |" in tables.machine(limits)
    assert "vpdpbusd" not in tables.machine(limits._replace(tier="avx2"))


def test_every_gguf_type_has_a_row():
    info = subprocess.check_output([report.ROOT / "build/lowgemm", "info"], text=True)
    types = set(re.findall(r"\b(?:[IT]?Q\d_\w+|\w\wFP4)\b", info))
    planned = {*plan.FORMATS, *plan.SMALL_TYPES}
    assert types == {name for name in planned if not name.startswith("nbits")}


def test_race_takes_turns_and_keeps_the_faster_path(monkeypatch):
    calls, clock = [], [0.0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])

    def contender(arm, path, seconds):
        def run():
            calls.append(path)
            clock[0] += seconds

        return timing.Contender(arm, path, [run])

    paths = [contender("ours", "a", 1), contender("host", "b", 4), contender("host", "c", 2)]
    leaders = timing.race(paths, rounds=5)
    assert "".join(calls) == "abcabcabcacac"
    assert {arm: (c.path, c.best) for arm, c in leaders.items()} == {
        "ours": ("a", 1),
        "host": ("c", 2),
    }


def test_command_runs_chosen_cells_and_stores_nothing(tmp_path):
    options = "cells --formats Q4_0,nbits4-32 --shapes 512x512 --m 1,32 --threads 2 --rounds 1"
    done = command(*options.split(), "--ring-mb", 1, "--results", tmp_path)
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"T=2 .* (ggml|ORT) ", done.stdout)) == 4
    assert len(re.findall(r"T=2 .* ORT .* OpenVINO ", done.stdout)) == 2
    assert not list(tmp_path.iterdir())


def test_lower_tier_runs_in_its_own_process(monkeypatch):
    monkeypatch.setitem(run.TIER_ENVIRONMENTS, "scalar", {"LOWGEMM_ISA": "scalar"})
    arm = Arm("Q4_0", 16, 32, 17)
    results = run.section("scalar", [[arm]], rounds=1, ring_bytes=RING_BYTES)
    assert results.about["tier"] == "scalar"
    assert results[arm].error < ERROR_BOUNDS["int8"]


def test_onnxruntime_gets_weights_that_it_cannot_share():
    weights = ort.quantize(np.random.default_rng(0).standard_normal((8, 64)), 4, 32)
    _, constants = ort._model(weights, copies=5, level=4)
    assert len({tensor.tobytes() for tensor in constants.values()}) == 5 * 2


def test_peers_of_the_lower_tiers_see_at_most_avx2():
    if "cpuid_fault" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU cannot trap CPUID")
    environment = {"LD_PRELOAD": str(run.AVX2_ONLY)}
    info = subprocess.check_output([report.ROOT / "build/lowgemm", "info"], env=environment)
    runnable = set(re.findall(rb"(\w+) +runs here", info))
    assert b"sse2" in runnable
    assert not runnable & {b"avxvnni", b"avx512", b"avx512vnni"}


def test_unknown_format_is_refused():
    done = command("cells", "--formats", "Q9_9")
    assert done.returncode == 2
    assert "unknown format 'Q9_9'" in done.stderr


def test_missing_marker_leaves_the_page_alone(tmp_path):
    path = tmp_path / "page.md"
    path.write_text("<!-- begin a -->\ntext\n")
    with pytest.raises(ValueError, match="no section"):
        report.replace_section(path, "a", "new")
    assert path.read_text() == "<!-- begin a -->\ntext\n"

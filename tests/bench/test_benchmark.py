"""Runs the whole benchmark on tiny matrices. Nothing here depends on how long anything takes."""

import itertools
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from bench import gains, page, plan, report, run, tables, timing
from bench.measure import measure
from bench.results import Case, Result, Results
from kit import ROOT
from kit.peers import ort

RING_BYTES = 1 << 17
ERROR_BOUNDS = {"int8": 0.015, "int8_row": 0.015, "lut": 0.015, "int16": 1e-4, "fp32": 1e-5}


def shrink(case):
    return case._replace(n=128, k=256, m=min(case.m, 17), threads=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Results in which every planned case has the figures of a tiny stand-in."""
    folder = tmp_path_factory.mktemp("results")
    sections = {name: list(itertools.chain(*races)) for name, races in plan.sections(False).items()}
    stand_ins = {shrink(case) for cases in sections.values() for case in cases}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timing, "SAMPLE_SECONDS", 0)
        measured = measure(sorted(stand_ins), rounds=1, ring_bytes=RING_BYTES)
    about = {"tier": "avx2", "hardware": report.hardware(), "peers": "the peers"}
    for name, cases in sections.items():
        Results(about, {case: measured[shrink(case)] for case in cases}).save(
            folder / f"{name}.json"
        )
    return folder


def command(*arguments):
    line = [sys.executable, "-m", "bench", *map(str, arguments)]
    return subprocess.run(line, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("section", plan.sections(False))
def test_every_case_computes_the_product(folder, section):
    cases = Results.load(folder / f"{section}.json").cases
    assert cases
    for case, result in cases.items():
        if case.who not in ("read", "pack"):
            assert result.error < ERROR_BOUNDS[case.mode], case


PARTS = re.compile(r"<!-- begin (.+?) -->(.*?)<!-- end", re.DOTALL)


@pytest.fixture
def copied_page(tmp_path):
    return Path(shutil.copy(report.PERFORMANCE, tmp_path))


def test_a_run_rewrites_its_own_parts(folder, copied_page):
    before = dict(PARTS.findall(copied_page.read_text()))
    page.write(folder, copied_page)
    after = dict(PARTS.findall(copied_page.read_text()))
    changed = {name: text for name, text in after.items() if text != before[name]}
    assert list(changed) == ["formats", "slower"]
    assert not any("nan" in text for text in changed.values())
    assert "(charts/products.svg)" in changed["slower"]
    assert len(ElementTree.parse(copied_page.with_name("charts") / "products.svg").getroot()) > 50


@pytest.mark.parametrize("fault", ["a missing case", "another machine"])
def test_other_results_leave_the_page_alone(folder, copied_page, tmp_path, fault, capsys):
    for path in folder.iterdir():
        results = Results.load(path)
        if path.stem == "decode" and fault == "another machine":
            results.about["hardware"] = "another"
        elif path.stem == "decode":
            results.cases.popitem()
        results.save(tmp_path / path.name)
    before = copied_page.read_text()
    page.write(tmp_path, copied_page)
    assert copied_page.read_text() == before
    assert "stays as it is" in capsys.readouterr().out


def test_a_gain_is_over_the_fastest_peer_and_a_loss_is_listed():
    cases = {}
    for name, m in itertools.product(tables.FORMATS, plan.TABLE_ROWS):
        ours = plan.square(name, m)
        gops = {ours: 300, ours.host: 120}
        if name == "nbits4-32":
            gops[ours.openvino] = {512: 200, 8: 400, 1: 100}[m]
        cases |= {case: Result(case.who, case.operations / 1e9 / gops[case]) for case in gops}
    results = Results({"hardware": "a CPU", "tier": "avx2", "peers": "peers"}, cases)
    formats, slower = (
        table(results).replace("\N{MULTIPLICATION SIGN}", "x").splitlines()
        for table in (tables.formats, tables.slower)
    )
    figures = "300/200 | 1.50x | 300/400 | 0.75x | 300/120 | 2.50x"
    assert f"| nbits4-32 | openvino, openvino, host | {figures} |" in formats
    assert slower[2:] == ["| nbits4-32 | `int8` | 4096x4096 | 8 | openvino | 0.75x |"]


def test_every_gguf_type_has_a_row():
    info = subprocess.check_output([ROOT / "build/lowgemm", "info"], text=True)
    types = set(re.findall(r"\b(?:[IT]?Q\d_\w+|\w\wFP4)\b", info))
    planned = {*plan.FORMATS, *plan.SMALL_TYPES}
    assert types == {name for name in planned if not name.startswith("nbits")}


def test_race_takes_turns_and_keeps_the_faster_path(monkeypatch):
    calls, clock = [], [0.0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])

    def contender(case, path, seconds):
        def run():
            calls.append(path)
            clock[0] += seconds

        return timing.Contender(case, path, [run])

    paths = [contender("ours", "a", 1), contender("host", "b", 4), contender("host", "c", 2)]
    leaders = timing.race(paths, rounds=5)
    assert "".join(calls) == "abcabcabcacac"
    assert {case: (c.path, c.best) for case, c in leaders.items()} == {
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
    case = Case("Q4_0", 16, 32, 17)
    results = run.section("scalar", [[case]], rounds=1, ring_bytes=RING_BYTES)
    assert results.about["tier"] == "scalar"
    assert results[case].error < ERROR_BOUNDS["int8"]


def test_onnxruntime_gets_weights_that_it_cannot_share():
    weights = ort.quantize(np.random.default_rng(0).standard_normal((8, 64)), 4, 32)
    _, constants = ort._model(weights, copies=5, level=4)
    assert len({tensor.tobytes() for tensor in constants.values()}) == 5 * 2


def test_peers_of_the_lower_tiers_see_at_most_avx2():
    if "cpuid_fault" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU cannot trap CPUID")
    environment = {"LD_PRELOAD": str(run.AVX2_ONLY)}
    info = subprocess.check_output([ROOT / "build/lowgemm", "info"], env=environment)
    runnable = set(re.findall(rb"(\w+) +runs here", info))
    assert b"sse2" in runnable
    assert not runnable & {b"avxvnni", b"avx512", b"avx512vnni"}


def test_the_limits_are_printed():
    assert re.search(r"memory_gbs \d.*float_gops \d", command("limits", "--rounds", 1).stdout)


def test_unknown_format_is_refused():
    done = command("cells", "--formats", "Q9_9")
    assert done.returncode == 2
    assert "unknown format 'Q9_9'" in done.stderr


def test_missing_marker_leaves_the_page_alone(tmp_path):
    path = tmp_path / "page.md"
    path.write_text("<!-- begin a -->\ntext\n")
    with pytest.raises(ValueError, match="no section"):
        report.publish(path, "a", "new")
    assert path.read_text() == "<!-- begin a -->\ntext\n"


def test_the_picture_shows_the_pages_figures(tmp_path):
    gains.draw().save(tmp_path / "gains.svg")
    assert (tmp_path / "gains.svg").read_text() == gains.PICTURE.read_text()
    assert gains.PICTURE.read_text().count("\N{MULTIPLICATION SIGN}") > 20

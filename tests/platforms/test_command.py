"""`lowgemm info`, `check` and `bench`, as a user runs them."""

import itertools
import json
import os
import re
import signal

import pytest
from programs import LOWGEMM, link_command_with, on_x86_linux, read_check, run

SMALL = ["--n=48", "--k=256", "--m=2", "--threads=1", "--rounds=1", "--cached"]


def bench(*arguments, **variables):
    return json.loads(run(LOWGEMM, "bench", "--json", *arguments, **variables).stdout)


def test_info_names_the_tier_threads_formats_and_kernels(native):
    output = run(LOWGEMM, "info", LOWGEMM_THREADS="3").stdout
    assert re.search(rf"^tier +{native.tier}\nthreads +3$", output, re.MULTILINE)
    assert re.findall(r"(\w+) +in use", output) == [native.tier]
    assert {*re.findall(r"(\w+) +runs here", output), native.tier} == native.hashes.keys()
    assert "Q4_K" in output
    if native.tier != "scalar":
        assert re.search(r"^  gemv +\d+ x \d+, for batches of up to \d+\n  gemm ", output, re.M)
    assert re.search(r"^  bits4_block32( +\w+){2} +-( +\w+){2}$", output, re.MULTILINE)


def default_threads(**variables):
    output = run(LOWGEMM, "info", **variables).stdout
    return int(re.search(r"^threads +(\d+)$", output, re.MULTILINE)[1])


@on_x86_linux
def test_binding_openmp_threads_keeps_the_default_count():
    """The runtime pins the main thread to one place before the program starts."""
    assert default_threads(OMP_PROC_BIND="true") == default_threads()
    assert default_threads(OMP_PROC_BIND="false") == default_threads()
    assert default_threads(OMP_PLACES="cores") == default_threads()
    assert default_threads(OMP_PLACES=f"{{{min(os.sched_getaffinity(0))}}}") == 1
    assert default_threads(OMP_PLACES=",".join([f"{{{min(os.sched_getaffinity(0))}}}"] * 3)) == 1


def test_the_default_count_follows_openmps_unless_ours_is_set():
    assert default_threads(OMP_NUM_THREADS="5,2") == 5
    assert default_threads(OMP_NUM_THREADS="5", LOWGEMM_THREADS="3") == 3


RELEASED_FORMATS = (
    "Q4_0,Q4_1,Q5_0,Q5_1,Q8_0,IQ4_NL,MXFP4,Q2_K,Q3_K,Q4_K,Q5_K,Q6_K,IQ4_XS,TQ1_0,TQ2_0,Q2_0,"
    "nbits2-64-zp,nbits4-32,nbits8-128-zpf16,qc4w,qc8w,qb4w-32"
)


def assert_hashes(found, tiers, **recorded):
    assert found.keys() == tiers.keys()
    for tier, (rounding, digest) in found.items():
        assert digest == recorded[rounding], f"{tier} has other bits"


def test_the_released_formats_keep_their_bits_on_every_tier_of_this_cpu(native):
    checked = read_check(run(LOWGEMM, "check", "--format", RELEASED_FORMATS).stdout)
    assert_hashes(
        checked.hashes, native.hashes, fused="7fb1d1325e21e0b6", unfused="fe7a94e415d42ede"
    )


def test_so_does_the_full_run(native):
    """A new format changes its first two hashes, and never those above."""
    checked = read_check(run(LOWGEMM, "check").stdout)
    assert_hashes(
        checked.hashes, native.hashes, fused="f4de2d109906ba48", unfused="433907593908f0af"
    )
    assert_hashes(
        checked.attention, native.hashes, fused="8dd2cb63303e97a0", unfused="fb63eb8e5663445c"
    )


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    names = ["prepare", "multiply", "class_name", "kernel_source", "from_ggml", "ggml_type"]
    wrapped = [f"lowgemm_{name}" for name in [*names, "attention_prepare"]]
    program = tmp_path_factory.mktemp("faulty") / "lowgemm"
    return link_command_with("gcc", program, "faulty_library.c", *wrapped)


@on_x86_linux
@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("none", 0, " 0 failed"),
        ("last bit", 1, r"FAILED .* M=1 .*Y\[0\]\[0\] is .* the reference gives"),
        ("no bias", 1, "FAILED .* bias.* float64 gives"),
        ("no stride", 1, "FAILED .* wrote past the end of row 0"),
        ("few-rows tile", 1, "FAILED .* M=8 .* extreme"),
        ("many-rows tile", 1, "FAILED .* M=25 .* extreme"),
        ("new class", 1, "no format reaches class newcomer in mode int8"),
        ("wrong decoder", 1, "FAILED known blocks of Q4_K: .* other weights"),
        ("new type", 1, "FAILED known blocks of q8_0: .* has none"),
        ("overread", -signal.SIGSEGV, "Memory fault in .* int8 M="),
    ],
)
def test_check_finds_a_fault(faulty, fault, status, message):
    done = run(faulty, "check", "--quick", "--mode=int8", status=status, FAULT=fault)
    assert re.search(message, done.stdout + done.stderr)


@on_x86_linux
@pytest.mark.parametrize(
    ("fault", "message"), [("no sinks", "within 1e-5 of float64"), ("another cap", "other bits")]
)
def test_check_finds_a_fault_in_attention(faulty, fault, message):
    done = run(faulty, "check", "--quick", "--attention", status=1, FAULT=fault)
    assert re.search(f"FAILED .*: attention .*{message}", done.stdout)
    assert "GGUF types" not in done.stdout


@on_x86_linux
def test_check_decodes_only_the_formats_asked_for(faulty):
    done = run(faulty, "check", "--quick", "--format=Q5_K,Q4_0,qc8w", FAULT="wrong decoder")
    assert re.search(r"^GGUF types +2 as defined, 0 not$", done.stdout, re.MULTILINE)


def test_bench_quick_prints_tier_error_and_speed(native):
    output = run(LOWGEMM, "bench", "--quick", "--rounds=1", "--threads=1").stdout
    assert f"tier {native.tier};" in output
    assert 7 < float(re.search(r"changed them by ([\d.]+)%", output)[1]) < 11
    rows = [line.split() for line in output.splitlines() if " int8 " in line]
    assert [row[0] for row in rows] == ["1", "256"]
    assert all(float(row[5]) > 0 and 0.4 < float(row[8].rstrip("%")) < 0.7 for row in rows)


def test_bench_measures_every_combination_and_its_figures_agree():
    lists = ["--mode", "INT8,fp32", "--dtype=f32,bf16", "--m=1,17", "--threads=1,2"]
    report = bench("--format=q4_k,nbits8-32", "--n=80", "--k=512", "--rounds=1", *lists)
    assert [layer["format"] for layer in report["layers"]] == ["Q4_K", "nbits8-32"]
    for layer in report["layers"]:
        products = {(p["mode"], p["dtype"], p["m"], p["threads"]): p for p in layer["products"]}
        wanted = itertools.product(["int8", "fp32"], ["f32", "bf16"], [1, 17], [1, 2])
        assert products.keys() == set(wanted)
        for (mode, dtype, m, _), product in products.items():
            assert product["gops"] * product["seconds"] == pytest.approx(2e-9 * m * 80 * 512, 1e-4)
            assert product["gbs"] * product["seconds"] == pytest.approx(1e-9 * layer["bytes"], 1e-4)
            assert 0 < product["error"] < (1e-5 if (mode, dtype) == ("fp32", "f32") else 0.015)
            assert m == 1 or product["limit"] != "memory"


def test_bench_measures_recurrent_layers():
    rows = bench("--recurrent", "--tokens=3", "--threads=1", "--rounds=1")["recurrent"]
    assert [row["layer"] for row in rows] == ["delta", "channel-delta", "scan", "convolution"]
    assert all(row["seconds"] > 0 and row["error"] < 1e-5 for row in rows)


def test_bench_measures_attention_and_says_what_it_skips():
    shape = ["--heads=4", "--kv-heads=2", "--head-size=40", "--queries=1,3", "--keys=100"]
    options = ["--attention", "--cache=F16,q4_0", "--threads=1", "--rounds=1", "--cached", *shape]
    rows = bench(*options)["attention"]
    assert [(row["queries"], row["cache"]) for row in rows] == [(1, "f16"), (3, "f16")]
    words = bench(*options, "--mode=int16")["attention"]
    assert all(
        w["mode"] == "int16" and r["error"] < w["error"] < 1e-3
        for r, w in zip(rows, words, strict=True)
    )
    for row in rows:
        assert row["gops"] * row["seconds"] == pytest.approx(row["queries"] * 64e-6, 1e-4)
        assert row["gbs"] * row["seconds"] == pytest.approx(32e-6, 1e-4)
        assert 0 < row["error"] < 1e-5
    assert "skipped for Q4_0" in run(LOWGEMM, "bench", *options).stderr


def test_bench_on_the_scalar_tier_has_no_arithmetic_limit():
    report = bench("--format=Q8_0", *SMALL, LOWGEMM_ISA="scalar")
    assert report["tier"] == "scalar"
    assert report["layers"][0]["products"][0]["share_of_limit"] is None


def test_bench_says_what_it_skips():
    options = ["--format=Q4_0,TQ2_0,qb4w-96", "--mode=lut", "--json", *SMALL]
    done = run(LOWGEMM, "bench", *options)
    assert [layer["format"] for layer in json.loads(done.stdout)["layers"]] == ["TQ2_0"]
    assert re.findall(r"skipped for (\S+):", done.stderr) == ["Q4_0", "qb4w-96"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Usage"),
        ("banch", 'not "banch"'),
        ("info --json", 'info has no option "--json"'),
        ("check --isa avx3", 'takes scalar, .* not "avx3"'),
        ("check --format Q4_0 --mode lut", "none of those formats"),
        ("check --quick=no", "takes no value"),
        ("bench --format Q9_0", 'lowgemm info.* not "Q9_0"'),
        ("bench --m", "--m needs a value"),
        ("bench --m 1,,2", 'from 1 to .* not ""'),
        ("bench --n -4", 'not "-4"'),
        ("bench --k 4k", 'not "4k"'),
        ("bench --k 99999999999999999999999", "from 1 to 16777216"),
        ("bench --n 268435456 --k 16777216", "at most 2\\^40"),
        ("bench --keys 100", "--keys needs --attention"),
        ("bench --attention --m 8", "--m does not go with --attention"),
        ("bench --tokens 8", "--tokens needs --recurrent"),
        ("bench --recurrent --keys 8", "--keys does not go with --recurrent"),
        ("bench --attention --kv-heads 5", "must divide --heads"),
        ("bench --rounds 1,2", "one number"),
        ("bench --format Q4_K --k 100", "nothing was left to measure"),
    ],
)
def test_a_bad_command_line_is_explained(arguments, message):
    assert re.search(message, run(LOWGEMM, *arguments.split(), status=2).stderr)


@pytest.mark.parametrize("command", ["info", "check", "bench"])
def test_an_unknown_tier_lists_the_known_ones(command, native):
    message = run(LOWGEMM, command, status=2, LOWGEMM_ISA="avx3").stderr
    assert all(word in message for word in ["LOWGEMM_ISA", "avx3", *native.hashes])

"""On each emulated CPU the right tier is chosen, passes `check`, and gives the same bits."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from bochs import run_in_bochs
from programs import BUILDS, link_command_with, on_x86_linux, read_check, run

pytestmark = on_x86_linux

# x86 is slow to emulate, and clang's build also runs on this CPU, and has its instructions read.
X86 = ("gcc", "clang") if os.environ.get("ALL_EMULATIONS") else ("gcc",)
ARM = ("arm-gcc", "arm-clang")


@dataclass(frozen=True)
class Cpu:
    emulator: str
    model: str
    tier: str
    builds: tuple[str, ...]
    options: tuple[str, ...] = ()


# Bochs 2.7's vcvtps2ph gives a few values another last bit than real CPUs and the reference do.
NO_F16_OUTPUT = ("--output=f32,bf16",)

# For a CPU whose tier another has checked in full.
ONE_FORMAT = ("--format=Q4_K",)

# The slowest come first, since they run side by side.
CPUS = [
    Cpu("bochs", "corei7_icelake_u", "avx512vnni", X86, NO_F16_OUTPUT),
    Cpu("bochs", "corei7_skylake_x", "avx512", X86, NO_F16_OUTPUT),
    Cpu("qemu-aarch64", "max,sve=off", "i8mm", ARM),
    Cpu("qemu-aarch64", "neoverse-n1", "dotprod", ARM),
    Cpu("qemu-aarch64", "cortex-a53", "neon", ARM),
    Cpu("qemu-x86_64", "Haswell", "avx2", X86),
    Cpu("qemu-x86_64", "Penryn", "sse41", X86),
    Cpu("qemu-x86_64", "qemu64,-pni", "sse2", X86),
    # Part of a tier is not enough.
    Cpu("qemu-x86_64", "Haswell,-xsave", "sse41", X86[:1], ONE_FORMAT),
    Cpu("qemu-x86_64", "Haswell,-fma", "sse41", X86[:1], ONE_FORMAT),
    Cpu("qemu-x86_64", "Haswell,-f16c", "sse41", X86[:1], ONE_FORMAT),
    Cpu("qemu-x86_64", "SandyBridge", "sse41", X86[:1], ONE_FORMAT),
    Cpu("qemu-x86_64", "core2duo", "sse2", X86[:1], ONE_FORMAT),
]
QEMU_CPU_OF_TIER = {cpu.tier: cpu for cpu in reversed(CPUS) if cpu.emulator != "bochs"}


def in_qemu(cpu, build, *arguments, **options):
    return run(cpu.emulator, "-cpu", cpu.model, BUILDS[build] / "lowgemm", *arguments, **options)


def check_outputs(cpu):
    arguments = ["check", "--quick", "--isa", cpu.tier, *cpu.options]
    if cpu.emulator == "bochs":
        return run_in_bochs(cpu.model, [[BUILDS[b] / "lowgemm", *arguments] for b in cpu.builds])
    return [in_qemu(cpu, build, *arguments).stdout for build in cpu.builds]


@pytest.fixture(scope="module")
def checks(request):
    """Starts the emulators of all the selected tests, one for each core."""
    selected = [item for item in request.session.items if "checks" in item.fixturenames]
    cpus = [item.callspec.params["cpu"] for item in selected]
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    yield {cpu: pool.submit(check_outputs, cpu) for cpu in cpus}
    pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("cpu", CPUS, ids=lambda cpu: cpu.model)
def test_emulated_cpu(cpu, checks, assert_same_bits):
    for output in checks[cpu].result():
        checked = read_check(output)
        assert checked.tier == cpu.tier
        assert checked.hashes[cpu.tier][0] == ("unfused" if "sse" in cpu.tier else "fused")
        assert_same_bits(checked, *cpu.options)


def test_avxvnni_by_trapping(native, assert_same_bits, tmp_path):
    if "avx2" not in native.hashes:
        pytest.skip("the rest of the avxvnni tier needs a real AVX2 CPU")

    def check(build):
        folder = tmp_path / build
        folder.mkdir()
        program = link_command_with(
            build, folder / "lowgemm", "avxvnni_trap.c", "lowgemm_cpu_features"
        )
        return run(program, "check", "--quick", "--isa", "avxvnni").stdout

    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(check, X86))
    for output in outputs:
        checked = read_check(output)
        assert checked.tier == "avxvnni"
        assert_same_bits(checked)
        trapped = int(re.search(r"emulated (\d+)", output)[1]) > 0
        assert trapped == ("avxvnni" not in native.hashes)


def test_clang_build_on_this_cpu(native, assert_same_bits):
    checked = read_check(run(BUILDS["clang"] / "lowgemm", "check", "--quick").stdout)
    assert checked.hashes.keys() == native.hashes.keys()
    assert_same_bits(checked)


@pytest.mark.parametrize("cpu", QEMU_CPU_OF_TIER.values(), ids=lambda cpu: cpu.tier)
def test_quantize_and_bench_stay_within_the_tier(cpu):
    small = ["--n=64", "--k=256", "--m=9", "--threads=1", "--rounds=1", "--cached"]
    report = json.loads(in_qemu(cpu, cpu.builds[0], "bench", "--quick", "--json", *small).stdout)
    [product] = report["layers"][0]["products"]
    assert report["tier"] == cpu.tier
    assert 0 < product["error"] < 0.01
    assert product["limit"] == "narrow"


def test_bench_without_openmp_claims_no_more_threads():
    cpu = QEMU_CPU_OF_TIER["neon"]
    small = ["bench", "--quick", "--json", "--n=16", "--k=32", "--m=1", "--rounds=1", "--cached"]
    report = json.loads(in_qemu(cpu, "arm-gcc", *small, LOWGEMM_THREADS="2").stdout)
    assert [product["threads"] for product in report["layers"][0]["products"]] == [1]
    assert "no OpenMP" in in_qemu(cpu, "arm-gcc", *small, "--threads=2").stderr


@pytest.mark.parametrize(
    ("own", "cap", "chosen"),
    [
        ("sse2", "avx512vnni", "sse2"),
        ("avx2", "avxvnni", "avx2"),
        ("avx2", "sse41", "sse41"),
        ("neon", "i8mm", "neon"),
        ("i8mm", "dotprod", "dotprod"),
    ],
)
def test_the_variable_only_lowers_the_tier(own, cap, chosen):
    cpu = QEMU_CPU_OF_TIER[own]
    output = in_qemu(cpu, cpu.builds[0], "info", LOWGEMM_ISA=cap).stdout
    assert re.search(r"^tier +(\w+)", output, re.MULTILINE)[1] == chosen


def test_check_fails_when_asked_for_a_tier_that_cannot_run():
    done = in_qemu(QEMU_CPU_OF_TIER["sse41"], "gcc", "check", "--isa", "avx2", status=2)
    assert "avx2 cannot run on this CPU" in done.stderr

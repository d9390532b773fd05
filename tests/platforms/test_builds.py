"""What the compilers put into the object files and libraries."""

import json
import re
import shlex
from pathlib import Path

import pytest
from programs import BUILDS, ROOT, on_x86_linux, read_check, run

pytestmark = on_x86_linux

# Each tier's instructions in the assembler's words; and one that its code must contain.
AVX2 = "generic64+avx2+fma+f16c"
AVX512 = f"{AVX2}+avx512f+avx512bw+avx512dq+avx512vl"
X86_TIERS = {
    "scalar": ("generic64", "mul"),
    "sse2": ("generic64", "pmullw|pmaddwd"),
    "sse41": ("generic64+sse4.1", "pmaddubsw"),
    "avx2": (AVX2, "vpmaddubsw .*%ymm"),
    "avxvnni": (f"{AVX2}+avx_vnni", "vpdpbusd .*%ymm"),
    "avx512": (AVX512, "vpmaddubsw .*%zmm"),
    "avx512vnni": (f"{AVX512}+avx512_vnni", "vpdpbusd .*%zmm"),
}
ARM_TIERS = {
    "scalar": ("armv8-a", "mul"),
    "neon": ("armv8-a", r"sm(ull|lal)2? v"),
    "dotprod": ("armv8.2-a+dotprod", "sdot v"),
    "i8mm": ("armv8.2-a+dotprod+i8mm", "smmla v"),
}
BELOW = {"sse41": "sse2", "avx2": "sse41", "avxvnni": "avx512vnni", "avx512": "avxvnni"}
BELOW |= {"avx512vnni": "avx512", "dotprod": "neon", "i8mm": "dotprod"}

# Padding, and encodings that older CPUs run too: tzcnt as bsf, and endbr64 as a nop.
HARMLESS = re.compile(r"\bnop[lw]?\b|^tzcnt |^endbr64")
# These run only once detection has allowed them.
GUARDED = {"cpu.c.o": "xgetbv", "peak_x86.c.o": ".", "peak_arm.c.o": "."}
GUARDED_IN_TIER = {"avx512": "vdpbf16ps", "avx512vnni": "vpermi2b"}


def tiers_of(build):
    return ARM_TIERS if build.startswith("arm") else X86_TIERS


def tool(build, name):
    return f"aarch64-linux-gnu-{name}" if build.startswith("arm") else name


def objects_of(build):
    """The library's and the command's object files, each with its tier."""
    # A build folder keeps the objects of sources that have gone.
    paths = [
        path
        for part in ("", "cli")
        for target in (BUILDS[build] / part).glob("CMakeFiles/*.dir")
        for path in target.rglob("*.o")
        if (ROOT / part / path.relative_to(target).with_suffix("")).exists()
    ]
    in_tier = {path: re.search(r"/src/kernels/(\w+)/", str(path)) for path in paths}
    return {path: match[1] if match else "scalar" for path, match in in_tier.items()}


def instructions_in(build, path):
    """The distinct ones, but for jumps and others that name an address."""
    options = ["--disassemble", "--no-show-raw-insn", "--no-addresses"]
    listing = run(tool(build, "objdump"), *options, path).stdout
    lines = {line for line in listing.splitlines() if line.startswith("\t")}
    spaced = (" ".join(re.split(r"\s# |//", line)[0].split()) for line in lines)
    bare = {re.sub(r"^([cd]s )+", "", text) for text in spaced}  # prefixes that only pad
    return sorted(
        text for text in bare if "<" not in text and text != "..." and not HARMLESS.search(text)
    )


def complaints(build, tier, instructions):
    """GNU as knows which extension has which instruction, so it is the judge."""
    march = f"-march={tiers_of(build)[tier][0]}"
    source = "".join(f"{text}\n" for text in instructions)
    done = run(tool(build, "as"), march, "-o", "/dev/null", stdin=source, status=None)
    return done.stderr if done.returncode else ""


@pytest.mark.parametrize("build", BUILDS)
def test_no_object_has_an_instruction_above_its_tier(build):
    by_tier = {tier: [] for tier in tiers_of(build)}
    for path, tier in objects_of(build).items():
        guarded = GUARDED.get(path.name) or GUARDED_IN_TIER.get(tier, "^$")
        found = [text for text in instructions_in(build, path) if not re.match(guarded, text)]
        assert complaints(build, tier, found)[:2000] == "", path
        by_tier[tier] += found

    for tier, found in by_tier.items():
        typical = [text for text in found if re.search(tiers_of(build)[tier][1], text)]
        assert typical, f"{tier} does not use its own instructions"
        if tier in BELOW:
            assert complaints(build, BELOW[tier], typical), f"the judge takes {tier} for another"


def defined_symbols(build, path, *options):
    listing = run(tool(build, "nm"), "--defined-only", "--extern-only", *options, path).stdout
    return re.findall(r"^[0-9a-f]+ (\w) (\S+)$", listing, re.MULTILINE)


@pytest.mark.parametrize("build", BUILDS)
def test_a_tier_shares_only_its_tables(build):
    """So the linker cannot hand one tier's copy of an inline function to another."""
    for path, tier in objects_of(build).items():
        if tier != "scalar":
            tables = {
                "kernels.c.o": ["kernels", *["int16_attention"] * ("vnni" in tier)],
                "floats.c.o": ["attention", "int16_attention", "floats", "recurrence"],
            }
            shared = {name: kind in "DR" for kind, name in defined_symbols(build, path)}
            # Float weights have a function that chooses among their kernels.
            assert shared == {f"lowgemm_{t}_{tier}": t != "floats" for t in tables[path.name]}


@pytest.mark.parametrize("build", BUILDS)
def test_the_libraries_export_only_their_own_names(build):
    header = (ROOT / "include/lowgemm.h").read_text()
    declared = set(re.findall(r"^LOWGEMM_API [^(]*?(\w+)\(", header, re.MULTILINE))
    shared = defined_symbols(build, BUILDS[build] / "liblowgemm.so", "--dynamic")
    assert {name for _, name in shared} == declared

    static = {name for _, name in defined_symbols(build, BUILDS[build] / "liblowgemm.a")}
    assert declared <= static
    # clang's OpenMP adds names that start with a dot, which no C program can clash with.
    assert {name for name in static if not name.startswith(("lowgemm_", "."))} == set()


@pytest.mark.parametrize("build", ["gcc", "arm-gcc"])
def test_every_kernel_header_compiles_alone(build):
    """With the flags of the first tier that includes it."""
    checked = set()
    for entry in json.loads((BUILDS[build] / "compile_commands.json").read_text()):
        if "/src/kernels/" not in entry["file"] or entry["file"].endswith("/tiers.c"):
            continue
        words = shlex.split(entry["command"])
        command = [word for word in words[: words.index("-o")] if word != "-Werror"]
        included = run(*command, "-MM", entry["file"]).stdout.split()
        for header in {Path(word).resolve() for word in included if word.endswith(".h")} - checked:
            alone = f'#include "{header}"\n'
            run(*command, "-Werror=implicit", "-fsyntax-only", "-xc", "-", stdin=alone)
            checked.add(header)
    own = {"gcc": "x86", "arm-gcc": "arm"}[build]
    assert checked >= {*ROOT.glob("src/kernels/loops/*.h"), *ROOT.glob(f"src/kernels/{own}/*.h")}


def test_a_misspelt_tier_is_refused(tmp_path):
    refusal = run("cmake", "-S", ROOT, "-B", tmp_path, "-DLOWGEMM_TIERS=AVX2;avx521", status=1)
    assert re.search(r'LOWGEMM_TIERS: got "avx521", expected.*avx512', refusal.stderr, re.DOTALL)


def test_a_compiler_without_a_tiers_flags_builds_the_rest(tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_COMPILERCHECK", "content")  # the script is new at each run
    compiler = tmp_path / "old-cc"
    compiler.write_text('#!/bin/sh\ncase "$*" in *-mavx*) exit 1 ;; esac\nexec gcc "$@"\n')
    compiler.chmod(0o755)
    options = [f"-DCMAKE_C_COMPILER={compiler}", "-DLOWGEMM_TIERS=avx2;avxvnni"]
    build = tmp_path / "build"
    configured = run("cmake", "-S", ROOT, "-B", build, "-DCMAKE_BUILD_TYPE=Debug", *options)
    run("cmake", "--build", build, "--target", "lowgemm_cli")

    info = run(build / "lowgemm", "info").stdout
    for tier in ("avx2", "avxvnni"):
        assert re.search(rf"without.* {tier}\b", configured.stdout + configured.stderr)
        assert re.search(rf"{tier} +not built", info)
    output = run(build / "lowgemm", "check", "--quick", "--format", "Q4_K").stdout
    assert read_check(output).tier == "scalar"

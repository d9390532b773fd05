"""Runs one llama.cpp with and without the plug-in, and writes the tables in docs/llama-cpp.md."""

import argparse
import functools
import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bench import llama_settings, report
from bench.llama_settings import NO_REPACK, Setting, Winner
from bench.report import times
from kit.hosts.llama_programs import THREADS, Figures, loading, run
from kit.models.families import FAMILIES, write_family
from kit.models.llama_models import LLAMA_1B, random_model

PAGE = report.DOCS / "llama-cpp.md"
FILE_TYPES = ["Q4_0", "Q4_K_M", "Q8_0", "IQ3_XXS", "IQ2_M"]
# SmolLM2's Q4_K_M holds few K-quants, since its width is no multiple of 256. GPT-2's is.
REAL_MODELS = [
    *("smollm2-Q4_0", "smollm2-Q4_K_M", "smollm2-Q8_0"),
    *("gpt2-Q4_K_M", "gpt2-IQ3_XXS", "gpt2-IQ2_M"),
]
FLOAT_MODEL = "gpt2-F16"
ATTEMPTS = 5
SECTIONS = ["families", "speed", "loading", "perplexity"]


def one_sequence(workload: str, model: Path, setting: Setting) -> float:
    """Tokens a second in the workload's last test."""
    options = " ".join([workload, "-r 1 -o json", *setting.options])
    return float(
        json.loads(run("llama-bench", model, options, setting.plugin).stdout)[-1]["avg_ts"]
    )


def four_sequences(model: Path, setting: Setting) -> float:
    chosen = " ".join(setting.options).replace(NO_REPACK, "--no-repack")
    options = f"-c 256 -npp 8 -ntg 24 -npl 4 --output-format jsonl {chosen}"
    # The program does not wait for its logging thread, so it can exit with its result unprinted.
    for _ in range(ATTEMPTS):
        if printed := run("llama-batched-bench", model, options, setting.plugin).stdout.strip():
            return float(json.loads(printed)["speed_tg"])
    sys.exit("llama-batched-bench printed no result")


class SpeedTest(NamedTuple):
    title: str
    measure: Callable[[Path, Setting], float]
    extras: tuple[str, ...]  # further options that may help


UNMAPPED = "--load-mode none"
SPEED_TESTS = {
    # One token pages the weights in, where llama-bench's own warm-up would read the whole prompt.
    "prompt": SpeedTest(
        "prompt (pp512)",
        functools.partial(one_sequence, "-p 0 -n 1 -pg 512,0 --no-warmup"),
        ("-ub 256", UNMAPPED),
    ),
    "generation": SpeedTest(
        "generation (tg128)", functools.partial(one_sequence, "-p 0 -n 128"), (UNMAPPED,)
    ),
    "sequences": SpeedTest("four sequences", four_sequences, ("--kv-unified", UNMAPPED)),
}


def perplexity(model: Path, text: Path, cache: str, plugin: bool) -> float:
    options = f"-f {shlex.quote(str(text))} -c 512 -b 512 --no-warmup"
    options += f" -fa on -ctk {cache} -ctv {cache}"
    result = run("llama-perplexity", model, options, plugin)
    return float(re.findall(r"Final estimate: PPL = ([\d.]+)", result.stdout + result.stderr)[0])


def alternate(
    measure: Callable[[Path, bool], Figures], model: Path, rounds: int
) -> dict[str, tuple[list[float], list[float]]]:
    """Each figure's samples without and with the plug-in. The sides take turns at going first."""
    samples: dict[str, tuple[list[float], list[float]]] = {}
    for turn in range(rounds):
        for plugin in (True, False) if turn % 2 else (False, True):
            figures = measure(model, plugin)
            shown = ", ".join(f"{name} {value:.2f}" for name, value in figures.items())
            print(f"{model.stem}, {'plug-in' if plugin else 'host'}: {shown}", flush=True)
            for name, value in figures.items():
                samples.setdefault(name, ([], []))[plugin].append(value)
    return samples


CELL_TITLES = [
    *("Host, tokens/s", "Plug-in, tokens/s", "Gain", "Spread"),
    *("Host's best", "Plug-in's best"),
]


def cells(host: Winner, ours: Winner, digits: int = 1) -> list[str]:
    figures = [f"{host.best:.{digits}f}", f"{ours.best:.{digits}f}", times(ours.best / host.best)]
    settings = [f"`{' '.join(winner.options)}`" for winner in (host, ours)]
    return [*figures, f"{max(host.spread, ours.spread):.0%}", *settings]


def describe(model: Path, rounds: int) -> str:
    """The line above a table of speeds."""
    if len(os.sched_getaffinity(0)) < THREADS:
        sys.exit(f"This process may use fewer than {THREADS} CPUs. Is OMP_PROC_BIND set?")
    log = run("llama-bench", model, "-p 1 -n 0 -r 1", plugin=True).stderr
    tier = re.findall(r"lowgemm: (\w+) kernels", log)[0]
    return f"{report.hardware()}; tier `{tier}`, {THREADS} threads, best of {rounds} rounds."


def speed_row(test: SpeedTest, name: str, model: Path, rounds: int) -> list[str]:
    def measure(setting: Setting) -> float:
        speed, side = test.measure(model, setting), "plug-in" if setting.plugin else "host"
        print(f"{name}, {test.title}, {side} {' '.join(setting.options)}: {speed:.1f}", flush=True)
        return speed

    return [test.title, name, *cells(*llama_settings.race(measure, test.extras, rounds))]


def speed_table(models: dict[str, Path], tests: list[str], rounds: int) -> str:
    rows = [
        speed_row(SPEED_TESTS[test], name, model, rounds)
        for test in tests
        for name, model in models.items()
    ]
    return report.table(["Test", "File", *CELL_TITLES], rows)


def loading_table(models: dict[str, Path], rounds: int) -> str:
    rows = []
    for name, model in models.items():
        samples = alternate(loading, model, rounds)
        gigabytes = model.stat().st_size / 1e9
        host, ours = (min(side) for side in samples["seconds"])
        figures = [f"{value:.2f}" for value in (gigabytes, host, ours)]
        memory = [times(max(side)) for side in samples["memory"]]
        rows.append([name, *figures, f"{(ours - host) / gigabytes:+.2f}", *memory])
    header = ["File", "GB", "Host, s", "Plug-in, s", "s per GB", "Host memory", "Plug-in memory"]
    return report.table(header, rows)


def perplexity_table(folder: Path, text: Path) -> str:
    rows = []
    plain = [(name, "f16") for name in (*REAL_MODELS, FLOAT_MODEL)]
    for name, cache in [*plain, (FLOAT_MODEL, "q8_0")]:
        model = folder / f"{name}.gguf"
        host, ours = (perplexity(model, text, cache, plugin) for plugin in (False, True))
        rows.append([name, cache, f"{host:.3f}", f"{ours:.3f}", f"{ours / host - 1:+.2%}"])
        print(*rows[-1], flush=True)
    return report.table(["Model", "Cache", "Host", "Plug-in", "Change"], rows)


def random_models(folder: Path, file_types: list[str]) -> dict[str, Path]:
    models = {name: folder / f"random-1b-{name}.gguf" for name in file_types}
    for name, path in models.items():
        if not path.exists():
            print(f"Making {path}", flush=True)
            random_model(path, LLAMA_1B, name)
    return models


def family_models(folder: Path, names: list[str]) -> dict[str, Path]:
    models = {}
    for name in names:
        path = models[FAMILIES[name].model] = folder / f"layers-of-{name}.gguf"
        if not path.exists():
            print(f"Making {path}", flush=True)
            write_family(path, FAMILIES[name])
    return models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where `make gguf-models` keeps its models")
    parser.add_argument("text", type=Path, nargs="?", help="the text for perplexity")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, help="write only these tables")
    part = parser.add_argument_group("part of a table of speeds, which is printed only")
    part.add_argument("--types", nargs="+", choices=FILE_TYPES)
    part.add_argument("--families", nargs="+", choices=list(FAMILIES))
    part.add_argument("--tests", nargs="+", choices=list(SPEED_TESTS))
    args = parser.parse_args()
    partial = args.types or args.families or args.tests
    if not partial and not args.text and "perplexity" in (args.only or SECTIONS):
        parser.error("the whole page needs a text for perplexity")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    def speeds(models: dict[str, Path], tests: list[str]) -> str:
        setting = describe(next(iter(models.values())), args.rounds)
        return f"{setting}\n\n{speed_table(models, args.tests or tests, args.rounds)}"

    def llamas() -> dict[str, Path]:
        return random_models(args.folder, args.types or FILE_TYPES)

    tables: dict[str, Callable[[], str]] = {
        "families": lambda: speeds(
            family_models(args.folder, args.families or list(FAMILIES)), ["prompt", "generation"]
        ),
        "speed": lambda: speeds(llamas(), list(SPEED_TESTS)),
        "loading": lambda: loading_table(llamas(), args.rounds),
        "perplexity": lambda: perplexity_table(args.folder, args.text),
    }
    parts = ["families"] * bool(args.families) + ["speed"] * bool(args.types or not args.families)
    for name in parts if partial else args.only or SECTIONS:
        print(f"\n{(text := tables[name]())}")
        if not partial:
            report.replace_section(PAGE, name, text)


if __name__ == "__main__":
    main()

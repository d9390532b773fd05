"""Runs one llama.cpp with and without the plug-in, for the docs' speeds and perplexities."""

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

from bench import gains, llama_settings, report
from bench.llama_settings import NO_REPACK, Setting, Winner
from kit.hosts.llama_programs import THREADS, run
from kit.models.families import FAMILIES, write_family
from kit.models.llama_models import LLAMA_1B, random_model

FILE_TYPES = ["Q4_0", "Q4_K_M", "Q8_0", "IQ3_XXS", "IQ2_M"]
# SmolLM2's Q4_K_M holds few K-quants, since its width is no multiple of 256. GPT-2's is.
REAL_MODELS = ["smollm2-Q4_0", "gpt2-Q4_K_M", "gpt2-IQ2_M", "gpt2-F16"]
ATTEMPTS = 5
SECTIONS = ["families", "perplexity"]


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


def perplexity(model: Path, text: Path, plugin: bool) -> float:
    options = f"-f {shlex.quote(str(text))} -c 512 -b 512 --no-warmup -fa on"
    result = run("llama-perplexity", model, options, plugin)
    return float(re.findall(r"Final estimate: PPL = ([\d.]+)", result.stdout + result.stderr)[0])


def pair(name: str, host: Winner, ours: Winner) -> gains.Pair:
    """It prints each side's best settings, which the docs leave out."""
    sides = (f"{side.best:.2f} with {' '.join(side.options)}" for side in (host, ours))
    gain = report.times(ours.best / host.best)
    print(f"{name}: {gain}; the host {next(sides)}, the plug-in {next(sides)}", flush=True)
    return gains.Pair(host.best, ours.best, max(host.spread, ours.spread))


def describe(target: str, model: Path, rounds: int) -> str:
    """The line above a table of speeds."""
    if len(os.sched_getaffinity(0)) < THREADS:
        sys.exit(f"This process may use fewer than {THREADS} CPUs. Is OMP_PROC_BIND set?")
    log = run("llama-bench", model, "-p 1 -n 0 -r 1", plugin=True).stderr
    tier = re.findall(r"lowgemm: (\w+) kernels", log)[0]
    return f"`make {target}` on {report.hardware()}; tier `{tier}`, best of {rounds} rounds."


def race(test: SpeedTest, name: str, model: Path, rounds: int) -> gains.Pair:
    winners = llama_settings.race(functools.partial(test.measure, model), test.extras, rounds)
    return pair(f"{name}, {test.title}", *winners)


def perplexity_table(folder: Path, text: Path) -> str:
    rows = []
    for name in REAL_MODELS:
        host, ours = (perplexity(folder / f"{name}.gguf", text, plugin) for plugin in (False, True))
        rows.append([name, f"{host:.3f}", f"{ours:.3f}", f"{ours / host - 1:+.2%}"])
    return report.table(["Model", "Host", "Plug-in", "Change"], rows)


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
    part = parser.add_argument_group("speeds that are only printed")
    part.add_argument("--types", nargs="+", choices=FILE_TYPES, help="of Llama-3.2-1B")
    part.add_argument("--families", nargs="+", choices=list(FAMILIES))
    part.add_argument("--tests", nargs="+", choices=list(SPEED_TESTS))
    args = parser.parse_args()
    partial = args.types or args.families or args.tests
    if not partial and not args.text and "perplexity" in (args.only or SECTIONS):
        parser.error("the table of perplexity needs a text")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    if partial:
        models = family_models(args.folder, args.families or [])
        models |= random_models(args.folder, args.types or ([] if models else FILE_TYPES))
        for test in args.tests or SPEED_TESTS:
            for name, model in models.items():
                race(SPEED_TESTS[test], name, model, args.rounds)
        return
    if "families" in (args.only or SECTIONS):
        models = family_models(args.folder, list(FAMILIES))
        caption = describe("bench-llama", next(iter(models.values())), args.rounds)
        prompt, generation = SPEED_TESTS["prompt"], SPEED_TESTS["generation"]
        speeds = {
            name: (race(prompt, name, file, args.rounds), race(generation, name, file, args.rounds))
            for name, file in models.items()
        }
        gains.publish("families", caption, speeds)
    if "perplexity" in (args.only or SECTIONS):
        report.publish(report.ACCURACY, "perplexity", perplexity_table(args.folder, args.text))


if __name__ == "__main__":
    main()

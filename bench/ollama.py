"""Both of Ollama's engines, with and without the plug-in. Fills in docs/llama-cpp.md."""

import argparse
import itertools
import random
import re
import string
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from bench import llama_cpp, report
from kit import ROOT
from kit.hosts import llama_programs, servers
from kit.models.llama_models import LLAMA_1B, random_model

ENGINES = {"llama.cpp": "0", "own": "1"}  # and the value of OLLAMA_NEW_ENGINE
PROMPT_TOKENS = 512, 2048
GENERATED_TOKENS = 64


class Side(NamedTuple):
    plugin: bool
    flash_attention: bool


OURS, HOSTS = Side(True, True), (Side(False, True), Side(False, False))


def speeds(server: servers.Server, tokens: int, seed: int) -> dict[str, float]:
    """Each character is a token. A new text keeps Ollama from reusing its cache."""
    prompt = "".join(random.Random(seed + tokens).choices(string.ascii_letters, k=tokens))
    options = {
        "num_ctx": 8192,
        "num_thread": llama_programs.THREADS,
        "num_predict": GENERATED_TOKENS,
    }
    answer = servers.generate(server, prompt, **options, temperature=2, seed=seed)
    if (answer["prompt_eval_count"], answer["eval_count"]) != (tokens, GENERATED_TOKENS):
        sys.exit(f"Ollama did other work than it was asked for: {answer}")
    return {
        f"prompt of {tokens}": tokens * 1e9 / answer["prompt_eval_duration"],
        f"generation after {tokens}": GENERATED_TOKENS * 1e9 / answer["eval_duration"],
    }


def measure(
    program: Path, model: Path, folder: Path, engine: str, side: Side, seed: int
) -> dict[str, float]:
    launcher: servers.Command = [ROOT / "build/lowgemm", "run", "--"] if side.plugin else []
    settings = {
        "OLLAMA_NEW_ENGINE": ENGINES[engine],
        "OLLAMA_FLASH_ATTENTION": str(int(side.flash_attention)),
    }
    figures: dict[str, float] = {}
    with servers.ollama(launcher, program, model, folder, **settings) as server:
        speeds(server, 8, seed)  # loads the model
        for tokens in PROMPT_TOKENS:
            figures |= speeds(server, tokens, seed)
        log = server.log()
    if ("(100% of the weights) and 100% of attention" in log) != side.plugin:
        sys.exit(f"{log[-2000:]}\nThe plug-in did not take its work")
    if ("starting ollama engine" in log) != (engine == "own"):
        sys.exit(f"{log[-2000:]}\nOllama chose the other engine")
    print(engine, side, {test: round(speed, 1) for test, speed in figures.items()}, flush=True)
    return figures


def row(samples: dict[Side, list[float]]) -> list[str]:
    best = max(HOSTS, key=lambda side: max(samples[side]))
    host, ours = max(samples[best]), max(samples[OURS])
    spread = max(1 - min(samples[side]) / max(samples[side]) for side in (best, OURS))
    figures = [f"{host:.1f}", f"{ours:.1f}", report.times(ours / host), f"{spread:.0%}"]
    return [*figures, "on" if best.flash_attention else "off"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the ollama command")
    parser.add_argument("folder", type=Path, help="where `make gguf-models` keeps its models")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    model = args.folder / "random-1b-Q4_K_M-with-tokens.gguf"
    if not model.exists():
        random_model(model, LLAMA_1B, "Q4_K_M", tokens=True)

    samples: dict[tuple[str, str], dict[Side, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory(dir=args.folder) as work:
        for turn, engine, side in itertools.product(range(args.rounds), ENGINES, [OURS, *HOSTS]):
            for test, speed in measure(args.program, model, Path(work), engine, side, turn).items():
                samples[engine, test][side].append(speed)
        with servers.ollama([], args.program, model, Path(work)) as server:
            version = server.ask("/api/version")["version"]

    info = subprocess.check_output([ROOT / "build/lowgemm", "info"], text=True)
    tier = re.findall(r"^tier +(\w+)", info, re.MULTILINE)[0]
    setting = (
        f"Ollama {version} on {report.hardware()}; tier `{tier}`, {llama_programs.THREADS} threads"
    )
    titles = ["Engine", "Test", *llama_cpp.CELL_TITLES[:4], "Host's flash attention"]
    table = report.table(titles, ([*key, *row(sides)] for key, sides in samples.items()))
    text = f"{setting}, best of {args.rounds} rounds.\n\n{table}"
    print(f"\n{text}")
    report.replace_section(llama_cpp.PAGE, "ollama", text)


if __name__ == "__main__":
    main()

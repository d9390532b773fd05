"""Runs one llama.cpp with and without the plug-in, and writes the tables in docs/llama-cpp.md."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench import report
from bench.llama_models import HOST, PLUGIN, Shape, random_model

PAGE = report.DOCS / "llama-cpp.md"
LLAMA_1B = Shape(layers=16, width=2048, hidden=8192, heads=32, kv_heads=8, vocabulary=128256)
FILE_TYPES = ["Q4_0", "Q4_K_M", "Q8_0"]
# SmolLM2's Q4_K_M holds few K-quants, since its width is no multiple of 256. GPT-2's is.
REAL_MODELS = ["smollm2-Q4_0", "smollm2-Q4_K_M", "smollm2-Q8_0", "gpt2-Q4_K_M"]
THREADS = 2
CHUNKS = 6

Figures = dict[str, float]


@dataclass
class Run:
    stdout: str
    stderr: str
    seconds: float
    anonymous_bytes: int


def run(tool: str, model: Path, options: str, plugin: bool, watch_memory: bool = False) -> Run:
    """Runs one of the host's programs. Watching its peak memory takes some CPU time from it."""
    environment = os.environ | {"LD_PRELOAD": str(PLUGIN) if plugin else ""}
    options += f" -t {THREADS} {'-v' if tool == 'llama-bench' else '-lv 4'}"
    command = [str(HOST / tool), "-m", str(model), *shlex.split(options)]
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        peak, start = 0, time.perf_counter()
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )
        while watch_memory and process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.005)
        process.wait()
        seconds = time.perf_counter() - start
        stdout.seek(0)
        stderr.seek(0)
        result = Run(stdout.read(), stderr.read(), seconds, 1024 * peak)
    if process.returncode != 0 or ("kernels took" in result.stderr) != plugin:
        sys.exit(f"{result.stderr[-2000:]}\n{tool} failed, or the plug-in took nothing")
    return result


def speed(model: Path, plugin: bool) -> Figures:
    """Tokens a second. Generation comes first, so that the prompt finds the weights paged in."""
    tests = json.loads(
        run("llama-bench", model, "-p 0 -n 128 -pg 512,0 -r 1 --no-warmup -o json", plugin).stdout
    )
    options = "-c 256 -npp 8 -ntg 24 -npl 4 --output-format jsonl"
    parallel = json.loads(run("llama-batched-bench", model, options, plugin).stdout)
    return {
        "tg128": tests[0]["avg_ts"],
        "pp512": tests[1]["avg_ts"],
        "parallel": parallel["speed_tg"],
    }


def loading(model: Path, plugin: bool) -> Figures:
    """The whole life of a process that loads the model and reads one token."""
    result = run("llama-bench", model, "-p 1 -n 0 -r 1 --no-warmup", plugin, watch_memory=True)
    return {"seconds": result.seconds, "memory": result.anonymous_bytes / model.stat().st_size}


def perplexity(model: Path, text: Path, plugin: bool) -> float:
    options = f"-f {shlex.quote(str(text))} -c 512 -b 512 --chunks {CHUNKS} --no-warmup"
    result = run("llama-perplexity", model, options, plugin)
    return float(re.findall(r"Final estimate: PPL = ([\d.]+)", result.stdout + result.stderr)[0])


def alternate(
    measure: Callable[[Path, bool], Figures], model: Path, rounds: int
) -> dict[str, tuple[list[float], list[float]]]:
    """Each figure's samples without and with the plug-in. The arms take turns at going first."""
    samples: dict[str, tuple[list[float], list[float]]] = {}
    for turn in range(rounds):
        for plugin in (True, False) if turn % 2 else (False, True):
            figures = measure(model, plugin)
            shown = ", ".join(f"{name} {value:.2f}" for name, value in figures.items())
            print(f"{model.stem}, {'plug-in' if plugin else 'host'}: {shown}", flush=True)
            for name, value in figures.items():
                samples.setdefault(name, ([], []))[plugin].append(value)
    return samples


def times(ratio: float) -> str:
    return f"{ratio:.2f}\N{MULTIPLICATION SIGN}"


def speed_table(models: dict[str, Path], rounds: int) -> str:
    titles = {
        "pp512": "prompt (pp512)",
        "tg128": "generation (tg128)",
        "parallel": "four sequences",
    }
    results = {name: alternate(speed, model, rounds) for name, model in models.items()}
    rows = []
    for test, title in titles.items():
        for name, samples in results.items():
            host, ours = (max(arm) for arm in samples[test])
            spread = max(1 - min(arm) / max(arm) for arm in samples[test])
            figures = [f"{host:.1f}", f"{ours:.1f}", times(ours / host), f"{spread:.0%}"]
            rows.append([title, name, *figures])
    header = ["Test", "File", "Host, tokens/s", "Plug-in, tokens/s", "Gain", "Spread"]
    return report.table(header, rows)


def loading_table(models: dict[str, Path], rounds: int) -> str:
    rows = []
    for name, model in models.items():
        samples = alternate(loading, model, rounds)
        gigabytes = model.stat().st_size / 1e9
        host, ours = (min(arm) for arm in samples["seconds"])
        figures = [f"{value:.2f}" for value in (gigabytes, host, ours)]
        memory = [times(max(arm)) for arm in samples["memory"]]
        rows.append([name, *figures, f"{(ours - host) / gigabytes:+.2f}", *memory])
    header = ["File", "GB", "Host, s", "Plug-in, s", "s per GB", "Host memory", "Plug-in memory"]
    return report.table(header, rows)


def perplexity_table(folder: Path, text: Path) -> str:
    rows = []
    for name in REAL_MODELS:
        host, ours = (perplexity(folder / f"{name}.gguf", text, plugin) for plugin in (False, True))
        print(f"{name}: perplexity {host:.3f}, and {ours:.3f} with the plug-in", flush=True)
        rows.append([name, f"{host:.3f}", f"{ours:.3f}", f"{ours / host - 1:+.2%}"])
    return report.table(["Model", "Host", "Plug-in", "Change"], rows)


def random_models(folder: Path) -> dict[str, Path]:
    models = {name: folder / f"random-1b-{name}.gguf" for name in FILE_TYPES}
    for name, path in models.items():
        if not path.exists():
            print(f"Making {path}", flush=True)
            random_model(path, LLAMA_1B, name)
    return models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where `make gguf-models` keeps its models")
    parser.add_argument("text", type=Path, help="the text for perplexity")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    if len(os.sched_getaffinity(0)) < THREADS:
        sys.exit(f"This process may use fewer than {THREADS} CPUs. Is OMP_PROC_BIND set?")

    models = random_models(args.folder)
    log = run("llama-bench", models["Q4_0"], "-p 1 -n 0 -r 1", plugin=True).stderr
    tier = re.findall(r"lowgemm: (\w+) kernels", log)[0]
    setting = (
        f"{report.hardware()}; tier `{tier}`, {THREADS} threads, best of {args.rounds} rounds."
    )
    sections = {
        "speed": f"{setting}\n\n{speed_table(models, args.rounds)}",
        "loading": loading_table(models, args.rounds),
        "perplexity": perplexity_table(args.folder, args.text),
    }
    for name, text in sections.items():
        print(f"\n{text}")
        report.replace_section(PAGE, name, text)


if __name__ == "__main__":
    main()

"""The cache, a model larger than memory, and RPC workers."""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from operator import truediv
from pathlib import Path

from bench import llama_cpp, report
from bench.llama_settings import NO_REPACK
from bench.report import times
from kit.hosts import llama_programs, servers
from kit.hosts.llama_programs import Figures
from kit.measures import memory_limit
from kit.models.llama_models import HOST, PLUGIN, Shape, random_model

# Six of Qwen3-30B-A3B's layers of experts.
EXPERTS = Shape(
    layers=6, width=2048, hidden=768, heads=16, kv_heads=4, vocabulary=6400, experts=128, used=8
)
ONE_TOKEN = "-p 1 -n 0 -r 1 --no-warmup"
WORKLOAD = "-p 512 -n 64 -r 1 -o json"
SPEEDS = {"prompt": "Prompt (pp512), tokens/s", "generation": "Generation (tg64), tokens/s"}


def speeds(result: llama_programs.Run) -> Figures:
    return {name: t["avg_ts"] for name, t in zip(SPEEDS, json.loads(result.stdout), strict=True)}


def best_of(sides: Mapping[str, Callable[[], Figures]], rounds: int) -> dict[str, Figures]:
    """The sides take turns. Of memory it keeps the most."""
    samples: dict[str, list[Figures]] = {name: [] for name in sides}
    for turn in range(rounds):
        for name in list(sides)[:: -1 if turn % 2 else 1]:
            samples[name].append(sides[name]())
            print(name, {key: round(x, 3) for key, x in samples[name][-1].items()}, flush=True)
    return {
        name: {key: (min if key == "start" else max)(run[key] for run in runs) for key in runs[0]}
        for name, runs in samples.items()
    }


def speed_cells(figures: Figures) -> list[str]:
    return [f"{figures[name]:.1f}" for name in SPEEDS]


def cache_table(model: Path, cache: Path, rounds: int) -> str:
    def measure(options: str, plugin: bool, folder: Path | None = None) -> Figures:
        bench = partial(llama_programs.run, "llama-bench", model, plugin=plugin, cache=folder)
        peak = bench(f"{ONE_TOKEN} {options}", watch_memory=True).anonymous_bytes
        return speeds(bench(f"{WORKLOAD} {options}")) | {
            "start": min(bench(f"{ONE_TOKEN} {options}").seconds for _ in range(5)),
            "memory": peak / model.stat().st_size,
        }

    first = llama_programs.run("llama-bench", model, ONE_TOKEN, plugin=True, cache=cache).seconds
    sides = {
        "llama.cpp, mapped (`--no-repack`)": partial(measure, NO_REPACK, False),
        "llama.cpp, repacked": partial(measure, "", False),
        "Plug-in": partial(measure, "", True),
        "Plug-in, from the cache": partial(measure, "", True, cache),
    }
    rows = [
        [name, f"{figures['start']:.2f}", times(figures["memory"]), *speed_cells(figures)]
        for name, figures in best_of(sides, rounds).items()
    ]
    table = report.table(["", "Start, s", "Private memory", *SPEEDS.values()], rows)
    return f"{table}\n\nThe first start, which writes the cache, took {first:.1f} s."


def limit_table(model: Path, cache: Path, rounds: int) -> str:
    def measure(options: str, plugin: bool, folder: Path | None = None) -> Figures:
        memory_limit.evict(model, *cache.iterdir())
        with memory_limit.on_all_memory(model.stat().st_size // 2) as before:
            result = llama_programs.run(
                "llama-bench", model, f"{WORKLOAD} {options}", plugin, cache=folder, before=before
            )
        if plugin and not folder and "stay in the model's file" not in result.stderr:
            sys.exit("the plug-in did not leave the weights in their file")
        return speeds(result)

    sides = {
        "llama.cpp, mapped (`--no-repack`)": partial(measure, NO_REPACK, False),
        "Plug-in, with no cache": partial(measure, "", True),
        "Plug-in, from the cache": partial(measure, "", True, cache),
    }
    rows = [[name, *speed_cells(figures)] for name, figures in best_of(sides, rounds).items()]
    return report.table(["", *SPEEDS.values()], rows)


def on_two_workers(model: Path, folder: Path, plugin: bool) -> Figures:
    command: servers.Command = [HOST / "ggml-rpc-server", "-t", str(llama_programs.THREADS)]
    start = partial(servers.rpc_worker, command, folder, LD_PRELOAD=str(PLUGIN) if plugin else "")
    with start() as first, start() as second:
        workers = [first, second]
        bench = partial(llama_programs.run, "llama-bench", model, plugin=False)
        bench(f"{ONE_TOKEN} -rpc {servers.addresses(workers)}")
        loaded = [worker.peak_memory() for worker in workers]
        result = bench(f"{WORKLOAD} -rpc {servers.addresses(workers)}")
        # The client would go on alone if it reached no worker.
        shares = dict(re.findall(r":(\d+)\] model buffer size = *([\d.]+)", result.stderr))
        if len(shares) != 2 or any(("(100% of the weights)" in w.log()) != plugin for w in workers):
            sys.exit("the workers did not run the model, or not as they were asked")
        peaks = {"loaded": loaded, "working": [worker.peak_memory() for worker in workers]}
    sizes = [2**20 * float(shares[str(worker.port)]) for worker in workers]
    return speeds(result) | {name: max(map(truediv, peak, sizes)) for name, peak in peaks.items()}


def workers_table(model: Path, folder: Path, rounds: int) -> str:
    sides = {
        name: partial(on_two_workers, model, folder, plugin)
        for name, plugin in {"llama.cpp": False, "With the plug-in": True}.items()
    }
    rows = [
        [name, *speed_cells(figures), times(figures["loaded"]), times(figures["working"])]
        for name, figures in best_of(sides, rounds).items()
    ]
    memory = ["Memory, one token", "Memory, 512 tokens"]
    return report.table(["Workers", *SPEEDS.values(), *memory], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where `make gguf-models` keeps its models")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tables", nargs="+", choices=["cache", "limit", "workers"])
    args = parser.parse_args()
    [dense] = llama_cpp.random_models(args.folder, ["Q4_0"]).values()
    experts = args.folder / "random-experts-six-layers-Q4_K_M.gguf"
    if not experts.exists():
        random_model(experts, EXPERTS, "Q4_K_M")
    tables = {
        "cache": partial(cache_table, dense),
        "limit": partial(limit_table, experts),
        "workers": partial(workers_table, dense),
    }
    setting = llama_cpp.describe("bench-llama-large", dense, args.rounds)
    for name in args.tables or tables:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            try:
                text = f"{setting}\n\n{tables[name](Path(folder), args.rounds)}"
            except PermissionError as error:
                print(f"The table `{name}` stays as it is, since it needs a control group: {error}")
                continue
        report.publish(report.MEASUREMENTS, name, text)


if __name__ == "__main__":
    main()

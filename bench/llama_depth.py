"""llama.cpp at long context, with and without the plug-in. Fills in docs/llama-cpp.md."""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path

from bench import llama_cpp, llama_settings, report
from bench.llama_settings import Setting
from kit.hosts import llama_programs
from kit.models.llama_models import Shape, random_model

# Two of Llama-3.2-3B's 28 layers, and as large a share of its output head.
SHAPE = Shape(layers=2, width=3072, hidden=8192, heads=24, kv_heads=8, vocabulary=9216)
TESTS = ("prompt (pp512)", "generation (tg64)")


def both_speeds(model: Path, depth: int, setting: Setting) -> list[float]:
    options = " ".join([f"-d {depth} -p 512 -n 64 -r 2 -o json", *setting.options])
    tests = json.loads(llama_programs.run("llama-bench", model, options, setting.plugin).stdout)
    speeds = [max(test["samples_ts"]) for test in tests]
    side = "plug-in" if setting.plugin else "host"
    print(f"depth {depth}, {side} {' '.join(setting.options)}: {speeds}", flush=True)
    return speeds


def rows_at(model: Path, depth: int, rounds: int) -> list[list[str]]:
    """Filling the cache takes most of a run's time, so each run serves both tests' races."""
    runs: dict[Setting, list[list[float]]] = defaultdict(list)

    def row(test: int) -> list[str]:
        used: Counter[Setting] = Counter()

        def measure(setting: Setting) -> float:
            used[setting] += 1
            if len(runs[setting]) < used[setting]:
                runs[setting].append(both_speeds(model, depth, setting))
            return runs[setting][used[setting] - 1][test]

        return [
            TESTS[test],
            str(depth),
            *llama_cpp.cells(*llama_settings.race(measure, (), rounds)),
        ]

    return [row(test) for test in range(len(TESTS))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the model is kept")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--depths", type=int, nargs="+", help="print these, and write nothing")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    model = args.folder / "random-3b-two-layers-Q4_K_M.gguf"
    if not model.exists():
        random_model(model, SHAPE, "Q4_K_M")
    setting = llama_cpp.describe(model, args.rounds)
    rows = [
        row
        for depth in args.depths or (0, 4096, 16384)
        for row in rows_at(model, depth, args.rounds)
    ]
    rows.sort(key=lambda row: TESTS.index(row[0]))
    text = f"{setting}\n\n{report.table(['Test', 'Depth', *llama_cpp.CELL_TITLES], rows)}"
    print(f"\n{text}")
    if not args.depths:
        report.replace_section(llama_cpp.PAGE, "depth", text)


if __name__ == "__main__":
    main()

"""llama.cpp at long context, with and without the plug-in."""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path

from bench import gains, llama_cpp, llama_settings
from bench.llama_settings import Setting
from kit.hosts import llama_programs
from kit.models.llama_models import Shape, random_model

# Two of Llama-3.2-3B's 28 layers, and as large a share of its output head.
SHAPE = Shape(layers=2, width=3072, hidden=8192, heads=24, kv_heads=8, vocabulary=9216)
DEPTH = 16384
TESTS = ("prompt (pp512)", "generation (tg64)")


def both_speeds(model: Path, depth: int, setting: Setting) -> list[float]:
    options = " ".join([f"-d {depth} -p 512 -n 64 -r 2 -o json", *setting.options])
    tests = json.loads(llama_programs.run("llama-bench", model, options, setting.plugin).stdout)
    return [max(test["samples_ts"]) for test in tests]


def race_at(model: Path, depth: int, rounds: int) -> tuple[gains.Pair, gains.Pair]:
    """Filling the cache takes most of a run's time, so each run serves both tests' races."""
    runs: dict[Setting, list[list[float]]] = defaultdict(list)

    def race(test: int) -> gains.Pair:
        used: Counter[Setting] = Counter()

        def measure(setting: Setting) -> float:
            used[setting] += 1
            if len(runs[setting]) < used[setting]:
                runs[setting].append(both_speeds(model, depth, setting))
            return runs[setting][used[setting] - 1][test]

        winners = llama_settings.race(measure, (), rounds)
        return llama_cpp.pair(f"{TESTS[test]} at depth {depth}", *winners)

    return race(0), race(1)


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
    caption = llama_cpp.describe("bench-llama-depth", model, args.rounds)
    speeds = {
        f"Llama-3.2-3B after {depth:,} tokens": race_at(model, depth, args.rounds)
        for depth in args.depths or [DEPTH]
    }
    if not args.depths:
        gains.publish("depth", caption, speeds)


if __name__ == "__main__":
    main()

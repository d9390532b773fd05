"""A mixture of experts in llama.cpp, with and without the plug-in. Fills in docs/llama-cpp.md."""

import argparse
import functools
import json
from pathlib import Path

from bench import llama_cpp, report
from bench.llama_settings import Setting
from kit.hosts import llama_programs
from kit.models.llama_models import Shape, random_model

# Two of Qwen3-30B-A3B's 48 layers of experts, and as large a share of its output head.
SHAPE = Shape(
    layers=2, width=2048, hidden=768, heads=16, kv_heads=4, vocabulary=6400, experts=128, used=8
)


def best_of_three(workload: str, model: Path, setting: Setting) -> float:
    options = " ".join([workload, "-r 3 -o json", *setting.options])
    [test] = json.loads(llama_programs.run("llama-bench", model, options, setting.plugin).stdout)
    return float(max(test["samples_ts"]))


TESTS = [
    llama_cpp.SpeedTest(title, functools.partial(best_of_three, workload), (llama_cpp.UNMAPPED,))
    for title, workload in {
        "prompt (pp512)": "-p 512 -n 0",
        "generation (tg128)": "-p 0 -n 128",
    }.items()
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where `make gguf-models` keeps its models")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    model = args.folder / "random-experts-two-layers-Q4_K_M.gguf"
    if not model.exists():
        random_model(model, SHAPE, "Q4_K_M")
    rows = [llama_cpp.speed_row(test, "Q4_K_M", model, args.rounds) for test in TESTS]
    table = report.table(["Test", "File", *llama_cpp.CELL_TITLES], rows)
    text = f"{llama_cpp.describe(model, args.rounds)}\n\n{table}"
    print(f"\n{text}")
    report.replace_section(llama_cpp.PAGE, "experts", text)


if __name__ == "__main__":
    main()

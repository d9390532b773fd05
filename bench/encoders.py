"""Real float models in hosts that are built natively. Fills in docs/floats.md."""

import argparse
import functools
import os
import re
import subprocess
import sys
from pathlib import Path

from bench import llama_cpp, llama_settings, report
from bench.llama_settings import Setting
from kit.hosts.llama_programs import THREADS
from kit.models.llama_models import PLUGIN

PAGE = report.DOCS / "floats.md"


def embed(model: Path, tokens: int, setting: Setting) -> float:
    workload = f"-embd 1 -n 0 -p {','.join([str(tokens)] * 3)}"
    return llama_cpp.one_sequence(workload, model, setting)


def transcribe(command: list[str], transcripts: set[str], setting: Setting) -> float:
    """Runs a second, without loading the model. It has no option for repacking."""
    variables = {"LD_PRELOAD": str(PLUGIN) if setting.plugin else "", "LOWGEMM_LOG": "1"}
    flash = "-fa" if "-fa on" in setting.options else "-nfa"
    done = subprocess.run(
        [*command, flash], env=os.environ | variables, capture_output=True, text=True, check=True
    )
    if ("(100% of the weights)" in done.stderr) != setting.plugin:
        sys.exit("the plug-in did not take its work")
    transcripts.add(done.stdout)
    times = {name: float(ms) for name, ms in re.findall(r"(\w+) time = +([\d.]+)", done.stderr)}
    return 1e3 / (times["total"] - times["load"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where `make gguf-models` keeps its models")
    parser.add_argument("programs", type=Path, help="whisper.cpp's")
    parser.add_argument("speech", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    minilm, whisper = args.folder / "minilm-F16.gguf", args.folder / "whisper-tiny-f16.bin"
    command = [args.programs / "whisper-cli", "-m", whisper, "-t", THREADS, "-nt", args.speech]
    transcripts: set[str] = set()
    tests = {
        "whisper-tiny, 11 s of speech; runs/s": functools.partial(
            transcribe, list(map(str, command)), transcripts
        ),
        "all-MiniLM-L6-v2, 32 tokens; tokens/s": functools.partial(embed, minilm, 32),
        "all-MiniLM-L6-v2, 512 tokens; tokens/s": functools.partial(embed, minilm, 512),
    }
    rows = [
        [name, *llama_cpp.cells(*llama_settings.race(measure, (), args.rounds), digits=2)]
        for name, measure in tests.items()
    ]
    rows[0] = [cell.replace(f" {llama_settings.NO_REPACK}", "") for cell in rows[0]]
    if len(transcripts) != 1:
        sys.exit(f"the transcripts differ: {transcripts}")
    print(table := report.table(["In F16", "Host", "Plug-in", *llama_cpp.CELL_TITLES[2:]], rows))
    setting = llama_cpp.describe(args.folder / "smollm2-Q8_0.gguf", args.rounds)
    report.replace_section(PAGE, "encoders", f"`make bench-encoders` on {setting}\n\n{table}")


if __name__ == "__main__":
    main()

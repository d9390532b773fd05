"""Real float models in hosts that are built natively."""

import argparse
import functools
import os
import re
import subprocess
import sys
from pathlib import Path

from bench import gains, llama_cpp, llama_settings
from bench.llama_settings import Setting
from kit.hosts.llama_programs import THREADS
from kit.models.llama_models import PLUGIN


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
        "whisper-tiny in F16, 11 s of speech": functools.partial(
            transcribe, list(map(str, command)), transcripts
        ),
        "MiniLM embeddings in F16, 32 tokens": functools.partial(embed, minilm, 32),
        "MiniLM embeddings in F16, 512 tokens": functools.partial(embed, minilm, 512),
    }
    speeds = {
        name: (llama_cpp.pair(name, *llama_settings.race(measure, (), args.rounds)), None)
        for name, measure in tests.items()
    }
    if len(transcripts) != 1:
        sys.exit(f"the transcripts differ: {transcripts}")
    caption = llama_cpp.describe("bench-encoders", args.folder / "smollm2-Q8_0.gguf", args.rounds)
    gains.publish("encoders", caption, speeds)


if __name__ == "__main__":
    main()

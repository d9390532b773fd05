"""Runs the pinned llama.cpp's programs, and fails unless the plug-in is as active as was asked."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kit.measures.process import anonymous_bytes
from kit.models.llama_models import HOST, PLUGIN

THREADS = 2

Figures = dict[str, float]


@dataclass
class Run:
    stdout: str
    stderr: str
    seconds: float
    anonymous_bytes: int


def run(
    tool: str,
    model: Path,
    options: str,
    plugin: bool,
    watch_memory: bool = False,
    cache: Path | None = None,
    before: Sequence[str] = (),
) -> Run:
    """Runs one of the host's programs. Watching its peak memory takes some CPU time from it."""
    environment = os.environ | {"LD_PRELOAD": str(PLUGIN) if plugin else "", "LOWGEMM_LOG": "1"}
    environment["LOWGEMM_CACHE"] = str(cache or "")
    options += f" -t {THREADS} {'-v' if tool == 'llama-bench' else '-lv 4'}"
    command = [*before, str(HOST / tool), "-m", str(model), *shlex.split(options)]
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        peak, start = 0, time.perf_counter()
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )
        while watch_memory and process.poll() is None:
            peak = max(peak, anonymous_bytes(process.pid))
            time.sleep(0.005)
        process.wait()
        seconds = time.perf_counter() - start
        stdout.seek(0)
        stderr.seek(0)
        result = Run(stdout.read(), stderr.read(), seconds, peak)
    signs = ["% of the weights)"]
    signs += ["100% of attention"] * ("-fa on" in options)
    signs += [f"mapped from {cache}"] * (cache is not None)
    if process.returncode != 0 or any((sign in result.stderr) != plugin for sign in signs):
        sys.exit(f"{result.stderr[-2000:]}\n{tool} failed, or the plug-in did not take its work")
    return result


def loading_memory(model: Path) -> float:
    """The peak of a process that reads one token with the plug-in, over the model's size."""
    result = run("llama-bench", model, "-p 1 -n 0 -r 1 --no-warmup", True, watch_memory=True)
    return result.anonymous_bytes / model.stat().st_size

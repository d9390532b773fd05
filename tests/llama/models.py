"""Runs a small model in llama.cpp, with or without the plug-in."""

import os
import re
import subprocess
import threading
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kit import ROOT
from kit.models.llama_models import PLUGIN, Shape

RUN = ROOT / "build/lowgemm", "run", "--"
DENSE = Shape(layers=2, width=256, hidden=512, heads=4, kv_heads=2, vocabulary=1000)
SHAPES = {"tied": DENSE, "untied": replace(DENSE, tied=False), "experts": replace(DENSE, experts=6)}
STAND_IN = str(ROOT / "build/llama/hardware.so")
ODD_SYSTEM = str(ROOT / "build/llama/odd_system.so")
NUMA = {"LD_PRELOAD": STAND_IN, "HARDWARE": "NUMA"}


def environment(name):
    return Path(os.environ[name])


def with_sanitizer(variables):
    """If the tests run under one, so must every host that they start."""
    if "SANITIZER" not in os.environ:
        return variables
    options = {name: text for name, text in os.environ.items() if name.endswith("SAN_OPTIONS")}
    preloaded = f"{os.environ['SANITIZER']} {variables.get('LD_PRELOAD', '')}"
    return variables | options | {"LD_PRELOAD": preloaded}


@dataclass
class Result:
    logits: np.ndarray
    hidden: np.ndarray
    log: str
    status: str

    def lines(self):
        return re.findall(r"lowgemm: (.*)", self.log)

    def memory(self, field):
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", self.status)[1])

    def mappings(self):
        return len(re.findall(r"^[0-9a-f]+-[0-9a-f]+ ", self.status, re.MULTILINE))


def evaluate(
    model,
    plugin=PLUGIN,
    load_mode="mmap",
    threads=2,
    contexts=1,
    lora=None,
    before=(),
    shape=DENSE,
    **variables,
):
    output = model.with_suffix(f".{threading.get_ident()}.logits")
    arguments = [model, output, load_mode, str(threads), str(contexts), *([lora] if lora else [])]
    variables |= {"GGML_BACKEND_PATH": str(plugin)} if plugin else {}
    variables = with_sanitizer({"OMP_WAIT_POLICY": "passive", "LOWGEMM_FIRST": "1"} | variables)
    if before and "SANITIZER" in os.environ:  # it is for the host alone
        before = [*before, "env", f"LD_PRELOAD={variables.pop('LD_PRELOAD')}"]
    process = subprocess.run(
        [*before, ROOT / "build/llama/logits", *arguments],
        env=variables,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, f"status {process.returncode}: {process.stderr[-2000:]}"
    rows = np.fromfile(output, np.float32).reshape(-1, shape.vocabulary + shape.width)
    output.unlink()
    return Result(
        rows[:, : shape.vocabulary], rows[:, shape.vocabulary :], process.stderr, process.stdout
    )

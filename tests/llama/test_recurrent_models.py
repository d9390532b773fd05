"""Hybrids that transformers made and llama.cpp converted, with the plug-in and without."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from graphs import plans_in
from models import environment

from kit import ROOT
from kit.models.llama_models import PLUGIN

NODES = {"qwen35": "GATED_DELTA_NET", "nemotron": "SSM_SCAN"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hybrids")
    command = [sys.executable, ROOT / "tests/llama/hybrids.py", environment("LLAMA_SOURCE"), folder]
    done = subprocess.run(command, env={}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return folder


def serve(model, snapshots, **variables):
    output = model.with_suffix(".logits")
    command = [ROOT / "build/llama/sequences", model, output, str(snapshots)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return np.fromfile(output, np.float32).reshape(-1, 300), done.stderr


@pytest.mark.parametrize("snapshots", [0, 3])
@pytest.mark.parametrize("name", NODES)
def test_sequences_that_are_copied_removed_restored_and_rolled_back(folder, name, snapshots):
    model = folder / f"{name}.gguf"
    hosts, _ = serve(model, snapshots)
    ours, log = serve(model, snapshots, GGML_BACKEND_PATH=str(PLUGIN), LOWGEMM_LOG="3")
    assert len(hosts) > 90 and 0 < np.abs(ours - hosts).max() < 1e-4 * np.abs(hosts).max()

    steps = [step for plan in plans_in(log) for step in plan]
    rows = Counter(row for row, nodes in steps if {NODES[name], "SSM_CONV"} & set(nodes))
    assert set(rows) == {"recurrence", "convolution" if snapshots else "joined convolution"}
    assert any(row == "recurrence" and "CPY" in nodes for row, nodes in steps)
    assert any(row == "deferred rows" for row, _ in steps) == (name == "qwen35")

"""Whole models in ONNX Runtime, with and without the plug-in."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import lowgemm
from bench import gains, report
from bench.timing import Contender, race
from kit.models.onnx_models import (
    SIDES,
    Feed,
    minilm,
    open_session,
    passages,
    peak_memory,
    stack,
    stack_input,
)
from kit.peers import ort

STACK_LAYERS = 8  # 290 MB: past any cache, at half the time of all 16
PASSAGES, TOKENS, PROMPT_ROWS = 8, 64, 256


def speeds(model: bytes, feeds: dict[int, Feed], rounds: int) -> list[gains.Pair]:
    """`feeds` are by their count of tokens."""
    sessions = {side: open_session(side, model) for side in SIDES}
    pairs = []
    for tokens, feed in feeds.items():
        runs = {side: partial(session.run, None, feed) for side, session in sessions.items()}
        theirs, ours = (run()[0] for run in runs.values())
        if np.linalg.norm(ours - theirs) > 0.05 * np.linalg.norm(theirs):
            raise RuntimeError("the two sides compute different things")
        best = race([Contender(side, side, [run]) for side, run in runs.items()], rounds)
        host, plugin = (best[side] for side in SIDES)
        spread = max(host.spread, plugin.spread)
        pairs.append(gains.Pair(tokens / host.best, tokens / plugin.best, spread))
    return pairs


def all_speeds() -> dict[str, tuple[gains.Pair, gains.Pair | None]]:
    rows: dict[str, tuple[gains.Pair, gains.Pair | None]] = {}
    for name, level in {"`int8`": 4, "`fp32`": 0}.items():
        model = stack(STACK_LAYERS, level=level).SerializeToString()
        prompt, generation = speeds(model, {m: stack_input(m) for m in (PROMPT_ROWS, 1)}, 9)
        rows[f"Llama-3.2-1B's products, {name}"] = prompt, generation
    for name, model in {
        "8 bits, `int8`": minilm(8),
        "4 bits, `fp32`": minilm(4, 128, symmetric=False, level=None),
    }.items():
        [pair] = speeds(model, {PASSAGES * TOKENS: passages(PASSAGES, TOKENS)}, 21)
        rows[f"MiniLM embeddings, {name}"] = pair, None
    return rows


def memory_table() -> str:
    rows = []
    for name, bias, qdq, external in (
        ("In one file", False, False, False),
        ("With external data", False, False, True),
        ("In one file, with an Add after every product", True, False, False),
        ("In one file, QDQ", False, True, False),
    ):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "stack.onnx")
            onnx.save(stack(STACK_LAYERS, bias, qdq), path, save_as_external_data=external)
            rows.append([name, *(f"{peak} MiB" for peak in peak_memory(path, rows=16))])
    return report.table(["1B stack", *SIDES], rows)


def main() -> None:
    caption = (
        f"`make bench-onnxruntime` on {report.hardware()}; tier `{lowgemm.isa()}`, "
        f"ONNX Runtime {ort.VERSION}."
    )
    gains.publish("onnxruntime", caption, all_speeds())
    report.publish(report.MEASUREMENTS, "onnxruntime", f"{caption}\n\n{memory_table()}")


if __name__ == "__main__":
    main()

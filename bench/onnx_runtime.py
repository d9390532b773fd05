"""Whole models in ONNX Runtime, with and without the plug-in. Fills in docs/onnxruntime.md."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import lowgemm
from bench import report
from bench.timing import Contender, race
from kit.models.host_models import THREADS
from kit.models.onnx_models import (
    SIDES,
    Feed,
    embedding_errors,
    minilm,
    open_session,
    passages,
    peak_memory,
    stack,
    stack_input,
)
from kit.peers import ort

PAGE = report.DOCS / "onnxruntime.md"
STACK_LAYERS = 8  # 290 MB: past any cache, at half the time of all 16
BATCHES = (1, 16), (1, 128), (8, 64)  # passages, tokens


def speed_rows(name: str, model: bytes, feeds: dict[str, Feed], rounds: int) -> list[list[str]]:
    sessions = {side: open_session(side, model) for side in SIDES}
    rows = []
    for label, feed in feeds.items():
        runs = {side: partial(session.run, None, feed) for side, session in sessions.items()}
        theirs, ours = (run()[0] for run in runs.values())
        best = race([Contender(side, side, [run]) for side, run in runs.items()], rounds)
        times = [f"{1e3 * best[side].best:.1f} ms (+{best[side].spread:.0%})" for side in SIDES]
        ratio = best["built-in"].best / best["lowgemm"].best
        difference = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        rows.append([name, label, *times, f"{ratio:.2f}x", f"{difference:.2%}"])
        print(*rows[-1], sep=" | ", flush=True)
    return rows


def speed_table() -> str:
    rows = []
    feeds = {f"{count} x {tokens} tokens": passages(count, tokens) for count, tokens in BATCHES}
    for bits, block_size, symmetric in (4, 32, True), (4, 128, False), (8, 32, True):
        name = f"MiniLM, {bits} bits, block {block_size}{'' if symmetric else ', zero points'}"
        rows += speed_rows(name, minilm(bits, block_size, symmetric), feeds, rounds=21)
    rows += speed_rows("MiniLM, QDQ, 4 bits, block 32", minilm(4, qdq=True), feeds, rounds=21)
    default = minilm(4, 128, symmetric=False, level=None)
    rows += speed_rows("MiniLM, the quantizer's defaults (`fp32`)", default, feeds, rounds=21)
    for name, qdq, level, heights in (
        ("1B stack", False, 4, (1, 512)),
        ("1B stack, QDQ", True, 4, (1, 256)),
        ("1B stack, level unset (`fp32`)", False, 0, (1, 4, 256)),
    ):
        model = stack(STACK_LAYERS, qdq=qdq, level=level).SerializeToString()
        rows += speed_rows(name, model, {f"M={m}": stack_input(m) for m in heights}, rounds=9)
    return report.table(["Model", "Input", *SIDES, "Speed-up", "Outputs differ by"], rows)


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
        print(*rows[-1], sep=" | ", flush=True)
    return report.table(["1B stack", *SIDES], rows)


def accuracy_table() -> str:
    feed = passages(32, 64)
    rows = [[bits, *(f"{error:.4f}" for error in embedding_errors(bits, feed))] for bits in (4, 8)]
    return report.table(["Bits", *SIDES], rows)


def main() -> None:
    caption = (
        f"`make bench-onnxruntime` on {report.hardware()}; tier `{lowgemm.isa()}`, "
        f"{THREADS} threads, ONNX Runtime {ort.VERSION}."
    )
    report.replace_section(PAGE, "speed", f"{caption}\n\n{speed_table()}")
    report.replace_section(PAGE, "memory", memory_table())
    report.replace_section(PAGE, "accuracy", accuracy_table())
    print(f"Wrote {PAGE}")


if __name__ == "__main__":
    main()

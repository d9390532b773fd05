"""Whole models in ONNX Runtime, with and without the plug-in. Fills in docs/onnxruntime.md."""

import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import helper, numpy_helper, version_converter
from onnxruntime.quantization import QuantFormat
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from tokenizers import Tokenizer

import lowgemm
import lowgemm.onnxruntime
from bench import report
from bench.host_models import LLAMA_1B, THREADS, english
from bench.peers import ort
from bench.timing import Contender, race

Feed: TypeAlias = dict[str, NDArray[Any]]

MINILM = "Xenova/all-MiniLM-L6-v2"
PAGE = report.DOCS / "onnxruntime.md"
STACK_LAYERS = 8  # 290 MB: past any cache, at half the time of all 16
BATCHES = (1, 16), (1, 128), (8, 64)  # passages, tokens
ARMS = ("built-in", "lowgemm")


def open_session(arm: str, model: str | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    if arm == "lowgemm":
        return lowgemm.onnxruntime.session(model, options)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def minilm(
    bits: int | None,
    block_size: int = 32,
    symmetric: bool = True,
    qdq: bool = False,
    level: int | None = 4,
) -> bytes:
    """The float model, or what the runtime's own quantizer makes of it."""
    model = onnx.load(hf_hub_download(MINILM, "onnx/model.onnx"))
    if qdq:  # the quantizer would raise the opset without converting the nodes
        model = version_converter.convert_version(model, 21)
    if bits is not None:
        form = QuantFormat.QDQ if qdq else QuantFormat.QOperator
        quantizer = MatMulNBitsQuantizer(
            model, bits, block_size, symmetric, accuracy_level=level, quant_format=form
        )
        quantizer.process()
        model = quantizer.model.model
    return bytes(model.SerializeToString())


def passages(count: int, tokens: int) -> Feed:
    """Each has exactly `tokens` tokens, so there is no padding."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(tokens)
    text, length = english(), 10 * tokens
    ids = np.array([tokenizer.encode(text[i * length :][:length]).ids for i in range(count)])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def embed(session: onnxruntime.InferenceSession, feed: Feed) -> NDArray[np.float64]:
    means: NDArray[np.float64] = session.run(None, feed)[0].mean(axis=1, dtype=np.float64)
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    return means


def embedding_errors(bits: int, feed: Feed, block_size: int = 32) -> list[float]:
    """Each arm's mean distance from the float model's unit embeddings."""
    exact, model = embed(open_session("built-in", minilm(None)), feed), minilm(bits, block_size)
    differences = (embed(open_session(arm, model), feed) - exact for arm in ARMS)
    return [float(np.linalg.norm(difference, axis=1).mean()) for difference in differences]


def stack(layers: int, bias: bool = False, qdq: bool = False, level: int = 4) -> onnx.ModelProto:
    """The seven products of each Llama-3.2-1B layer, by default in the genai builder's form."""
    rng = np.random.default_rng(0)
    width, hidden = LLAMA_1B["hidden_size"], LLAMA_1B["intermediate_size"]
    kv_width = width // LLAMA_1B["num_attention_heads"] * LLAMA_1B["num_key_value_heads"]
    model = helper.make_model(
        helper.make_graph([], "stack", [], []),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    graph = model.graph

    def constant(values: NDArray[Any]) -> str:
        graph.initializer.append(numpy_helper.from_array(values, f"c{len(graph.initializer)}"))
        return str(graph.initializer[-1].name)

    def node(operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(graph.node)}"
        graph.node.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def product(x: str, n: int, k: int) -> str:
        codes = np.frombuffer(rng.bytes(n * k // 2), np.uint8).reshape(n, k // 32, 16)
        scales = rng.standard_normal((n, k // 32), np.float32) * (0.18 * k**-0.5)
        if qdq:
            name = f"c{len(graph.initializer)}"
            graph.initializer.add(
                name=name, data_type=onnx.TensorProto.INT4, dims=(k, n), raw_data=codes.tobytes()
            )
            b = node("DequantizeLinear", name, constant(scales.T), axis=0, block_size=32)
            y = node("MatMul", x, b)
        else:
            fixed = {
                "domain": "com.microsoft",
                "bits": 4,
                "block_size": 32,
                "accuracy_level": level,
            }
            y = node("MatMulNBits", x, constant(codes), constant(scales), N=n, K=k, **fixed)
        return node("Add", y, constant(rng.standard_normal(n, np.float32))) if bias else y

    x, outputs = "x", []
    for _ in range(layers):
        outputs += [product(x, kv_width, width), product(x, kv_width, width)]
        x = product(product(x, width, width), width, width)
        x = node("Add", product(x, hidden, width), product(x, hidden, width))
        x = product(x, width, hidden)
    graph.input.append(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, "m", width]))
    for name in (x, *outputs):
        graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
    return model


def stack_input(rows: int) -> Feed:
    shape = (1, rows, LLAMA_1B["hidden_size"])
    return {"x": np.random.default_rng(1).standard_normal(shape, np.float32)}


def _peak_here(arm: str, path: str, rows: int) -> int:
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from the present size
    before = _peak_kib()
    open_session(arm, path).run(None, stack_input(rows))
    return (_peak_kib() - before) // 1024


def _peak_kib() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_memory(path: Path, rows: int) -> list[int]:
    """The MiB that loading and running a stack add to a new process's peak, for each arm."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        return [pool.submit(_peak_here, arm, str(path), rows).result() for arm in ARMS]


def speed_rows(name: str, model: bytes, feeds: dict[str, Feed], rounds: int) -> list[list[str]]:
    sessions = {arm: open_session(arm, model) for arm in ARMS}
    rows = []
    for label, feed in feeds.items():
        runs = {arm: partial(session.run, None, feed) for arm, session in sessions.items()}
        theirs, ours = (run()[0] for run in runs.values())
        best = race([Contender(arm, arm, [run]) for arm, run in runs.items()], rounds)
        times = [f"{1e3 * best[arm].best:.1f} ms (+{best[arm].spread:.0%})" for arm in ARMS]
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
    return report.table(["Model", "Input", *ARMS, "Speed-up", "Outputs differ by"], rows)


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
    return report.table(["1B stack", *ARMS], rows)


def accuracy_table() -> str:
    feed = passages(32, 64)
    rows = [[bits, *(f"{error:.4f}" for error in embedding_errors(bits, feed))] for bits in (4, 8)]
    return report.table(["Bits", *ARMS], rows)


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

"""Whole ONNX models, and their accuracy and memory with and without the plug-in."""

import os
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
from kit.measures.process import in_new_process, peak_bytes
from kit.models.host_models import LLAMA_1B, THREADS, english

Feed: TypeAlias = dict[str, NDArray[Any]]

MINILM = "Xenova/all-MiniLM-L6-v2"
SIDES = ("built-in", "lowgemm")


def open_session(side: str, model: str | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    if side == "lowgemm":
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
    """Each side's mean distance from the float model's unit embeddings."""
    exact, model = embed(open_session("built-in", minilm(None)), feed), minilm(bits, block_size)
    differences = (embed(open_session(side, model), feed) - exact for side in SIDES)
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


def _peak_here(side: str, path: str, rows: int) -> int:
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from the present size
    before = peak_bytes(os.getpid())
    open_session(side, path).run(None, stack_input(rows))
    return (peak_bytes(os.getpid()) - before) >> 20


def peak_memory(path: Path, rows: int) -> list[int]:
    """The MiB that loading and running a stack add to a new process's peak, for each side."""
    return [in_new_process(_peak_here, side, str(path), rows) for side in SIDES]

"""A QMoE layer in ONNX Runtime, with and without the plug-in."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import lowgemm
import lowgemm.onnxruntime
from bench import report
from bench.timing import Contender, race
from kit.models.host_models import THREADS
from kit.peers import ort

Feed: TypeAlias = dict[str, NDArray[Any]]

EXPERTS, USED, HIDDEN, INTER = 128, 8, 2048, 768  # Qwen3-30B-A3B
ROWS = (1, 512)
ROUNDS, CHECKED_ROWS = 11, 4


@dataclass(frozen=True)
class Setting:
    name: str
    level: int
    environment: Mapping[str, str]


LEVEL_0, LEVEL_4 = Setting("level 0", 0, {}), Setting("level 4", 4, {})
Q4_GEMM = Setting("Q4 GEMM", 0, {"ORT_QMOE_CPU_QNBIT_GEMM": "0", "ORT_USE_MLAS_Q4_GEMM_MOE": "1"})


@dataclass(frozen=True)
class Case:
    """The runtime gets the best of `settings`. A `block` of 0 means one scale a channel."""

    name: str
    bits: int
    block: int
    settings: Sequence[Setting]
    zero_points: bool = False
    level: int = 4


CASES = (
    Case("4 bits, block 32", 4, 32, (LEVEL_0, LEVEL_4, Q4_GEMM)),
    Case("4 bits, block 32, both in fp32", 4, 32, (LEVEL_0, Q4_GEMM), level=0),
    Case("4 bits, block 128, zero points", 4, 128, (LEVEL_0, LEVEL_4), zero_points=True),
    Case("4 bits, by channel, both in fp32", 4, 0, (LEVEL_4, Q4_GEMM)),
    Case("8 bits, block 32", 8, 32, (LEVEL_4,)),
    Case("2 bits, block 64", 2, 64, (LEVEL_4,)),
)


class Projection:
    """Random weights of every expert."""

    def __init__(self, case: Case, n: int, k: int) -> None:
        rng, self.bits = np.random.default_rng(n), case.bits

        def random_fields(count: int) -> NDArray[np.uint8]:
            size = -(-count * case.bits // 8)
            return np.frombuffer(rng.bytes(EXPERTS * n * size), np.uint8).reshape(EXPERTS, n, size)

        shape = (EXPERTS, n, k // case.block) if case.block else (EXPERTS, n)
        self.codes = random_fields(k)
        self.scales = rng.standard_normal(shape, np.float32) * (3 / 2**case.bits / k**0.5)
        self.zero_points = random_fields(shape[-1]) if case.zero_points else None

    def _fields(self, packed: NDArray[np.uint8]) -> NDArray[np.float64]:
        shifts = np.arange(0, 8, self.bits, dtype=np.uint8)
        fields = (packed[..., None] >> shifts) & (2**self.bits - 1)
        return np.asarray(fields, np.float64).reshape(len(packed), -1)

    def exact(self, expert: int, x: NDArray[Any]) -> NDArray[np.float64]:
        codes = self._fields(self.codes[expert])
        scales = self.scales[expert].reshape(len(codes), -1, 1)
        zeros = np.full(scales.shape, 2.0 ** (self.bits - 1))
        if self.zero_points is not None:
            zeros[..., 0] = self._fields(self.zero_points[expert])[:, : scales.shape[1]]
        weights = (codes.reshape(*scales.shape[:2], -1) - zeros) * scales
        return np.asarray(weights.reshape(codes.shape) @ x, np.float64)


class Layer:
    """One node with interleaved SwiGLU, the only gated form that the runtime's CPU kernel runs."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.fc1, self.fc2 = Projection(case, 2 * INTER, HIDDEN), Projection(case, HIDDEN, INTER)

    def model(self, level: int) -> bytes:
        fc1, fc2 = self.fc1, self.fc2
        by_input = {2: fc1.codes, 3: fc1.scales, 5: fc2.codes, 6: fc2.scales}
        by_input |= {
            11 + i: p.zero_points for i, p in enumerate((fc1, fc2)) if p.zero_points is not None
        }
        node = helper.make_node(
            "QMoE",
            ["x", "logits", *(f"c{i}" if i in by_input else "" for i in range(2, 13))],
            ["y"],
            domain="com.microsoft",
            k=USED,
            activation_type="swiglu",
            swiglu_fusion=1,
            normalize_routing_weights=1,
            expert_weight_bits=self.case.bits,
            block_size=self.case.block or None,
            accuracy_level=level,
        )
        *inputs, y = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            for name in ("x", "logits", "y")
        )
        model = helper.make_model(
            helper.make_graph([node], "experts", inputs, [y]),
            opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
            ir_version=10,
        )
        for index, values in by_input.items():
            model.graph.initializer.append(numpy_helper.from_array(values, f"c{index}"))
        return bytes(model.SerializeToString())

    def exact(self, feed: Feed) -> NDArray[np.float64]:
        """The first rows, in float64."""
        y = np.zeros(feed["x"][:CHECKED_ROWS].shape)
        for row, x, logits in zip(y, feed["x"], feed["logits"], strict=False):
            chosen = np.argsort(logits)[-USED:]
            scores = np.exp(logits[chosen].astype(np.float64))
            for expert, weight in zip(chosen, scores / scores.sum(), strict=True):
                gate, up = self.fc1.exact(expert, x).reshape(-1, 2).T
                row += weight * self.fc2.exact(expert, gate / (1 + np.exp(-gate)) * up)
        return y


def feeds_of(rows: int) -> list[Feed]:
    """One timed pass. It reads (nearly) every expert, so the weights come from memory.

    The logits are near 1, so no weight is small enough for its expert to be left out."""
    rng = np.random.default_rng(rows)
    calls = EXPERTS // USED if rows == 1 else 1
    logits = rng.normal(1, 0.1, (calls, rows, EXPERTS)).astype(np.float32)
    if rows == 1:
        np.put_along_axis(logits, rng.permutation(EXPERTS).reshape(calls, 1, USED), 2, axis=-1)
    return [{"x": rng.standard_normal((rows, HIDDEN), np.float32), "logits": s} for s in logits]


def session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    # Long enough to spin from each call to the next; by default it spins on for 100 ms or more.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "2000")
    return options


def open_on_plugin(model: bytes) -> onnxruntime.InferenceSession:
    """One profiled run shows that the node was not left to the runtime."""
    with tempfile.TemporaryDirectory() as folder:
        options = session_options()
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = lowgemm.onnxruntime.session(model, options)
        session.run(None, feeds_of(1)[0])
        if lowgemm.onnxruntime.PROVIDER not in Path(session.end_profiling()).read_text():
            raise RuntimeError("the plug-in did not run the QMoE node")
    return session


def open_sessions(layer: Layer) -> dict[tuple[str, str], onnxruntime.InferenceSession]:
    """By side and setting."""
    case = layer.case
    models = {
        level: layer.model(level) for level in {case.level, *(s.level for s in case.settings)}
    }
    sessions = {("lowgemm", ""): open_on_plugin(models[case.level])}
    for setting in case.settings:
        with mock.patch.dict(os.environ, setting.environment):
            sessions["built-in", setting.name] = onnxruntime.InferenceSession(
                models[setting.level], session_options(), ["CPUExecutionProvider"]
            )
    return sessions


def run_all(session: onnxruntime.InferenceSession, feeds: Sequence[Feed]) -> None:
    for feed in feeds:
        session.run(None, feed)


def distance(actual: NDArray[Any], reference: NDArray[Any]) -> str:
    difference = actual[: len(reference)] - reference
    return f"{100 * np.linalg.norm(difference) / np.linalg.norm(reference):.2g}%"


def measure(case: Case, batches: Sequence[int] = ROWS) -> list[list[str]]:
    layer, table = Layer(case), []
    sessions = open_sessions(layer)
    for rows in batches:
        feeds = feeds_of(rows)
        contenders = [
            Contender(side, path, [partial(run_all, session, feeds)])
            for (side, path), session in sessions.items()
        ]
        leaders = race(contenders, ROUNDS)
        theirs, ours = leaders["built-in"], leaders["lowgemm"]
        outputs = [sessions[str(c.case), c.path].run(None, feeds[0])[0] for c in (theirs, ours)]
        exact = layer.exact(feeds[0])
        table.append(
            [
                case.name,
                str(rows),
                theirs.path,
                *(f"{1e3 * c.best / len(feeds):.2f} ms (+{c.spread:.0%})" for c in (theirs, ours)),
                f"{theirs.best / ours.best:.2f}x",
                " / ".join(distance(output, exact) for output in outputs),
                distance(outputs[1], outputs[0]),
            ]
        )
        print(*table[-1], sep=" | ", flush=True)
    return table


def write_page(rows: Sequence[Sequence[str]]) -> None:
    caption = (
        f"`make bench-qmoe` on {report.hardware()}; tier `{lowgemm.isa()}`, "
        f"{THREADS} threads, ONNX Runtime {ort.VERSION}."
    )
    header = ["Weights", "Rows", "Runtime's best", "built-in", "lowgemm", "Speed-up"]
    table = report.table([*header, "Errors", "Outputs differ by"], rows)
    report.publish(report.MEASUREMENTS, "qmoe", f"{caption}\n\n{table}")


if __name__ == "__main__":
    write_page([row for case in CASES for row in measure(case)])

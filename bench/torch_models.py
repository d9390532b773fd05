"""Language models from transformers: float, on torchao and on lowgemm. Fills in their pages."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchao
import transformers
from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig
from torchao.quantization import Int8DynamicActivationInt8WeightConfig

import lowgemm
import lowgemm.torch
from bench import report
from bench.timing import Contender, race
from kit.measures import torch_accuracy, torch_memory
from kit.measures.process import in_new_process
from kit.models.host_models import LLAMA_1B, THREADS
from lowgemm.transformers import LowgemmConfig

PAGE, LAYER_PAGE = report.DOCS / "transformers.md", report.DOCS / "pytorch.md"
NEW_TOKENS, PROMPT_TOKENS, ROUNDS = 16, 512, 5
FLOATS = ("fp32", "bf16")
# Two layers of Qwen3-30B-A3B, since all sides are in memory at once.
QWEN3_MOE = {
    "num_hidden_layers": 2,
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_local_experts": 128,
    "num_experts_per_tok": 8,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "vocab_size": 151936,
}


def load(folder: Path, dtype: str, config: LowgemmConfig | None = None) -> Any:
    model_class = transformers.AutoModelForCausalLM
    return model_class.from_pretrained(folder, dtype=dtype, quantization_config=config)


def on_torchao(folder: Path, config: Any) -> Any:
    """Its head too, which is its fastest."""
    model = load(folder, "bfloat16")
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    torchao.quantize_(model, config)
    return model


def llama_sides(folder: Path) -> dict[str, Any]:
    plain = {"set_inductor_config": False}
    return {
        **float_sides(folder),
        "torchao, 4 bits": on_torchao(folder, PrototypeInt4WeightOnlyConfig(32, **plain)),
        "torchao, 8 bits dynamic": on_torchao(
            folder, Int8DynamicActivationInt8WeightConfig(**plain)
        ),
        **our_sides(folder),
    }


def experts_sides(folder: Path) -> dict[str, Any]:
    return {**float_sides(folder), **our_sides(folder)}


def float_sides(folder: Path) -> dict[str, Any]:
    """Which is faster depends on the task, and on whether the CPU has bf16 arithmetic."""
    return {"fp32": load(folder, "float32"), "bf16": load(folder, "bfloat16")}


def our_sides(folder: Path) -> dict[str, Any]:
    return {
        "lowgemm, 4 bits, bf16": load(folder, "bfloat16", LowgemmConfig(bits=4)),
        "lowgemm, 4 bits, fp32": load(folder, "float32", LowgemmConfig(bits=4)),
    }


def generate(model: Any) -> None:
    ids = torch.ones((1, 1), dtype=torch.int64)
    model.generate(ids, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, do_sample=False)


def read_prompt(model: Any) -> None:
    model(torch.arange(PROMPT_TOKENS)[None], logits_to_keep=1)


@torch.no_grad()
def speed_table(models: dict[str, Any]) -> str:
    tasks: dict[Callable[[Any], None], int] = {generate: NEW_TOKENS, read_prompt: PROMPT_TOKENS}
    rows = {side: [side] for side in models}
    for task, tokens in tasks.items():
        best = race(
            [Contender(side, side, [partial(task, m)]) for side, m in models.items()], ROUNDS
        )
        baseline = min(best[side].best for side in FLOATS)
        for side, row in rows.items():
            row += [
                f"{tokens / best[side].best:.1f} (+{best[side].spread:.0%})",
                f"{baseline / best[side].best:.2f}x",
            ]
            print(*row, sep=" | ", flush=True)
    header = ["", "Generation", "Gain", f"Prompt of {PROMPT_TOKENS}", "Gain"]
    return report.table(header, rows.values())


def load_and_time(sides: Callable[[Path], dict[str, Any]], folder: Path) -> str:
    """For a process of its own, since one that has held the models keeps much of their memory."""
    torch.set_num_threads(THREADS)
    return speed_table(sides(folder))


def memory_rows(name: str, folder: Path) -> list[list[str]]:
    rows = []
    for dtype in "bfloat16", "float32":
        used = torch_memory.measure(folder, dtype)
        sizes = used.quantized, used.largest_float, used.peak
        rows.append([name, dtype, *(f"{size / 2**20:.0f}" for size in sizes)])
        print(*rows[-1], sep=" | ", flush=True)
    return rows


@torch.no_grad()
def call_times() -> str:
    plain, x = torch.nn.Linear(32, 32), torch.ones(1, 32)
    layers = {"`nn.Linear`": plain, "ours": lowgemm.torch.Linear(plain)}
    best = race([Contender(side, side, [partial(f, x)]) for side, f in layers.items()], 50)
    theirs, ours = (1e6 * best[side].best for side in layers)
    return f"A call of a 32 by 32 layer takes {ours:.1f} µs, and of `nn.Linear` {theirs:.1f} µs."


def accuracy_table() -> str:
    rows = []
    for name in torch_accuracy.REAL_MODELS:
        exact, *others = torch_accuracy.scores(name)
        changes = (f"{p:.2f} ({p / exact.perplexity - 1:+.2%})" for p, _ in others)
        rows.append([name, "Perplexity", f"{exact.perplexity:.2f}", *changes])
        rows.append(["", "Divergence", "", *(f"{each.divergence:.4f}" for each in others)])
        print(*rows[-2:], sep="\n", flush=True)
    return report.table(["Model", "", "fp32", *torch_accuracy.QUANTIZED], rows)


def main() -> None:
    torch.set_num_threads(THREADS)
    caption = (
        f"`make bench-torch` on {report.hardware()}; tier `{lowgemm.isa()}`, {THREADS} threads, "
        f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    )
    report.replace_section(LAYER_PAGE, "speed", f"{call_times()}\n{caption}.")
    report.replace_section(PAGE, "caption", f"{caption}, torchao {torchao.__version__}.")
    memory = []
    for name, model_type, settings, sides in (
        ("Llama-3.2-1B", "llama", LLAMA_1B | {"tie_word_embeddings": True}, llama_sides),
        ("Qwen3-30B-A3B, 2 layers", "qwen3_moe", QWEN3_MOE, experts_sides),
    ):
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            torch_memory.save_random(model_type, folder, pad_token_id=0, **settings)
            memory += memory_rows(name, folder)
            report.replace_section(PAGE, model_type, in_new_process(load_and_time, sides, folder))
    header = ["Shapes", "`dtype`", "Loaded model", "Largest float tensor", "Peak"]
    report.replace_section(PAGE, "memory", report.table(header, memory))
    report.replace_section(PAGE, "accuracy", accuracy_table())
    print(f"Wrote {PAGE} and {LAYER_PAGE}")


if __name__ == "__main__":
    main()

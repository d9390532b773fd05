"""Language models from transformers: float, on torchao and on lowgemm."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchao
import transformers
from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig

import lowgemm
from bench import gains, report
from bench.timing import Contender, race
from kit.measures import torch_accuracy, torch_memory
from kit.measures.process import in_new_process
from kit.models.host_models import LLAMA_1B, THREADS
from lowgemm.transformers import LowgemmConfig

PROMPT_TOKENS, NEW_TOKENS, ROUNDS = 2048, 16, 5
# Emulated bf16 would take minutes a prompt, so a side this far behind on a short one is left out.
TRIAL_TOKENS, HOPELESS = 128, 2
DTYPES = ("float32", "bfloat16")
# A few layers of each, with as large a share of its output head, since all sides are in memory.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "Llama-3.2-1B": (
        "llama",
        LLAMA_1B | {"num_hidden_layers": 4, "vocab_size": 32064, "tie_word_embeddings": True},
    ),
    "Qwen3.5 4B": (
        "qwen3_5_text",
        {
            "num_hidden_layers": 4,
            "hidden_size": 2560,
            "intermediate_size": 9216,
            "vocab_size": 31040,
            "tie_word_embeddings": True,
        },
    ),
    "Qwen3 30B-A3B": (
        "qwen3_moe",
        {
            "num_hidden_layers": 2,
            "hidden_size": 2048,
            "moe_intermediate_size": 768,
            "num_local_experts": 128,
            "num_experts_per_tok": 8,
            "num_attention_heads": 32,
            "num_key_value_heads": 4,
            "head_dim": 128,
            "vocab_size": 6336,
        },
    ),
}

Sides = dict[tuple[str, str], Any]  # by whose they are, and their type


def load_sides(folder: Path, with_torchao: bool) -> Sides:
    load = partial(transformers.AutoModelForCausalLM.from_pretrained, folder)
    sides: Sides = {("float", dtype): load(dtype=dtype) for dtype in DTYPES}
    sides |= {("ours", t): load(dtype=t, quantization_config=LowgemmConfig()) for t in DTYPES}
    if with_torchao:  # its head too, which is its fastest
        model = sides["torchao", "bfloat16"] = load(dtype="bfloat16")
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
        torchao.quantize_(model, PrototypeInt4WeightOnlyConfig(32, set_inductor_config=False))
    return sides


def read_prompt(model: Any, tokens: int = PROMPT_TOKENS) -> Any:
    return model(torch.arange(tokens)[None], logits_to_keep=1).cache


def generate(model: Any, cache: Any) -> None:
    token = torch.ones((1, 1), dtype=torch.int64)
    for _ in range(NEW_TOKENS):
        token = model(token, cache=cache).logits.argmax(-1)


def pairs(contenders: list[Contender], tokens: int) -> dict[Any, gains.Pair]:
    """For each peer. A side's faster type counts."""
    leaders = race(contenders, ROUNDS)
    for each in contenders:
        print(f"{each.case} in {each.path}: {tokens / each.best:.1f} tokens/s", flush=True)
    ours = leaders.pop("ours")
    return {
        who: gains.Pair(tokens / peer.best, tokens / ours.best, max(peer.spread, ours.spread))
        for who, peer in leaders.items()
    }


@torch.no_grad()
def speeds(folder: Path, with_torchao: bool) -> dict[str, tuple[gains.Pair, gains.Pair]]:
    """For a process of its own, since one that has held the models keeps much of their memory."""
    torch.set_num_threads(THREADS)
    sides = load_sides(folder, with_torchao)
    trials = [Contender(*k, [partial(read_prompt, m, TRIAL_TOKENS)]) for k, m in sides.items()]
    leaders = race(trials, 2)
    readers = [
        Contender(*key, [partial(read_prompt, sides[key])])
        for key, trial in zip(sides, trials, strict=True)
        if trial.best < HOPELESS * leaders[trial.case].best
    ]
    prompts = pairs(readers, PROMPT_TOKENS)
    # A cache has the same form whoever fills it.
    writers = [
        Contender(who, dtype, [partial(generate, model, read_prompt(sides["ours", dtype]))])
        for (who, dtype), model in sides.items()
    ]
    return {who: (prompts[who], pair) for who, pair in pairs(writers, NEW_TOKENS).items()}


def accuracy_table() -> str:
    rows = [
        [name, *(f"{each.divergence:.4f}" for each in torch_accuracy.scores(name)[1:])]
        for name in torch_accuracy.REAL_MODELS
    ]
    return report.table(["Model", *torch_accuracy.QUANTIZED], rows)


def main() -> None:
    torch.set_num_threads(THREADS)
    rows, memory = {}, []
    for name, (model_type, settings) in MODELS.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            torch_memory.save_random(model_type, folder, pad_token_id=0, **settings)
            used = torch_memory.measure(folder, "bfloat16")
            memory.append([name, *(f"{size / 2**20:.0f}" for size in used)])
            for who, both in in_new_process(speeds, folder, model_type == "llama").items():
                rows[name if who == "float" else f"{name}, over torchao's 4 bits"] = both
    caption = (
        f"`make bench-torch` on {report.hardware()}; tier `{lowgemm.isa()}`, PyTorch "
        f"{torch.__version__}, transformers {transformers.__version__}, torchao "
        f"{torchao.__version__}."
    )
    gains.publish("transformers", caption, rows)
    table = report.table(["Model", "Peak", "Loaded model", "Largest float tensor"], memory)
    report.publish(report.MEASUREMENTS, "transformers", f"{caption}\n\n{table}")
    report.publish(report.ACCURACY, "transformers", accuracy_table())


if __name__ == "__main__":
    main()

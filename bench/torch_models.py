"""Language models from transformers, in fp32 and swapped. Fills in docs/pytorch.md."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

import lowgemm
import lowgemm.torch
from bench import report
from bench.host_models import LLAMA_1B, THREADS, english
from bench.timing import Contender, race

REAL_MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")
PAGE = report.DOCS / "pytorch.md"
TEXT_TOKENS, NEW_TOKENS, PROMPT_TOKENS, ROUNDS = 1024, 12, 128, 9


def swapped(model: torch.nn.Module, bits: int, skip: str = "") -> torch.nn.Module:
    """A quantized twin. It shares the parameters that stay float."""
    shared = {id(parameter): parameter for parameter in model.parameters()}
    twin = copy.deepcopy(model, shared)
    return lowgemm.torch.quantize_(twin, bits, filter=lambda layer, name: name != skip)


@torch.inference_mode()
def perplexities(name: str, variants: list[tuple[int, str]]) -> list[float]:
    """The float model's, then one for each width and name of a layer to skip."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    ids = torch.tensor([tokenizer.encode(english(), truncation=True, max_length=TEXT_TOKENS)])
    models = [model, *(swapped(model, *variant) for variant in variants)]
    return [math.exp(each(ids, labels=ids).loss) for each in models]


def accuracy_table() -> str:
    rows = []
    for name in REAL_MODELS:
        exact, *others = perplexities(name, [(8, ""), (8, "lm_head"), (4, ""), (4, "lm_head")])
        rows.append([name, f"{exact:.2f}", *(f"{p:.2f} ({p / exact - 1:+.2%})" for p in others)])
        print(*rows[-1], sep=" | ", flush=True)
    skipped = "`lm_head` skipped"
    return report.table(["Model", "fp32", "8 bits", skipped, "4 bits", skipped], rows)


def generate(model: Any) -> None:
    ids = torch.ones((1, 1), dtype=torch.int64)
    model.generate(ids, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, do_sample=False)


def read_prompt(model: Any) -> None:
    model(torch.arange(PROMPT_TOKENS)[None], logits_to_keep=1)


def llama_1b() -> torch.nn.Module:
    settings: dict[str, Any] = {"tie_word_embeddings": True, "pad_token_id": 0, **LLAMA_1B}
    config = transformers.LlamaConfig(**settings)
    model: torch.nn.Module = transformers.LlamaForCausalLM(config)
    return model.eval()


@torch.inference_mode()
def speed_table() -> str:
    exact = llama_1b()
    models = {"fp32": exact, "lowgemm, 4 bits": swapped(exact, 4)}
    tasks: list[tuple[str, int, Callable[[Any], None]]] = [
        (f"Generating {NEW_TOKENS} tokens", NEW_TOKENS, generate),
        (f"A prompt of {PROMPT_TOKENS} tokens", PROMPT_TOKENS, read_prompt),
    ]
    rows = []
    for name, tokens, task in tasks:
        best = race([Contender(arm, arm, [partial(task, m)]) for arm, m in models.items()], ROUNDS)
        theirs, ours = (best[arm] for arm in models)
        speeds = [f"{tokens / arm.best:.1f} tokens/s (+{arm.spread:.0%})" for arm in (theirs, ours)]
        rows.append([name, *speeds, f"{theirs.best / ours.best:.2f}x"])
        print(*rows[-1], sep=" | ", flush=True)
    return report.table(["Task", *models, "Speed-up"], rows)


def main() -> None:
    torch.set_num_threads(THREADS)
    caption = (
        f"`make bench-torch` on {report.hardware()}; tier `{lowgemm.isa()}`, {THREADS} threads, "
        f"PyTorch {torch.__version__}, transformers {transformers.__version__}."
    )
    report.replace_section(PAGE, "speed", f"{caption}\n\n{speed_table()}")
    report.replace_section(PAGE, "accuracy", accuracy_table())
    print(f"Wrote {PAGE}")


if __name__ == "__main__":
    main()

"""The perplexity of real models under transformers, beside torchao's rounding."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torchao.quantization import utils as torchao
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

from bench import report
from bench.host_models import english
from lowgemm.transformers import LowgemmConfig

REAL_MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")
WINDOWS, WINDOW_TOKENS = 8, 512


def load(name: str, config: LowgemmConfig | None = None) -> Any:
    return AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, quantization_config=config
    )


def rounded_by_torchao(name: str) -> Any:
    """The values that its 4-bit CPU kernel multiplies by, in a float model, since it takes no
    Conv1D. The head and the activations lose nothing."""
    model, form = load(name), {"n_bit": 4, "groupsize": 32}
    for layer in model.base_model.modules():
        if isinstance(layer, torch.nn.Linear | Conv1D):
            matrix = layer.weight.data.T if isinstance(layer, Conv1D) else layer.weight.data
            dense = matrix.contiguous()
            grid = torchao.get_groupwise_affine_qparams(dense, dtype=torch.float32, **form)
            codes = torchao.groupwise_affine_quantize_tensor_from_qparams(dense, *grid, **form)
            matrix.copy_(
                torchao.groupwise_affine_dequantize_tensor_from_qparams(codes, *grid, **form)
            )
    return model


LOADERS: dict[str, Callable[[str], Any]] = {
    "fp32": load,
    "lowgemm, 8 bits": partial(load, config=LowgemmConfig(bits=8)),
    "lowgemm, 4 bits": partial(load, config=LowgemmConfig(bits=4)),
    "torchao, 4 bits": rounded_by_torchao,
}


@torch.inference_mode()
def perplexity(name: str, model: Any, windows: int = WINDOWS) -> float:
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    ids = tokenizer.encode(english(), truncation=True, max_length=windows * WINDOW_TOKENS)
    losses = [model(each, labels=each).loss for each in torch.tensor(ids).view(windows, 1, -1)]
    return math.exp(sum(losses) / windows)


def table() -> str:
    rows = []
    for name in REAL_MODELS:
        exact, *others = (perplexity(name, loader(name)) for loader in LOADERS.values())
        rows.append([name, f"{exact:.2f}", *(f"{p:.2f} ({p / exact - 1:+.2%})" for p in others)])
        print(*rows[-1], sep=" | ", flush=True)
    return report.table(["Model", *LOADERS], rows)

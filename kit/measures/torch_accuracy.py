"""The perplexity of real models under transformers, beside torchao's rounding."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torchao.quantization import utils as torchao
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

from kit.models.host_models import english
from lowgemm.transformers import LowgemmConfig

REAL_MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")
WINDOWS, WINDOW_TOKENS = 24, 512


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


QUANTIZED: dict[str, Callable[[str], Any]] = {
    "lowgemm, 8 bits": partial(load, config=LowgemmConfig(bits=8)),
    "lowgemm, 4 bits": partial(load, config=LowgemmConfig(bits=4)),
    "torchao, 4 bits": rounded_by_torchao,
}


class Score(NamedTuple):
    perplexity: float
    divergence: float  # Kullback-Leibler, from the float model, in nats a token


@torch.inference_mode()
def scores(name: str, windows: int = WINDOWS) -> list[Score]:
    """The float model's, and then those of QUANTIZED."""
    models = [load(name), *(loader(name) for loader in QUANTIZED.values())]
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    text = tokenizer.encode(english(), truncation=True, max_length=windows * WINDOW_TOKENS)
    sums = torch.zeros(len(models), 2)
    for ids in torch.tensor(text).view(windows, WINDOW_TOKENS):
        predictions = [model(ids[None]).logits[0, :-1].log_softmax(-1) for model in models]
        exact = predictions[0]
        for total, each in zip(sums, predictions, strict=True):
            total[0] += torch.nn.functional.nll_loss(each, ids[1:])
            total[1] += (exact.exp() * (exact - each)).sum(-1).mean()
    return [Score(math.exp(loss), divergence) for loss, divergence in (sums / windows).tolist()]

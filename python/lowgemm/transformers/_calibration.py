"""Rounds a model's layers again, now that it runs and shows which of their inputs are large.

The floats are read from the files once more, a layer at a time.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers import AutoTokenizer
from transformers.utils import logging

from ..torch._linear import Linear
from ..torch._tensors import quantize
from ..torch._trial import evaluating
from ._config import LowgemmConfig
from ._heap import trim_heap
from ._renaming import Renaming

_logger = logging.get_logger("transformers.quantizers.lowgemm")

Floats = Mapping[str, Callable[[], Tensor]]

_RANDOM_TOKENS = 256
_WINDOW = 512  # the most tokens at once


def find_floats(model: Any, files: Sequence[str], conversions: Any) -> Floats:
    """By parameter: the tensors that transformers takes as they are, but for their names."""
    rename, found = Renaming(model, conversions), {}
    for file in filter(lambda name: name.endswith(".safetensors"), files):
        opened: Any = safe_open(file, "pt", backend="pread")  # mapped pages would stay
        for key in opened.keys():  # noqa: SIM118
            name, converter, _ = rename(key)
            if converter is None:
                found[name] = partial(opened.get_tensor, key)
    return found


def calibrate(model: Any, config: LowgemmConfig, floats: Floats) -> None:
    layers = {
        layer: floats[f"{name}.weight"]
        for name, layer in model.named_modules()
        if isinstance(layer, Linear)
        and layer._form.bits == config.bits
        and f"{name}.weight" in floats
    }
    try:
        if not floats:
            raise ValueError("it reads layers again only from safetensors files")
        inputs = _inputs(model, config._calibration)
        importance = _measure(model, list(layers), inputs) if layers else {}
    except Exception as error:  # the model's own code, given input that it may not expect
        if config._calibration is not True:
            raise ValueError(f"calibration: {error}") from error
        _logger.warning(f"lowgemm rounds this model without calibration: {error}")
        return
    for layer in logging.tqdm(list(importance), desc="Calibrating"):
        matrix = layers[layer]()
        matrix = matrix.T if layer._was_transposed() else matrix
        form = config.bits, config.block_size, config.symmetric
        layer._adopt(quantize(matrix, *form, importance[layer].numpy()))
        del matrix
        trim_heap()


def _inputs(model: Any, texts: Sequence[str] | bool) -> Iterator[dict[str, Tensor]]:
    if model.main_input_name != "input_ids":
        raise ValueError(f"it cannot run on tokens alone, without {model.main_input_name}")
    config = model.config.get_text_config()
    # RoBERTa's positions start at 2.
    window = min(_WINDOW, (getattr(config, "max_position_embeddings", 0) or _WINDOW + 2) - 2)
    if isinstance(texts, bool):
        seeded, vocabulary = torch.Generator().manual_seed(0), model.get_input_embeddings().weight
        sequences = [torch.randint(len(vocabulary), (_RANDOM_TOKENS,), generator=seeded)]
    else:
        revision = getattr(model.config, "_commit_hash", None)
        tokenizer: Any = AutoTokenizer.from_pretrained(model.name_or_path, revision=revision)
        sequences = [torch.tensor(tokenizer.encode(text, verbose=False)) for text in texts]
    for ids in (part for each in sequences if len(each) for part in torch.split(each, window)):
        targets = {"decoder_input_ids": ids[None]} if model.config.is_encoder_decoder else {}
        yield {"input_ids": ids[None], **targets}


@torch.no_grad()
def _measure(
    model: Any, layers: list[Linear], inputs: Iterator[dict[str, Tensor]]
) -> dict[Any, Tensor]:
    """The sums of each input's squares, for the layers that ran."""
    sums: dict[Any, Tensor] = {}

    def add(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        for rows in arguments[:1]:
            sums[layer] = sums.get(layer, 0) + rows.flatten(0, -2).double().square().sum(0)

    hooks = [layer.register_forward_pre_hook(add) for layer in layers]
    try:
        with evaluating(model):
            for each in inputs:
                model.base_model(**each)  # without the head, whose logits would be large
    finally:
        for hook in hooks:
            hook.remove()
    if not sums:
        raise ValueError("no token reached a quantized layer")
    return {
        layer: (each / each.max()).float()
        for layer, each in sums.items()
        if each.isfinite().all() and each.any()
    }

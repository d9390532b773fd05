"""The output head, which is much of a small model, and the layer that rounding hurts most."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers.quantizers.quantizers_utils import should_convert_module
from transformers.utils import logging

from ..torch._linear import Linear, head_mode, is_linear
from ..torch._swap import follow_ties
from ._config import LowgemmConfig
from ._modules import find_ties

_logger = logging.get_logger("transformers.quantizers.lowgemm")

_TRIAL_TOKENS = 32
# In nats a token, which is about the share by which perplexity rises.
_MOST_DIVERGENCE = 0.002
_MOST_AT_FEWER_BITS = 0.02


def quantize_head(model: Any, config: LowgemmConfig, compute: str) -> None:
    head = model.get_output_embeddings()
    if config.head == "float" or head is None or not is_linear(head):
        return
    name = next(name for name, module in model.named_modules() if module is head)
    if not should_convert_module(name, config.modules_to_not_convert):
        return
    bits = 8 if config.head == "auto" else config.head
    symmetric = bits == 8 or config.symmetric
    packed = Linear(head, bits, config.block_size, head_mode(compute), symmetric=symmetric)
    if config.head == "auto" and (doubt := _try_out(model, head, packed)):
        _logger.warning(f"lowgemm leaves the output head float: {doubt}. head=8 quantizes it.")
    else:
        _replace(model, head, packed)
        follow_ties(model, {head: packed})


def _replace(model: nn.Module, old: nn.Module, new: nn.Module) -> None:
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module is old:
            model.set_submodule(name, new)


def _try_out(model: Any, head: nn.Module, packed: Linear) -> str | None:
    """What speaks against `packed`. GPT-2 would lose 2% at 8 bits."""
    with _in_place_of(model, head, packed):
        can_tie = find_ties(model) is not None
    if not can_tie:
        return "this kind of model could no longer tie it"
    if isinstance(divergence := _divergence(model, head, packed), str):
        return divergence
    if divergence <= _MOST_DIVERGENCE:
        return None
    return f"at 8 bits its predictions would diverge by {divergence:.1%}"


def needs_8_bits(model: Any, head: nn.Module, packed: nn.Module) -> bool:
    """Whether a trial shows it."""
    divergence = _divergence(model, head, packed)
    return not isinstance(divergence, str) and divergence > _MOST_AT_FEWER_BITS


@contextmanager
def _in_place_of(model: nn.Module, head: nn.Module, packed: nn.Module) -> Iterator[None]:
    _replace(model, head, packed)
    try:
        yield
    finally:
        _replace(model, packed, head)


def _divergence(model: Any, head: nn.Module, packed: nn.Module) -> float | str:
    """Or why it is unknown. Outliers magnify the rounding of weights, and only running the model
    shows them."""
    if model.main_input_name != "input_ids" or model.config.is_encoder_decoder:
        return "it cannot try this kind of model on tokens alone"
    training = [module for module in model.modules() if module.training]
    try:
        exact = _predict(model.eval())
        with _in_place_of(model, head, packed):
            rounded = _predict(model)
    except Exception as error:  # the model's own code, given input that it may not expect
        return f"a trial failed with {error!r}"
    finally:
        for module in training:
            module.training = True
    return float((exact.exp() * (exact - rounded)).nansum(-1).mean())


@torch.no_grad()
def _predict(model: Any) -> Tensor:
    positions = getattr(model.config, "max_position_embeddings", None) or _TRIAL_TOKENS
    vocabulary = model.get_input_embeddings().weight.shape[0]
    # Most vocabularies begin with their commonest tokens.
    ids = torch.arange(min(_TRIAL_TOKENS, positions), device="cpu") * 151 % min(vocabulary, 4999)
    logits: Tensor = model(input_ids=ids[None], return_dict=True).logits
    return logits.float().log_softmax(-1)

"""The output head, which is much of a small model, and the layer that rounding hurts most."""

from typing import Any

from torch import nn
from transformers.quantizers.quantizers_utils import should_convert_module
from transformers.utils import logging

from ..torch._linear import Linear, head_mode, is_linear
from ..torch._swap import follow_ties
from ..torch._trial import divergence_of, in_place_of, replace
from ._config import LowgemmConfig
from ._modules import find_ties

_logger = logging.get_logger("transformers.quantizers.lowgemm")

# In nats a token, which is about the share by which perplexity rises.
_MOST_DIVERGENCE = 0.002
# A decoder that attends to noise overstates it: flan-t5-small's eight times.
_MOST_AFTER_AN_ENCODER = 0.005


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
        replace(model, head, packed)
        follow_ties(model, {head: packed})


def _try_out(model: Any, head: nn.Module, packed: Linear) -> str | None:
    """What speaks against `packed`. GPT-2 would lose 2% at 8 bits."""
    with in_place_of(model, head, packed):
        can_tie = find_ties(model) is not None
    if not can_tie:
        return "this kind of model could no longer tie it"
    if isinstance(divergence := divergence_of(model, head, packed), str):
        return divergence
    if divergence <= (
        _MOST_AFTER_AN_ENCODER if model.config.is_encoder_decoder else _MOST_DIVERGENCE
    ):
        return None
    return f"at 8 bits its predictions would diverge by {divergence:.1%}"

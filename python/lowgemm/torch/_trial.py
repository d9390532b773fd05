"""Runs a transformers model on a few tokens, to see what packing its output head would do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

_TRIAL_TOKENS = 32
_MOST_AT_FEWER_BITS = 0.02  # in nats a token


def replace(model: nn.Module, old: nn.Module, new: nn.Module) -> None:
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module is old:
            model.set_submodule(name, new)


def needs_8_bits(model: Any, head: nn.Module, packed: nn.Module) -> bool:
    """Whether a trial shows it."""
    divergence = divergence_of(model, head, packed)
    return not isinstance(divergence, str) and divergence > _MOST_AT_FEWER_BITS


@contextmanager
def in_place_of(model: nn.Module, head: nn.Module, packed: nn.Module) -> Iterator[None]:
    replace(model, head, packed)
    try:
        yield
    finally:
        replace(model, packed, head)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True


def divergence_of(model: Any, head: nn.Module, packed: nn.Module) -> float | str:
    """Or why it is unknown. Outliers magnify the rounding of weights, and only running the model
    shows them."""
    if model.main_input_name != "input_ids" and not model.config.is_encoder_decoder:
        return "it cannot try this kind of model on tokens alone"
    try:
        with evaluating(model):
            exact = _predict(model)
            with in_place_of(model, head, packed):
                rounded = _predict(model)
    except Exception as error:  # the model's own code, given input that it may not expect
        return f"a trial failed with {error!r}"
    return float((exact.exp() * (exact - rounded)).nansum(-1).mean())


def _inputs(model: Any, ids: Tensor) -> dict[str, Any]:
    if not model.config.is_encoder_decoder:
        return {"input_ids": ids}
    if model.main_input_name == "input_ids":
        return {"input_ids": ids, "decoder_input_ids": ids}
    # An encoder of sound or images ends in a norm, so noise can stand for its output.
    from transformers.modeling_outputs import BaseModelOutput

    shape = *ids.shape, model.get_encoder().config.hidden_size
    noise: Any = torch.randn(shape, generator=torch.Generator().manual_seed(0), device="cpu")
    return {"encoder_outputs": BaseModelOutput(noise.to(model.dtype)), "decoder_input_ids": ids}


@torch.no_grad()
def _predict(model: Any) -> Tensor:
    positions = getattr(model.config, "max_position_embeddings", None) or _TRIAL_TOKENS
    vocabulary = model.get_input_embeddings().weight.shape[0]
    # Most vocabularies begin with their commonest tokens.
    ids = torch.arange(min(_TRIAL_TOKENS, positions), device="cpu") * 151 % min(vocabulary, 4999)
    logits: Tensor = model(**_inputs(model, ids[None]), return_dict=True).logits
    return logits.float().log_softmax(-1)

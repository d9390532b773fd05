"""Runs attention on lowgemm wherever one of its own layers is packed.

Models choose their masks by the implementation's name, and under another name than "sdpa" some lose
their causality. So that name stays, and its function comes here first. Only models without it,
which have sinks or a soft cap, get a name of ours.
"""

import sys
from typing import Any

from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import eager_mask
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from ..torch._attention import attend, can_attend
from ..torch._packed import has_packed

_NAME, _KEPT = "lowgemm", "_keeps_its_attention"
_UNUSED_TENSORS = ("position_ids", "cache_position")
_plain_sdpa = ALL_ATTENTION_FUNCTIONS["sdpa"]


def _is_ours(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, options: dict[str, Any]) -> bool:
    if options.get("dropout") or options.get("output_attentions") or options.get("scaling") == 0:
        return False
    if mask is not None and (mask.ndim != 4 or mask.shape[3] != k.shape[2]):
        return False
    return can_attend(q, k, v, mask, options.get("s_aux"))


def _as_sdpa(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *others: Any,
    **options: Any,
) -> Any:
    if (
        getattr(module, _KEPT, False)
        or not has_packed(module)
        or others
        or any(options.get(name) is not None for name in ("position_bias", "softcap"))
        or not _is_ours(query, key, value, attention_mask, options)
    ):
        return _plain_sdpa(module, query, key, value, attention_mask, *others, **options)
    if (causal := options.get("is_causal")) is None:
        causal = getattr(module, "is_causal", True)
    queries, is_triangle = query.shape[2], False
    if queries > 1 and attention_mask is None and causal:
        if key.shape[2] < queries:
            return _plain_sdpa(module, query, key, value, None, **options)
        # There the first query goes with the first key, and a static cache's rest is empty.
        key, value, is_triangle = key[:, :, :queries], value[:, :, :queries], True
    scale = float(options.get("scaling") or 0)
    return attend(query, key, value, attention_mask, None, is_triangle, scale, 0.0), None


def _as_eager(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> Any:
    tensors = {name for name, each in options.items() if isinstance(each, Tensor)}
    if (
        not has_packed(module)
        or tensors - {"s_aux", *_UNUSED_TENSORS}
        or not _is_ours(query, key, value, attention_mask, options)
    ):
        eager = sys.modules[type(module).__module__].eager_attention_forward
        return eager(module, query, key, value, attention_mask, **options)
    scale, softcap = (float(options.get(name) or 0) for name in ("scaling", "softcap"))
    sinks = options.get("s_aux")
    return attend(query, key, value, attention_mask, sinks, False, scale, softcap), None


AttentionInterface.register("sdpa", _as_sdpa)
AttentionInterface.register(_NAME, _as_eager)
AttentionMaskInterface.register(_NAME, eager_mask)


def keep_attention(model: nn.Module) -> None:
    """For a user who has named an implementation."""
    for module in model.modules():
        if hasattr(module, "config"):
            vars(module)[_KEPT] = True


def replace_eager_attention(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, PreTrainedModel) and _is_eager_for_lack_of_sdpa(module):
            module.config._attn_implementation_internal = _NAME


def _is_eager_for_lack_of_sdpa(model: Any) -> bool:
    """One that takes flex attention tells all that it needs in its arguments."""
    return bool(
        model.config._attn_implementation == "eager"
        and not (model._supports_sdpa or model.config.output_attentions)
        and model._supports_flex_attn
        and not getattr(model, _KEPT, False)
        and hasattr(sys.modules[type(model).__module__], "eager_attention_forward")
    )


def restore_eager_attention(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, PreTrainedModel) and module.config._attn_implementation == _NAME:
            module.config._attn_implementation_internal = "eager"

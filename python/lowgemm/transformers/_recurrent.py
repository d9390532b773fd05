"""Runs a recurrent layer on lowgemm wherever one of its own projections is packed.

Such a layer calls functions of its model's file, which float models share. It passes its keyword
arguments on to them, so a hook adds one that marks the call, and a wrapper takes the marked ones.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._recurrent import LONGEST_RECURRENT_HEAD, MOST_TAPS
from ..torch._operators import needs_only_values
from ..torch._packed import has_packed
from ..torch._recurrent import convolve, recur
from ..torch._tensors import TYPES

_MARK = "on_lowgemm"
_PACKED_SEQUENCES = "cu_seqlens", "cu_seq_lens_q", "seq_idx"

# These have the arguments of transformers' functions. They return None for a call that is not ours.


def _can_recur(k: Tensor, v: Tensor, *others: Tensor | None) -> bool:
    return (
        v.dtype in TYPES
        and v.numel() > 0
        and max(k.shape[-1], v.shape[-1]) <= LONGEST_RECURRENT_HEAD
        and needs_only_values(k, v, *others)
    )


def _of_length_one(x: Tensor) -> Tensor:
    x = x.float()
    return x * torch.rsqrt(torch.linalg.vector_norm(x, dim=-1, keepdim=True).square() + 1e-6)


def _delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    chunk_size: int = 0,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **_: Any,
) -> tuple[Tensor, Tensor | None] | None:
    if not _can_recur(key, value, query, g, beta, initial_state):
        return None
    q, k = map(_of_length_one, (query, key)) if use_qk_l2norm_in_kernel else (query, key)
    decays = g if g.ndim == 4 else g[..., None]
    out, final = recur(q, k, value, beta[..., None], decays, None, initial_state)
    return out.to(query.dtype), final if output_final_state else None


def _steps(dt: Tensor, bias: Tensor | None, softplus: bool) -> Tensor:
    dt = dt.float() if bias is None else dt.float() + bias
    return functional.softplus(dt) if softplus else dt


def _scan(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, torch.inf),
    return_final_states: bool = False,
    **_: Any,
) -> Tensor | tuple[Tensor, Tensor] | None:
    if not _can_recur(B, hidden_states, dt, A, C, D, dt_bias, initial_states):
        return None
    x, steps = hidden_states.float(), _steps(dt, dt_bias, dt_softplus).clamp(*dt_limit)
    out, final = recur(C, B, x, steps[..., None], None, A, initial_states)
    if D is not None:
        out.addcmul_(x, D[:, None].float())
    return (out, final) if return_final_states else out


def _scan_one_token(
    state: Tensor,
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    z: Tensor | None = None,
    **_: Any,
) -> Tensor | None:
    """A head's one step and rate come as views that repeat them."""
    if z is not None or not _can_recur(B, hidden_states, state, dt, A, C, D, dt_bias):
        return None
    if any(each is not None and each.stride(-1) for each in (dt, dt_bias, A)) or A.stride(1):
        return None
    x = hidden_states.float()
    steps = _steps(dt[..., :1], None if dt_bias is None else dt_bias[:, :1], dt_softplus)
    out, final = recur(C[:, None], B[:, None], x[:, None], steps[:, None], None, A[:, 0, 0], state)
    state.copy_(final)
    return (out[:, 0] if D is None else out[:, 0].addcmul_(x, D.float())).to(hidden_states.dtype)


def _convolution(
    conv1d: Any,
    hidden_states: Tensor,
    cache: Any,
    layer_idx: int,
    activation: str | None = None,
    state_idx: int = 0,
    **options: Any,
) -> Tensor | None:
    x, weight, bias = hidden_states, conv1d.weight[:, 0], conv1d.bias
    state = None if cache is None else cache.get_conv_state(layer_idx, state_idx=state_idx)
    if (
        activation not in (None, "silu", "swish")
        or options.get("dilation", 1) != 1
        or not 1 < (taps := weight.shape[1]) <= MOST_TAPS
        or not (x.dtype in TYPES and x.numel() > 0 and needs_only_values(x, weight, bias, state))
    ):
        return None
    before = None
    if cache is not None:
        known = cache.update_conv_state(x, layer_idx, state_idx=state_idx, conv_kernel_size=taps)
        if count := known.shape[2] - x.shape[2]:
            before = functional.pad(known[..., :count], (taps - 1 - count, 0))  # or cut short
    out = convolve(x.transpose(1, 2), weight, bias, before, silu=activation is not None)
    return out.to(x.dtype).transpose(1, 2)


_OURS: dict[str, Callable[..., Any]] = {
    "causal_conv1d_forward": _convolution,
    "chunk_kimi_delta_attention": _delta_rule,
    "mamba2_chunk_scan": _scan,
    "mamba2_selective_state_update": _scan_one_token,
    "recurrent_kimi_delta_attention": _delta_rule,
    "torch_chunk_gated_delta_rule": _delta_rule,
    "torch_recurrent_gated_delta_rule": _delta_rule,
}


def _taking_marked_calls(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Any:
    def wrapper(*arguments: Any, **options: Any) -> Any:
        is_ours = options.get(_MARK) and all(options.get(n) is None for n in _PACKED_SEQUENCES)
        result = ours(*arguments, **options) if is_ours else None
        return theirs(*arguments, **options) if result is None else result

    vars(wrapper)[_MARK] = True
    return wrapper


def _named_arguments(function: Callable[..., Any]) -> set[str]:
    parameters = inspect.signature(function).parameters.values()
    return {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


class _Marker:
    """The hook. A copy of it, in any process, wraps the functions of its layer's file."""

    def __init__(self, file: str) -> None:
        self._file = file
        names = vars(sys.modules[file])
        for name in names.keys() & _OURS.keys():
            owner, key, theirs, ours = names, name, names[name], _OURS[name]
            # The package `kernels` makes each function a module, which pickles look up by name.
            if isinstance(theirs, nn.Module):
                owner, key, theirs = vars(theirs), "forward", theirs.forward
            # A later transformers may have an argument that ours would drop.
            if not hasattr(theirs, _MARK) and _named_arguments(theirs) <= _named_arguments(ours):
                owner[key] = _taking_marked_calls(theirs, ours)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Marker, (self._file,)

    def __call__(self, _: nn.Module, arguments: Any, options: dict[str, Any]) -> tuple[Any, Any]:
        return arguments, {**options, _MARK: True}


def _is_recurrent(module: nn.Module) -> bool:
    return (
        any(isinstance(child, nn.Conv1d) for child in module.children())
        and hasattr(sys.modules.get(type(module).__module__), "causal_conv1d_forward")
        and hasattr(module, "layer_idx")
        and "kwargs" in inspect.signature(module.forward).parameters
    )


def unmark_recurrent_layers(model: nn.Module) -> None:
    for module in model.modules():
        for key, hook in list(module._forward_pre_hooks.items()):
            if isinstance(hook, _Marker):
                del module._forward_pre_hooks[key], module._forward_pre_hooks_with_kwargs[key]


def mark_recurrent_layers(model: nn.Module) -> None:
    unmark_recurrent_layers(model)
    for module in model.modules():
        if _is_recurrent(module) and has_packed(module):
            module.register_forward_pre_hook(_Marker(type(module).__module__), with_kwargs=True)

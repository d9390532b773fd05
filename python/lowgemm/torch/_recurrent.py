"""The custom operators for recurrent layers. All of their tensors are float32."""

from typing import Any

import torch
from torch import Tensor

from .. import _core
from ._operators import is_unobserved
from ._tensors import view_of_rows


def _by_head(tensor: Tensor | None) -> Any:
    """From [batch, tokens, heads, size] to the library's order."""
    return None if tensor is None else view_of_rows(tensor.transpose(1, 2))[0]


def _dense(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.contiguous().numpy(force=True)


def _empty_results(
    q: Tensor, k: Tensor, v: Tensor, beta: Tensor, g: Tensor | None, *_: Any
) -> tuple[Tensor, Tensor]:
    sizes = (v.shape[3], k.shape[3]) if g is None else (k.shape[3], v.shape[3])
    return v.new_empty(v.shape), v.new_empty(v.shape[0], v.shape[2], *sizes)


def _recur(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor,
    g: Tensor | None,
    rates: Tensor | None,
    initial: Tensor | None,
) -> tuple[Tensor, Tensor]:
    out, final = _empty_results(q, k, v, beta, g)
    written = _dense(initial), _dense(final), _by_head(out), 1, torch.get_num_threads()
    read = _by_head(q), _by_head(k), _by_head(v), _by_head(beta), _by_head(g), _dense(rates)
    _core.recur(*written, *read, 0.0, False, True)
    return out, final


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, initial: Tensor | None, silu: bool
) -> Tensor:
    out = x.new_empty(x.shape)
    written = _dense(initial), None, _by_head(out[:, :, None]), 1, torch.get_num_threads()
    read = _by_head(x[:, :, None]), _dense(weight), _dense(bias)
    _core.convolve(*written, *read, weight.shape[1], silu, True)
    return out


torch.library.define(
    "lowgemm::recur",
    "(Tensor q, Tensor k, Tensor v, Tensor beta, Tensor? g, Tensor? rates, Tensor? initial) "
    "-> (Tensor, Tensor)",
)
torch.library.impl("lowgemm::recur", "cpu", _recur)
torch.library.register_fake("lowgemm::recur", _empty_results)
torch.library.define(
    "lowgemm::convolve",
    "(Tensor x, Tensor weight, Tensor? bias, Tensor? initial, bool silu) -> Tensor",
)
torch.library.impl("lowgemm::convolve", "cpu", _convolve)
torch.library.register_fake("lowgemm::convolve", lambda x, *_: x.new_empty(x.shape))


def _floats(*tensors: Tensor | None) -> list[Any]:
    return [None if each is None else each.float() for each in tensors]


def recur(q: Tensor, *others: Tensor | None) -> tuple[Tensor, Tensor]:
    """Takes q, k, v, beta and g as [batch, tokens, heads, size], then the rates and the initial
    state. With g it is the delta rule, and with rates the scan. Gives the outputs and the state."""
    run: Any = _recur if is_unobserved(q, None) else torch.ops.lowgemm.recur.default
    out, final = run(*_floats(q, *others))
    return out, final


def convolve(x: Tensor, *others: Tensor | None, silu: bool) -> Tensor:
    """Takes [batch, tokens, channels], then the weight, the bias and the inputs before."""
    run: Any = _convolve if is_unobserved(x, None) else torch.ops.lowgemm.convolve.default
    out: Tensor = run(*_floats(x, *others), silu)
    return out

"""Recurrent layers, under the argument names of flash-linear-attention and mamba_ssm.

They compute in float32. Outputs have the type of the values, and states are always float32.
"""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from . import _core
from ._arguments import (
    Array,
    as_array,
    check_apart,
    check_out,
    count,
    floats,
    is_native_float,
    named,
    number,
    steppable,
)

_ACTIVATIONS = {"silu": 1, "swish": 1}
_FLOAT32 = np.dtype(np.float32)
MOST_TAPS, LONGEST_RECURRENT_HEAD = 16, 1024


def _float32(name: str, value: npt.ArrayLike, *forms: dict[str, int | None]) -> Array:
    """A form names the axes, with their sizes where those are known."""
    array = as_array(name, value)
    if array.dtype != _FLOAT32 or not array.flags.aligned:
        array = floats(name, array).astype(np.float32, copy=False)
    for form in forms:
        sizes = zip(form.values(), array.shape, strict=False)
        if array.ndim == len(form) and all(size in (None, given) for size, given in sizes):
            return array
    expected = " or ".join(
        "({})".format(", ".join(axis if n is None else f"{axis}={n}" for axis, n in form.items()))
        for form in forms
    )
    raise ValueError(f"{name}: expected shape {expected}, got {array.shape}")


def _by_head(array: Array) -> Array:
    """From [batch, tokens, heads] or [batch, tokens, heads, size] to the library's order."""
    return steppable((array if array.ndim == 4 else array[..., None]).swapaxes(1, 2))


def _like(given: npt.ArrayLike, out: Array) -> Array:
    dtype = np.asarray(given).dtype if hasattr(given, "dtype") else _FLOAT32
    return out.astype(dtype, copy=False) if is_native_float(dtype) else out


def _check_heads(name: str, heads: int, of_values: int) -> None:
    if of_values % heads if heads else of_values:
        raise ValueError(f"{name}: expected heads that divide the values' {of_values}, got {heads}")


def _carry(
    run: Callable[[Array | None, Array | None, int, int], None],
    suffix: str,
    axes: dict[str, int],
    tokens: int,
    initial: npt.ArrayLike | None,
    wants_final: bool,
    final_out: Array | None,
    threads: int | None,
) -> Array | None:
    """Runs with the states, whose arguments' names end in `suffix`, and returns the final ones."""
    shape, out_name = tuple(axes.values()), f"final_{suffix}_out"
    first = None if initial is None else _float32(f"initial_{suffix}", initial, {**axes})
    final = np.empty(shape, np.float32) if wants_final and final_out is None else final_out
    snapshots = 1
    if final_out is not None:
        lead = np.shape(final_out)[: max(np.ndim(final_out) - len(shape), 0)][:1]
        check_out(final_out, (*lead, *shape), _FLOAT32, out_name)
        snapshots = lead[0] if lead else 1
        if not 1 <= snapshots <= max(tokens, 1):
            raise ValueError(f"{out_name}: expected 1 to {tokens} snapshots, got {snapshots}")
        flags = final_out.flags
        if not (flags.c_contiguous and flags.aligned and final_out.dtype.isnative):
            final = np.empty(final_out.shape, np.float32)
    if first is not None:
        first = np.ascontiguousarray(first)
        if final is not None and np.may_share_memory(first, final):
            offset = first.ctypes.data - final.ctypes.data
            first = first.copy() if offset % first.nbytes else first
    run(first, final, snapshots, 0 if threads is None else count("threads", threads))
    if final_out is None or final is None or final is final_out:
        return final
    final_out[...] = final
    return final_out


def _normalized(x: Array) -> Array:
    x = np.ascontiguousarray(x)  # or NumPy's order of summing would depend on the layout
    return np.asarray(x / np.sqrt((x * x).sum(-1, keepdims=True) + np.float32(1e-6)))


def gated_delta_rule(
    q: npt.ArrayLike,
    k: npt.ArrayLike,
    v: npt.ArrayLike,
    g: npt.ArrayLike,
    beta: npt.ArrayLike,
    *,
    scale: float | None = None,
    initial_state: npt.ArrayLike | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    final_state_out: Array | None = None,
    threads: int | None = None,
) -> tuple[Array, Array | None]:
    """For each token: `S *= exp(g)`, `S += outer(k, beta * (v - k @ S))`, `out = scale * q @ S`.

    Returns the outputs, shaped like `v`, and the final state or None.

    Args:
        q: [batch, tokens, key_heads, d].
        k: likewise. Consecutive heads share a key head.
        v: [batch, tokens, heads, dv].
        g: the decay's logarithm: [batch, tokens, heads], or [..., d] for each channel.
        beta: [batch, tokens, heads].
        scale: 1 / sqrt(d) by default.
        initial_state: [batch, heads, d, dv]; zeros by default.
        output_final_state: whether to return it.
        use_qk_l2norm_in_kernel: first gives each row of `q` and `k` a length of 1.
        final_state_out: a float32 array to get it, which may be `initial_state`. With one more axis
            in front, entry i gets the state i tokens before the end.
        threads: as for `matmul`.
    """
    values = _float32("v", v, dict.fromkeys(["batch", "tokens", "heads", "dv"]))
    batch, tokens, heads, dv = values.shape
    lead: dict[str, int | None] = {"batch": batch, "tokens": tokens}
    keys = _float32("k", k, lead | {"key_heads": None, "d": None})
    key_heads, d = keys.shape[2:]
    _check_heads("k", key_heads, heads)
    queries = _float32("q", q, lead | {"key_heads": key_heads, "d": d})
    each_head = lead | {"heads": heads}
    decays, betas = (
        _float32("g", g, each_head, each_head | {"d": d}),
        _float32("beta", beta, each_head),
    )
    if use_qk_l2norm_in_kernel:
        queries, keys = _normalized(queries), _normalized(keys)
    factor = 0.0 if scale is None else number("scale", scale)
    if scale is not None and factor == 0:  # which the C API reads as the default
        queries = queries * 0
    if isinstance(final_state_out, np.ndarray):
        check_apart(final_state_out, "final_state_out", q=q, k=k, v=v, g=g, beta=beta)
    out = np.empty(values.shape, np.float32)
    inputs = [_by_head(each) for each in (queries, keys, values, betas, decays)]

    def run(initial: Array | None, final: Array | None, snapshots: int, team: int) -> None:
        q4, k4, v4, beta4, g4 = inputs
        out4 = out.swapaxes(1, 2)
        _core.recur(
            initial, final, out4, snapshots, team, q4, k4, v4, beta4, g4, None, factor, False
        )

    axes = {"batch": batch, "heads": heads, "d": d, "dv": dv}
    final = _carry(
        run, "state", axes, tokens, initial_state, output_final_state, final_state_out, threads
    )
    return _like(v, out), final


def mamba2_scan(
    x: npt.ArrayLike,
    dt: npt.ArrayLike,
    A: npt.ArrayLike,
    B: npt.ArrayLike,
    C: npt.ArrayLike,
    *,
    D: npt.ArrayLike | None = None,
    dt_bias: npt.ArrayLike | None = None,
    dt_softplus: bool = False,
    initial_states: npt.ArrayLike | None = None,
    return_final_states: bool = False,
    final_states_out: Array | None = None,
    threads: int | None = None,
) -> Array | tuple[Array, Array]:
    """For each token: `S = exp(dt * A) * S + outer(dt * x, B)`, `y = S @ C + D * x`.

    Returns y, shaped like `x`. With `return_final_states`, those follow.

    Args:
        x: [batch, tokens, heads, head_dim].
        dt: [batch, tokens, heads].
        A: [heads], negative.
        B: [batch, tokens, groups, state_dim]. Consecutive heads share a group.
        C: likewise.
        D: [heads] or [heads, head_dim].
        dt_bias: [heads], added to `dt`.
        dt_softplus: whether softplus is then applied to it.
        initial_states: [batch, heads, head_dim, state_dim]; zeros by default.
        return_final_states: whether to return them.
        final_states_out: as `final_state_out` in `gated_delta_rule`.
        threads: as for `matmul`.
    """
    values = _float32("x", x, dict.fromkeys(["batch", "tokens", "heads", "head_dim"]))
    batch, tokens, heads, width = values.shape
    lead: dict[str, int | None] = {"batch": batch, "tokens": tokens}
    keys = _float32("B", B, lead | {"groups": None, "state_dim": None})
    groups, d = keys.shape[2:]
    _check_heads("B", groups, heads)
    queries = _float32("C", C, lead | {"groups": groups, "state_dim": d})
    steps = _float32("dt", dt, lead | {"heads": heads})
    rates = np.ascontiguousarray(_float32("A", A, {"heads": heads}))
    if dt_bias is not None:
        steps = steps + _float32("dt_bias", dt_bias, {"heads": heads})
    skips = None
    if D is not None:
        skips = _float32("D", D, {"heads": heads}, {"heads": heads, "head_dim": width})
    if isinstance(final_states_out, np.ndarray):
        check_apart(final_states_out, "final_states_out", x=x, dt=dt, A=A, B=B, C=C, D=D)
    out = np.empty(values.shape, np.float32)
    inputs = [_by_head(each) for each in (queries, keys, values, steps)]

    def run(initial: Array | None, final: Array | None, snapshots: int, team: int) -> None:
        q4, k4, v4, dt4 = inputs
        out4, softplus = out.swapaxes(1, 2), bool(dt_softplus)
        _core.recur(
            initial, final, out4, snapshots, team, q4, k4, v4, dt4, None, rates, 0, softplus
        )

    axes = {"batch": batch, "heads": heads, "head_dim": width, "state_dim": d}
    final = _carry(
        run, "states", axes, tokens, initial_states, return_final_states, final_states_out, threads
    )
    if skips is not None:
        out += values * (skips if skips.ndim == 2 else skips[:, None])
    return (_like(x, out), final) if return_final_states and final is not None else _like(x, out)


def causal_conv1d(
    x: npt.ArrayLike,
    weight: npt.ArrayLike,
    bias: npt.ArrayLike | None = None,
    *,
    activation: str | None = None,
    initial_states: npt.ArrayLike | None = None,
    return_final_states: bool = False,
    final_states_out: Array | None = None,
    threads: int | None = None,
) -> Array | tuple[Array, Array]:
    """Each channel's weighted sum of its latest `width` inputs, shaped like `x`.

    With `return_final_states`, those follow.

    Args:
        x: [batch, channels, tokens]. It is read in place if its channels are contiguous, as those
            of the result are.
        weight: [channels, width] or [channels, 1, width], for up to 16 inputs, the oldest first.
        bias: [channels].
        activation: "silu", or None.
        initial_states: [batch, channels, width - 1], the inputs before; zeros by default.
        return_final_states: whether to return them.
        final_states_out: as `final_state_out` in `gated_delta_rule`.
        threads: as for `matmul`.
    """
    inputs = _float32("x", x, dict.fromkeys(["batch", "channels", "tokens"]))
    batch, channels, tokens = inputs.shape
    each: dict[str, int | None] = {"channels": channels}
    taps = _float32("weight", weight, each | {"width": None}, each | {"inputs": 1, "width": None})
    width = taps.shape[-1]
    if not 1 <= width <= MOST_TAPS:
        raise ValueError(f"weight: expected a width of 1 to {MOST_TAPS}, got {width}")
    added = None if bias is None else np.ascontiguousarray(_float32("bias", bias, each))
    code = 0 if activation is None else named("activation", activation, _ACTIVATIONS)
    if isinstance(final_states_out, np.ndarray):
        check_apart(final_states_out, "final_states_out", x=x, weight=weight, bias=bias)
    out = np.empty((batch, tokens, channels), np.float32)
    rows, dense = steppable(inputs.swapaxes(1, 2)[:, None]), np.ascontiguousarray(taps)

    def run(initial: Array | None, final: Array | None, snapshots: int, team: int) -> None:
        _core.convolve(
            initial, final, out[:, None], snapshots, team, rows, dense, added, width, code
        )

    axes = {"batch": batch, "channels": channels, "width - 1": width - 1}
    final = _carry(
        run, "states", axes, tokens, initial_states, return_final_states, final_states_out, threads
    )
    result = _like(x, out).swapaxes(1, 2)
    return (result, final) if return_final_states and final is not None else result

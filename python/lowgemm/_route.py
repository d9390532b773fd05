"""A layer of routed experts."""

import math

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
    is_ready,
    named,
    number,
    renamed,
    type_code,
)
from ._experts import Experts
from ._matmul import mode_code

# The values of lowgemm_activation and lowgemm_fusion.
ACTIVATIONS = {"silu": 1, "gelu": 2, "gelu_tanh": 3, "relu": 4, "identity": 0}
FUSIONS = {"interleaved": 1, "halves": 2}
_ARGUMENTS = {"x.compute": "compute", "experts.": ""}


def route(
    x: npt.ArrayLike,
    ids: npt.ArrayLike,
    up: Experts,
    *,
    gate: Experts | None = None,
    down: Experts | None = None,
    mix: npt.ArrayLike | None = None,
    activation: str | None = None,
    fusion: str | None = None,
    up_bias: npt.ArrayLike | None = None,
    gate_bias: npt.ArrayLike | None = None,
    down_bias: npt.ArrayLike | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    limit: float | None = None,
    compute: str = "int8",
    threads: int | None = None,
    out: Array | None = None,
) -> Array:
    """Each row of `x` through the experts that it chose. An expert gives

        up(x)                                       without `down`
        down(activation(up(x)))                     with it
        down(activation(gate(x)) * (up(x) + beta))  with a gate too

    The result has the type of `x`. It is [..., used, N], or with `mix` the weighted sum [..., N].

    Args:
        x: [..., K], as for `matmul`.
        ids: integers [..., used], each row's experts.
        mix: [..., used], the weight of each choice. It is used as it is, not normalized.
        activation: "silu", "gelu", "gelu_tanh", "relu" or "identity". `down` needs one.
        fusion: says that each expert's rows in `up` hold its gate too: "interleaved" (gate, up,
            gate, up ...) or "halves" (all of the gate, then all of up).
        up_bias, gate_bias, down_bias: [count, N] of that stack.
        alpha: makes "silu" `g * sigmoid(alpha * g)`.
        limit: first cuts gate(x) to at most this, and up(x) to within +-this.
        compute, threads, out: as for `matmul`. The mode serves every matrix.
    """
    if type(up) is not Experts:
        raise TypeError(f"up: expected lowgemm.Experts, got {type(up).__name__}")
    experts, _, k = up._shape
    stacks = (
        _stack("up", up, up_bias, experts),
        _stack("gate", gate, gate_bias, experts),
        _stack("down", down, down_bias, experts),
    )
    layout = _fusion(fusion, up, gate, down)
    function = _activation(activation, down)
    if down is None and (gate is not None or layout or function):
        raise ValueError("down: a gate or an activation needs one")
    constants = _constants(function, gate is not None or fusion is not None, alpha, beta, limit)
    mode, most = mode_code(compute), 0 if threads is None else count("threads", threads)

    rows = floats("x", x)
    if rows.shape[-1:] != (k,):
        raise ValueError(f"x: expected shape (..., {k}) for up {up._shape}, got {rows.shape}")
    choices = _ids(ids, rows.shape[:-1], experts)
    shares = None if mix is None else _float32("mix", mix, choices.shape)
    n = (up if down is None else down)._shape[1]
    shape = (*(choices.shape if mix is None else rows.shape[:-1]), n)
    if out is not None:
        check_out(out, shape, rows.dtype)
        # The library may see only copies.
        given = {"x": x, "ids": ids, "mix": mix}
        given |= {"up_bias": up_bias, "gate_bias": gate_bias, "down_bias": down_bias}
        check_apart(out, **{name: np.asarray(value) for name, value in given.items()})
    y = out if out is not None and is_ready(out) else np.empty(shape, rows.dtype)

    total, used = rows.size // k, choices.shape[-1]
    layer = (used, type_code(rows.dtype), experts, *stacks, layout, function, *constants)
    try:
        _core.route(rows, y, choices, shares, total, *layer, mode, most)
    except ValueError as error:
        raise renamed(error, _ARGUMENTS) from None
    if out is None or out is y:
        return y
    out[...] = y
    return out


def _stack(
    name: str, stack: Experts | None, bias: npt.ArrayLike | None, experts: int
) -> "_core.Stack | None":
    if stack is None:
        if bias is not None:
            raise ValueError(f"{name}_bias: expected None without {name}")
        return None
    if type(stack) is not Experts:
        raise TypeError(f"{name}: expected lowgemm.Experts, got {type(stack).__name__}")
    if stack._shape[0] != experts:
        raise ValueError(f"{name}: expected up's {experts} experts, got {stack._shape[0]}")
    added = None if bias is None else _float32(f"{name}_bias", bias, stack._shape[:2])
    return stack._weights._handle, stack._scales, added


def _fusion(fusion: str | None, up: Experts, gate: Experts | None, down: Experts | None) -> int:
    if fusion is not None:
        return named("fusion", fusion, FUSIONS)
    if gate is None and down is not None and up._shape[1] == 2 * down._shape[2]:
        raise ValueError(
            f"fusion: expected one of {', '.join(FUSIONS)}, since up {up._shape} has twice the "
            f"outputs that down {down._shape} takes"
        )
    return 0


def _activation(activation: str | None, down: Experts | None) -> int:
    """No default would be right for every model, and a wrong one would go unnoticed."""
    if activation is None and down is None:
        return ACTIVATIONS["identity"]
    return named("activation", activation, ACTIVATIONS)


def _constants(
    activation: int, gated: bool, alpha: float | None, beta: float | None, limit: float | None
) -> tuple[float, float, float]:
    """The C API reads 0 as "the default", so it must not get through by accident."""
    slope = 0.0 if alpha is None else number("alpha", alpha)
    offset = 0.0 if beta is None else number("beta", beta)
    unlimited = limit is None or (np.ndim(limit) == 0 and limit == math.inf)
    bound = 0.0 if limit is None or unlimited else number("limit", limit)
    if alpha is not None and activation != ACTIVATIONS["silu"]:
        raise ValueError('alpha: expected None unless the activation is "silu"')
    if alpha is not None and slope == 0:
        raise ValueError("alpha: expected a number other than 0, or None")
    if not unlimited and bound <= 0:
        raise ValueError(f"limit: expected a number above 0, or None, got {limit}")
    if (offset or bound) and not gated:
        raise ValueError(f"{'beta' if offset else 'limit'}: expected None without a gate")
    return slope, offset, bound


def _ids(ids: npt.ArrayLike, lead: tuple[int, ...], experts: int) -> npt.NDArray[np.int32]:
    """Always a copy, which no other thread can change once the library has checked it."""
    array = as_array("ids", ids)
    if array.dtype.kind not in "iu":
        raise TypeError(f"ids: expected integers, got {array.dtype}")
    if array.ndim == 0 or array.shape[:-1] != lead or array.shape[-1] == 0:
        expected = ", ".join([*map(str, lead), "used"])
        raise ValueError(f"ids: expected shape ({expected}) to go with x, got {array.shape}")
    if array.size and not 0 <= int(array.min()) <= int(array.max()) < experts:
        where = np.argwhere((array < 0) | (array >= experts))[0].tolist()
        raise ValueError(f"ids{where}: expected 0 to {experts - 1}, got {array[tuple(where)]}")
    return array.astype(np.int32, order="C")


def _float32(name: str, value: npt.ArrayLike, shape: tuple[int, ...]) -> npt.NDArray[np.float32]:
    array = floats(name, value)
    if array.shape != shape:
        raise ValueError(f"{name}: expected shape {shape}, got {array.shape}")
    return array.astype(np.float32, copy=False)

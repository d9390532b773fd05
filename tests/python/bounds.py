"""How far a product may be from float64, derived from each mode's definition."""

import numpy as np
from ml_dtypes import finfo

UNIT = 2.0**-24  # float32's relative rounding error


def group_max(values, group_of):
    """For each of a row's values, the largest in its group."""
    order = np.argsort(group_of, kind="stable")
    starts = np.flatnonzero(np.diff(group_of[order], prepend=-1))
    return np.maximum.reduceat(values[:, order], starts, axis=1)[:, group_of]


def rounded_to_int8(x, block_of):
    """What the int8 mode multiplies by, from its definition."""
    largest = group_max(np.abs(x), block_of)
    inverse = np.divide(np.float32(127), largest, out=np.zeros_like(largest), where=largest > 0)
    return np.rint(x * inverse).astype(np.float64) * (largest / np.float32(127))


def activation_error(x, sample, mode):
    """[M, K]: the most that a mode moves each activation."""
    largest = group_max(np.abs(x), sample.block_of)
    if mode == "int8_row":
        # The grid has 255 steps. Rounding its zero point can push either end half a step out.
        extent = x.max(1, keepdims=True, initial=0) - x.min(1, keepdims=True, initial=0)
        return np.broadcast_to(extent / 255 / 2, x.shape)
    # int8 rounds by half of largest / 127, and int16 rounds that remainder to 127 steps again.
    # A table entry sums four activations, so it has four times int8's error, shared by four.
    return largest * {"int8": 1 / 254, "int16": 1 / 254 / 254, "lut": 1 / 254, "fp32": 0}[mode]


def rounding_bound(x, sample):
    """[M, N]: a float32 sum of K terms, in any order, after a few roundings of each."""
    k = x.shape[1]
    return (k + 8) * UNIT * (np.abs(x) @ sample.span.T) + k * 2.0**-126 * (1 + np.abs(x).max())


def error_bound(x, sample, mode):
    """[M, N], for float32 output without a bias."""
    x = x.astype(np.float64)
    moved = activation_error(x, sample, mode)
    # Tables are read once for each bit of a code, so their errors don't cancel where a weight is 0.
    weights = sample.span if mode == "lut" else np.abs(sample.values)
    slack = 0 if mode == "fp32" else 8 * UNIT * group_max(np.abs(x), sample.block_of)
    return (moved + slack) @ weights.T + rounding_bound(np.abs(x) + moved, sample)


def exact_product(x, sample):
    return x.astype(np.float64) @ sample.values.astype(np.float64).T


def assert_within(y, expected, bound):
    """Allows for rounding to y's type too, which may overflow only where the true value might."""
    limits = finfo(y.dtype)
    size = np.abs(expected) + bound
    bound = bound + size * float(limits.eps) + float(limits.smallest_subnormal)
    got = y.astype(np.float64)
    good = (np.abs(got - expected) <= bound) | (np.isinf(got) & (size > float(limits.max)))
    where = tuple(np.argwhere(~good)[0]) if not good.all() else None
    assert where is None, f"y{where} is {got[where]}, not {expected[where]} ± {bound[where]}"

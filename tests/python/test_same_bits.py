"""An output row depends on its input row alone: not on M, its place, the tile or the threads."""

import hashlib
import itertools

import numpy as np
import pytest

import lowgemm
from samples import EVERY_KIND, GGML, NBits, modes_of

MAIN_FORMATS = [
    NBits(2, 32),
    NBits(4, 32),
    NBits(4, 128, "packed"),
    NBits(8, 32),
    *(form for form in GGML if form.name in ("Q4_0", "Q8_0")),
]


def digest(y):
    return hashlib.sha256(y.tobytes()).hexdigest()


def assert_tiles_equal_single_rows(x, weights, row_counts, thread_counts, mode="int8"):
    alone = np.stack([lowgemm.matmul(row, weights, compute=mode, threads=1) for row in x])
    assert np.isfinite(alone).all() and alone.any()
    for m, threads in itertools.product(row_counts, thread_counts):
        expected = digest(alone[-m:])
        batches = 2 if m % 2 == 0 else m
        for rows in (x[-m:], x[-m:].reshape(batches, m // batches, -1)):
            y = lowgemm.matmul(rows, weights, compute=mode, threads=threads)
            assert y.shape == (*rows.shape[:-1], weights.shape[0])
            assert digest(y) == expected, f"{mode}, x {rows.shape}, {threads} threads"


@pytest.mark.parametrize("form", MAIN_FORMATS, ids=str)
@pytest.mark.parametrize("k", [32, 64, 256, 2048, 5632])
@pytest.mark.parametrize("n", [33, 128, 2048])
def test_main_formats_on_the_full_grid(form, k, n, rng):
    x = rng.standard_normal((64, k), np.float32)
    weights = form.make(rng, n, k).weights
    assert_tiles_equal_single_rows(x, weights, [1, 2, 3, 8, 16, 17, 64], [1, 2, 8])


@pytest.mark.parametrize("form", EVERY_KIND, ids=str)
@pytest.mark.parametrize(("n", "k", "style"), [(33, 768, "extreme"), (150, 2304, "random")])
def test_every_format_and_mode(form, n, k, style, rng):
    x = rng.standard_normal((35, k), np.float32)
    weights = form.make(rng, n, k, style).weights
    for mode in modes_of(form):
        assert_tiles_equal_single_rows(x, weights, [2, 3, 5, 8, 17, 35], [1, 3], mode)

"""An output row depends on its input row alone: not on M, its place, the tile or the threads."""

import itertools

import numpy as np
import pytest

import lowgemm
from samples import EVERY_KIND, modes_of, same_bits


@pytest.mark.parametrize("form", EVERY_KIND, ids=str)
@pytest.mark.parametrize(("n", "k", "style"), [(33, 768, "extreme"), (150, 2304, "random")])
def test_every_format_and_mode(form, n, k, style, rng):
    x = rng.standard_normal((35, k), np.float32)
    weights = form.make(rng, n, k, style).weights
    for mode in modes_of(form):
        alone = np.stack([lowgemm.matmul(row, weights, compute=mode, threads=1) for row in x])
        assert np.isfinite(alone).all() and alone.any()
        for m, threads in itertools.product([2, 3, 5, 8, 17, 35], [1, 3]):
            for lead in (m,), (2, m // 2) if m % 2 == 0 else (m, 1):
                y = lowgemm.matmul(x[-m:].reshape(*lead, k), weights, compute=mode, threads=threads)
                assert same_bits(y, alone[-m:].reshape(*lead, n)), (mode, lead, threads)

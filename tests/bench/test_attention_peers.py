"""Every case of the attention benchmark computes the same attention."""

import numpy as np
import pytest
import torch

import lowgemm
from bench import attention


@pytest.mark.parametrize("queries", [1, 9])
def test_a_small_run_has_every_case_and_its_error(queries):
    rows = list(attention.measure_rows(queries, 64, 1, rounds=1, ring_bytes=2**20, peak_gops=100))
    assert [row[2] for row in rows[::2]] == ["f16", "Q8_0", "Q4_0"]
    for row, peers in zip(rows, [2, 2, 1, 1, 1, 1], strict=True):
        ours, *others = map(float, row[-2].split(" / "))
        assert 0 < ours < {"fp32": 1e-5, "int16": 3e-4}[row[3]]
        assert len(others) == peers and max(others) < 0.05


@pytest.mark.parametrize("cache", attention.CACHES)
def test_each_path_agrees_with_lowgemm(cache):
    q = np.random.default_rng(0).standard_normal((5, attention.HEADS, attention.SIZE), np.float32)
    paths = attention.paths(q, attention.make_cache(cache, 96, 2**19), threads=2)
    ours, *others = (product.result() for _, _, product in paths)
    assert others and all(np.abs(y - ours).max() < 0.05 for y in others)


@pytest.mark.parametrize("options", [{}, {"scale": 0.3}, {"causal": True}, {"mask": True}])
def test_pytorch_gives_the_same(options):
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 8, 70, 48), (2, 2, 70, 48), (2, 2, 70, 48), (70, 70)
    q, k, v, mask = (torch.randn(shape, generator=generator) for shape in shapes)
    mask[mask < -1] = -torch.inf
    options = options | {"mask": mask} if "mask" in options else options
    names = {"scale": "scale", "causal": "is_causal", "mask": "attn_mask"}
    theirs = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, enable_gqa=True, **{names[name]: value for name, value in options.items()}
    )
    np.testing.assert_allclose(lowgemm.attention(q, k, v, **options), theirs, rtol=0, atol=1e-5)

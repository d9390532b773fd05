"""How exact attention is in int16, and that its sums never overflow."""

import numpy as np
import pytest

import lowgemm
from caches import CACHES, attend, draw, stored
from kit.measures.exact_attention import exact_attention

FEW = [3, 17, 40]
CHANGES = {
    "plain": ("q", (), 0),
    "key channels": ("k", (..., FEW), 100),
    "query channels": ("q", (..., FEW), 100),
    "a value channel": ("v", (..., 5), 100),
    "one huge value": ("v", (0, 77, 5), 12345),
    "one huge row": ("v", (0, 77), 12345),
}


def assert_within_twice_fp16(q, k, v):
    exact = exact_attention(q, k, v)
    halves = [array.astype(np.float16) for array in (q, k, v)]
    allowed = 2 * np.linalg.norm(exact_attention(*halves) - exact)
    for cache in ((k, v), halves[1:]):
        assert np.linalg.norm(lowgemm.attention(q, *cache, compute="int16") - exact) < allowed


@pytest.mark.parametrize(("d", "dv"), [(64, 64), (128, 128), (256, 256), (576, 512)])
@pytest.mark.parametrize("change", CHANGES)
def test_the_error_is_at_most_twice_that_of_fp16_inputs(change, d, dv, rng):
    arrays = dict(zip("qkv", draw(rng, 8, 1, 32, 1024, d, dv), strict=True))
    name, place, added = CHANGES[change]
    arrays[name][place] += added
    assert_within_twice_fp16(**arrays)


@pytest.mark.parametrize("sharpness", [0, 0.01, 1])
def test_so_it_is_over_a_long_cache_of_one_sign(sharpness, rng):
    q, k, v = (np.abs(array) + 0.5 for array in draw(rng, 4, 1, 2, 100_000, 128, 32))
    assert_within_twice_fp16(sharpness * q, k, v)


@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.parametrize("queries", [1, 9])
@pytest.mark.parametrize("d", [32, 1024])
@pytest.mark.parametrize("columns", [np.s_[:], np.s_[::2], np.s_[:1]], ids=["all", "even", "one"])
def test_rows_that_point_one_way_fill_the_sums(cache, queries, d, columns):
    """Keys along the query and against it give the longest products, and equal ones the largest
    sums. The first values win, unless a score has wrapped round."""
    row = np.zeros(d, np.float32)
    row[columns] = 1.9999 if cache in ("f32", "Q8_0") else 1.75
    signs = np.repeat(np.float32([1, -1]), 64)[None, :, None]
    (k, k_floats), (v, v_floats) = stored(signs * row, cache), stored(-signs * row, cache)
    q = np.tile(row, (1, queries, 1))
    out = attend(q, k, v, [cache] * 2, compute="int16")
    np.testing.assert_allclose(out, exact_attention(q, k_floats, v_floats), atol=5e-4)


@pytest.mark.parametrize("cache", ["f32", "bf16"])
@pytest.mark.parametrize("factor", [2.0**-90, 2.0**90])
def test_a_power_of_two_changes_no_bit(cache, factor, rng):
    """Such squares leave the range of fp32."""
    q, k, v = draw(rng, queries=1)
    usual = lowgemm.attention(q, stored(k, cache)[0], stored(v, cache)[0], compute="int16")
    k, v = stored(k * factor, cache)[0], stored(v * max(factor, 2.0**-60), cache)[0]
    out = lowgemm.attention(q / factor, k, v, compute="int16")
    np.testing.assert_array_equal(out / max(factor, 2.0**-60), usual)


@pytest.mark.parametrize("cache", CACHES)
def test_rows_of_zeros_count(cache, rng):
    q, k, v = draw(rng)
    q[:, 1] = k[:, ::3] = v[:, ::2] = 0
    (k, k_floats), (v, v_floats) = stored(k, cache), stored(v, cache)
    out = attend(q, k, v, [cache] * 2, compute="int16")
    np.testing.assert_allclose(out, exact_attention(q, k_floats, v_floats), atol=2e-4)

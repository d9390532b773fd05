"""Attention against float64, and its promises about masked cells and bits."""

import functools
import itertools
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lowgemm
from caches import CACHES, FLOATS, attend, draw, hiding, stored
from kit.measures.exact_attention import exact_attention
from layouts import LAYOUTS
from samples import same_bits

both_modes = pytest.mark.parametrize("compute", ["fp32", "int16"])


def assert_exact(out, q, k, v, compute="fp32", **options):
    exact = exact_attention(q, k, v, **options)
    assert out.shape == exact.shape
    tolerance = {"fp32": 1e-5, "int16": 3e-4}[compute]
    assert np.abs(out - exact).max(initial=0) <= tolerance * np.abs(exact).max(initial=1)


PAIRS = [*zip(CACHES, CACHES, strict=True), *zip(CACHES, CACHES[3:] + CACHES[:3], strict=True)]


@pytest.mark.parametrize("caches", PAIRS, ids="-".join)
@pytest.mark.parametrize("queries", [1, 70])
def test_every_cache_gives_the_bits_of_its_floats(caches, queries, rng):
    q, k, v = draw(rng, queries=queries, keys=1100, d=128, dv=96)
    (k, k_floats), (v, v_floats) = stored(k, caches[0]), stored(v, caches[1])
    out = attend(q, k, v, caches, causal=True)
    assert_exact(out, q, k_floats, v_floats, causal=True)
    assert same_bits(out, lowgemm.attention(q, k_floats, v_floats, causal=True))
    out = attend(q, k, v, caches, causal=True, compute="int16")
    assert_exact(out, q, k_floats, v_floats, "int16", causal=True)


def test_every_fp8_number():
    v = np.arange(256, dtype=np.uint8).reshape(1, 1, 256)
    out = lowgemm.attention(np.ones((1, 1, 1)), np.ones((1, 1, 1)), v, v_type="f8_e4m3")
    np.testing.assert_array_equal(out, v.view(ml_dtypes.float8_e4m3fn).astype(np.float32))


@pytest.mark.parametrize("cache", ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"])
@pytest.mark.parametrize("d", [64, 96, 128, 256, 576])
def test_a_length_tells_the_type(cache, d, rng):
    q, k, v = draw(rng, keys=9, d=d, dv=d)
    (k, k_floats), (v, v_floats) = stored(k, cache), stored(v, cache)
    assert same_bits(lowgemm.attention(q, k, v), lowgemm.attention(q, k_floats, v_floats))


def test_a_length_that_cannot_tell_is_refused(rng):
    q, k, v = draw(rng, d=96, dv=96)
    with pytest.raises(ValueError, match="72 bytes could be Q4_0 or Q5_1; name theirs in v_type"):
        lowgemm.attention(q, k, stored(v, "Q5_1")[0])
    with pytest.raises(ValueError, match="could be Q4_0 or IQ4_NL"):
        lowgemm.attention(q, stored(k, "IQ4_NL")[0], stored(v, "IQ4_NL")[0], k_type="iq4_nl")


@both_modes
def test_values_that_are_a_part_of_their_keys(compute, rng):
    q, k, _ = draw(rng, 20, 1, queries=1, keys=1500, d=576)
    k = k.astype(np.float16)
    out = lowgemm.attention(q, k, k[..., :512], compute=compute)
    assert_exact(out, q, k, k[..., :512], compute)
    assert same_bits(out, lowgemm.attention(q, k, k[..., :512].copy(), compute=compute))


@both_modes
@pytest.mark.parametrize(
    ("d", "dv"), [(1, 1), (7, 200), (40, 40), (72, 72), (80, 80), (192, 128), (576, 512), (1024, 3)]
)
def test_head_sizes(d, dv, compute, rng):
    q, k, v = draw(rng, d=d, dv=dv)
    k, v = k.astype(np.float16), v.astype(np.float16)
    assert_exact(lowgemm.attention(q, k, v, compute=compute), q, k, v, compute)


@given(
    sizes=st.tuples(*(st.integers(1, most) for most in (3, 9, 12, 70, 70))),
    keys=st.integers(0, 140) | st.sampled_from([511, 512, 513, 1030]),
    flags=st.tuples(*[st.booleans()] * 6),
    seed=st.integers(0, 2**32),
)
def test_any_shape_and_options(sizes, keys, flags, seed):
    kv_heads, group, queries, d, dv = sizes
    rng, heads = np.random.default_rng(seed), kv_heads * group
    q, k, v = draw(rng, heads, kv_heads, queries, keys, d, dv)
    choices = {
        "mask": hiding(rng.random((queries, keys)) < 0.4) + rng.random((queries, keys), np.float32),
        "causal": True,
        "scale": -0.125,
        "softcap": 3.0,
        "sinks": 3 * rng.standard_normal(heads, np.float32),
        "compute": "int16",
    }
    options = dict(itertools.compress(choices.items(), flags))
    assert_exact(lowgemm.attention(q, k, v, **options), q, k, v, **options)


@pytest.mark.parametrize("cache", CACHES)
def test_a_long_cache_of_one_sign(cache, rng):
    q, k, v = (np.abs(array) + 0.5 for array in draw(rng, 4, 1, 1, 65536, 128, 32))
    (k, k_floats), (v, v_floats) = (
        stored(k, cache),
        stored((50 if cache == "fp8" else 10000) * v, cache),
    )
    for compute in ("fp32", "int16"):
        assert_exact(attend(q, k, v, [cache] * 2, compute=compute), q, k_floats, v_floats, compute)


def test_equal_keys_give_the_mean():
    ones, v = np.ones((1, 4096, 8), np.float32), np.arange(4096, dtype=np.float32)[None, :, None]
    assert lowgemm.attention(1e4 * ones[:, :1], ones, v).item() == 2047.5


@pytest.mark.parametrize("order", [1, -1], ids=["rising", "falling"])
def test_scores_far_beyond_the_exponentials_range(order):
    k = 1000 * np.arange(-700, 700, dtype=np.float32)[None, ::order, None]
    assert lowgemm.attention([[[1], [-1]]], k, k).ravel().tolist() == [699_000, -700_000]


@pytest.mark.parametrize("softcap", [0.01, 30, 50, 1e6])
def test_soft_capping_keeps_its_precision(softcap, rng):
    q, k, v = draw(rng)
    assert_exact(lowgemm.attention(3 * q, k, v, softcap=softcap), 3 * q, k, v, softcap=softcap)


def test_a_scale_of_zero_is_not_the_default(rng):
    q, k, v = draw(rng)
    assert_exact(lowgemm.attention(q, k, v, scale=0), q, k, v, scale=0)


@pytest.mark.parametrize("dtype", FLOATS.values())
@pytest.mark.parametrize(
    "shape", [(150,), (5, 150), (6, 5, 150), (3, 1, 1, 150), (2, 1, 6, 5, 150)]
)
def test_masks_of_any_type_broadcast(shape, dtype, rng):
    q, k, v = draw(rng, lead=(2, 3))
    mask = (hiding(rng.random(shape) < 0.3) + rng.standard_normal(shape)).astype(dtype)
    out = lowgemm.attention(q, k, v, mask)
    assert_exact(out, q, k, v, mask=mask)
    assert same_bits(out, lowgemm.attention(q, k, v, np.broadcast_to(mask, (2, 3, 6, 5, 150))))


def test_the_lowest_finite_mask_counts_as_a_number(rng):
    """transformers masks so. A row of nothing else averages the values, as in float64."""
    q, k, v = draw(rng)
    mask = np.triu(np.full((5, 150), np.finfo(np.float32).min), 70)
    mask[0] = mask.min()
    assert_exact(lowgemm.attention(q, k, v, mask), q, k, v, mask=mask)


@pytest.mark.parametrize("dtype", FLOATS.values())
def test_the_result_is_rounded_once_to_the_type_of_q(dtype, rng):
    q, k, v = draw(rng)
    narrow = q.astype(dtype)
    wide = lowgemm.attention(narrow.astype(np.float32), k, v)
    assert same_bits(lowgemm.attention(narrow, k, v), wide.astype(dtype))


# ---- Masked cells ----


@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("byte", [0xFF, 0x7C, 0x7F], ids=["NaN", "large", "largest"])
@both_modes
def test_masked_cells_may_hold_anything(cache, queries, byte, compute, rng):
    q, k, v = draw(rng, queries=queries, keys=1300)
    k, v = stored(k, cache)[0], stored(v, cache)[0]
    unused = (rng.random(1300) < 0.2) | (np.arange(1300) // 300 == 1)
    mask = hiding(unused | (rng.random((queries, 1300)) < 0.2), np.float16)
    clean = attend(q, k, v, [cache] * 2, mask, softcap=20, compute=compute)
    k.view(np.uint8)[:, unused] = v.view(np.uint8)[:, unused] = byte
    assert np.isfinite(clean).all()
    assert same_bits(attend(q, k, v, [cache] * 2, mask, softcap=20, compute=compute), clean)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("spoiled", ["k", "v"])
@both_modes
def test_a_bad_cell_reaches_just_the_queries_that_see_it(spoiled, value, compute, rng):
    q, k, v = draw(rng, queries=100, keys=100)
    q = np.abs(q)
    clean = lowgemm.attention(q, k, v, causal=True, compute=compute)
    {"k": k, "v": v}[spoiled][0, 75, 9] = value
    out = lowgemm.attention(q, k, v, causal=True, compute=compute)
    reached = np.zeros(out.shape, bool)
    reached[:3, 75:, slice(None) if spoiled == "k" or compute == "int16" else 9] = True
    assert not np.isfinite(out[reached]).any()
    assert same_bits(out[~reached], clean[~reached])


@pytest.mark.parametrize("spoiled", ["q", "mask", "sinks"])
@both_modes
def test_nan_stays_in_its_rows(spoiled, compute, rng):
    q, k, v = draw(rng, keys=700)
    arrays = {"q": q, "mask": np.zeros((5, 700), np.float32), "sinks": np.zeros(6, np.float32)}
    clean = lowgemm.attention(k=k, v=v, **arrays, compute=compute)
    place, rows = {"q": ((2, 3, 0), (2, 3)), "mask": ((3, 600), np.s_[:, 3]), "sinks": (2, 2)}[
        spoiled
    ]
    arrays[spoiled][place] = clean[rows] = np.nan
    np.testing.assert_array_equal(lowgemm.attention(k=k, v=v, **arrays, compute=compute), clean)


@pytest.mark.parametrize("sinks", [None, np.arange(6)])
@both_modes
def test_a_query_that_sees_no_key_gives_zeros(sinks, compute, rng):
    q, k, v = draw(rng, keys=3)
    k[:, 1:] = v[:, 1:] = np.nan
    out = lowgemm.attention(q, k, v, causal=True, sinks=sinks, compute=compute)
    assert same_bits(out[:, :2], np.zeros_like(out[:, :2])) and out[:, 2].all()
    for empty in ({"k": k[:, :0], "v": v[:, :0]}, {"k": k, "v": v, "mask": np.full(3, -np.inf)}):
        assert same_bits(
            lowgemm.attention(q, sinks=sinks, compute=compute, **empty), np.zeros_like(out)
        )


def test_no_queries_or_batches(rng):
    assert lowgemm.attention(*draw(rng, queries=0)).shape == (6, 0, 64)
    assert lowgemm.attention(*draw(rng, lead=(0,))).shape == (0, 6, 5, 64)


# ---- The same bits ----


@pytest.mark.parametrize("cache", ["f16", "Q8_0"])
@pytest.mark.parametrize(("heads", "kv_heads"), [(2, 2), (7, 1), (12, 4)])
@both_modes
def test_a_query_alone_has_the_bits_of_its_batch(cache, heads, kv_heads, compute, rng):
    q, k, v = draw(rng, heads, kv_heads, queries=1100, keys=1100)
    k, v, sinks = stored(k, cache)[0], stored(v, cache)[0], rng.standard_normal(heads)
    attention = functools.partial(lowgemm.attention, compute=compute)
    whole = attention(q, k, v, causal=True, sinks=sinks, threads=1)
    future = hiding(~np.tri(1100, dtype=bool), np.float16)
    assert same_bits(attention(q, k, v, future, sinks=sinks, threads=2), whole)
    for i, threads in itertools.product([0, 7, 63, 64, 511, 512, 1030, 1099], [1, 2]):
        one, options = np.s_[:, i : i + 1], {"sinks": sinks, "threads": threads}
        alone = attention(q[one], k[:, : i + 1], v[:, : i + 1], **options)
        assert same_bits(alone, whole[one])
        assert same_bits(attention(q[one], k, v, future[i], **options), whole[one])
    assert same_bits(attention(q[:1], k[:1], v[:1], future, sinks=sinks[:1]), whole[:1])


CACHE_LAYOUTS = LAYOUTS | {
    "heads side by side": lambda a: a.swapaxes(-2, -3).copy().swapaxes(-2, -3),
    "part of a longer cache": lambda a: np.concatenate([a, a], -2)[..., : a.shape[-2], :],
    "part of wider rows": lambda a: np.concatenate([a, a], -1)[..., : a.shape[-1]],
    "reversed rows": lambda a: a[..., ::-1, :].copy()[..., ::-1, :],
    "float64": lambda a: a.astype(np.float64),
}


@pytest.mark.parametrize("layout", CACHE_LAYOUTS)
def test_any_layout_gives_the_same_bits(layout, rng):
    arrays = [*draw(rng, lead=(2, 3)), rng.standard_normal((6, 5, 150), np.float32)]
    assert same_bits(
        lowgemm.attention(*map(CACHE_LAYOUTS[layout], arrays)), lowgemm.attention(*arrays)
    )


def test_leading_axes_broadcast(rng):
    q, k, v = draw(rng, lead=(2, 3))
    for shared in (np.s_[0, 0], np.s_[:, :1], np.s_[:1]):
        assert_exact(lowgemm.attention(q, k[shared], v), q, k[shared], v)
        assert_exact(lowgemm.attention(q[shared], k, v), q[shared], k, v)
    repeated = np.broadcast_to(k[:, :, :1], k.shape)
    assert_exact(lowgemm.attention(q, repeated, v), q, repeated, v)


@given(st.lists(st.tuples(st.integers(0, 3), *[st.sampled_from("1rf")] * 4), max_size=4))
def test_any_mix_of_shared_axes_has_the_bits_of_copies(axes):
    """Along each leading axis an array has length 1, is repeated, or is full."""
    rng, lead = np.random.default_rng(0), [axis[0] for axis in axes]
    arrays, copies = [], []
    for place, tail in enumerate([(2, 3, 8), (1, 5, 8), (1, 5, 4), (1, 3, 5)], 1):
        values = rng.standard_normal([a[0] if a[place] == "f" else 1 for a in axes] + [*tail])
        seen = [1 if axis[place] == "1" and place > 1 else axis[0] for axis in axes]
        arrays.append(np.broadcast_to(values.astype(np.float32), (*seen, *tail)))
        copies.append(np.broadcast_to(values, (*lead, *tail)).reshape(-1, *tail).copy())
    out = lowgemm.attention(*arrays)
    assert out.shape == (*lead, 2, 3, 4)
    assert same_bits(out.reshape(-1, 2, 3, 4), lowgemm.attention(*copies))


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize("lead", [(2, 1), (1, 16), (1, 1)])
def test_a_cache_that_beams_share_is_not_copied(lead, repeated):
    q, cache = np.zeros((2, 16, 2, 1, 64), np.float32), np.zeros((*lead, 2, 1024, 64), np.float16)
    given = np.broadcast_to(cache, (2, 16, 2, 1024, 64)) if repeated else cache
    tracemalloc.start()
    lowgemm.attention(q, given, given)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < cache[0, 0].nbytes / 2


@pytest.mark.parametrize("dv", [576, 864])
def test_values_that_only_one_type_could_hold(dv, rng):
    """Their bytes are whole Q4_0 blocks too, but of too long a head."""
    q, k, v = draw(rng, dv=dv)
    blocks, values = stored(v, "Q8_0")
    assert same_bits(lowgemm.attention(q, k, blocks), lowgemm.attention(q, k, values))


def test_a_strided_cache_is_not_copied(rng):
    q, cache = draw(rng)[0], np.zeros((1, 40000, 2, 64), np.float16).swapaxes(1, 2)[:, :, :30000]
    tracemalloc.start()
    lowgemm.attention(q, cache, cache)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cache.nbytes / 20


# ---- Bad arguments ----


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": np.ones((5, 64))}, ValueError, r"q: expected shape \(\.\.\., heads"),
        ({"q": np.ones((5, 5, 64))}, ValueError, "k: .* heads that divides q's 5, got 2"),
        ({"q": np.ones((6, 5, 64), complex)}, TypeError, "q: expected real numbers"),
        ({"k": np.ones((2, 150, 32))}, ValueError, "k: expected q's head size of 64, got 32"),
        (
            {"k": np.ones((2, 150, 64), np.uint8)},
            ValueError,
            "k: .* no type; name theirs in k_type",
        ),
        ({"v": np.ones((2, 150, 306), np.uint8)}, ValueError, "v: .* could be Q8_0 or Q4_0"),
        ({"v": np.ones((2, 149, 64))}, ValueError, r"v: expected shape \(\.\.\., 2, 150, dv\)"),
        ({"v": np.ones((2, 150, 1025))}, ValueError, "v: expected a head size of 1 to 1024"),
        ({"q": np.ones((2, 6, 5, 64)), "v": np.ones((3, 2, 150, 8))}, ValueError, "leading axes"),
        ({"mask": np.ones((150, 5))}, ValueError, r"mask: expected shape \(5, 150\)"),
        ({"mask": np.ones((2, 6, 5, 150))}, ValueError, "mask: expected shape"),
        ({"mask": np.ones((5, 150), bool)}, TypeError, "mask: expected floats to add, got bool"),
        ({"mask": [[0] * 50 + [1] * 100]}, TypeError, "mask: expected floats to add, got int"),
        ({"mask": np.ones(150, np.uint8)}, TypeError, "mask: expected floats to add, got uint8"),
        ({"causal": "no"}, TypeError, "causal: expected True or False"),
        ({"scale": np.nan}, ValueError, "scale: expected a finite number"),
        ({"scale": "1"}, TypeError, "scale: expected a number"),
        ({"softcap": 0}, ValueError, "softcap: expected a number above 0"),
        ({"softcap": np.inf}, ValueError, "softcap: expected a finite number"),
        ({"sinks": np.ones(2)}, ValueError, r"sinks: expected shape \(6,\)"),
        ({"compute": "int8"}, ValueError, "compute: expected one of fp32, int16"),
        ({"k_type": "Q6_K"}, ValueError, "k_type: expected one of q8_0"),
        ({"v_type": "Q8_0"}, TypeError, "v: expected uint8 rows of Q8_0, got float32"),
        (
            {"k": np.ones((2, 150, 68), "u1"), "k_type": "Q5_0"},
            ValueError,
            "no whole blocks of Q5_0",
        ),
        ({"threads": 0}, ValueError, "threads: expected at least 1"),
    ],
)
def test_a_bad_argument_is_named(change, error, message, rng):
    with pytest.raises(error, match=message):
        lowgemm.attention(**dict(zip("qkv", draw(rng), strict=True)) | change)

"""Every option works on every path, or is refused."""

import itertools

import numpy as np
import pytest

import lowgemm
from bounds import assert_within, error_bound, exact_product, rounded_to_int8, rounding_bound
from references import relative_error
from samples import CODEBOOKS, DTYPES, EVERY_KIND, GGML, MODES, NBits, modes_of, same_bits

N, K = 136, 768
SUB_SCALED = [*CODEBOOKS, *(form for form in GGML if form.name.endswith(("_K", "4_XS")))]


@pytest.mark.parametrize("form", EVERY_KIND, ids=str)
def test_every_mode_with_every_type_bias_clamp_and_tile(form, rng):
    """The plain product is held to float64, and the epilogue to the plain product, bit for bit."""
    sample = form.make(rng, N, K)
    # Values that all three types hold exactly, so that one product is the reference for each.
    x = (rng.integers(-255, 256, (33, K)) / 128).astype(np.float32)
    exact = exact_product(x, sample)
    size = float(exact.std())
    biases = [None, rng.permutation(np.linspace(-size, 2 * size, N, dtype=np.float32))]

    for mode in MODES:
        if mode not in modes_of(form):
            with pytest.raises(ValueError, match=r"(?i)lut"):
                lowgemm.matmul(x, sample.weights, compute=mode)
            continue
        plain = lowgemm.matmul(x, sample.weights, compute=mode)
        assert_within(plain, exact, error_bound(x, sample, mode))
        for dtype, bias, clamp in itertools.product(DTYPES, biases, [None, (-size / 2, size)]):
            expected = plain if bias is None else plain + bias
            expected = expected if clamp is None else expected.clip(*np.float32(clamp))
            rows, expected = x.astype(dtype), expected.astype(dtype)
            for m, threads in itertools.product([1, 32, 33], [1, 4]):
                y = np.full((m, N), np.nan, dtype)
                lowgemm.matmul(rows[:m], sample.weights, bias, mode, clamp, threads, out=y)
                assert same_bits(y, expected[:m]), (
                    mode,
                    dtype,
                    bias is not None,
                    clamp,
                    m,
                    threads,
                )


@pytest.mark.parametrize("form", EVERY_KIND, ids=str)
@pytest.mark.parametrize("style", ["random", "extreme"])
def test_int8_is_exactly_its_definition(form, style, rng):
    """With the activations rounded here as well, only float32's own rounding is left."""
    sample = form.make(rng, 40, K, style)
    x = rng.standard_normal((6, K), np.float32)
    x[0], x[1], x[2, :256] = 127, -127, np.arange(-127, 129).clip(max=127) / 2
    x[2, ::16] = 127  # so that the halves above are ties
    rounded = rounded_to_int8(x, sample.block_of)
    y = lowgemm.matmul(x, sample.weights)
    assert_within(y, exact_product(rounded, sample), rounding_bound(rounded, sample))


@pytest.mark.parametrize("form", SUB_SCALED, ids=str)
@pytest.mark.parametrize("sub_block", [16, 32])
def test_sums_of_a_sub_block_are_exact_on_both_sides_of_int16(form, sub_block, rng):
    """Microkernels take a shortcut where the activations' sums prove that a run fits in int16."""
    sample = form.make(rng, 144, 256, "patchy")
    sums = np.arange(1, 127 * sub_block).repeat(3)  # a tile of each
    ramp = (sums[:, None] + np.arange(sub_block)) // sub_block
    x = np.zeros((len(sums), 256), np.float32)
    x[:, 0] = 127  # so that the scale is 1
    for first, signs in [(32, 1), (224, -1), (128, np.sign(sample.values[0, 128:][:sub_block]))]:
        rows = x.copy()
        rows[:, first : first + sub_block] = ramp * signs
        y = lowgemm.matmul(rows, sample.weights)
        assert_within(y, exact_product(rows, sample), rounding_bound(rows, sample))


@pytest.mark.parametrize(
    ("mode", "block", "limit"),
    [
        ("int8", 32, 0.0054),
        ("int8", 256, 0.0070),
        ("int8_row", 32, 0.0084),
        ("lut", 32, 0.0084),
        ("lut", 128, 0.0084),
        ("int16", 32, 0.00003),
        ("int16", 256, 0.00003),
        ("fp32", 32, 0.000002),
    ],
)
def test_error_on_gaussian_input(mode, block, limit, rng):
    weights = lowgemm.quantize(rng.standard_normal((128, 4096)), bits=2, block_size=block)
    x = rng.standard_normal((64, 4096), np.float32)
    exact = x.astype(np.float64) @ weights.dequantize().astype(np.float64).T
    assert relative_error(lowgemm.matmul(x, weights, compute=mode), exact) < 1.05 * limit


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_non_finite_activation_spoils_its_row_and_no_other(mode, dtype, bad, rng):
    weights = NBits(2, 64, "packed").make(rng, 40, 200).weights
    x = rng.standard_normal((9, 200)).astype(dtype)
    for clamp, k in itertools.product([None, (-0.1, 0.1)], [0, 77, 199]):
        spoiled = x.copy()
        spoiled[4, k] = bad
        clean, y = (lowgemm.matmul(a, weights, compute=mode, clamp=clamp) for a in (x, spoiled))
        assert not np.isfinite(y[4].astype(np.float32)).any()
        assert same_bits(np.delete(y, 4, axis=0), np.delete(clean, 4, axis=0))

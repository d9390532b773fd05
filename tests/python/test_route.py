"""What `route` computes."""

import numpy as np
import pytest

import lowgemm
from expert_layers import ACTIVATIONS, FORMS, assert_close, exact_layer, make_layer, make_rows
from samples import DTYPES, EVERY_KIND, MODES, modes_of, same_bits

TOLERANCES = {"fp32": 3e-6, "int16": 2e-4, "int8": 0.03, "int8_row": 0.03}


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("form", FORMS[1:])
def test_every_activation_and_fusion_against_float64(form, activation, mixed, rng):
    layer = make_layer(rng, form, biases=mixed) | {"activation": activation}
    x, ids, mix = make_rows(rng, layer, (2, 5))
    layer["mix"] = mix if mixed else None
    expected = exact_layer(x, ids, **layer)
    for compute, tolerance in TOLERANCES.items():
        assert_close(lowgemm.route(x, ids, compute=compute, **layer), expected, tolerance)


@pytest.mark.parametrize("form", FORMS[2:])
@pytest.mark.parametrize(
    "constants",
    [
        {"alpha": 1.702},
        {"beta": -1},
        {"limit": 0.5},
        {"limit": np.inf},
        {"alpha": 1.702, "beta": 1, "limit": 1.5},
    ],
    ids=str,
)
def test_alpha_beta_and_limit(form, constants, rng):
    layer = make_layer(rng, form, hidden=300) | constants
    x, ids, _ = make_rows(rng, layer)
    assert_close(lowgemm.route(x, ids, compute="fp32", **layer), exact_layer(x, ids, **layer))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("width", [1, 15, 16, 17, 64, 131])
def test_any_width(form, width, rng):
    layer = make_layer(rng, form, k=width + 2, hidden=width, n=width)
    x, ids, mix = make_rows(rng, layer)
    for shares in None, mix:
        y = lowgemm.route(x, ids, mix=shares, compute="fp32", **layer)
        assert_close(y, exact_layer(x, ids, shares, **layer))


@pytest.mark.parametrize("form", EVERY_KIND, ids=str)
def test_a_projection_has_the_bits_of_matmul(form, rng):
    count, n, k, rows = 3, 21, 768, 20
    weights = form.make(rng, count * n, k).weights
    up, bias = lowgemm.Experts(weights, count), rng.standard_normal((count, n), np.float32)
    x, ids, _ = make_rows(rng, {"up": up}, (rows,), 2)
    for compute, dtype in zip(modes_of(form), DTYPES * 2, strict=False):
        every = lowgemm.matmul(x.astype(dtype), weights, bias.ravel(), compute)
        expected = every.reshape(rows, count, n)[np.arange(rows)[:, None], ids]
        y = lowgemm.route(x.astype(dtype), ids, up, up_bias=bias, compute=compute)
        assert same_bits(y, expected)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("compute", [mode for mode in MODES if mode != "lut"])
@pytest.mark.parametrize("form", FORMS)
def test_the_same_bits_alone_as_in_a_batch_and_on_any_threads(form, compute, mixed, rng):
    layer = make_layer(rng, form, count=4, k=260, hidden=90, n=150)
    x, ids, mix = make_rows(rng, layer, (200,))

    def run(rows, threads):
        shares = mix[rows] if mixed else None
        return lowgemm.route(
            x[rows], ids[rows], mix=shares, compute=compute, threads=threads, **layer
        )

    whole = run(slice(None), 1)
    for rows in slice(None), slice(3, 40), slice(7, 12), 0, 199:
        for threads in 1, 2, 5:
            assert same_bits(run(rows, threads), whole[rows])


@pytest.mark.parametrize("mixed", [False, True])
def test_a_call_of_several_batches_has_the_bits_of_short_ones(mixed, rng):
    layer = make_layer(rng, "halves", k=8, hidden=4, n=3)
    x, ids, mix = make_rows(rng, layer, (7, 10_001))
    expected = [
        lowgemm.route(x[i], ids[i], mix=mix[i] if mixed else None, **layer) for i in range(7)
    ]
    y = lowgemm.route(x, ids, mix=mix if mixed else None, **layer)
    assert same_bits(y, np.stack(expected))


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("form", FORMS)
def test_a_short_float_is_rounded_only_at_the_end(form, dtype, rng):
    layer = make_layer(rng, form)
    x, ids, mix = make_rows(rng, layer)
    x = x.astype(dtype)
    for shares in None, mix:
        wide = lowgemm.route(x.astype(np.float32), ids, mix=shares, **layer)
        assert same_bits(lowgemm.route(x, ids, mix=shares, **layer), wide.astype(dtype))


@pytest.mark.parametrize("compute", TOLERANCES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("form", ["ungated", "interleaved"])
def test_nan_stays_in_its_row(form, activation, compute, rng):
    layer = make_layer(rng, form) | {"activation": activation, "compute": compute}
    layer |= {} if form == "ungated" else {"limit": 1}
    x, ids, mix = make_rows(rng, layer)
    clean = lowgemm.route(x, ids, mix=mix, **layer)
    x[2, 69] = mix[6, 1] = np.nan
    y = lowgemm.route(x, ids, mix=mix, **layer)
    assert np.isnan(y[[2, 6]]).all()
    assert same_bits(np.delete(y, [2, 6], axis=0), np.delete(clean, [2, 6], axis=0))


def test_an_expert_with_nan_spoils_only_the_rows_that_chose_it(rng):
    layer = make_layer(rng, "separate")
    x, ids, mix = make_rows(rng, layer, (30,))
    clean, chose = lowgemm.route(x, ids, mix=mix, **layer), (ids == 2).any(axis=1)
    for name in "gate_bias", "up_bias", "down_bias":
        layer[name][2] = np.nan
    y = lowgemm.route(x, ids, mix=mix, **layer)
    assert 0 < chose.sum() < 30 and np.isnan(y[chose]).all()
    assert same_bits(y[~chose], clean[~chose])

"""Drawn formats, shapes, layouts and options, against float64, ONNX Runtime and ggml."""

import dataclasses

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import lowgemm
from bounds import UNIT, assert_within, error_bound, exact_product, group_max, rounding_bound
from kit.peers import ggml, ort
from layouts import LAYOUTS
from references import host_runs, relative_error
from samples import DTYPES, GGML, NBITS, XNNPACK, modes_of

nbits_forms = st.sampled_from(NBITS)
any_form = st.one_of(
    nbits_forms,
    nbits_forms.map(lambda form: dataclasses.replace(form, g_idx=True)),
    st.sampled_from(GGML),
    st.sampled_from(XNNPACK),
)

ACTIVATIONS = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "outliers": lambda rng, shape: rng.standard_cauchy(shape).clip(-1e4, 1e4),
    "positive": lambda rng, shape: rng.uniform(0.9, 1, shape),
    "all lowest": lambda rng, shape: np.full(shape, -127.0),
    "all highest": lambda rng, shape: np.full(shape, 127.0),
    "sparse": lambda rng, shape: rng.standard_normal(shape) * (rng.random(shape) < 0.02),
    "rows of all sizes": lambda rng, shape: (
        rng.standard_normal(shape) * 10 ** rng.uniform(-12, 3, (shape[0], 1))
    ),
}


@st.composite
def products(draw, forms, styles=("random", "extreme")):
    form = draw(forms)
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    m, n, k = draw(st.integers(1, 40)), draw(st.integers(1, 100)), draw(st.integers(1, 1300))
    k += -k % form.k_step
    sample = form.make(rng, n, k, draw(st.sampled_from(styles)))
    x = ACTIVATIONS[draw(st.sampled_from(list(ACTIVATIONS)))](rng, (m, k))
    return form, sample, x.astype(np.float32), rng


@pytest.mark.heavy
@given(products(any_form), st.data())
def test_against_float64(product, data):
    form, sample, x, rng = product
    mode = data.draw(st.sampled_from(modes_of(form)), "mode")
    x = x.astype(data.draw(st.sampled_from(DTYPES), "dtype"))
    expected, bound = exact_product(x, sample), error_bound(x, sample, mode)
    size = float(np.median(np.abs(expected)))

    bias = clamp = None
    if data.draw(st.booleans(), "bias"):
        bias = (size * rng.standard_normal(expected.shape[1])).astype(np.float32)
        expected = expected + bias
        bound = bound + UNIT * np.abs(expected)
    if data.draw(st.booleans(), "clamp"):
        clamp = tuple(np.sort(size * rng.standard_normal(2)).astype(np.float32))
        expected = expected.clip(*clamp)  # which brings no two values further apart

    layout = LAYOUTS[data.draw(st.sampled_from(list(LAYOUTS)), "layout")]
    threads = data.draw(st.sampled_from([None, 1, 2, 3, 8]), "threads")
    y = lowgemm.matmul(layout(x), sample.weights, bias, mode, clamp, threads)
    assert y.dtype == x.dtype
    assert_within(y, expected, bound)


@given(products(st.sampled_from([form for form in NBITS if form.scale_type is np.float32])))
def test_against_onnx_runtime(product):
    """Both sides round the activations the same way or less, so each is within the bound."""
    _, sample, x, _ = product
    assume(host_runs(sample.source))
    for level, mode in [(0, "fp32"), (4, "int8")]:
        theirs = ort.matmul(x, sample.source, level).astype(np.float64)
        ours = lowgemm.matmul(x, sample.weights, compute=mode)
        assert_within(ours, theirs, 2 * error_bound(x, sample, mode))


@pytest.mark.heavy
@given(products(st.sampled_from(GGML), styles=["random"]))
def test_against_ggml(product):
    form, sample, x, _ = product
    theirs = ggml.matmul(x, sample.source, form.name).astype(np.float64)
    # ggml keeps the activations' scales and sums in fp16: 11 bits, and steps of at least 2^-24.
    largest = group_max(np.abs(x), sample.block_of).astype(np.float64)
    half_precision = (largest * 2.0**-11 + 127 * 2.0**-25) @ sample.span.T
    bound = 2 * (error_bound(x, sample, "int8") + rounding_bound(x, sample)) + half_precision
    assert_within(lowgemm.matmul(x, sample.weights), theirs, bound)


@pytest.mark.heavy
def test_no_gguf_type_loses_accuracy_by_leaving_ggml(rng):
    matrix, x = (rng.standard_normal((rows, 1024), np.float32) for rows in (64, 32))
    for form in GGML:
        data = ggml.quantize(matrix, form.name)
        exact = x.astype(np.float64) @ ggml.dequantize(data, form.name, 1024).T
        ours = lowgemm.matmul(x, lowgemm.from_ggml(data, form.name, n=64, k=1024))
        theirs = ggml.matmul(x, data, form.name)
        assert relative_error(ours, exact) <= 1.03 * relative_error(theirs, exact), form.name

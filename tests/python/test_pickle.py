"""Weights and Experts travel through their source format."""

import pickle

import numpy as np
import pytest

import lowgemm
from lowgemm._experts import scaled_experts
from lowgemm._weights import scaled
from samples import EVERY_KIND, NBits, modes_of, same_bits


def travelled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("style", ["random", "extreme"])
@pytest.mark.parametrize("form", EVERY_KIND, ids=str)
def test_weights_come_back_with_the_same_bits(form, style, rng):
    k = -(-300 // form.k_step) * form.k_step
    sample = form.make(rng, 19, k, style)
    weights, twin, x = sample.weights, travelled(sample.weights), rng.standard_normal((3, k))
    assert repr(twin) == repr(weights)
    np.testing.assert_array_equal(twin.dequantize(), sample.values)
    for mode in modes_of(form):
        assert same_bits(*(lowgemm.matmul(x, w, compute=mode) for w in (weights, twin)))


def test_a_pickle_holds_the_source_and_not_the_packed_layout(rng):
    sample = NBits(4, 32).make(rng, 32, 256)
    assert sample.weights.to_nbits()[0].tobytes() in pickle.dumps(sample.weights)


def test_factors_travel_too(rng):
    weights = lowgemm.quantize(rng.standard_normal((12, 64)))
    for packed in scaled(weights, 0.375), scaled_experts(weights, [1, 0.5, 3]):
        assert same_bits(travelled(packed).dequantize(), packed.dequantize())
    assert travelled(lowgemm.Experts(weights, 4)).shape == (4, 3, 64)

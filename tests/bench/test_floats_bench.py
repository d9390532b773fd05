import pytest

from bench import floats


@pytest.mark.parametrize("name", floats.TYPES)
def test_every_side_computes_the_same_product(name):
    *_, ggml, blas, dnn, error, _, _ = floats.measure_row((name, 20, 32, 64), 1, 100)
    assert ggml and blas and dnn
    assert float(error) < (4e-3 if name == "BF16" else 1e-6)

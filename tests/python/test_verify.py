"""`lowgemm verify` on a made-up GGUF file. The loaders' tests run it on their own formats."""

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from lowgemm import _verify
from model_files import write_gguf


@pytest.fixture
def blocks():
    """Three of the slices in which a layer is checked, from another seed than its input's."""
    rng = np.random.default_rng(1)
    return gguf.quantize(rng.standard_normal((600, 1024), np.float32), Type.Q4_0)


@pytest.fixture
def verify(blocks, tmp_path, capsys):
    def run():
        path = write_gguf(tmp_path / "my model", {"up.weight": (blocks, Type.Q4_0)})
        return _verify.main([str(path)]), capsys.readouterr().out

    return run


def test_a_sound_layer_has_the_error_that_int8_costs(verify):
    status, printed = verify()
    *words, error, expected, verdict = printed.splitlines()[1].split()
    assert (status, verdict) == (0, "ok")
    assert words == ["up.weight", "Q4_0", "600", "x", "1024", "equal"]
    assert error == expected and 0.5 < float(error.rstrip("%")) < 0.56


def test_a_product_that_is_off_by_half_a_percent_fails(verify, monkeypatch):
    matmul = _verify.matmul
    monkeypatch.setattr(_verify, "matmul", lambda x, w: matmul(x, w) * 1.005)
    status, printed = verify()
    assert status == 1 and "equal" in printed and "0 ok, 1 FAILED" in printed


@pytest.mark.parametrize("row", [0, 599])
def test_one_wrong_bit_of_one_weight_fails(verify, monkeypatch, row):
    dequantize_rows = _verify._core.dequantize_rows

    def spoiled(handle, rows, values):
        dequantize_rows(handle, rows, values)
        values.view(np.uint32)[rows == row, -1] ^= 1

    monkeypatch.setattr(_verify._core, "dequantize_rows", spoiled)
    status, printed = verify()
    assert status == 1 and "DIFFERENT" in printed


def test_a_scale_that_is_not_finite_fails(verify, blocks):
    blocks[7, :2] = np.float16([np.inf]).view(np.uint8)
    assert verify()[0] == 1


def test_values_without_a_reference_are_called_unchecked(verify, monkeypatch):
    def cannot(data, type):
        raise NotImplementedError

    monkeypatch.setattr(gguf, "dequantize", cannot)
    status, printed = verify()
    assert status == 0 and "unchecked" in printed and "cannot decode Q4_0" in printed


def test_a_file_that_cannot_be_read_gets_one_line(tmp_path, capsys):
    (tmp_path / "page.html").write_text("<html>")
    for name, cause in ("page.html", "expected a GGUF or ONNX file"), ("absent", "No such file"):
        assert _verify.main([str(tmp_path / name)]) == 2
        printed = capsys.readouterr()
        assert not printed.out and cause in printed.err and printed.err.count("\n") == 1

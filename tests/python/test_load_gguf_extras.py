"""What a GGUF file holds beside its matrices: their scales, and metadata."""

import math

import gguf
import ml_dtypes
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from numpy.testing import assert_array_equal

import lowgemm
from model_files import ONES, write_gguf
from samples import same_bits

X = np.ones(32, np.float32)
EXPERTS = np.tile(ONES[0], (3, 1, 1)), Type.Q4_0


def floats(*values):
    return np.array(values, np.float32), Type.F32


@pytest.fixture
def load(tmp_path):
    return lambda *arguments: lowgemm.load(write_gguf(tmp_path / "model.gguf", *arguments))


@pytest.mark.parametrize("kind", [Type.F32, Type.F16, Type.BF16])
@pytest.mark.parametrize("scale", [0.25, -3, 0, 1])
def test_a_scale_multiplies_its_matrix_alone(scale, kind, load):
    stored = gguf.quantize(floats(scale)[0], kind), kind
    layers = load({"a.scale": stored, "a.weight": ONES, "b.weight": ONES})
    assert list(layers) == ["a.weight", "b.weight"]
    assert layers["a.weight"].dequantize().tolist() == [[scale] * 32]
    assert lowgemm.matmul(X, layers["a.weight"], compute="fp32") == 32 * scale
    assert lowgemm.matmul(X, layers["b.weight"], compute="fp32") == 32


def test_each_expert_has_its_own_scale_also_from_another_part(tmp_path):
    tensors = {
        "up.weight": EXPERTS,
        "up.scale": floats(2, 1, 0.5),
        "up.input_scale": floats(7, 7, 7),
    }
    write_gguf(tmp_path / "big.gguf", tensors, split_max_tensors=1)
    layers = lowgemm.load(tmp_path / "big-00001-of-00003.gguf")
    assert [lowgemm.matmul(X, w, compute="fp32").item() for w in layers.values()] == [64, 32, 16]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_scale_comes_before_the_bias_the_clamp_and_the_rounding(dtype, load):
    w = load({"a.weight": ONES, "a.scale": floats(2**-12)})["a.weight"]
    x = np.outer([4096, 16384, -4096, math.inf], X).astype(dtype)  # unscaled, too much for fp16
    out = np.empty((4, 2), dtype)[:, :1]
    assert lowgemm.matmul(x, w, [100], "fp32", (70, 200), out=out) is out
    assert out[:3, 0].tolist() == [132, 200, 70] and not math.isfinite(out[3, 0])
    assert lowgemm.matmul(x[:0], w).shape == (0, 1)


@pytest.mark.parametrize("compute", ["int8", "int8_row", "int16", "fp32"])
def test_a_scale_is_one_rounding_after_the_product(compute, load, rng):
    data = gguf.quantize(rng.standard_normal((24, 64), np.float32), Type.Q8_0), Type.Q8_0
    layers = load({"a.weight": data, "a.scale": floats(0.3), "b.weight": data})
    x = rng.standard_normal((2, 5, 64), np.float32)
    scaled, plain = (lowgemm.matmul(x, w, compute=compute) for w in layers.values())
    assert same_bits(scaled, plain * np.float32(0.3))


def test_scaled_weights_refuse_what_others_do_and_an_export(load):
    w = load({"a.weight": ONES, "a.scale": floats(0.3)})["a.weight"]
    assert "scale=0.3" in repr(w)
    with pytest.raises(ValueError, match=r"scale of 0\.3"):
        w.to_nbits()
    for clamp in (1, 0), (math.nan, None):
        with pytest.raises(ValueError, match="clamp"):
            lowgemm.matmul(X, w, clamp=clamp)
    with pytest.raises(ValueError, match="out: overlaps x"):
        lowgemm.matmul(X, w, out=X[:1])


@pytest.mark.parametrize(
    ("matrix", "key", "scale"),
    [
        (ONES, "a.weight", (X, Type.F32)),
        (ONES, "a.weight", (np.ones(1, np.int32), Type.I32)),
        (EXPERTS, "a.weight[1]", floats(2)),
    ],
)
def test_a_scale_of_another_form_refuses_its_matrix(matrix, key, scale, load):
    layers = load({"a.weight": matrix, "a.scale": scale, "b.weight": ONES})
    with pytest.raises(ValueError, match=r"model\.gguf: a\.weight.*cannot apply a\.scale"):
        layers[key]
    assert layers["b.weight"].shape == (1, 32)


def test_a_rotated_basis_is_announced(load):
    with pytest.warns(UserWarning, match="Hadamard"):
        load({"a.weight": ONES}, {"prism.hadamard.version": 1})


def vocabulary(size):
    words = ["", *(f"слово{number}" for number in range(size))]
    return {"words": words, "scores": [0.5] * size, "nested": [[1, 2], [3]], "flags": [True] * 3}


def test_a_vocabulary_is_stepped_over(load, monkeypatch):
    reads, read = [], gguf.GGUFReader._get
    monkeypatch.setattr(gguf.GGUFReader, "_get", lambda *a, **k: reads.append(1) or read(*a, **k))
    assert_array_equal(load({"w": ONES}, vocabulary(5000))["w"].dequantize(), [X])
    assert 0 < len(reads) < 100


@pytest.mark.parametrize("last", ["words", "scores"])
def test_a_cut_in_the_vocabulary_is_noticed(last, tmp_path):
    path = write_gguf(tmp_path / "model.gguf", {}, {last: vocabulary(20)[last]})
    whole = path.read_bytes()
    for size in range(len(whole.rstrip(b"\0"))):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"model\.gguf: truncated"):
            lowgemm.load(path)

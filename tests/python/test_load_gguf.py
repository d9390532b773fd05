import gc
import re

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from numpy.testing import assert_array_equal

import lowgemm
from kit.peers import ggml
from lowgemm import _verify
from model_files import write_gguf

MATRIX = np.random.default_rng(3).standard_normal((24, 256), np.float32)
TENSORS = {
    "dense": (ggml.quantize(MATRIX, "Q4_K"), Type.Q4_K),
    "norm": (MATRIX[0], Type.F32),
    "exotic": (np.zeros((2, 292), np.uint8), Type.Q8_K),
    "half": (MATRIX.astype(np.float16), Type.F16),
    "experts": (ggml.quantize(MATRIX, "MXFP4").reshape(3, 8, -1), Type.MXFP4),
    "last": (ggml.quantize(MATRIX, "Q8_0"), Type.Q8_0),
}
NAMES = ["dense", "exotic", "experts[0]", "experts[1]", "experts[2]", "last"]


def assert_complete(layers):
    assert list(layers) == NAMES and len(layers) == len(NAMES)
    for name in ("dense", "last"):
        assert_array_equal(layers[name].dequantize(), gguf.dequantize(*TENSORS[name]))
    for index, expert in enumerate(gguf.dequantize(*TENSORS["experts"])):
        assert_array_equal(layers[f"experts[{index}]"].dequantize(), expert)


@pytest.fixture
def model(tmp_path):
    return write_gguf(tmp_path / "model.gguf", TENSORS)


@pytest.fixture
def parts(tmp_path):
    write_gguf(tmp_path / "big.gguf", TENSORS, split_max_tensors=2)
    return sorted(tmp_path.glob("big-*-of-00003.gguf"))


def test_dense_and_expert_tensors(model):
    assert_complete(lowgemm.load(model))
    assert_complete(lowgemm.load(str(model.rename(model.with_name("Модель 1.GGUF")))))


def test_an_unsupported_type_is_refused_only_when_asked_for(model):
    layers = lowgemm.load(model)
    assert "exotic" in layers
    with pytest.raises(ValueError, match=r"model\.gguf: exotic: .*") as refusal:
        layers["exotic"]
    assert "Q8_K" in str(refusal.value) and "Q4_K" in str(refusal.value)
    assert layers["last"] is layers["last"]


@pytest.mark.parametrize(
    ("name", "hint"),
    [("norm", "F32"), ("half", "F16"), ("other", "no quantized matrix")],
)
def test_other_names_say_why_they_are_not_keys(model, name, hint):
    layers = lowgemm.load(model)
    assert name not in layers and layers.get(name) is None
    with pytest.raises(KeyError, match=re.escape(hint)):
        layers[name]


def test_weights_outlive_the_file(model):
    weights = lowgemm.load(model)["last"]
    gc.collect()
    model.write_bytes(b"")
    model.unlink()
    assert_array_equal(weights.dequantize(), gguf.dequantize(*TENSORS["last"]))


def test_any_part_opens_a_split_model(parts):
    assert len(parts) == 3
    for part in parts:
        assert_complete(lowgemm.load(part))


def test_a_missing_renamed_or_mixed_up_part_is_named(parts):
    renamed = parts[1].rename(parts[1].with_name("renamed.gguf"))
    with pytest.raises(ValueError, match=f"part 2 of 3 is missing: .*{parts[1].name}"):
        lowgemm.load(parts[0])
    with pytest.raises(ValueError, match=r"renamed\.gguf: this is one of 3 parts"):
        lowgemm.load(renamed)
    parts[1].write_bytes(parts[2].read_bytes())
    with pytest.raises(ValueError, match="expected 6 tensors, found 4"):
        lowgemm.load(parts[0])


def test_a_file_cut_anywhere_is_refused(model):
    whole = model.read_bytes()
    for size in [*range(0, 400, 3), *range(400, len(whole), 997), len(whole) - 1]:
        model.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"model\.gguf: truncated"):
            lowgemm.load(model)


def test_foreign_files_are_refused(tmp_path):
    page = tmp_path / "page.gguf"
    page.write_text("<html>Please log in to download this model.</html>")
    with pytest.raises(ValueError, match=r"page\.gguf: .*not GGUF.*magic"):
        lowgemm.load(page)
    with pytest.raises(FileNotFoundError, match=r"absent\.gguf"):
        lowgemm.load(tmp_path / "absent.gguf")
    with pytest.raises(ValueError, match=r"big\.gguf: big-endian"):
        lowgemm.load(write_gguf(tmp_path / "big.gguf", TENSORS, endianess=gguf.GGUFEndian.BIG))


def test_verify_reports_each_layer(model, capsys):
    assert _verify.main([str(model)]) == 0
    _, *lines, summary = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == NAMES
    assert summary.endswith("5 ok, 0 FAILED, 1 refused")


def test_verify_takes_a_blob_with_scales(tmp_path):
    scales = np.array([0.3, -2, 1], np.float32), Type.F32
    path = write_gguf(
        tmp_path / "sha256-0123", {"up.weight": TENSORS["experts"], "up.scale": scales}
    )
    assert _verify.main([str(path)]) == 0

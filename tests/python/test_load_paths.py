"""What `load` makes of names, links and things that are no model."""

import io
import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import lowgemm
from model_files import ONES, as_in_a_download_cache, write_gguf

TENSORS = {"w": ONES, "v": ONES}


def write_onnx(path, **options):
    """32 weights of 1."""
    arrays = {"w": np.full((1, 1, 16), 0x99, np.uint8), "s": np.ones(1, np.float32)}
    sizes = {"K": 32, "N": 1, "block_size": 32}
    node = helper.make_node("MatMulNBits", ["x", *arrays], ["y"], domain="com.microsoft", **sizes)
    tensors = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    model = helper.make_model(helper.make_graph([node], "graph", [], [], tensors))
    onnx.save(model, path, format="protobuf", **options)
    return path


def write_external(folder, location="model.onnx_data"):
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    options = {"save_as_external_data": True, "location": location, "size_threshold": 0}
    return write_onnx(folder / "model.onnx", **options)


def set_external(path, key, value):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        [entry] = [entry for entry in tensor.external_data if entry.key == key]
        if value is None:
            tensor.external_data.remove(entry)
        else:
            entry.value = value
    path.write_bytes(model.SerializeToString())


def assert_loads(path, name="w"):
    assert lowgemm.load(path)[name].dequantize().tolist() == [[1] * 32]


either_format = pytest.mark.parametrize(
    "write", [lambda path: write_gguf(path, TENSORS), write_onnx], ids=["gguf", "onnx"]
)


@either_format
@pytest.mark.parametrize("name", ["sha256-0123", "m.gguf", "m.onnx", "M.ONNX", "m.bin", "m.json"])
def test_a_file_is_known_by_its_content(write, name, tmp_path):
    path = write(tmp_path / name)
    for spelling in path, str(path), bytes(path):
        assert_loads(spelling)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "an empty one"),
        (b"version https://git-lfs.github.com/spec/v1\n" + bytes(9999), "git-lfs"),
        (b"\x08\x01\0\0\0\0\0\0" + b'{"__metadata__":{}}', "no config.json"),
        (b"\x08\x01\xff", "not an ONNX model"),
        (b"GGUF\3\0\0\0", "truncated"),
    ],
    ids=["empty", "pointer", "safetensors", "protobuf", "cut"],
)
def test_other_content_is_described(content, cause, tmp_path):
    (tmp_path / "blob").write_bytes(content)
    with pytest.raises(ValueError, match=f"blob: .*{cause}"):
        lowgemm.load(tmp_path / "blob")


def test_what_is_no_file_is_described(tmp_path):
    with pytest.raises(ValueError, match=r"no config\.json"):
        lowgemm.load(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="got a pipe"):
        lowgemm.load(tmp_path / "pipe")
    with pytest.raises(FileNotFoundError, match="absent"):
        lowgemm.load(tmp_path / "absent")


@either_format
@pytest.mark.parametrize(
    "form", [bytes, bytearray, memoryview, io.BytesIO, lambda data: data.decode("latin-1")]
)
@pytest.mark.parametrize("copies", [1, 1000])
def test_contents_in_place_of_a_path_get_a_short_message(write, form, copies, tmp_path):
    with pytest.raises((ValueError, TypeError), match="path: expected the name") as refusal:
        lowgemm.load(form(write(tmp_path / "model").read_bytes() * copies))
    assert len(str(refusal.value)) < 200


def test_so_do_contents_in_place_of_other_arguments():
    data = bytes(18_000)
    for arguments in ("Q4_0", data, 1000, 32), (data, "Q4_0", data, 32):
        with pytest.raises(TypeError) as refusal:
            lowgemm.from_ggml(*arguments)
        assert len(str(refusal.value)) < 200


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("location", ["model.onnx_data", "data/v1..2.bin"])
def test_external_data_behind_links(link, location, tmp_path):
    path = write_external(tmp_path / "snapshot", location)
    as_in_a_download_cache(path.parent, link)
    assert_loads(path)
    (tmp_path / "shortcut").symlink_to(path)
    assert_loads(tmp_path / "shortcut")
    (tmp_path / "folder").symlink_to(path.parent)
    assert_loads(tmp_path / "folder/model.onnx")


def test_external_data_in_a_linked_folder(tmp_path):
    path = write_external(tmp_path / "model", "data/weights")
    path.with_name("data").rename(tmp_path / "big disk")
    path.with_name("data").symlink_to(tmp_path / "big disk")
    assert_loads(path)
    (tmp_path / "big disk/weights").unlink()
    (tmp_path / "big disk/weights").symlink_to("gone")
    with pytest.raises(ValueError, match=r"missing: .*weights, a link to gone"):
        lowgemm.load(path)


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("suffix", [".gguf", ""])
def test_gguf_parts_behind_links(link, suffix, tmp_path):
    (folder := tmp_path / "snapshot").mkdir()
    write_gguf(folder / "big.gguf", TENSORS, split_max_tensors=1)
    first, _ = (part.rename(part.with_suffix(suffix)) for part in sorted(folder.iterdir()))
    as_in_a_download_cache(folder, link)
    assert_loads(first, "v")
    for name in "shortcut", first.name:
        (tmp_path / name).symlink_to(first)
        assert_loads(tmp_path / name, "v")


@pytest.mark.parametrize(
    "location",
    [
        "{}/data",
        "{}/model/data",
        "../data",
        "sub/../../data",
        "../model/data",
        r"..\data",
        "C:data",
    ],
)
def test_external_data_may_not_name_a_path_outside_the_folder(location, tmp_path):
    path = write_external(tmp_path / "model", "data")
    (tmp_path / "model/sub").mkdir()
    os.link(tmp_path / "model/data", tmp_path / "data")
    set_external(path, "location", location.format(tmp_path))
    with pytest.raises(ValueError, match=r"model\.onnx: .*outside the model's folder"):
        lowgemm.load(path)


def test_external_data_may_take_a_detour_and_omit_its_length(tmp_path):
    path = write_external(tmp_path, "data")
    set_external(path, "location", "./sub/../data")
    set_external(path, "length", None)
    assert_loads(path)


@pytest.mark.parametrize("kind", ["gguf", "onnx"])
def test_a_file_that_is_overwritten_gives_no_more_layers(kind, tmp_path):
    model = write_gguf(tmp_path / "m", TENSORS) if kind == "gguf" else write_external(tmp_path)
    file = model if kind == "gguf" else tmp_path / "model.onnx_data"
    os.utime(file, (0, 0))
    layers = lowgemm.load(model)
    file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(ValueError, match=f"{file.name} has changed since it was opened"):
        layers["w"]


def test_a_file_that_is_replaced_gives_the_layers_that_were_opened(tmp_path):
    layers = lowgemm.load(write_gguf(tmp_path / "m", TENSORS))
    write_gguf(tmp_path / "new", {"other": ONES}).replace(tmp_path / "m")
    assert layers["w"].dequantize().tolist() == [[1] * 32]

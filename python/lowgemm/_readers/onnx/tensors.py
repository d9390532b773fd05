"""Reads an ONNX model's stored tensors, also from external data.

The onnx package refuses external data behind a link, which is how download caches keep it. The
links are the user's own. Only the names in the model are not trusted.
"""

import math
import ntpath
import os
from pathlib import Path, PureWindowsPath

import onnx
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from ..._arguments import Array
from ..contents import Stamp


def external_file(tensor: onnx.TensorProto, folder: Path) -> Path:
    location = ExternalDataInfo(tensor).location
    named = PureWindowsPath(ntpath.normpath(location))  # knows both kinds of separator
    if named.anchor or ".." in named.parts:
        raise ValueError(f"its external data names a path outside the model's folder: {location}")
    return folder / os.path.normpath(location)


def _locate(tensor: onnx.TensorProto, folder: Path) -> tuple[Path, int, int]:
    """The file, offset and length of a tensor's external data, which must all be there."""
    file, info = external_file(tensor, folder), ExternalDataInfo(tensor)
    if not file.is_file():
        link = f", a link to {file.readlink()}" if file.is_symlink() else ""
        raise ValueError(f"its external data is missing: {file}{link}")
    offset, length, size = info.offset or 0, info.length, file.stat().st_size
    if not length:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        length = math.prod(tensor.dims) * dtype.itemsize
    if offset < 0 or length < 0 or size < offset + length:
        raise ValueError(
            f"its external data is truncated: {file} has {size} bytes, "
            f"and {tensor.name} ends at {offset + length}"
        )
    return file, offset, length


class DataFolder:
    """One that has all the data of these external tensors."""

    def __init__(self, path: Path, tensors: list[onnx.TensorProto]) -> None:
        files = {_locate(tensor, path)[0] for tensor in tensors}
        self.path, self.stamps = path, {file: Stamp(file, stays_open=False) for file in files}


def to_array(tensor: onnx.TensorProto, folder: DataFolder) -> Array:
    if uses_external_data(tensor):
        file, offset, length = _locate(tensor, folder.path)
        folder.stamps[file].check()
        tensor = onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
        with file.open("rb") as stream:
            stream.seek(offset)
            tensor.raw_data = stream.read(length)
    return onnx.numpy_helper.to_array(tensor)

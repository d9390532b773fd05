"""Small model files, and the places where people keep them."""

import os

import gguf
import numpy as np

# One Q4_0 block: a scale of 1, and 32 codes of 9.
ONES = np.frombuffer(b"\x00\x3c" + b"\x99" * 16, np.uint8)[None], gguf.GGMLQuantizationType.Q4_0


def write_gguf(path, tensors, metadata=(), **options):
    """`tensors` maps names to (data, type)."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    for key, value in dict(metadata).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def as_in_a_download_cache(folder, link):
    """Moves each file to a folder of numbered blobs, and leaves a link in its place."""
    (blobs := folder.with_name("blobs")).mkdir()
    for number, file in enumerate([file for file in folder.rglob("*") if file.is_file()]):
        blob = file.rename(blobs / str(number))
        link(os.path.relpath(blob, file.parent) if link is os.symlink else blob, file)

"""Writes GPTQ, AWQ, AutoRound and compressed-tensors checkpoints with their makers' own packers."""

import json
import re
from dataclasses import dataclass, field, replace

import torch
from safetensors.torch import load_file, save_file

from packers import PACKERS, Rounded, importable

# The matrices that quantizers leave alone: embeddings and routers.
FLOAT_LAYERS = re.compile(r"embed|\.(wte|wpe|gate|router|shared_expert_gate)$")


@dataclass(frozen=True)
class Options:
    bits: int = 4
    group_size: int = 32  # or -1 for a whole row
    sym: bool = False
    desc_act: bool = False  # not for AWQ, and only for the old compressed-tensors
    format: str | None = None  # such as gptq_v2, gemv or int-quantized
    scale_type: torch.dtype = torch.float16
    pack_dtype: torch.dtype = torch.int32  # GPTQ only
    gptqmodel: str | None = None  # an old version, whose zero points to write
    gptqmodel_bits: int | None = None  # the width that it takes every layer for
    per_tensor: bool = False  # compressed-tensors only, with a group_size of -1
    lm_head: bool = False
    overrides: dict = field(default_factory=dict)  # other options, by a pattern of layer names
    shards: int = 1  # each layer's tensors are dealt out over them


def write_checkpoint(model, folder, method, **options):
    """Quantizes a float transformers model into `folder`, under the names that it saves with.

    `method` is a key of PACKERS, and `options` are those of Options. Returns each quantized
    layer's values by its name in the files, as a NumPy array of float32 [N, K].
    """
    model.save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors", backend="pread")
    (folder / "model.safetensors").unlink()
    for name, module in model.named_modules():
        if type(module).__name__ == "Conv1D":
            tensors[f"{name}.weight"] = tensors[f"{name}.weight"].T
    config = json.loads((folder / "config.json").read_text())
    return write_tensors(tensors, folder, method, config, **options)


def write_tensors(tensors, folder, method, config=(), **options):
    """The same, from a state dict."""
    packer, options = PACKERS[method], Options(**options)
    overrides = {pattern: replace(options, **each) for pattern, each in options.overrides.items()}
    stored, values = {}, {}
    with importable(packer.folder):
        for key, tensor in tensors.items():
            name = key.removesuffix(".weight")
            left_alone = FLOAT_LAYERS.search(name) or (name == "lm_head" and not options.lm_head)
            if tensor.ndim != 2 or name == key or left_alone:
                stored[key] = tensor
                continue
            own = next((each for at, each in overrides.items() if re.match(at, name)), options)
            rounded = Rounded.of(tensor, own)
            stored |= {f"{name}.{part}": data for part, data in packer.pack(rounded, own).items()}
            values[name] = rounded.values.numpy()
        config = dict(config, quantization_config=packer.config(options, overrides))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_shards(stored, folder, options.shards)
    return values


def save_shards(tensors, folder, count):
    names = [f"model-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)]
    names = names if count > 1 else ["model.safetensors"]
    shard_of = {key: names[i % count] for i, key in enumerate(tensors)}
    for name in names:
        shard = {key: data.contiguous() for key, data in tensors.items() if shard_of[key] == name}
        save_file(shard, folder / name, {"format": "pt"})
    if count > 1:
        index = {"metadata": {}, "weight_map": shard_of}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))

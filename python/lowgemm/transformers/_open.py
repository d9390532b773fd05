"""Opens a model that is quantized already, by whichever tool."""

import copy
import os
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig
from transformers.utils.hub import cached_file

from .._matmul import mode_code
from .._readers.checkpoint.config import FILES, read_config
from .._readers.checkpoint.model import beside_its_config, check_method
from .._readers.checkpoint.tensors import find_source
from .._readers.contents import blaming
from .._readers.load import kind_of, needing_packages
from ._config import METHOD, Head, LowgemmConfig
from ._origin import Origin

_HUB_OPTIONS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
)


def from_pretrained(
    name: str | os.PathLike[str], *, compute: str | None = None, head: Head = "float", **kwargs: Any
) -> Any:
    """A quantized checkpoint, such as GPTQ's, a GGUF file or a saved lowgemm model, on our kernels.

    Its quantized layers are packed as they are, with no rounding and no float copy.

    Args:
        name: a folder, a GGUF or safetensors file, or a repository of the Hugging Face Hub. In a
            repository, `gguf_file=` names a GGUF file.
        compute: as for `lowgemm.matmul`. By default "int8", or the modes that were saved.
        head: as for `LowgemmConfig`, if the model's own head is float.
        kwargs: for transformers' `from_pretrained`, such as `dtype` and `revision`.
    """
    if "quantization_config" in kwargs:
        raise TypeError("quantization_config: pass it to transformers' own from_pretrained")
    mode_code(compute or "int8")
    ours, name = LowgemmConfig(head=head), os.fspath(name)
    hub: dict[str, Any] = {key: kwargs.pop(key) for key in _HUB_OPTIONS if key in kwargs}
    wants_report = kwargs.pop("output_loading_info", False)
    if gguf_file := kwargs.pop("gguf_file", None):
        name = _fetch_gguf(name, gguf_file, hub)
    is_file = os.path.isfile(name) or name.lower().endswith((".gguf", ".safetensors"))
    if is_file and kind_of(Path(name)) == "gguf":
        model, report = _open_gguf(Path(name).absolute(), ours, compute, kwargs)
    else:
        model, report = _open_checkpoint(name, ours, compute, hub, kwargs)
    if missing := sorted(report["missing_keys"]):
        more = f" and {len(missing) - 1} more" if missing[1:] else ""
        raise ValueError(f"{name}: found no tensor for {missing[0]}{more}, which would be random")
    return (model, report) if wants_report else model


def _fetch_gguf(repository: str, file: str, hub: dict[str, Any]) -> str:
    with needing_packages("gguf"):
        from .._readers.gguf.model import part_names
    paths = [cached_file(repository, part, **hub) for part in part_names(file)]
    return str(paths[0])


def _open_gguf(path: Path, ours: LowgemmConfig, compute: str | None, kwargs: dict[str, Any]) -> Any:
    with needing_packages("gguf"):
        from ._gguf import read_model
    config, floats, layers = read_model(path)
    ours._origin = Origin(layers=layers, compute=compute)
    kwargs.setdefault("dtype", kwargs.pop("torch_dtype", torch.float32))
    model_class: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    model, report = _load(model_class, None, config, ours, kwargs | {"state_dict": floats})
    # llama.cpp would apply these.
    if unused := report["unexpected_keys"] | layers.keys() - dict(model.named_modules()).keys():
        raise ValueError(f"{path}: {model_class.__name__} has no place for its {min(unused)}")
    return model, report


def _open_checkpoint(
    name: str, ours: LowgemmConfig, compute: str | None, hub: dict[str, Any], kwargs: dict[str, Any]
) -> Any:
    file = beside_its_config(Path(name)) if os.path.isfile(name) else None
    name = str(file.parent) if file else name
    trust = {"trust_remote_code": kwargs.get("trust_remote_code")}
    config = copy.deepcopy(kwargs.pop("config", None)) or AutoConfig.from_pretrained(
        name, **hub, **trust
    )
    optional = hub | {"_raise_exceptions_for_missing_entries": False}
    main_config, *_ = (cached_file(name, each, **optional) for each in FILES)  # downloads them all
    folder = Path(str(main_config)).parent
    with blaming(name, ValueError):
        stored = read_config(folder)
        check_method(stored)
        if stored["quant_method"] == METHOD:
            ours = LowgemmConfig.from_dict(stored, head=ours.head)
        if os.path.isdir(name) and "variant" not in kwargs:  # AutoGPTQ's files have other names
            config.transformers_weights = find_source(file or folder).name
    ours._origin = Origin(stored, compute=compute)
    for each in config, config.get_text_config(decoder=True):
        vars(each).pop("quantization_config", None)
        vars(each).pop("compression_config", None)

    model_class: Any = getattr(transformers, (config.architectures or [""])[0], None)
    if getattr(model_class, "config_class", None) is not type(config):
        model_class = transformers.AutoModelForCausalLM
    model, report = _load(model_class, name, config, ours, hub | kwargs)
    vars(model.config).pop("transformers_weights", None)
    return model, report


def _load(
    model_class: Any, name: str | None, config: Any, ours: LowgemmConfig, kwargs: dict[str, Any]
) -> Any:
    # Given a config, transformers would no longer let arguments change its settings.
    for key in kwargs.keys() - {"dtype", "torch_dtype"}:
        if hasattr(config, key):
            setattr(config, key, kwargs.pop(key))
    config.quantization_config = ours
    return model_class.from_pretrained(name, config=config, output_loading_info=True, **kwargs)

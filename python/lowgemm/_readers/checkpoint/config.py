"""Finds a checkpoint's quantization config, wherever its maker put it."""

from pathlib import Path

from .scheme import Config, lower
from .tensors import read_json

_SECTIONS = ("quantization_config", "compression_config")
_OWN_FILES = ("quantize_config.json", "quant_config.json")
FILES = ("config.json", *_OWN_FILES)
_SYNONYMS = {"method": "quant_method", "w_bit": "bits", "q_group_size": "group_size"}
_SPELLINGS = {"compressed_tensors": "compressed-tensors", "auto_round": "auto-round"}
# Older configs name no method, but have a key that gives it away.
_METHOD_BY_KEY = {
    "config_groups": "compressed-tensors",
    "sparsity_config": "compressed-tensors",
    "load_in_4bit": "bitsandbytes",
    "load_in_8bit": "bitsandbytes",
    "zero_point": "awq",
    "w_bit": "awq",
    "desc_act": "gptq",
    "bits": "gptq",
}
# If two configs differ in one of these, neither can be trusted.
_DECISIVE = ("checkpoint_format", "format", "group_size")


def read_config(folder: Path) -> Config:
    """Always has `quant_method`, in lower case."""
    files = [name for name in FILES if (folder / name).is_file()]
    if not files:
        raise ValueError(f"found no config.json or {_OWN_FILES[0]}, which a checkpoint needs")
    contents = {name: read_json(folder / name) for name in files}
    if "config.json" in contents:
        contents["config.json"] = _section(contents["config.json"])
    configs = {name: _normalized(content) for name, content in contents.items() if content}
    if not configs:
        raise ValueError(
            "config.json has no quantization_config, so no layer is quantized; "
            "lowgemm.transformers.LowgemmConfig quantizes a float model"
        )

    # config.json often holds only some of what the maker's own file does.
    (first, config), *others = configs.items()
    for name, other in others:
        if other["quant_method"] == config["quant_method"]:
            for key in _DECISIVE:
                if key in config and key in other and lower(config[key]) != lower(other[key]):
                    values = f"{config[key]} in {first}, but {other[key]} in {name}"
                    raise ValueError(f"{key} is {values}")
            config = other | config
    return config


def _section(model: Config) -> Config:
    if isinstance(model.get("quantization"), dict) and "bits" in model["quantization"]:
        return {"quant_method": "mlx"}
    for owner in model, model.get("text_config"):
        for name in _SECTIONS:
            if isinstance(owner, dict) and isinstance(section := owner.get(name), dict) and section:
                return section
    # A part that was quantized alone, such as a vision tower, once had the config for all.
    parts = (each.get(_SECTIONS[0]) for each in model.values() if isinstance(each, dict))
    return next((each for each in parts if each and each.get("quant_method") == "lowgemm"), {})


def _normalized(stored: Config) -> Config:
    given = {key: value for key, value in stored.items() if value is not None}
    config = {_SYNONYMS[key]: given[key] for key in _SYNONYMS if key in given} | given
    implied = next((method for key, method in _METHOD_BY_KEY.items() if key in given), "unknown")
    method = lower(config.get("quant_method", implied))
    return config | {"quant_method": _SPELLINGS.get(method, method)}

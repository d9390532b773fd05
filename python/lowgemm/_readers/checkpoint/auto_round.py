"""AutoRound's own export, which has GPTQ's or AWQ's tensors under a config of its own."""

from . import awq, gptq
from .layer import CheckpointLayer
from .scheme import Config, lower
from .tensors import Tensor

_AWQ = "gemm"
# By packing_format.
_FORMATS = {
    "auto_round:auto_gptq": "gptq",
    "auto_round:gptq": "gptq",
    "auto": "gptq",
    "auto_round": "gptq_v2",
    "auto_round:gptqmodel": "gptq_v2",
    "auto_round:auto_awq": _AWQ,
    "auto_round:awq": _AWQ,
}
_FLOAT_BITS = 16


def read(config: Config, tensors: dict[str, Tensor]) -> dict[str, CheckpointLayer]:
    packing = lower(config.get("packing_format", "auto"))
    if packing not in _FORMATS:
        raise ValueError(f"AutoRound's packing_format {packing} is not supported")
    for option in "rotation_config", "spinquant_config":
        if config.get(option):
            raise ValueError(f"the config sets `{option}`, and rotated weights are not supported")
    extras = {
        name: config | {key: value for key, value in extra.items() if value is not None}
        for name, extra in (config.get("extra_config") or {}).items()
    }
    dynamic = {
        name: _scheme(each) for name, each in extras.items() if each.get("bits", 0) < _FLOAT_BITS
    }
    theirs = _scheme(config) | {"format": _FORMATS[packing], "dynamic": dynamic}
    return (awq.read if _FORMATS[packing] == _AWQ else gptq.read)(theirs, tensors)


def _scheme(config: Config) -> Config:
    if not (kind := lower(config.get("data_type", "int"))).startswith("int"):
        raise ValueError(f"AutoRound's data_type {kind} is not supported, only int")
    if (bits := config.get("act_bits", _FLOAT_BITS)) < _FLOAT_BITS:
        raise ValueError(f"AutoRound's layout for activations of {bits} bits is not supported")
    symmetric = config.get("sym", True)
    sizes = {"bits": config.get("bits"), "group_size": config.get("group_size", 128)}
    return sizes | {"sym": symmetric, "zero_point": not symmetric}

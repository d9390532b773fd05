"""The integer layouts of compressed-tensors, as LLM Compressor writes them.

pack-quantized: weight_packed [n, words] has its fields along k, each a signed code plus half the
    range, and weight_shape holds n and k. weight_zero_point [words, groups] is packed along n, or
    is int8 [n, groups] in older files.
int-quantized and naive-quantized: weight is int8 [n, k], whatever the codes' width.
weight_scale is [n, groups], or one number. weight_g_idx [k] gives the group of each k.
"""

import warnings
from dataclasses import dataclass, field

import numpy as np

from ..._arguments import Array
from ..fields import unpack_fields
from ..groups import Grouped, middle, unless_middle
from ..nbits import NBits
from .layer import FLOATS, CheckpointLayer, Parts, find_layers
from .scheme import WHOLE_ROW, Config, Scheme, lower, scheme_of, the_one
from .tensors import Tensor

_FORMATS = ("pack-quantized", "int-quantized", "naive-quantized", "mixed-precision")
_WEIGHT_PARTS = ("weight", "weight_shape", "weight_zero_point", "weight_g_idx")
_ACTIVATION_PARTS = ("input_scale", "input_zero_point", "output_scale", "output_zero_point")


def read(config: Config, tensors: dict[str, Tensor]) -> dict[str, CheckpointLayer]:
    _refuse_sparsity_and_transforms(config)
    groups = config.get("config_groups") or {}
    decoder = _Decoder()
    for name, group in groups.items():
        if not isinstance(group, dict):
            decoder.refusals.add(f"the preset {name} is not supported")
        elif group.get("weights"):
            decoder.add(group["weights"], lower(group.get("format") or config.get("format")))
    if not decoder.schemes:
        raise ValueError("; ".join(sorted(decoder.refusals)) or "the config quantizes no weights")
    _warn_of_activations(config)
    marks, others = ("weight_packed", "weight_scale"), _WEIGHT_PARTS + _ACTIVATION_PARTS
    return find_layers(tensors, decoder.decode, marks=marks, others=others)


def _refuse_sparsity_and_transforms(config: Config) -> None:
    sparsity = lower((config.get("sparsity_config") or {}).get("format", "dense"))
    if sparsity != "dense":
        raise ValueError(f"the sparsity format {sparsity} is not supported")
    if (config.get("transform_config") or {}).get("config_groups"):
        raise ValueError("the config sets `transform_config`, and transforms are not supported")


def _warn_of_activations(config: Config) -> None:
    groups = config["config_groups"].values()
    sections = [config, *(group for group in groups if isinstance(group, dict))]
    options = ("input_activations", "output_activations", "kv_cache_scheme")
    if named := [name for name in options if any(section.get(name) for section in sections)]:
        warnings.warn(
            f"this checkpoint's {' and '.join(named)} are not applied, nor any scales stored for "
            "them: lowgemm reads the weights, and quantizes activations as its `compute` mode says",
            stacklevel=7,
        )


@dataclass
class _Decoder:
    schemes: list[Scheme] = field(default_factory=list)
    symmetric: set[Scheme] = field(default_factory=set)
    in_order: set[Scheme] = field(default_factory=set)
    refusals: set[str] = field(default_factory=set)

    def add(self, weights: Config, format: str) -> None:
        kind, bits = lower(weights.get("type", "int")), weights.get("num_bits", 8)
        strategy = lower(weights.get("strategy") or "group")
        if kind != "int":
            self.refusals.add(f"{kind} weights of {bits} bits ({format}) are not supported")
        elif format not in _FORMATS:
            self.refusals.add(f"the format {format} is not supported")
        elif strategy not in ("group", "channel", "tensor"):
            self.refusals.add(f"the strategy {strategy} is not supported")
        else:
            scheme = scheme_of(bits, weights.get("group_size") or WHOLE_ROW)
            if scheme not in self.schemes:
                self.schemes.append(scheme)
            if weights.get("symmetric", True):
                self.symmetric.add(scheme)
            if lower(weights.get("actorder")) not in ("group", "dynamic", "true"):
                self.in_order.add(scheme)

    def decode(self, parts: Parts) -> NBits:
        try:
            return self._grouped(parts).nbits()
        except ValueError as error:
            # The layer may belong to one of the config's other groups.
            raise ValueError("; ".join([str(error), *sorted(self.refusals)])) from None

    def _grouped(self, parts: Parts) -> Grouped:
        is_packed = "weight" not in parts
        stored = parts.need("weight_packed", ["I32"]) if is_packed else parts.need("weight", ["I8"])
        n, k = _shape(parts, stored) if is_packed else stored.shape
        scales = parts.need("weight_scale", FLOATS, axes=None)
        fitting = [scheme for scheme in self.schemes if _fits(scales, n, scheme.groups(k))]
        if is_packed:
            fitting = [scheme for scheme in fitting if stored.shape[1] == scheme.words(k)]
        else:
            # Bytes do not show their codes' width, and the widest holds them all.
            fitting = [s for s in fitting if s.bits == max(other.bits for other in fitting)]
        scheme = the_one(fitting, self.schemes, k, parts)

        shape, bits = (n, scheme.groups(k)), scheme.bits
        zeros = None
        if "weight_zero_point" in parts or not self.symmetric.intersection(fitting):
            zeros = _zeros(parts, scheme, shape)
            zeros = unless_middle(zeros, bits) if scheme in self.symmetric else zeros
        return Grouped(
            stored.read() if is_packed else _unsigned("weight", stored.read(), bits),
            bits,
            _spread(scales.read(), shape),
            zeros,
            _group_of(parts, scheme, k, scheme not in self.in_order),
            field_bits=bits if is_packed else 8,
        )


def _shape(parts: Parts, packed: Tensor) -> tuple[int, int]:
    shape = parts.need("weight_shape", ("I64", "I32"), axes=1).read().tolist()
    if len(shape) != 2 or shape[0] != packed.shape[0] or shape[1] < 1:
        raise ValueError(f"weight_shape: expected [{packed.shape[0]}, k], got {shape}")
    return shape[0], shape[1]


def _fits(tensor: Tensor, n: int, groups: int) -> bool:
    return tensor.shape == (n, groups) or (groups == 1 and tensor.shape in ((), (1,), (1, 1), (n,)))


def _spread(values: Array, shape: tuple[int, int]) -> Array:
    return np.broadcast_to(values.reshape(-1, shape[1]), shape)


def _zeros(parts: Parts, scheme: Scheme, shape: tuple[int, int]) -> Array:
    tensor = parts.need("weight_zero_point", ("I32", "I8"), axes=None)
    if tensor.type == "I32" and tensor.shape == (scheme.words(shape[0]), shape[1]):
        return unpack_fields(tensor.read().T, scheme.bits, shape[0]).T
    if tensor.type == "I8" and _fits(tensor, *shape):
        return _spread(
            _unsigned("weight_zero_point", tensor.read().reshape(-1), scheme.bits), shape
        )
    raise ValueError(f"{parts} do not fit the config's {scheme}")


def _unsigned(part: str, signed: Array, bits: int) -> Array:
    """Adds half the range, in place."""
    values = signed.view(np.uint8)
    values += middle(bits)
    if values.max() >> bits:
        raise ValueError(f"{part}: has values that do not fit the config's {bits} bits")
    return values


def _group_of(parts: Parts, scheme: Scheme, k: int, is_reordered: bool) -> Array:
    if "weight_g_idx" not in parts:
        if is_reordered and scheme.groups(k) > 1:
            raise ValueError(
                "its tensor weight_g_idx is missing, and the config's actorder needs it"
            )
        return scheme.group_of(k)
    g_idx = parts.need("weight_g_idx", ("I32", "I64"), axes=1).read()
    if len(g_idx) != k:
        raise ValueError(f"weight_g_idx: expected {k} entries, got {len(g_idx)}")
    # It starts as -1, and stays so unless calibration reorders the groups.
    return scheme.group_of(k) if (g_idx == -1).all() else g_idx

"""GPTQ's layout, as GPTQModel and AutoGPTQ write it.

qweight [words, n] has its fields along k, and qzeros [groups, words] along n. scales is
[groups, n], and g_idx [k] gives the group of each k.
"""

import warnings
from dataclasses import dataclass

from ..._arguments import Array
from ..fields import transposed
from ..groups import Grouped
from ..nbits import NBits
from .gptq_zeros import ZeroPoints
from .layer import FLOATS, CheckpointLayer, Parts, find_layers
from .scheme import WHOLE_ROW, Config, Scheme, lower, scheme_of, the_one, with_overrides
from .tensors import Tensor

_WORD_BITS = {"I8": 8, "I16": 16, "I32": 32, "I64": 64}


def read(config: Config, tensors: dict[str, Tensor]) -> dict[str, CheckpointLayer]:
    refuse_additions(config)
    if config.get("activation"):
        warnings.warn(
            "this checkpoint's `activation` settings are not applied: lowgemm quantizes "
            "activations as its `compute` mode says",
            stacklevel=6,
        )
    reorders: dict[Scheme, bool] = {}
    for each in with_overrides(config):
        scheme = scheme_of(each.get("bits"), each.get("group_size", WHOLE_ROW))
        is_reordered = bool(each.get("desc_act") and not each.get("static_groups"))
        reorders[scheme] = reorders.get(scheme, False) or is_reordered
    decoder = _Decoder(reorders, ZeroPoints(config, shifted=_format(config) == "gptq"))
    _check_bits(config["bits"], word_bits=32)
    marks, others = ("qweight", "qzeros"), ("scales", "g_idx")
    return find_layers(tensors, decoder.decode, marks=marks, others=others)


def refuse_additions(config: Config) -> None:
    """Those of GPTQModel's options with which a layer is more than a product."""
    for option, what in ("adapter", "adapters, such as EoRA,"), ("rotation", "rotated weights"):
        if any(each.get(option) for each in with_overrides(config)):
            raise ValueError(f"the config sets `{option}`, and {what} are not supported")


def _format(config: Config) -> str:
    names = {lower(config[key]) for key in ("checkpoint_format", "format") if config.get(key)}
    if config.get("is_marlin_format"):
        names = {"marlin"}
    if len(names) > 1:
        raise ValueError(f"the config names two formats: {' and '.join(sorted(names))}")
    name = names.pop() if names else "gptq"
    if name not in ("gptq", "gptq_v2"):
        raise ValueError(f"GPTQ's format {name} is not supported, only gptq and gptq_v2")
    return name


def _check_bits(bits: int, word_bits: int) -> None:
    if bits not in (2, 3, 4, 8):
        raise ValueError(f"GPTQ with {bits} bits is not supported, only 2, 3, 4 and 8")
    if bits == 3 and word_bits != 32:
        raise ValueError(f"GPTQ with 3 bits in a pack_dtype of int{word_bits} is not supported")


@dataclass(frozen=True)
class _Decoder:
    reorders: dict[Scheme, bool]  # whether a layer of that scheme may have its inputs reordered
    zero_points: ZeroPoints

    def decode(self, parts: Parts) -> NBits:
        qweight, scales = parts.need("qweight", _WORD_BITS), parts.need("scales", FLOATS)
        qzeros = parts.need("qzeros", [qweight.type])
        g_idx = parts.need("g_idx", ("I32", "I64"), axes=1) if "g_idx" in parts else None
        (words, n), word_bits = qweight.shape, _WORD_BITS[qweight.type]

        def k_for(scheme: Scheme) -> int:
            return g_idx.shape[0] if g_idx else words * word_bits // scheme.bits

        def fits(scheme: Scheme) -> bool:
            groups = scheme.groups(k_for(scheme))
            return (
                words == scheme.words(k_for(scheme), word_bits)
                and qzeros.shape == (groups, scheme.words(n, word_bits))
                and scales.shape == (groups, n)
            )

        schemes = list(self.reorders)
        fitting = list(filter(fits, schemes))
        k = k_for((fitting or schemes)[0])
        scheme = the_one(fitting, schemes, k, parts)
        _check_bits(scheme.bits, word_bits)
        return Grouped(
            transposed(qweight.read()),
            scheme.bits,
            scales.read().T,
            self.zero_points.unpack(qzeros.read(), scheme.bits, n),
            _group_of(g_idx, scheme, k, self.reorders[scheme]),
        ).nbits()


def _group_of(g_idx: Tensor | None, scheme: Scheme, k: int, is_reordered: bool) -> Array:
    """Older files have no g_idx, or one that was left as zeros."""
    if g_idx and (stored := g_idx.read()).any():
        return stored
    if is_reordered and scheme.groups(k) > 1:
        lack = "all zeros" if g_idx else "missing"
        raise ValueError(f"its tensor g_idx is {lack}, and the config's desc_act needs it")
    return scheme.group_of(k)

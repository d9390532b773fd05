"""GPTQ's layout, as GPTQModel and AutoGPTQ write it.

qweight [words, n] has its fields along k, and qzeros [groups, words] along n. scales is
[groups, n], and g_idx [k] gives the group of each k.
"""

import warnings
from dataclasses import dataclass

import numpy as np

from ._arguments import Array
from ._checkpoint_layer import FLOATS, CheckpointLayer, Parts, find_layers
from ._fields import transposed, unpack_fields
from ._groups import Grouped, middle, unless_middle
from ._nbits import NBits
from ._safetensors import Tensor
from ._scheme import WHOLE_ROW, Config, Scheme, lower, scheme_of, the_one, with_overrides

_WORD_BITS = {"I8": 8, "I16": 16, "I32": 32, "I64": 64}
_TOO_MANY_FOR_CHANCE = 32


def read(config: Config, tensors: dict[str, Tensor]) -> dict[str, CheckpointLayer]:
    refuse_additions(config)
    if config.get("activation"):
        warnings.warn(
            "this checkpoint's `activation` settings are not applied: lowgemm quantizes "
            "activations as its `compute` mode says",
            stacklevel=5,
        )
    settings = with_overrides(config)
    decoder = _Decoder(
        [scheme_of(each.get("bits"), each.get("group_size", WHOLE_ROW)) for each in settings],
        zeros_less_one=_format(config) == "gptq",
        symmetric=any(each.get("sym", True) for each in settings),
    )
    _check_bits(decoder.schemes[0].bits, word_bits=32)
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
    schemes: list[Scheme]
    zeros_less_one: bool
    symmetric: bool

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

        fitting = list(filter(fits, self.schemes))
        k = k_for((fitting or self.schemes)[0])
        scheme = the_one(fitting, self.schemes, k, parts)
        _check_bits(scheme.bits, word_bits)
        return Grouped(
            transposed(qweight.read()),
            scheme.bits,
            scales.read().T,
            self._zeros(qzeros.read(), scheme.bits, n),
            g_idx.read() if g_idx else scheme.group_of(k),
        ).nbits()

    def _zeros(self, words: Array, bits: int, n: int) -> Array | None:
        stored = unpack_fields(words, bits, n)
        # Some symmetric checkpoints name the wrong format. GPU kernels for them skip qzeros.
        uniform = stored.size >= _TOO_MANY_FOR_CHANCE and stored.min() == stored.max()
        if self.symmetric and uniform and middle(bits) - int(stored[0, 0]) in (0, 1):
            return None
        zeros = (_fields_plus_one(words, bits, n) if self.zeros_less_one else stored).T
        # Other configs say `sym` of weights that are not.
        return unless_middle(zeros, bits) if self.symmetric else zeros


def _fields_plus_one(words: Array, bits: int, n: int) -> Array:
    """GPTQModel takes the ones from a whole word, so a zero point of 0 borrows from the next one.
    At 3 bits, where fields straddle words, each wraps around alone."""
    if bits == 3:
        return np.asarray((unpack_fields(words, bits, n) + 1) & 7)
    unsigned = words.view(f"u{words.itemsize}")
    ones = np.iinfo(unsigned.dtype).max // ((1 << bits) - 1)
    return unpack_fields(unsigned + unsigned.dtype.type(ones), bits, n)

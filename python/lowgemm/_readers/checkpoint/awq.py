"""AWQ's layouts, as AutoAWQ writes them. Codes have 4 bits.

gemm: qweight [k, n / 8] and qzeros [groups, n / 8] have their fields along n, where a word holds
    the columns 0, 2, 4, 6, 1, 3, 5, 7. scales is [groups, n].
gemv: qweight [n, k / 8] and qzeros [n, words] have their fields along k, in order. The rows of
    qzeros and of scales are padded.
"""

import warnings
from dataclasses import dataclass

import numpy as np

from ..._arguments import Array
from ..fields import resized, unpack_fields
from ..groups import Grouped, unless_middle
from ..nbits import NBits
from .gptq import refuse_additions
from .layer import FLOATS, CheckpointLayer, Parts, find_layers
from .scheme import Config, Scheme, lower, scheme_of, the_one, with_overrides
from .tensors import Tensor

_COLUMN_OF_FIELD = (0, 2, 4, 6, 1, 3, 5, 7)
_ROWS_AT_ONCE = 256


def read(config: Config, tensors: dict[str, Tensor]) -> dict[str, CheckpointLayer]:
    refuse_additions(config)
    schemes = (
        scheme_of(each.get("bits", 4), each.get("group_size", 128))
        for each in with_overrides(config)
    )
    decoder = _Decoder(list(dict.fromkeys(schemes)), symmetric=not config.get("zero_point", True))
    if bits := {scheme.bits for scheme in decoder.schemes} - {4}:
        raise ValueError(f"AWQ with {min(bits)} bits is not supported, only with 4")
    decode = decoder.gemm if _version(config) == "gemm" else decoder.gemv
    layers = find_layers(tensors, decode, marks=("qweight", "qzeros"), others=("scales",))
    owners = (key.removesuffix(".scales") for key in tensors if key.endswith(".scales"))
    if activation := next((name for name in owners if name not in layers), None):
        warnings.warn(
            f"this model divides the outputs of activation functions by tensors such as "
            f"{activation}.scales, which are no part of any layer's weights",
            stacklevel=6,
        )
    return layers


def _version(config: Config) -> str:
    if lower(config.get("backend")) == "llm-awq":
        raise ValueError("AWQ's backend llm-awq is not supported")
    names = [lower(config[key]) for key in ("version", "format") if config.get(key)]
    for name in names:
        if name not in ("gemm", "gemv"):
            raise ValueError(f"AWQ's version {name} is not supported, only gemm and gemv")
    return names[0] if names else "gemm"


@dataclass(frozen=True)
class _Decoder:
    schemes: list[Scheme]
    symmetric: bool

    def gemm(self, parts: Parts) -> NBits:
        qweight, qzeros, scales = _tensors(parts)
        k, words = qweight.shape
        fitting = [
            scheme
            for scheme in self.schemes
            if qzeros.shape == (scheme.groups(k), words)
            and scales.shape == (scheme.groups(k), 8 * words)
        ]
        scheme = the_one(fitting, self.schemes, k, parts)
        zeros = unpack_fields(_fields_along_k(qzeros.read()), 4, scheme.groups(k))
        return self._nbits(_fields_along_k(qweight.read()), scales.read().T, zeros, scheme, k)

    def gemv(self, parts: Parts) -> NBits:
        qweight, qzeros, scales = _tensors(parts)
        n, k = qweight.shape[0], 8 * qweight.shape[1]
        fitting = [
            scheme
            for scheme in self.schemes
            if qzeros.shape == (n, words := _padded_words(scheme, k))
            and scales.shape == (n, 8 * words)
        ]
        scheme = the_one(fitting, self.schemes, k, parts)
        zeros = unpack_fields(qzeros.read(), 4, scheme.groups(k))
        return self._nbits(qweight.read(), scales.read()[:, : scheme.groups(k)], zeros, scheme, k)

    def _nbits(self, codes: Array, scales: Array, zeros: Array, scheme: Scheme, k: int) -> NBits:
        needed = unless_middle(zeros, 4) if self.symmetric else zeros
        return Grouped(codes, 4, scales, needed, scheme.group_of(k)).nbits()


def _tensors(parts: Parts) -> tuple[Tensor, Tensor, Tensor]:
    return (
        parts.need("qweight", ["I32"]),
        parts.need("qzeros", ["I32"]),
        parts.need("scales", FLOATS),
    )


def _padded_words(scheme: Scheme, k: int) -> int:
    """Of a row of gemv's zero points, which covers a multiple of 1024 weights or more."""
    multiple = max(1, 128 // scheme.members(k))
    return -(-scheme.words(scheme.groups(k)) // multiple) * multiple


def _fields_along_k(words: Array) -> Array:
    """Bytes [n, ceil(k / 2)], from gemm's words [k, n / 8]."""
    k = len(words)
    result = np.empty((words.shape[1], 8, -(-k // 2)), np.uint8)
    for row in range(0, k, _ROWS_AT_ONCE):
        rows = words[row : row + _ROWS_AT_ONCE].view(np.uint32)
        pairs = -(-len(rows) // 2)
        even, odd = rows[::2].T.copy(), resized(rows[1::2].T.copy(), pairs)
        # Each byte of these has one column's codes for an even k and the next.
        low = (even & 0x0F0F0F0F) | (odd << 4 & 0xF0F0F0F0)
        high = (even >> 4 & 0x0F0F0F0F) | (odd & 0xF0F0F0F0)
        for field, column in enumerate(_COLUMN_OF_FIELD):
            data = (high if field % 2 else low).view(np.uint8)
            result[:, column, row // 2 : row // 2 + pairs] = data[:, field // 2 :: 4]
    return result.reshape(-1, result.shape[2])

"""Random weights in every format, with the way into lowgemm and into the format's peers."""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import lowgemm
from kit.peers import Floats, Product, ggml, openvino, ort, xnnpack

# Takes x, and gives the product of every copy of the weights that the peer holds.
Binder = Callable[[Floats], Product]
_NBITS_NAME = re.compile(r"nbits([248])-(16|32|64|128|256)(|-zp|-zpf32)")


class Source(ABC):
    """One [n, k] matrix in its format's own layout."""

    nbytes: int

    @abstractmethod
    def pack(self) -> lowgemm.Weights: ...

    @abstractmethod
    def values(self, columns: NDArray[np.intp]) -> Floats:
        """The weights of some output columns, decoded without lowgemm."""

    @abstractmethod
    def host(self, part: int, copies: int, threads: int, mode: str) -> dict[str, Binder]:
        """Each of the host's paths that stands for `mode`. Parts share no weights."""

    def openvino(
        self, part: int, copies: int, threads: int, mode: str, m: int
    ) -> dict[str, Binder]:
        """The same for OpenVINO on `m` rows, where `runs_on_openvino`."""
        raise NotImplementedError


class NBitsSource(Source):
    def __init__(self, n: int, k: int, bits: int, block_size: int, zero_kind: str) -> None:
        rng, blocks = np.random.default_rng(0), -(-k // block_size)
        codes = _random_bytes(n, blocks, block_size * bits // 8)
        scales = rng.uniform(0.5, 1, (n, blocks)).astype(np.float32) / 2**bits
        zero_points: NDArray[Any] | None = None
        if zero_kind == "-zp":
            zero_points = _random_bytes(n, -(-blocks * bits // 8))
        if zero_kind == "-zpf32":
            zero_points = rng.uniform(0, 2**bits - 1, (n, blocks)).astype(np.float32)
        self._tensors = ort.NBits(codes, scales, zero_points, k, bits, block_size)
        self._sessions: dict[tuple[int, int, str], ort.Layers] = {}
        self._openvino_layers: dict[int, openvino.Layers] = {}
        self.nbytes = sum(t.nbytes for t in (codes, scales, zero_points) if t is not None)

    def pack(self) -> lowgemm.Weights:
        t = self._tensors
        return lowgemm.from_nbits(
            t.codes, t.scales, t.zero_points, k=t.k, bits=t.bits, block_size=t.block_size
        )

    def values(self, columns: NDArray[np.intp]) -> Floats:
        t = self._tensors
        zero_points = np.full((1, 1), 2.0 ** (t.bits - 1), np.float32)
        if t.zero_points is not None:
            zero_points = t.zero_points[columns]
        if zero_points.dtype == np.uint8:
            zero_points = _unpack(zero_points, t.bits)[:, : t.scales.shape[1]]
        centred = _unpack(t.codes[columns], t.bits) - zero_points[..., None]
        return (centred * t.scales[columns, :, None]).reshape(len(columns), -1)[:, : t.k]

    def host(self, part: int, copies: int, threads: int, mode: str) -> dict[str, Binder]:
        key, level, lut = (part, threads, mode), 0 if mode == "fp32" else 4, mode == "lut"
        if key not in self._sessions:
            self._sessions[key] = ort.Layers(self._tensors, copies, threads, level, lut)
        return {"ORT LUT" if lut else f"ORT level {level}": self._sessions[key].bind}

    def openvino(
        self, part: int, copies: int, threads: int, mode: str, m: int
    ) -> dict[str, Binder]:
        if part not in self._openvino_layers:
            self._openvino_layers[part] = openvino.Layers(self._tensors, copies)
        bind = functools.partial(self._openvino_layers[part].bind, threads=threads)
        settings = openvino.settings(self._tensors.block_size, m, exact=mode == "fp32")
        return {path: functools.partial(bind, setting=each) for path, each in settings.items()}


class GgmlSource(Source):
    def __init__(self, n: int, k: int, type_name: str) -> None:
        # Quantizing a whole matrix takes seconds, so its blocks are drawn from a small one.
        rng, (weights, _) = np.random.default_rng(0), ggml.block(type_name)
        pool = ggml.quantize(rng.standard_normal((256, weights), np.float32), type_name)
        self._data = pool[_random_bytes(n, k // weights)].reshape(n, -1)
        self._type, self._k = type_name, k
        self._paths = {"ggml plain": False}
        if ggml.can_repack(type_name, n, k):
            self._paths["ggml repacked"] = True
        self._layers: dict[tuple[int, bool], ggml.Layers] = {}
        self.nbytes = self._data.nbytes

    def pack(self) -> lowgemm.Weights:
        return lowgemm.from_ggml(self._data, self._type, n=len(self._data), k=self._k)

    def values(self, columns: NDArray[np.intp]) -> Floats:
        return ggml.dequantize(self._data[columns], self._type, self._k)

    def host(self, part: int, copies: int, threads: int, mode: str) -> dict[str, Binder]:
        binders: dict[str, Binder] = {}
        for path, repack in self._paths.items():
            key = part, repack
            if key not in self._layers:
                self._layers[key] = ggml.Layers(self._data, self._type, self._k, copies, repack)
            binders[path] = functools.partial(self._layers[key].bind, threads=threads)
        return binders


class XnnpackSource(Source):
    def __init__(self, n: int, k: int, bits: int, block_size: int | None) -> None:
        # Eight significant bits are exact in fp16, which LiteRT stores, and in XNNPACK's bf16.
        shape, dtype = ((n, k // block_size), np.float16) if block_size else ((n,), np.float32)
        scales = ((_random_bytes(*shape) | 128) / 4096).astype(dtype)
        self._filter = xnnpack.Filter(_random_bytes(n, k * bits // 8), scales, bits, block_size)
        self._k = k
        self.nbytes = self._filter.codes.nbytes + scales.nbytes

    def pack(self) -> lowgemm.Weights:
        f = self._filter
        return lowgemm.from_xnnpack(
            f.codes, f.scales, k=self._k, bits=f.bits, block_size=f.block_size, zero_point=0
        )

    def values(self, columns: NDArray[np.intp]) -> Floats:
        f = self._filter
        return xnnpack.dequantize(replace(f, codes=f.codes[columns], scales=f.scales[columns]))

    def host(self, part: int, copies: int, threads: int, mode: str) -> dict[str, Binder]:
        return {"XNNPACK": lambda x: xnnpack.bind(x, self._filter, copies, threads)}


def _unpack(packed: NDArray[Any], bits: int) -> Floats:
    fields: NDArray[Any] = packed[..., None] >> np.arange(0, 8, bits) & 2**bits - 1
    return fields.reshape(*packed.shape[:-1], -1).astype(np.float32)


def _random_bytes(*shape: int) -> NDArray[np.uint8]:
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def _parse(name: str) -> tuple[Callable[[int, int], Source], int]:
    """A format's maker, and the number that K must be a multiple of."""
    if name in ggml.TYPES:
        return lambda n, k: GgmlSource(n, k, name), ggml.block(name)[0]
    if nbits := _NBITS_NAME.fullmatch(name):
        return lambda n, k: NBitsSource(n, k, int(nbits[1]), int(nbits[2]), nbits[3]), 1
    if blockwise := re.fullmatch(r"qb4w-(\d+)", name):
        return lambda n, k: XnnpackSource(n, k, 4, int(blockwise[1])), int(blockwise[1])
    if name in ("qc4w", "qc8w"):
        return lambda n, k: XnnpackSource(n, k, int(name[2]), None), 2
    raise ValueError(
        f"unknown format {name!r}: expected a GGUF type ({', '.join(ggml.TYPES)}), "
        "nbitsBITS-BLOCK[-zp|-zpf32], qb4w-BLOCK, qc4w or qc8w"
    )


def fits(name: str, k: int) -> bool:
    return k % _parse(name)[1] == 0


def runs_on_openvino(name: str, k: int) -> bool:
    nbits = _NBITS_NAME.fullmatch(name)
    return nbits is not None and openvino.supports(k, int(nbits[2]))


def make(name: str, n: int, k: int) -> Source:
    return _parse(name)[0](n, k)

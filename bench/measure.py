"""Sets up the cases of one race, times them, and checks their outputs against float64."""

import ctypes
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import lowgemm
from kit import ROOT
from kit.peers import Product, aligned
from lowgemm import _core
from lowgemm._arguments import type_code
from lowgemm._matmul import mode_code

from . import formats, timing
from .results import Case, Result

# Up to COLD_ROWS rows, a case rotates through a ring of distinct weights, one part a round.
COLD_ROWS, RING_BYTES, RING_PARTS = 16, 256 << 20, 4
CHECKED_COLUMNS = 256
READ_STREAMS = (2, 4, 8, 16)
TYPES = {"fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}


class _Ring:
    """The copies of one matrix that a race's cases multiply."""

    def __init__(self, case: Case, size: int) -> None:
        self.source = formats.make(case.format, case.n, case.k)
        total = max(2, math.ceil(size / self.source.nbytes)) if size else 1
        self.parts = min(RING_PARTS, total)
        self.copies = math.ceil(total / self.parts)
        self._columns = np.unique(np.linspace(0, case.n - 1, CHECKED_COLUMNS).astype(np.intp))
        self._values = self.source.values(self._columns).astype(np.float64)

    @functools.cached_property
    def packed(self) -> list[list[lowgemm.Weights]]:
        return [[self.source.pack() for _ in range(self.copies)] for _ in range(self.parts)]

    def error(self, x: NDArray[Any], y: NDArray[Any]) -> float:
        exact = x.astype(np.float64) @ self._values.T
        difference = y[:, self._columns].astype(np.float64) - exact
        return float(np.linalg.norm(difference) / np.linalg.norm(exact))


class _Entry(NamedTuple):
    contender: timing.Contender
    matrices: float  # in one run
    check: Callable[[], float] = lambda: math.nan


@functools.cache
def _activations(m: int, k: int, type_name: str) -> NDArray[Any]:
    values = np.random.default_rng(1).standard_normal((m, k), np.float32)
    return _aligned_as(type_name, values)


def _aligned_as(type_name: str, values: NDArray[Any]) -> NDArray[Any]:
    array: NDArray[Any] = aligned((values.size,)).view(TYPES[type_name])[: values.size]
    array[:] = values.ravel()
    return array.reshape(values.shape)


@functools.cache
def _sum_lines() -> Callable[[int, int, int, int], int]:
    function = ctypes.CDLL(str(ROOT / "build/bench/libread.so")).sum_lines
    function.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
    return function


def openmp_waker(threads: int) -> Callable[[], object]:
    return functools.partial(_sum_lines(), 0, 0, 0, threads)


def _our_products(case: Case, ring: _Ring, x: NDArray[Any]) -> list[Product]:
    if case.who == "call":
        call = functools.partial(lowgemm.matmul, x, ring.packed[0][0])
        return [Product(call, call)]
    # Like a host's, the arguments are checked and bound once, so that small products show the
    # kernels and not Python.
    y = _aligned_as(case.type, np.full((case.m, case.n), np.nan, np.float32))
    arguments = x, y, case.m, type_code(x.dtype), None, mode_code(case.mode), case.threads

    def run(handles: list[Any]) -> None:
        for handle in handles:
            _core.matmul(handle, *arguments)

    runs = (functools.partial(run, [weights._handle for weights in part]) for part in ring.packed)
    return [Product(each, lambda: y, openmp_waker(case.threads)) for each in runs]


def _peer_products(case: Case, ring: _Ring, x: NDArray[Any]) -> dict[str, list[Product]]:
    source = ring.source
    binders = source.host if case.who == "host" else functools.partial(source.openvino, m=case.m)
    parts = [binders(p, ring.copies, case.threads, case.mode) for p in range(ring.parts)]
    return {path: [part[path](x) for part in parts] for path in parts[0]}


@functools.cache
def _read_ring(size: int) -> Iterator[NDArray[Any]]:
    """Every read loop takes the next part of this one ring."""
    return itertools.cycle(aligned((RING_PARTS, size // RING_PARTS // 4 + 1024), 1))


def read_loops(case: Hashable, threads: int, size: int) -> Iterator[tuple[timing.Contender, int]]:
    """Each way to read the ring, and the bytes that one of its runs reads."""
    sum_lines, parts = _sum_lines(), _read_ring(size)
    wakes = [openmp_waker(threads)] * RING_PARTS

    def read(length: int, streams: int) -> None:
        sum_lines(next(parts).ctypes.data, length, streams, threads)

    for streams in READ_STREAMS:
        total = threads * streams
        length = size // RING_PARTS // 64 // total - 5  # streams a power of two apart collide
        runs = [functools.partial(read, length, streams)] * RING_PARTS
        yield timing.Contender(case, f"{streams} streams", runs, wakes), 64 * length * total


def _entries(case: Case, ring: _Ring, ring_bytes: int) -> Iterator[_Entry]:
    if case.who == "read":
        for contender, size in read_loops(case, case.threads, ring_bytes):
            yield _Entry(contender, size / ring.source.nbytes)
    elif case.who == "pack":
        yield _Entry(timing.Contender(case, "packing", [ring.source.pack]), 1)
    else:
        x = _activations(case.m, case.k, case.type)
        ours = not case.is_peer
        paths = {"lowgemm": _our_products(case, ring, x)} if ours else _peer_products(case, ring, x)
        for path, products in paths.items():
            runs, _, wakes = zip(*products, strict=True)
            contender = timing.Contender(case, path, runs, wakes if case.threads > 1 else ())
            yield _Entry(contender, ring.copies, functools.partial(_check, ring, x, products[0]))


def _check(ring: _Ring, x: NDArray[Any], product: Product) -> float:
    return ring.error(x, product.y())


def measure(cases: Sequence[Case], rounds: int, ring_bytes: int = RING_BYTES) -> dict[Case, Result]:
    rings: dict[tuple[object, ...], _Ring] = {}
    ring_of: dict[Case, _Ring] = {}
    entries: list[_Entry] = []
    for case in cases:
        cold = case.m <= COLD_ROWS and case.who not in ("pack", "call")
        key = case.format, case.n, case.k, cold
        if key not in rings:
            rings[key] = _Ring(case, ring_bytes if cold else 0)
        ring_of[case] = rings[key]
        entries += _entries(case, rings[key], ring_bytes)

    leaders = timing.race([entry.contender for entry in entries], rounds)
    results = {}
    for case, ring in ring_of.items():
        best, matrices, check = next(e for e in entries if e.contender is leaders[case])
        packed = math.nan if case.is_peer or case.who == "read" else ring.packed[0][0].nbytes
        results[case] = Result(
            best.path, best.best / matrices, best.spread, check(), ring.source.nbytes, packed
        )
    return results

"""Attention beside ggml's and PyTorch's."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import lowgemm
from bench import measure, report, run
from bench.timing import Contender, race
from kit.measures.exact_attention import exact_attention
from kit.models.host_models import THREADS
from kit.peers import Floats, Product, aligned, ggml, ggml_attention

HEADS, KV_HEADS, SIZE, KEYS, PROMPT = 32, 8, 128, 4096, 256
CACHES = ("f16", "Q8_0", "Q4_0")
MODES = ("fp32", "int16")
PEERS = ("ggml", "PyTorch")
ROUNDS = 15


def _layers(array: NDArray[Any], count: int) -> NDArray[Any]:
    room = aligned((count * array.nbytes // 4,), 0).view(array.dtype).reshape(count, *array.shape)
    room[...] = array
    return room


@dataclass
class Cache:
    """K and V of some layers, as llama.cpp stores them: [layers, keys, kv_heads, a row]."""

    name: str
    k: NDArray[Any]
    v: NDArray[Any]
    floats: list[Floats]  # one layer's k and v, as [kv_heads, keys, size]

    @property
    def layer_bytes(self) -> int:
        return int(self.k[0].nbytes + self.v[0].nbytes)


def make_cache(name: str, keys: int, least_bytes: int) -> Cache:
    drawn = np.random.default_rng(1).standard_normal((2 * keys * KV_HEADS, SIZE), np.float32)
    stored: NDArray[Any] = drawn.astype(np.float16) if name == "f16" else ggml.quantize(drawn, name)
    floats = stored.astype(np.float32) if name == "f16" else ggml.dequantize(stored, name, SIZE)
    count = max(1, math.ceil(least_bytes / stored.nbytes))
    k, v = (_layers(half, count) for half in stored.reshape(2, keys, KV_HEADS, -1))
    return Cache(name, k, v, list(floats.reshape(2, keys, KV_HEADS, SIZE).swapaxes(1, 2)))


def _ours(q: Floats, cache: Cache, threads: int, mode: str) -> Product:
    attend = functools.partial(lowgemm.attention, threads=threads, compute=mode)
    layers = list(zip(cache.k.swapaxes(1, 2), cache.v.swapaxes(1, 2), strict=True))

    def call() -> Floats:
        return [attend(q.swapaxes(0, 1), *kv) for kv in layers][-1]

    return Product(call, lambda: call().swapaxes(0, 1), measure.openmp_waker(threads))


def _torch(q: Floats, cache: Cache, threads: int, dtype: torch.dtype, folded: bool) -> Product:
    """`folded` passes a group's heads as more queries, so that each key is read once."""
    k, v = (torch.from_numpy(half)[None].to(dtype).contiguous() for half in cache.floats)
    layers = [(k.clone(), v.clone()) for _ in cache.k]
    rows = torch.from_numpy(q).transpose(0, 1)[None].to(dtype).contiguous()
    rows = rows.reshape(1, KV_HEADS, -1, SIZE) if folded else rows
    attend = functools.partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=True)

    def call() -> torch.Tensor:
        torch.set_num_threads(threads)
        with torch.inference_mode():
            return [attend(rows, *kv) for kv in layers][-1]

    def y() -> Floats:
        return call().reshape(HEADS, -1, SIZE).transpose(0, 1).float().numpy()

    return Product(call, y, measure.openmp_waker(threads))


def paths(q: Floats, cache: Cache, threads: int) -> Iterator[tuple[str, str, Product]]:
    for mode in MODES:
        yield mode, "", _ours(q, cache, threads, mode)
    yield "ggml", "`-fa on`", ggml_attention.bind(q, cache.k, cache.v, cache.name, threads, True)
    if cache.name != "f16":  # the others have no quantized cache
        return
    transposed = _layers(cache.v[0].transpose(1, 2, 0), len(cache.v))
    yield "ggml", "`-fa off`", ggml_attention.bind(q, cache.k, transposed, "f16", threads, False)
    for name, dtype in {"fp32": torch.float32, "fp16": torch.half, "bf16": torch.bfloat16}.items():
        yield "PyTorch", name, _torch(q, cache, threads, dtype, folded=True)
    yield "PyTorch", "fp32, `enable_gqa`", _torch(q, cache, threads, torch.float32, folded=False)


def measure_rows(
    queries: int, keys: int, threads: int, rounds: int, ring_bytes: int, peak_gops: float
) -> Iterator[list[str]]:
    """One query is held to the memory's speed, and reads a ring of layers that no cache holds."""
    q = np.random.default_rng(0).standard_normal((queries, HEADS, SIZE), np.float32)
    caches = [make_cache(name, keys, ring_bytes if queries == 1 else 0) for name in CACHES]
    reads = dict(measure.read_loops("read", threads, ring_bytes))
    products = {
        Contender((cache.name, who), path, [product.run], [product.wake] * (threads > 1)): product
        for cache in caches
        for who, path, product in paths(q, cache, threads)
    }
    leaders = race([*products, *reads], rounds)
    read_gbs = 1e-9 * reads[leaders["read"]] / leaders["read"].best
    for cache, mode in itertools.product(caches, MODES):
        exact = exact_attention(q[:8].swapaxes(0, 1), cache.floats[0], cache.floats[1])
        sides = [leaders.get((cache.name, who)) for who in (mode, *PEERS)]
        ours = leaders[cache.name, mode]
        seconds = ours.best / len(cache.k)
        gops, gbs = (
            4e-9 * queries * keys * HEADS * SIZE / seconds,
            1e-9 * cache.layer_bytes / seconds,
        )
        speed, share = f"{gops:.0f} GOP/s", f"{gops / peak_gops:.0%} of FMA"
        if queries == 1:
            speed, share = f"{gbs:.1f} GB/s", f"{gbs / read_gbs:.0%} of memory"
        errors = [
            f"{np.abs(products[side].y()[:8].swapaxes(0, 1) - exact).max():.0e}"
            for side in sides
            if side
        ]
        peers = [
            f"{side.best / ours.best:.2f}x ({side.path})" if side else "" for side in sides[1:]
        ]
        figures = [f"{1e3 * seconds:.2f}", speed, share, *peers, " / ".join(errors)]
        spread = max(side.spread for side in sides if side)
        yield [str(queries), str(threads), cache.name, mode, *figures, f"{spread:.0%}"]


def main() -> None:
    peak = run.limits(ROUNDS, THREADS)["float_gops"] or math.nan
    rows = [
        row
        for queries in (PROMPT, 1)
        for row in measure_rows(queries, KEYS, THREADS, ROUNDS, measure.RING_BYTES, peak)
    ]
    header = ["Queries", "Threads", "Cache", "Mode", "ms", "Speed", "Of the limit"]
    header += [*(f"Over {peer}" for peer in PEERS), "Errors", "Spread"]
    setting = (
        f"`make bench-attention` on {report.hardware()}; tier `{lowgemm.isa()}`, "
        f"ggml {ggml.version()}, PyTorch {torch.__version__}."
    )
    report.publish(report.MEASUREMENTS, "attention", f"{setting}\n\n{report.table(header, rows)}")


if __name__ == "__main__":
    main()

"""Recurrent layers beside ggml's, on a prompt."""

import os
from collections.abc import Callable, Iterator

import numpy as np

import lowgemm
from bench import measure, report
from bench.timing import Contender, race
from kit.peers import Floats, Product, ggml, ggml_recurrent

TOKENS, ROUNDS = 512, 15


def layers(tokens: int, threads: int) -> Iterator[tuple[str, Callable[[], Floats], Product]]:
    """Each one's name, our call, and ggml's nodes."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> Floats:
        return rng.standard_normal((1, *shape), np.float32)

    q, k, v = (normal(tokens, 32, 128) / np.float32(size) for size in (11, 11, 1))
    g, beta = -(normal(tokens, 32, 1) ** 2) / 10, 0.5 + normal(tokens, 32, 1) / 10
    state = normal(32, 128, 128)
    keys_first = state.swapaxes(2, 3).copy()

    def delta_net() -> Floats:
        return lowgemm.gated_delta_rule(
            q,
            k,
            v,
            g[..., 0],
            beta[..., 0],
            initial_state=keys_first,
            output_final_state=True,
            threads=threads,
        )[0]

    peer = ggml_recurrent.delta_net([q, k, v, g, beta, state], threads)
    yield "Gated delta net, 32 heads of 128", delta_net, peer

    x, dt, a = normal(tokens, 64, 64), normal(tokens, 64) - 2, -(normal(64)[0] ** 2)
    b, c, states = normal(tokens, 8, 128), normal(tokens, 8, 128), normal(64, 64, 128)

    def scan() -> Floats:
        return lowgemm.mamba2_scan(
            x,
            dt,
            a,
            b,
            c,
            dt_softplus=True,
            initial_states=states,
            return_final_states=True,
            threads=threads,
        )[0]

    peer = ggml_recurrent.scan([states, x, dt, a[:, None], b, c], threads)
    yield "Mamba-2, 64 heads of 64 by 128", scan, peer

    rows, weights, before = normal(tokens, 8192), normal(8192, 4)[0], normal(8192, 3)

    def convolution() -> Floats:
        out, _ = lowgemm.causal_conv1d(
            rows.swapaxes(1, 2),
            weights,
            activation="silu",
            initial_states=before,
            return_final_states=True,
            threads=threads,
        )
        return out.swapaxes(1, 2)

    peer = ggml_recurrent.convolution([before, rows, weights], threads)
    yield "Convolution and SiLU, 8,192 channels", convolution, peer


def measure_rows(tokens: int, threads: int, rounds: int) -> Iterator[list[str]]:
    for name, call, peer in layers(tokens, threads):
        sides = [
            Contender(who, "", [run], [wake] * (threads > 1))
            for who, run, wake in (
                ("ours", call, measure.openmp_waker(threads)),
                ("ggml", peer.run, peer.wake),
            )
        ]
        race(sides, rounds)
        ours, theirs = call().ravel(), peer.y()
        gap = np.abs(ours - theirs[: ours.size]).max() / np.abs(ours).max()
        times = [f"{1e3 * side.best:.1f}" for side in sides]
        gain, spread = sides[1].best / sides[0].best, max(side.spread for side in sides)
        yield [name, str(threads), *times, report.times(gain), f"{gap:.0e}", f"{spread:.0%}"]


def main() -> None:
    counts = (1, 2)[: len(os.sched_getaffinity(0))]
    rows = [row for threads in counts for row in measure_rows(TOKENS, threads, ROUNDS)]
    header = ["Layer", "Threads", "lowgemm, ms", "ggml, ms", "Gain", "Difference", "Spread"]
    setting = (
        f"`make bench-recurrent` on {report.hardware()}; tier `{lowgemm.isa()}`, "
        f"ggml {ggml.version()}, {TOKENS} tokens."
    )
    table = report.table(header, rows)
    report.publish(report.MEASUREMENTS, "recurrent", f"{setting}\n\n{table}")


if __name__ == "__main__":
    main()

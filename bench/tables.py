"""The tables and sentences of docs/performance.md."""

import statistics
from collections import defaultdict
from collections.abc import Iterable

from . import plan
from .plan import square
from .report import table, times
from .results import Case, Results

# Those that people download most. The benchmark prints the others.
FORMATS = (
    *("Q4_0", "Q8_0", "Q3_K", "Q4_K", "Q6_K", "IQ4_XS", "MXFP4", "IQ2_XXS"),
    *("nbits2-32", "nbits4-32", "nbits8-32"),
)
MOST_SLOWER_ROWS = 9


def _peer_name(results: Results, case: Case) -> str:
    return results[results.fastest_peer(case)].path.split()[0]


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, dict.fromkeys(values)))


def formats(results: Results) -> str:
    rows = []
    for name in FORMATS:
        cases = [square(name, m) for m in plan.TABLE_ROWS]
        peers = [_peer_name(results, case) for case in cases]
        row = [name, peers[0] if len(set(peers)) == 1 else ", ".join(peers)]
        for case in cases:
            ours, theirs = map(results.gops, (case, results.fastest_peer(case)))
            row += [f"{ours:.0f}/{theirs:.0f}", times(results.speedup(case))]
        rows.append(row)
    titles = (title for m in plan.TABLE_ROWS for title in (f"M={m}", "Gain"))
    about = "`make bench-kernels bench-sweep` on {hardware}; tier `{tier}`, {peers}.".format(
        **results.about
    )
    return f"{about}\n\n{table(['Weights', 'Fastest peer', *titles], rows)}"


def _share_of_int8(results: Results, name: str, mode: str) -> str:
    return f"`{mode}` {results.speedup(square(name, mode=mode), square(name)):.0%}"


def costs(modes: Results, lut: Results, packing: Results) -> str:
    shares = (_share_of_int8(modes, "nbits4-32", mode) for mode in ("int8_row", "int16", "fp32"))
    rates = [packing.gbs(case) for case in packing.cases if case.who == "pack"]
    return (
        f"Beside `int8` at M={plan.PREFILL_ROWS}, the other modes reach: {', '.join(shares)}, and "
        f"on 2 bits {_share_of_int8(lut, 'nbits2-32', 'lut')}.\n"
        f"A thread packs {min(rates):.1f} to {max(rates):.1f} GB of weights a second, and a "
        f"call from Python costs {1e6 * packing[plan.TINY_CALL].seconds:.1f} µs."
    )


def slower(results: Results) -> str:
    """A row for each format and mode in which a peer was ever faster, the worst first."""
    groups: dict[tuple[str, str], list[Case]] = defaultdict(list)
    for case in sorted(results.compared(), key=results.speedup):
        if results.speedup(case) < 1:
            groups[case.format, case.mode].append(case)
    rows = [
        [
            name,
            f"`{mode}`",
            _listed(f"{n}x{k}" for n, k in sorted((case.n, case.k) for case in cases)),
            _listed(sorted(case.m for case in cases)),
            _listed(_peer_name(results, case) for case in cases),
            times(results.speedup(cases[0])),
        ]
        for (name, mode), cases in groups.items()
    ]
    if not rows:
        return "No peer was faster."
    text = table(["Weights", "Mode", "N x K", "M", "Peer", "At worst"], rows[:MOST_SLOWER_ROWS])
    if rest := rows[MOST_SLOWER_ROWS:]:
        names = _listed(row[0] for row in rest)
        text += f"\n\nAt {rest[0][-1]} or better, some cases of {names} were slower too."
    return text


def sweep(results: Results, chart: str) -> str:
    gains = [results.speedup(case) for case in results.compared()]
    return (
        f"Of [{len(gains)} products of real and awkward shapes]({chart}), "
        f"{sum(gain < 1 for gain in gains)} are slower than a peer, "
        f"and the median gain is {times(statistics.median(gains))}."
    )

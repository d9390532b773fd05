"""The Markdown tables of docs/performance.md. A figure that misses its target gets a mark."""

import math
import statistics
from collections.abc import Iterable, Sequence

from . import plan
from .plan import square
from .report import table
from .results import Arm, Limits, Results

MISSED = "✗"
WORST_CELLS = 10


def _show(value: float, form: str) -> str:
    return "-" if math.isnan(value) else form.format(value)


def _at_least(value: float, target: float, form: str = "{:.2f}x") -> str:
    return _show(value, form) + (f" {MISSED}" if value < target else "")


def _at_most(value: float, target: float, form: str = "{:.2f}x") -> str:
    return _show(value, form) + (f" {MISSED}" if value > target else "")


def _pair(values: Iterable[float], form: str) -> str:
    return " / ".join(_show(value, form) for value in values)


def _gops(results: Results, *arms: Arm) -> str:
    return _pair(map(results.gops, arms), "{:.0f}")


def _spread(results: Results, *arms: Arm) -> str:
    """The largest among the arms that a row rests on."""
    spreads = [results[arm].spread for arm in arms if arm in results.arms]
    return _show(max(spreads, default=math.nan), "{:.0%}")


def _errors(results: Results, *arms: Arm) -> str:
    return _pair((100 * results[arm].error for arm in arms), "{:#.2g}")


def _versus(results: Results, arm: Arm, target: float, *others: Arm) -> list[str]:
    """The columns VERSUS. `others` are the further arms behind the row."""
    peer = results.fastest_peer(arm)
    return [
        results[peer].path or "-",
        _gops(results, arm, peer),
        _errors(results, arm, peer),
        _spread(results, arm, *arm.peers, *others),
        _at_least(results.speedup(arm), target),
    ]


VERSUS = ["Fastest peer", "GOP/s", "Error, %", "Spread", "Ratio"]


def _on_two_threads(results: Results, two: Arm) -> str:
    """The ratio over the fastest peer, with its name if another was the fastest on one thread."""
    peer, ratio = results.fastest_peer(two), _at_least(results.speedup(two), 1)
    same = peer.who == results.fastest_peer(two._replace(threads=1)).who
    return ratio if same or peer not in results.arms else f"{ratio} ({results[peer].path})"


def _over_host(results: Results, arm: Arm, target: float = 1) -> str:
    return _at_least(results.speedup(arm, arm.host), target)


def _prefill_goals(results: Results, limits: Limits, name: str) -> dict[str, str]:
    """The columns that depend on the tier, by their headings."""
    one, two, tier = square(name), square(name, threads=2), results.about.get("tier")
    if tier == "avx2":
        target = plan.FORMATS[name].target
        return {
            "Over host": _over_host(results, one, target),
            "On 2 threads": _over_host(results, two, target),
            "Target": f"{target}x",
        }
    columns = {"Over host": _over_host(results, one)}
    if limits.is_vnni and limits.tier == tier:
        target = plan.vnni_share(name, results.about["hardware"])
        columns["Of `vpdpbusd`"] = _at_least(results.gops(one) / limits.dot_gops, target, "{:.0%}")
        columns["Target"] = _show(target, "{:.0%}")
    return columns


def prefill(results: Results, limits: Limits) -> str:
    rows = []
    for name in plan.FORMATS:
        one, two = square(name), square(name, threads=2)
        goals = _prefill_goals(results, limits, name)
        rows.append(
            [
                name,
                *_versus(results, one, 1, two, *two.peers),
                _on_two_threads(results, two),
                *goals.values(),
                _at_least(results.speedup(two, one), 1.85),
            ]
        )
    return table(["Format", *VERSUS, "On 2 threads", *goals, "Scaling"], rows)


def decode(results: Results) -> str:
    rows = []
    for name in plan.DECODE_FORMATS:
        one, two = arms = [square(name, 1, threads) for threads in plan.THREADS]
        peer, target = results.fastest_peer(one), plan.decode_share(name)
        rows.append(
            [
                name,
                results[peer].path or "-",
                _pair(map(results.gbs, (one, peer, one.read)), "{:.1f}"),
                _errors(results, one, peer),
                _spread(results, *(each for a in arms for each in (a, *a.peers, a.read))),
                _at_least(results.speedup(one), 1),
                _on_two_threads(results, two),
                _over_host(results, one),
                *(_at_least(results.share_of_bandwidth(a), target, "{:.0%}") for a in arms),
                f"{target:.0%}",
            ]
        )
    versus = ["Fastest peer", "GB/s", "Error, %", "Spread", "Ratio", "On 2 threads", "Over host"]
    return table(["Format", *versus, "Of read loop", "On 2 threads", "Target"], rows)


def batch(results: Results) -> str:
    rows = []
    for name, (bits, _) in plan.DECODE_FORMATS.items():
        target, most = 1.4 if bits == 8 else 1.7, 1.15 if bits >= 4 else 1.6
        one, two, arm = (square(name, m) for m in (1, 2, plan.BATCH_ROWS))
        over_host = _over_host(results, arm, target), f"{target}x"
        second_row = _at_most(results.speedup(one, two), most), f"{most}x"
        rows.append([name, *_versus(results, arm, 1, one, two), *over_host, *second_row])
    goals = ["Over host", "Target", "Time of M=2 over M=1", "At most"]
    return table(["Format", *VERSUS, *goals], rows)


def small_types(results: Results) -> str:
    rows = []
    for name, targets in plan.SMALL_TYPES.items():
        arms = [square(name, m) for m in plan.SMALL_TYPE_ROWS]
        row = [name, _errors(results, arms[0], arms[0].host)]
        row.append(_spread(results, *arms, *(arm.host for arm in arms)))
        for arm, target in zip(arms, targets, strict=True):
            row += [_gops(results, arm, arm.host), _over_host(results, arm, target)]
        share = results.speedup(arms[0], square(plan.CODEBOOK_YARDSTICK))
        least = plan.CODEBOOK_SHARE if name in plan.CODEBOOK_TYPES else math.nan
        rows.append([*row, _at_least(share, least, "{:.0%}")])
    speeds = (title for m in plan.SMALL_TYPE_ROWS for title in (f"M={m}, GOP/s", "Ratio"))
    share_title = f"M={plan.PREFILL_ROWS}, of our {plan.CODEBOOK_YARDSTICK}"
    return table(["Format", "Error, %", "Spread", *speeds, share_title], rows)


def lut(results: Results) -> str:
    rows = []
    for name in plan.LUT_FORMATS:
        arm, int8 = square(name, mode="lut"), square(name)
        over_int8 = _at_least(results.speedup(arm, int8), 1)
        rows.append([name, *_versus(results, arm, 4, int8), "4x", over_int8])
    return table(["Format", "Host", *VERSUS[1:], "Target", "Over our int8"], rows)


def modes(results: Results, limits: Limits) -> str:
    rows = []
    for name in plan.MODE_FORMATS:
        prefill, one_row = square(name), square(name, 1)
        decode_target = 0.85 if plan.FORMATS[name].bits >= 4 else 0.6
        cases = [
            ("`int8_row`", square(name, mode="int8_row"), prefill, math.nan),
            ("`int16`", square(name, mode="int16"), prefill, 0.45),
            ("`int16`, M=1", square(name, 1, mode="int16"), one_row, decode_target),
            ("fp16 in and out", prefill._replace(type="fp16"), prefill, 0.95),
            ("bf16 in and out", prefill._replace(type="bf16"), prefill, 0.95),
            ("`fp32`, of the FMA limit", square(name, mode="fp32"), None, 0.85),
        ]
        for label, arm, base, target in cases:
            share = results.speedup(arm, base) if base else results.gops(arm) / limits.float_gops
            figures = [
                _gops(results, arm),
                _errors(results, arm),
                _spread(results, arm, base or arm),
            ]
            goal = [_at_least(share, target, "{:.0%}"), _show(target, "{:.0%}")]
            rows.append([name, label, *figures, *goal])
    return table(["Format", "Case", "GOP/s", "Error, %", "Spread", "Of int8", "Target"], rows)


def fp32(results: Results) -> str:
    arms = (square(plan.FP32_FORMAT, m, mode="fp32") for m in plan.FP32_ROWS)
    rows = ([arm.m, *_versus(results, arm, 1), _over_host(results, arm)] for arm in arms)
    return table(["M", *VERSUS, "Over host"], rows)


def packing(results: Results) -> str:
    rows = []
    for name in [*plan.FORMATS, *plan.SMALL_TYPES]:
        arm = plan.packing_arm(name)
        size = results[arm].packed_bytes / results[arm].source_bytes
        most = math.inf if name == "TQ1_0" else 1.1 if name in plan.CODEBOOK_TYPES else 1.05
        speed = _at_least(results.gbs(arm), 1, "{:.2f}")
        rows.append([name, _at_most(size, most, "{:.3f}x"), speed, _spread(results, arm)])
    return table(["Format", "Packed size", "GB/s", "Spread"], rows)


def overhead(results: Results, limits: Limits) -> str:
    calls = ("C", limits.tiny_call_us, 1), ("Python", 1e6 * results[plan.TINY_CALL].seconds, 5)
    rows = ([name, _at_most(us, most, "{:.2f}"), most] for name, us, most in calls)
    return table(["Caller", "µs", "At most"], rows)


def xnnpack(results: Results) -> str:
    targets = dict(zip(plan.GRID_FORMATS, ((3, 0.8), (3, 0.95), (1.4, math.nan)), strict=True))
    rows = []
    for shape in plan.GRID_SHAPES:
        per_channel = plan.grid_arm("qc4w", shape)
        for name, (target, least) in targets.items():
            arm = plan.grid_arm(name, shape)
            versus = _versus(results, arm, target, per_channel)[1:]
            share = _at_least(results.speedup(arm, per_channel), least, "{:.0%}")
            goals = [f"{target}x", share, _show(least, "{:.0%}")]
            rows.append([f"{arm.n}x{arm.k}", name, *versus, *goals])
    return table(["N x K", "Format", *VERSUS[1:], "Target", "Of our qc4w", "Target"], rows)


def sse(by_tier: dict[str, Results]) -> str:
    arm = square(plan.SSE_FORMAT)
    rows = (
        [f"`{tier}`", *_versus(by_tier[tier], arm, target), f"{target}x"]
        for tier, target in plan.SSE_TARGETS.items()
    )
    return table(["Tier", "Host", *VERSUS[1:], "Target"], rows)


def cells(results: Results) -> Sequence[Arm]:
    """Our arms of a sweep, in its order."""
    return [arm for arm in results.arms if arm.who == "lowgemm" and arm.host in results.arms]


def worst(results: Results) -> str:
    ranked = sorted(cells(results), key=results.speedup)
    if not ranked:
        return "Not measured."
    ratios = [results.speedup(arm) for arm in ranked]
    summary = (
        f"Of {len(ranked)} cells, {sum(ratio < 1 for ratio in ratios)} are slower than a peer. "
        f"The median ratio is {statistics.median(ratios):.2f}x. The lowest are:"
    )
    rows = (
        [arm.format, f"{arm.n}x{arm.k}", arm.m, arm.threads, *_versus(results, arm, 1)]
        for arm in ranked[:WORST_CELLS]
    )
    return summary + "\n\n" + table(["Format", "N x K", "M", "Threads", *VERSUS], rows)


def machine(limits: Limits) -> str:
    integers = {
        "Weights of up to 6 bits": limits.narrow_gops,
        "Weights of 8 bits": limits.wide_gops,
    }
    if limits.is_vnni:
        integers = {"`vpdpbusd`, for weights of any width": limits.dot_gops}
    figures = integers | {"fp32 FMA": limits.float_gops}
    rows = ([name, _show(gops, "{:.0f}")] for name, gops in figures.items())
    return table(["Limit", "GOP/s on one thread"], rows)

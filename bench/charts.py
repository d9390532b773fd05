"""The headline chart, the sweep's heat map and its roofline plot."""

import math

from . import plan
from .results import Arm, Limits, Results
from .svg import Drawing
from .tables import cells

OURS, HOST, OPENVINO, GRID = "#1766b5", "#b4b9c0", "#6f757d", "#e4e6e9"
HEADLINE_FORMATS = {
    "nbits2-32": "ONNX 2-bit",
    "nbits4-32": "ONNX 4-bit",
    "nbits8-32": "ONNX 8-bit",
    **{name: f"GGUF {name}" for name in ("Q4_0", "Q4_K", "Q5_0", "Q6_K", "Q8_0", "MXFP4")},
}
# The colour of the ratios from each bound up.
SHADES = {0: "#e8836f", 1: "#f6e8c3", 1.2: "#dcebf7", 1.5: "#b3d4ee", 2: "#80b7e2", 3: "#559dd6"}


def headline(prefill: Results, decode: Results) -> Drawing:
    top, step, longest = 84, 30, 225
    bottom = top + step * len(HEADLINE_FORMATS)
    drawing = Drawing(760, bottom + 26, "lowgemm beside each format's fastest peer, on one thread")
    drawing.legend(12, 44, {"lowgemm": OURS, "ONNX Runtime or ggml": HOST, "OpenVINO": OPENVINO})
    for row, label in enumerate(HEADLINE_FORMATS.values()):
        drawing.text(102, top + step * row + 15, label, text_anchor="end")
    panels = (110, prefill, plan.PREFILL_ROWS, "Prefill"), (440, decode, 1, "Decode")
    for left, results, m, title in panels:
        drawing.text(left, top - 12, f"{title} (M={m}), GOP/s", font_weight="bold")
        scale = longest / max(results.gops(arm) for arm in results.arms if _in_headline(arm, m))
        for row, name in enumerate(HEADLINE_FORMATS):
            ours = plan.square(name, m)
            if ours not in results.arms:
                continue
            peer = results.fastest_peer(ours)
            peer_colour = HOST if peer == ours.host else OPENVINO
            for arm, colour, y in (ours, OURS, 0), (peer, peer_colour, 12):
                y, width = y + top + step * row, scale * results.gops(arm)
                drawing.add("rect", x=left, y=y, width=width, height=11, fill=colour)
                drawing.text(left + width + 4, y + 9.5, f"{results.gops(arm):.0f}", font_size=10)
            ratio, y = f"{results.speedup(ours):.1f}x", top + step * row + 15
            drawing.text(left + longest + 34, y, ratio, font_weight="bold", fill=OURS)
    about = (
        f"N=K=4096; ONNX in blocks of 32; tier {prefill.about['tier']}; {prefill.about['hardware']}"
    )
    drawing.text(12, bottom + 14, about, font_size=10, fill="#666")
    return drawing


def has_headline(results: Results) -> bool:
    return any(arm.format in HEADLINE_FORMATS for arm in results.arms)


def _in_headline(arm: Arm, m: int) -> bool:
    return arm.format in HEADLINE_FORMATS and (arm.m, arm.threads) == (m, 1) and arm.who != "read"


def heat_map(results: Results) -> Drawing:
    layers = list(dict.fromkeys((arm.format, arm.n, arm.k) for arm in cells(results)))
    left, top, width, height = 190, 92, 32, 20
    panel = width * len(plan.SWEEP_ROWS) + 14
    size = left + panel * len(plan.THREADS), top + height * len(layers) + 10
    drawing = Drawing(*size, "Speed over the fastest peer's, by format, N x K and M")
    labels = (f"from {bound}x" if bound else "slower" for bound in SHADES)
    drawing.legend(12, 44, dict(zip(labels, SHADES.values(), strict=True)))
    for row, (name, n, k) in enumerate(layers):
        drawing.text(12, top + height * row + 14, name, font_size=11)
        drawing.text(left - 6, top + height * row + 14, f"{n}x{k}", text_anchor="end", font_size=11)
    for index, threads in enumerate(plan.THREADS):
        title = f"M, on {threads} thread{'s' * (threads > 1)}"
        drawing.text(left + panel * index, top - 24, title, font_weight="bold")
        for column, m in enumerate(plan.SWEEP_ROWS):
            x = left + panel * index + width * column
            drawing.text(x + width / 2, top - 6, str(m), text_anchor="middle", font_size=11)
            for row, layer in enumerate(layers):
                y, ratio = top + height * row, results.speedup(Arm(*layer, m, threads))
                if not math.isnan(ratio):
                    fill = SHADES[max(bound for bound in SHADES if bound <= ratio)]
                    drawing.add("rect", x=x, y=y, width=width - 1, height=height - 1, fill=fill)
                    label = f"{math.floor(10 * ratio) / 10}" if ratio < 10 else f"{int(ratio)}"
                    drawing.text(x + width // 2, y + 14, label, text_anchor="middle")
    return drawing


def roofline(results: Results, limits: Limits) -> Drawing:
    """Every one-thread cell, on logarithmic axes. One that is off the scale sits on its edge."""
    left, right, top, bottom = 56, 740, 60, 400
    xs, ys = (1, 1000), (2, 2 * limits.narrow_gops)

    def place(intensity: float, gops: float) -> tuple[float, float]:
        across, up = (
            min(1, max(0, math.log(value / low, high / low)))
            for value, (low, high) in ((intensity, xs), (gops, ys))
        )
        return left + across * (right - left), bottom - up * (bottom - top)

    drawing = Drawing(760, 444, "The sweep under the limits of one core, in GOP/s")
    drawing.legend(12, 44, {"lowgemm": OURS, "fastest peer": HOST})
    for tick in (step * 10**power for power in range(4) for step in (1, 2, 5)):
        x, y = place(tick, tick)
        if tick <= xs[1]:
            drawing.line((x, top), (x, bottom), stroke=GRID)
            drawing.text(x, bottom + 16, str(tick), text_anchor="middle")
        if ys[0] <= tick <= ys[1]:
            drawing.line((left, y), (right, y), stroke=GRID)
            drawing.text(left - 6, y + 4, str(tick), text_anchor="end")
    caption = "Operations a byte of weights, input and output"
    drawing.text((left + right) / 2, bottom + 34, caption, text_anchor="middle")
    ours = [arm for arm in cells(results) if arm.threads == 1]
    for arms, colour in (list(map(results.fastest_peer, ours)), HOST), (ours, OURS):
        for arm in arms:
            moved = results[arm].source_bytes + 4 * arm.m * (arm.n + arm.k)
            x, y = place(arm.operations / moved, results.gops(arm))
            drawing.add("circle", cx=x, cy=y, r=2.6, fill=colour, opacity=0.8)
    roofs = {"up to 6 bits": limits.narrow_gops, "8 bits": limits.wide_gops}
    if limits.is_vnni:
        roofs = {"vpdpbusd": limits.dot_gops}
    for label, gops in roofs.items():
        corners = (1, limits.memory_gbs), (gops / limits.memory_gbs, gops), (xs[1], gops)
        drawing.line(*(place(*corner) for corner in corners), stroke="#222")
        x, y = place(xs[1], gops)
        drawing.text(x, y - 5, f"{label}: {gops:.0f}", text_anchor="end")
    x, y = place(2.2, 2.2 * limits.memory_gbs)
    drawing.text(x, y - 10, f"{limits.memory_gbs:.1f} GB/s", text_anchor="end")
    return drawing

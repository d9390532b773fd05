"""Whole models' tables in docs/performance.md, and the picture that is drawn from them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from . import report
from .svg import Drawing

PICTURE = report.DOCS / "charts/gains.svg"
# Each host's tables, under the host's title in the picture.
HOSTS = {
    "llama.cpp and whisper.cpp": ("families", "depth", "encoders"),
    "ONNX Runtime": ("onnxruntime",),
    "transformers, 4 bits over fp32 or bf16": ("transformers",),
}
COLOURS = {"Reading a prompt": "#1f6fb2", "Generating": "#f0a04b"}


class Pair(NamedTuple):
    """Two speeds, and the larger of their spreads over the rounds."""

    host: float
    ours: float
    spread: float


def _cells(pair: Pair | None) -> list[str]:
    if pair is None:
        return ["", ""]
    digits = 0 if pair.host >= 100 else 1 if pair.host >= 10 else 2
    return [f"{pair.ours:.{digits}f}/{pair.host:.{digits}f}", report.times(pair.ours / pair.host)]


def table(models: Mapping[str, tuple[Pair, Pair | None]]) -> str:
    """From each model's speeds on a prompt and in generation."""
    rows = [
        [name, *_cells(pairs[0]), *_cells(pairs[1]), f"{max(p.spread for p in pairs if p):.0%}"]
        for name, pairs in models.items()
    ]
    return report.table(["Model", "Prompt", "Gain", "Generation", "Gain", "Spread"], rows)


def publish(section: str, caption: str, models: Mapping[str, tuple[Pair, Pair | None]]) -> None:
    report.publish(report.PERFORMANCE, section, f"{caption}\n\n{table(models)}")
    draw().save(PICTURE)


def _published(sections: tuple[str, ...]) -> dict[str, list[float]]:
    lines = (line for s in sections for line in report.section(report.PERFORMANCE, s).splitlines())
    gain = r"\| ([\d.]+)\N{MULTIPLICATION SIGN} "
    return {
        line.split("|")[1].strip().replace("`", ""): list(map(float, gains))
        for line in lines
        if (gains := re.findall(gain, line))
    }


def draw() -> Drawing:
    hosts = {title: _published(sections) for title, sections in HOSTS.items()}
    rows = [gains for models in hosts.values() for gains in models.values()]
    left, top, width, bar, gap, heading = 290, 56, 440, 10, 5, 20
    bottom = top + heading * len(hosts) + sum(bar * len(gains) + gap + 2 for gains in rows)
    unit = width / max(map(max, rows), default=1)
    title = "Speed with lowgemm, over the same program at its best without it"
    drawing = Drawing(left + width + 50, bottom + 22, title)
    drawing.legend(12, 44, COLOURS)
    y = top
    for host, models in hosts.items():
        drawing.text(12, y + 14, host, font_weight="bold")
        y += heading
        for name, gains in models.items():
            drawing.text(left - 8, y + bar * len(gains) / 2 + 4, name, text_anchor="end")
            for gain, colour in zip(gains, COLOURS.values(), strict=False):
                drawing.add("rect", x=left, y=y, width=gain * unit, height=bar - 1, fill=colour)
                end = left + max(gain, 1) * unit + 4
                drawing.text(end, y + bar - 1, report.times(gain), font_size=10)
                y += bar
            y += gap + 2
    level = left + unit
    drawing.add("line", x1=level, x2=level, y1=top + heading - 6, y2=bottom + 2, stroke="#222")
    drawing.text(level, bottom + 15, "without lowgemm", text_anchor="middle", font_size=11)
    return drawing

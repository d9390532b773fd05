"""Redraws docs/performance.md and its charts from the stored results."""

from pathlib import Path

from . import charts, plan, report, tables
from .results import Limits, Results


def write(folder: Path, page: Path) -> None:
    """Leaves alone what has no stored results, and prints the rows that miss a target."""
    stored = {name: Results.load(folder / f"{name}.json") for name in plan.sections(False)}
    limits = Limits.load(folder / "limits.json")
    by_tier = {tier: stored[tier] for tier in plan.LOWER_TIERS}
    # Each part of the page: the section that it rests on, and its text.
    parts = {
        "prefill": ("prefill", tables.prefill(stored["prefill"], limits)),
        "decode": ("decode", tables.decode(stored["decode"])),
        "batch": ("decode", tables.batch(stored["decode"])),
        "small": ("small", tables.small_types(stored["small"])),
        "lut": ("lut", tables.lut(stored["lut"])),
        "modes": ("modes", tables.modes(stored["modes"], limits)),
        "fp32": ("fp32", tables.fp32(stored["fp32"])),
        "packing": ("packing", tables.packing(stored["packing"])),
        "overhead": ("packing", tables.overhead(stored["packing"], limits)),
        "xnnpack": ("xnnpack", tables.xnnpack(stored["xnnpack"])),
        "avx2": ("avx2", tables.prefill(stored["avx2"], limits)),
        "sse": ("sse2", tables.sse(by_tier)),
        "worst": ("sweep", tables.worst(stored["sweep"])),
    }
    for name, (section, text) in parts.items():
        if stored[section].arms:
            report.replace_section(page, name, text)
            for row in text.splitlines():
                if tables.MISSED in row:
                    print(f"{name:8} {row}")

    abouts = (r.about for name, r in stored.items() if r.arms and name not in by_tier)
    lines = dict.fromkeys("{hardware}; tier `{tier}`; {peers}.".format(**a) for a in abouts)
    if lines:
        report.replace_section(page, "machine", "\n\n".join([*lines, tables.machine(limits)]))

    drawings = {}
    if all(charts.has_headline(stored[name]) for name in ("prefill", "decode")):
        drawings["headline"] = charts.headline(stored["prefill"], stored["decode"])
    if stored["sweep"].arms:
        drawings["heat-map"] = charts.heat_map(stored["sweep"])
        if limits.measured:
            drawings["roofline"] = charts.roofline(stored["sweep"], limits)
    (page.parent / "charts").mkdir(exist_ok=True)
    for name, drawing in drawings.items():
        drawing.save(page.parent / "charts" / f"{name}.svg")
    print(f"Wrote {page}")

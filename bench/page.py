"""Rewrites the products' parts of docs/performance.md from the stored results."""

from itertools import chain
from pathlib import Path

from . import heat_map, plan, report, tables
from .results import Results


def _whole_sections(folder: Path) -> dict[str, Results]:
    """Those that have every planned case, from the machine and the peers of the latest."""
    paths = {name: folder / f"{name}.json" for name in (*plan.KERNELS, "sweep")}
    written = [path for path in paths.values() if path.exists()]
    if not written:
        return {}
    latest = Results.load(max(written, key=lambda path: path.stat().st_mtime))
    planned = plan.sections(everything=False)
    return {
        name: results
        for name, path in paths.items()
        if (results := Results.load(path)).about == latest.about
        and all(case in results.cases for case in chain(*planned[name]))
    }


def write(folder: Path, page: Path) -> None:
    stored = _whole_sections(folder)
    if missing := [name for name in plan.KERNELS if name not in stored]:
        print(f"{page} stays as it is: this machine has no whole results of {', '.join(missing)}")
        return
    chart = "charts/products.svg"
    speed = Results.joined(stored[name] for name in ("small", "decode", "prefill"))
    costs = tables.costs(stored["modes"], stored["lut"], stored["packing"])
    parts = {"formats": f"{tables.formats(speed)}\n\n{costs}"}
    if "sweep" in stored:
        # Where sections share a case, the later one's figures for it and its peers count.
        everything = Results.joined(stored[name] for name in ("sweep", *plan.BESIDE_PEERS))
        summary = tables.sweep(stored["sweep"], chart)
        parts["slower"] = f"{summary}\n\n{tables.slower(everything)}"
    for name, text in parts.items():
        report.publish(page, name, text)
    if "sweep" in stored:
        (page.parent / chart).parent.mkdir(exist_ok=True)
        heat_map.draw(stored["sweep"]).save(page.parent / chart)

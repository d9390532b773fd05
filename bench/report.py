"""Writes measured figures into the pages under docs/."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from kit import ROOT

DOCS = ROOT / "docs"
PERFORMANCE, ACCURACY = DOCS / "performance.md", DOCS / "accuracy.md"
MEASUREMENTS = DOCS / "internals/measurements.md"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table with its first column aligned left and the others right."""
    rule = ["---"] + ["--:"] * (len(header) - 1)
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, rule, *rows])


def times(ratio: float) -> str:
    return f"{ratio:.2f}\N{MULTIPLICATION SIGN}"


def hardware() -> str:
    """This machine in a line, such as "AMD EPYC 7B13 (family 25, model 1), 2 CPUs, Linux"."""
    cpu = dict(re.findall(r"^(.+?)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = platform.machine()
    if "model name" in cpu and "cpu family" in cpu:
        name = f"{cpu['model name']} (family {cpu['cpu family']}, model {cpu['model']})"
    return f"{name}, {len(os.sched_getaffinity(0))} CPUs, {platform.system()}"


def _cut(page: Path, name: str) -> tuple[str, str, str]:
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(begin)
    text, found, after = rest.partition(end)
    if not found:
        raise ValueError(f"{page} has no section between {begin} and {end}")
    return before + begin, text, end + after


def section(page: Path, name: str) -> str:
    return _cut(page, name)[1]


def publish(page: Path, name: str, text: str) -> None:
    """Prints `text`, and puts it between `<!-- begin NAME -->` and `<!-- end NAME -->`."""
    print(f"\n{text}\n", flush=True)
    before, _, after = _cut(page, name)
    page.write_text(f"{before}\n{text.strip()}\n{after}", encoding="utf-8")

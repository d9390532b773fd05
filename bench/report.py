"""Writes measured figures into the pages under docs/."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from kit import ROOT

DOCS = ROOT / "docs"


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


def replace_section(page: Path, name: str, text: str) -> None:
    """Puts `text` between the lines `<!-- begin NAME -->` and `<!-- end NAME -->` of `page`."""
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise ValueError(f"{page} has no section between {begin} and {end}")
    page.write_text(f"{before}{begin}\n{text.strip()}\n{end}{after}", encoding="utf-8")

"""Times lowgemm beside ONNX Runtime, OpenVINO, ggml and XNNPACK. `make bench` runs all of it.

examples, after `make bench-tools` and with PYTHONPATH=build/python:
  python -m bench kernels sweep page
  python -m bench prefill decode --formats Q4_K,nbits4-32
  python -m bench cells --formats Q4_0 --shapes 896x4864,4096x4096 --m 1,8,512 --threads 1
"""

import argparse
from pathlib import Path

from kit import ROOT

from . import page, plan, report, run
from .measure import RING_BYTES
from .results import Case, Results

ROUNDS = 9


def _names(text: str) -> list[str]:
    return text.split(",")


def _counts(text: str) -> list[int]:
    return [_count(each) for each in _names(text)]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def _shapes(text: str) -> list[plan.Shape]:
    return [(_count(n), _count(k)) for n, _, k in (s.lower().partition("x") for s in _names(text))]


def _parser(sections: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "steps",
        nargs="+",
        choices=[*sections, "limits", "kernels", "cells", "page"],
        help="sections; kernels: all of them but the sweep and the lower tiers; cells: the cross "
        "product of the options below, printed only; limits: this machine's, printed only; page: "
        "redraw the page from the stored results",
    )
    add("--formats", type=_names, help="only these, such as Q4_K,nbits4-32-zp,qb4w-256,qc4w")
    add("--shapes", type=_shapes, help="only these NxK")
    add("--m", type=_counts, help="only these row counts")
    add("--threads", type=_counts, help="only these thread counts")
    add("--mode", default="int8", help="the compute mode of cells")
    add("--no-host", action="store_true", help="leave out the peers")
    add("--all", action="store_true", help="also what the default leaves out; takes hours")
    add("--rounds", type=_count, default=ROUNDS, help=f"with under {ROUNDS}, nothing is stored")
    add("--ring-mb", type=_count, default=RING_BYTES >> 20, help="with less, nothing is stored")
    add("--results", type=Path, default=ROOT / "build/bench", help="the results' folder")
    add("--page", type=Path, default=report.PERFORMANCE)
    return parser


def _wanted(case: Case, options: argparse.Namespace) -> bool:
    filters = (
        (case.format, options.formats),
        ((case.n, case.k), options.shapes),
        (case.m, options.m),
        (case.threads, options.threads),
    )
    chosen = all(allowed is None or value in allowed for value, allowed in filters)
    return chosen and not (options.no_host and case.is_peer)


def _cells(options: argparse.Namespace) -> list[plan.Race]:
    names, shapes = options.formats or plan.FORMATS, options.shapes or [plan.SQUARE]
    rows = options.m or [1, plan.BATCH_ROWS, plan.PREFILL_ROWS]
    races = plan.cells(names, shapes, rows, options.threads or [1], options.mode)
    return [
        [*race, *(case.read for case in race if case.m == 1 and not case.is_peer)] for race in races
    ]


def _run(name: str, planned: list[plan.Race], options: argparse.Namespace) -> bool:
    """Stores only races that ran whole and by the method, so no ratio spans two runs."""
    races = [kept for race in planned if (kept := [a for a in race if _wanted(a, options)])]
    if not races:
        return False
    results = run.section(name, races, options.rounds, options.ring_mb << 20)
    by_the_method = options.rounds >= ROUNDS and options.ring_mb << 20 >= RING_BYTES
    if name != "cells" and by_the_method and all(race in planned for race in races):
        path = options.results / f"{name}.json"
        stored = Results.load(path)
        if races != planned and stored.about == results.about:
            results.cases = stored.cases | results.cases
        results.save(path)
    return True


def main() -> None:
    sections = plan.sections(everything=False)
    parser = _parser(list(sections))
    options = parser.parse_args()
    try:
        sections = plan.sections(options.all) | {"cells": _cells(options)}
    except ValueError as error:
        parser.error(str(error))
    options.results.mkdir(parents=True, exist_ok=True)
    for step in options.steps:
        for name in plan.KERNELS if step == "kernels" else [step]:
            if name == "page":
                page.write(options.results, options.page)
            elif name == "limits":
                limits = run.limits(options.rounds)
                print(", ".join(f"{name} {value}" for name, value in limits.items()))
            elif not _run(name, sections[name], options) and name == step:
                parser.error(f"the options select nothing in {name}")


if __name__ == "__main__":
    main()

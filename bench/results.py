"""What is measured, and the JSON files that keep one section's figures each."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self


class Case(NamedTuple):
    """One product, and who does it."""

    format: str
    n: int
    k: int
    m: int
    threads: int = 1
    # "lowgemm", "host" (the format's own runtime), "openvino", "read" (the read loop),
    # "pack" (packing) or "call" (lowgemm, in cache)
    who: str = "lowgemm"
    mode: str = "int8"
    type: str = "fp32"  # of x and y

    @property
    def host(self) -> "Case":
        return self._replace(who="host")

    @property
    def openvino(self) -> "Case":
        return self._replace(who="openvino")

    @property
    def peers(self) -> tuple["Case", ...]:
        return self.host, self.openvino

    @property
    def is_peer(self) -> bool:
        return self in self.peers

    @property
    def read(self) -> "Case":
        return self._replace(who="read")

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k


class Result(NamedTuple):
    """Of one matrix. The defaults stand for a case that was not measured."""

    path: str = ""
    seconds: float = math.nan
    spread: float = math.nan
    error: float = math.nan
    source_bytes: float = math.nan
    packed_bytes: float = math.nan


@dataclass
class Results:
    """One section's figures, with the tier, the hardware and the peers that gave them."""

    about: dict[str, str] = field(default_factory=dict)
    cases: dict[Case, Result] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.exists():
            return cls()
        stored = json.loads(path.read_text())
        cases = {Case(**row["case"]): Result(**row["result"]) for row in stored["cases"]}
        return cls(stored["about"], cases)

    @classmethod
    def joined(cls, sections: Iterable["Results"]) -> Self:
        whole = cls()
        for section in sections:
            whole.about |= section.about
            whole.cases |= section.cases
        return whole

    def save(self, path: Path) -> None:
        rows = [{"case": a._asdict(), "result": r._asdict()} for a, r in self.cases.items()]
        path.write_text(json.dumps({"about": self.about, "cases": rows}, indent=1))

    def __getitem__(self, case: Case) -> Result:
        return self.cases.get(case, Result())

    def compared(self) -> list[Case]:
        """Our cases that ran beside a peer."""
        return [case for case in self.cases if case.who == "lowgemm" and case.host in self.cases]

    def gops(self, case: Case) -> float:
        return case.operations / self[case].seconds / 1e9

    def gbs(self, case: Case) -> float:
        """Of the bytes that the case really reads."""
        result = self[case]
        size = result.packed_bytes if case.who == "lowgemm" else result.source_bytes
        return size / result.seconds / 1e9

    def fastest_peer(self, case: Case) -> Case:
        measured = (peer for peer in case.peers if peer in self.cases)
        return min(measured, key=lambda peer: self[peer].seconds, default=case.host)

    def speedup(self, case: Case, other: Case | None = None) -> float:
        """Over `other`, or else over the fastest peer."""
        return self[other or self.fastest_peer(case)].seconds / self[case].seconds

    def share_of_bandwidth(self, case: Case) -> float:
        return self.gbs(case) / self.gbs(case.read)

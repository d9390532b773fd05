"""What is measured, and the JSON files that keep one section's figures each."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self


class Arm(NamedTuple):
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
    def host(self) -> "Arm":
        return self._replace(who="host")

    @property
    def openvino(self) -> "Arm":
        return self._replace(who="openvino")

    @property
    def peers(self) -> tuple["Arm", ...]:
        return self.host, self.openvino

    @property
    def is_peer(self) -> bool:
        return self in self.peers

    @property
    def read(self) -> "Arm":
        return self._replace(who="read")

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k


class Result(NamedTuple):
    """Of one matrix. The defaults stand for an arm that was not measured."""

    path: str = ""
    seconds: float = math.nan
    spread: float = math.nan
    error: float = math.nan
    source_bytes: float = math.nan
    packed_bytes: float = math.nan


class Limits(NamedTuple):
    """What `lowgemm bench` finds that one thread can do, and the cost of a call from C."""

    tier: str = ""
    memory_gbs: float = math.nan
    narrow_gops: float = math.nan
    wide_gops: float = math.nan
    float_gops: float = math.nan
    tiny_call_us: float = math.nan

    @classmethod
    def load(cls, path: Path) -> Self:
        """From the output of `lowgemm bench --json`."""
        if not path.exists():
            return cls()
        stored = json.loads(path.read_text())
        figures = stored | stored["layers"][0]["limits"][0]
        return cls(figures["tier"], *(figures[name] or math.nan for name in cls._fields[1:]))

    @property
    def measured(self) -> bool:
        return not any(map(math.isnan, self[1:]))

    @property
    def is_vnni(self) -> bool:
        return self.tier.endswith("vnni")

    @property
    def dot_gops(self) -> float:
        """On a VNNI tier, where both integer limits time `vpdpbusd`."""
        return max(self.narrow_gops, self.wide_gops)


@dataclass
class Results:
    """One section's figures, with the tier, the hardware and the peers that gave them."""

    about: dict[str, str] = field(default_factory=dict)
    arms: dict[Arm, Result] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.exists():
            return cls()
        stored = json.loads(path.read_text())
        arms = {Arm(**row["arm"]): Result(**row["result"]) for row in stored["arms"]}
        return cls(stored["about"], arms)

    def save(self, path: Path) -> None:
        rows = [{"arm": a._asdict(), "result": r._asdict()} for a, r in self.arms.items()]
        path.write_text(json.dumps({"about": self.about, "arms": rows}, indent=1))

    def __getitem__(self, arm: Arm) -> Result:
        return self.arms.get(arm, Result())

    def gops(self, arm: Arm) -> float:
        return arm.operations / self[arm].seconds / 1e9

    def gbs(self, arm: Arm) -> float:
        """Of the bytes that the arm really reads."""
        result = self[arm]
        size = result.packed_bytes if arm.who == "lowgemm" else result.source_bytes
        return size / result.seconds / 1e9

    def fastest_peer(self, arm: Arm) -> Arm:
        measured = (peer for peer in arm.peers if peer in self.arms)
        return min(measured, key=lambda peer: self[peer].seconds, default=arm.host)

    def speedup(self, arm: Arm, other: Arm | None = None) -> float:
        """Over `other`, or else over the fastest peer."""
        return self[other or self.fastest_peer(arm)].seconds / self[arm].seconds

    def share_of_bandwidth(self, arm: Arm) -> float:
        return self.gbs(arm) / self.gbs(arm.read)

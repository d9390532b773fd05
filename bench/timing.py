"""Times contenders in turn, so that a busy machine slows them all alike."""

import os
import statistics
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

SAMPLE_SECONDS = 0.01
# A path that is this much slower than another of the same case cannot become the case's best.
HOPELESS, TRIAL_ROUNDS = 1.3, 3


@dataclass(eq=False)
class Contender:
    """One path of a case. Of several `runs`, which read different weights, a round takes one."""

    case: Hashable
    path: str
    runs: Sequence[Callable[[], object]]
    wakes: Sequence[Callable[[], object]] = ()  # for each run, what starts its threads spinning
    samples: list[float] = field(default_factory=list)

    @property
    def best(self) -> float:
        return min(self.samples)

    @property
    def spread(self) -> float:
        """How much slower the median round was than the best."""
        return statistics.median(self.samples) / self.best - 1

    def sample(self) -> None:
        turn = len(self.samples) % len(self.runs)
        run = self.runs[turn]
        if self.wakes:
            self.wakes[turn]()
        least = SAMPLE_SECONDS if len(self.runs) == 1 else 0
        calls, elapsed, start = 0, -1.0, time.perf_counter()
        while elapsed < least:
            run()
            calls += 1
            elapsed = time.perf_counter() - start
        self.samples.append(elapsed / calls)


def _state_and_cpu(thread: int) -> tuple[str, int]:
    fields = Path(f"/proc/self/task/{thread}/stat").read_text().rpartition(")")[2].split()
    return fields[0], int(fields[36])


def _settle() -> None:
    """Waits for spinning workers to sleep, and keeps them from waking on this thread's CPU."""
    me, deadline = threading.get_native_id(), time.monotonic() + 1
    other_cpus = os.sched_getaffinity(0) - {_state_and_cpu(me)[1]}
    for worker in {int(name) for name in os.listdir("/proc/self/task")} - {me}:
        try:
            if other_cpus:
                os.sched_setaffinity(worker, other_cpus)
            while _state_and_cpu(worker)[0] == "R" and time.monotonic() < deadline:
                pass
        except (FileNotFoundError, ProcessLookupError):
            continue  # it has ended


def race(contenders: Sequence[Contender], rounds: int) -> dict[Hashable, Contender]:
    """Runs the rounds, and returns each case's fastest path."""
    leaders: dict[Hashable, Contender] = {}
    for done in range(1, rounds + 1):
        for contender in contenders:
            _settle()
            contender.sample()
        leaders = {c.case: c for c in sorted(contenders, key=lambda c: -c.best)}
        if done == TRIAL_ROUNDS:
            contenders = [c for c in contenders if c.best < HOPELESS * leaders[c.case].best]
    return leaders

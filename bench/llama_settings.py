"""Races llama.cpp's options on one test, to find the fastest with and without the plug-in."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

# These decide which kernels run, so every combination is tried. Without repacking, llama.cpp
# offers the plug-in no weights.
ATTENTION = ("-fa on", "-fa off")
NO_REPACK = "--repack 0"
# After the first round, each side keeps this many settings, if they are this near to its best.
FINALISTS, NEAR = 2, 0.85


class Setting(NamedTuple):
    plugin: bool
    options: tuple[str, ...]


class Winner(NamedTuple):
    options: tuple[str, ...]
    speeds: list[float]

    @property
    def best(self) -> float:
        return max(self.speeds)

    @property
    def spread(self) -> float:
        """How far the slowest round fell below the best."""
        return 1 - min(self.speeds) / self.best


def race(
    measure: Callable[[Setting], float], extras: Sequence[str], rounds: int
) -> tuple[Winner, Winner]:
    """The host's winner and the plug-in's. Each of `extras` is tried on a side's best so far."""
    speeds: dict[Setting, list[float]] = {}

    def sample(setting: Setting) -> None:
        speeds.setdefault(setting, []).append(measure(setting))

    def best(setting: Setting) -> float:
        return max(speeds[setting])

    def ranked(plugin: bool) -> list[Setting]:
        return sorted((s for s in speeds if s.plugin == plugin), key=best, reverse=True)

    def finalists(plugin: bool) -> list[Setting]:
        leaders = ranked(plugin)[:FINALISTS]
        near = [setting for setting in leaders if best(setting) >= NEAR * best(leaders[0])]
        # Repacking matters too much for one unlucky round to decide it.
        by_repacking = {NO_REPACK in s.options: s for s in reversed(ranked(plugin))}
        return list(dict.fromkeys([*near, *by_repacking.values()]))

    for attention in ATTENTION:
        sample(Setting(False, (attention,)))
        sample(Setting(True, (attention,)))
        sample(Setting(False, (attention, NO_REPACK)))
    for extra, plugin in itertools.product(extras, (True, False)):
        sample(Setting(plugin, (*ranked(plugin)[0].options, extra)))
    for turn in range(1, rounds):
        sides = map(finalists, (True, False) if turn % 2 else (False, True))
        for setting in itertools.chain(*itertools.zip_longest(*sides)):
            if setting:
                sample(setting)
    host, ours = (ranked(plugin)[0] for plugin in (False, True))
    return Winner(host.options, speeds[host]), Winner(ours.options, speeds[ours])

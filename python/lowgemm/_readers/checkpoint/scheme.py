"""The widths and group sizes that a checkpoint's config names.

A config may name several, each for the layers that match a pattern or a class. Those refer to a
live model, whose names need not be the file's, so a layer's own shapes choose among them.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._arguments import Array

Config: TypeAlias = dict[str, Any]
WHOLE_ROW = -1


class Scheme(NamedTuple):
    bits: int
    group_size: int

    def words(self, fields: int, word_bits: int = 32) -> int:
        return -(-fields * self.bits // word_bits)

    def groups(self, k: int) -> int:
        return 1 if self.group_size == WHOLE_ROW else -(-k // self.group_size)

    def members(self, k: int) -> int:
        return k if self.groups(k) == 1 else self.group_size

    def group_of(self, k: int) -> Array:
        return np.arange(k) // self.members(k)

    def __str__(self) -> str:
        return f"{self.bits} bits with group_size {self.group_size}"


def scheme_of(bits: object, group_size: object) -> Scheme:
    if not isinstance(bits, int) or not 1 <= bits <= 8:
        raise ValueError(f"expected weights of 1 to 8 bits, got {bits!r}")
    if not isinstance(group_size, int) or (group_size < 1 and group_size != WHOLE_ROW):
        raise ValueError(f"group_size: expected a positive integer or -1, got {group_size!r}")
    return Scheme(bits, group_size)


def with_overrides(config: Config) -> list[Config]:
    """The config, then what each entry of GPTQModel's `dynamic` makes of it."""
    return [config] + [config | (entry or {}) for entry in (config.get("dynamic") or {}).values()]


def the_one(fitting: list[Scheme], schemes: list[Scheme], k: int, layer: object) -> Scheme:
    """The scheme that fits a layer. Several may, if they mean the same for its rows."""
    if len({(scheme.bits, scheme.members(k)) for scheme in fitting}) == 1:
        return fitting[0]
    named = " or ".join(dict.fromkeys(map(str, fitting or schemes)))
    raise ValueError(f"{layer} {'could be' if fitting else 'do not fit'} the config's {named}")


def lower(value: object) -> str:
    """Names in configs come in any letter case."""
    return str(value).lower()

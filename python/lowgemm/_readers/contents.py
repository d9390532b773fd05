"""What the readers of model files have in common."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from .._experts import Experts
from .._weights import Weights


class Layer(Protocol):
    """A quantized matrix in a file, not yet read."""

    def pack(self) -> Weights: ...


class Stack(Protocol):
    """One matrix of every expert in a file, not yet read."""

    def pack(self) -> Experts: ...


@dataclass
class Contents:
    layers: dict[str, Layer] = field(default_factory=dict)
    stacks: dict[str, Stack] = field(default_factory=dict)
    # For names that are in the file but are not layers: why not.
    hints: dict[str, str] = field(default_factory=dict)
    # Of the files that its layers map.
    stamps: list["Stamp"] = field(default_factory=list)


class Stamp:
    """Layers are read as they are asked for. This tells when one would come from another model."""

    def __init__(self, file: Path, *, stays_open: bool) -> None:
        self._file, self._before, self._stays_open = file, file.stat(), stays_open

    def check(self) -> None:
        with suppress(FileNotFoundError):
            now = self._file.stat()
            is_kept = self._stays_open and not os.path.samestat(self._before, now)
            if not is_kept and _version(now) != _version(self._before):
                raise ValueError(
                    f"{self._file.name} has changed since it was opened: load it again"
                )


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def blaming(subject: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turns those exceptions into a ValueError that starts with `subject`."""
    try:
        yield
    except kinds as error:
        raise ValueError(f"{subject}: {error}") from error


def aliases(path: Path) -> list[Path]:
    """A file's path, then each one that its symbolic links lead through.

    A model's other files lie beside one of them, and not always the last: in the Hugging Face
    cache, that is a blob named by its hash.
    """
    paths = [path]
    while paths[-1].is_symlink():
        paths.append(paths[-1].parent / paths[-1].readlink())
    return paths

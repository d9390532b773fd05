"""What the readers of model files have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ._experts import Experts
from ._weights import Weights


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

"""Where a model's layers come from, when they are quantized already."""

from dataclasses import dataclass, field
from typing import Self

from .._readers.checkpoint.model import FoundLayer
from .._readers.checkpoint.scheme import Config
from .._readers.gguf.layer import GgufLayer, GgufStack

StoredLayer = FoundLayer | GgufLayer | GgufStack


@dataclass(frozen=True)
class Origin:
    """Travels in the config, from `lowgemm.transformers.from_pretrained` to the quantizer."""

    # The checkpoint's own quantization config, or else a GGUF file's layers by module name.
    config: Config | None = None
    layers: dict[str, StoredLayer] = field(default_factory=dict)
    compute: str | None = None  # instead of the modes that a saved model names

    def __deepcopy__(self, memo: object) -> Self:
        return self

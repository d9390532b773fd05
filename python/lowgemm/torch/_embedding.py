"""An embedding whose table is packed, as a GGUF file has it."""

import copy

import torch
from torch import Tensor, nn

from .._weights import Weights
from ._operators import rows_of
from ._packed import PackedMatrix
from ._tensors import unpack


class Embedding(PackedMatrix, nn.Embedding):  # type: ignore[override]
    """Unpacks only the rows that it is asked for."""

    _float: nn.Module  # the layer that it replaced, without its table
    embed_scale: Tensor | None

    def __init__(self, layer: nn.Embedding, weights: Weights) -> None:
        nn.Module.__init__(self)  # nn.Embedding's would make a float table
        vars(self).update({name: getattr(layer, name) for name in nn.Embedding.__constants__})
        self._hold(weights, layer.weight)
        self.register_buffer("embed_scale", getattr(layer, "embed_scale", None), persistent=False)
        vars(self)["_float"] = _with_parameters(layer)  # not a child
        self.train(layer.training)

    def forward(self, input: Tensor) -> Tensor:
        rows: Tensor = rows_of(self._key_for_graph(), input, self.embedding_dim)
        rows = rows.to(self.packed_weight.dtype)
        return rows if self.embed_scale is None else rows * self.embed_scale.to(rows.dtype)

    def _dequantized(self, dtype: torch.dtype) -> nn.Module:
        table = nn.Parameter(unpack(self._weights, dtype), False)
        return _with_parameters(self._float, weight=table).train(self.training)

    def extra_repr(self) -> str:
        return f"{nn.Embedding.extra_repr(self)}, {super().extra_repr()}"


def _with_parameters(layer: nn.Module, **parameters: nn.Parameter) -> nn.Module:
    twin = copy.copy(layer)
    vars(twin).pop("weight", None)
    vars(twin)["_parameters"] = parameters
    return twin


def is_embedding(layer: nn.Module) -> bool:
    """One that looks rows up, and at most multiplies them by `embed_scale`."""
    known = type(layer) is nn.Embedding or type(layer).__name__ == "Gemma3TextScaledWordEmbedding"
    return known and layer.max_norm is None

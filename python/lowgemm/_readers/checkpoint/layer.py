"""A checkpoint's layers: the tensors that share a name up to its last dot."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from ..._weights import Weights
from ..nbits import NBits
from .tensors import Tensor

FLOATS = ("F16", "BF16", "F32")


class Parts(dict[str, Tensor]):
    """A layer's tensors, by the rest of their names, such as "qweight"."""

    def need(self, part: str, types: Collection[str], axes: int | None = 2) -> Tensor:
        if part not in self:
            raise ValueError(f"its tensor {part} is missing")
        tensor = self[part]
        if tensor.type not in types:
            raise ValueError(f"{part}: expected {' or '.join(types)}, got {tensor.type}")
        if axes not in (None, len(tensor.shape)) or 0 in tensor.shape:
            raise ValueError(f"{part}: expected {axes}-D and not empty, got {list(tensor.shape)}")
        return tensor

    def __str__(self) -> str:
        shapes = (f"{part} {tensor.type} {list(tensor.shape)}" for part, tensor in self.items())
        return f"its tensors ({', '.join(shapes)})"


@dataclass(frozen=True)
class CheckpointLayer:
    parts: Parts
    known: Collection[str]
    decode: Callable[[Parts], NBits]

    @property
    def keys(self) -> tuple[str, ...]:
        """The full names of its tensors, without the bias."""
        return tuple(tensor.name for tensor in self.parts.values())

    def source(self) -> NBits:
        nbits = self.decode(self.parts)
        if unknown := [part for part in self.parts if part not in self.known]:
            raise ValueError(f"cannot apply its tensor {unknown[0]}")
        return nbits

    def pack(self) -> Weights:
        return self.source().pack()


def find_layers(
    tensors: dict[str, Tensor],
    decode: Callable[[Parts], NBits],
    *,
    marks: Collection[str],
    others: Collection[str],
) -> dict[str, CheckpointLayer]:
    """Any of the parts in `marks` makes a layer, which may also have the `others` and a bias."""
    layers, known = group_parts(tensors, marks), {*marks, *others}
    return {name: CheckpointLayer(parts, known, decode) for name, parts in layers.items()}


def group_parts(tensors: dict[str, Tensor], marks: Collection[str]) -> dict[str, Parts]:
    splits = [key.rpartition(".") for key in tensors]
    layers = {name: Parts() for name, _, part in splits if part in marks}
    for key, tensor in tensors.items():
        # An adapter's tensors lie deeper, as in "up_proj.lora_A.weight".
        name = key.rpartition(".")[0]
        while name and name not in layers:
            name = name.rpartition(".")[0]
        if name in layers and (part := key.removeprefix(f"{name}.")) != "bias":
            layers[name][part] = tensor
    return layers

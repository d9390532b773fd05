"""Experts that a checkpoint holds one by one, where the model has them fused."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import torch

from .._readers.checkpoint.layer import FLOATS, CheckpointLayer, Parts
from .._readers.checkpoint.own_format import SavedLayer
from .._readers.checkpoint.tensors import Tensor
from .._weights import Weights
from ..torch._experts import Stack, join
from ..torch._tensors import to_tensor
from ._stacking import stack_of

Single = CheckpointLayer | SavedLayer | Tensor  # the last is float

_PART = r"(gate_up|gate|up|down)(?:_projs?)?"
_NAME = re.compile(rf"(.*)\.(?:(\d+)\.{_PART}|{_PART}\.(\d+))")


class Seat(NamedTuple):
    owner: str  # the module of fused experts
    part: str  # as `FusedExperts` names its stacks
    expert: int


def seat_by_name(name: str) -> Seat | None:
    """For names such as "experts.3.up_proj" and "experts.up.3". The owner is as the files say."""
    if not (match := _NAME.fullmatch(name)):
        return None
    return Seat(match[1], match[3] or match[4], int(match[2] or match[5]))


class SingleExperts:
    """Those of one module."""

    def __init__(self, module: Any) -> None:
        self._module, self._count = module, len(module.down_proj)
        self.matrices: dict[str, dict[int, Single]] = defaultdict(dict)
        self._biases: dict[str, dict[int, Tensor]] = defaultdict(dict)

    def add(self, seat: Seat, matrix: Single, bias: Tensor | None) -> None:
        if seat.expert >= self._count or seat.expert in self.matrices[seat.part]:
            raise ValueError(f"the model's {self._count} experts have no free place for it")
        self.matrices[seat.part][seat.expert] = matrix
        if bias:
            self._biases[seat.part][seat.expert] = bias

    def pack(self, part: str) -> Stack | list[Weights | torch.Tensor]:
        if missing := set(range(self._count)) - self.matrices[part].keys():
            raise ValueError(f"expert {min(missing)} is missing")
        singles = [self.matrices[part][expert] for expert in range(self._count)]
        layers = [each for each in singles if isinstance(each, CheckpointLayer)]
        if len(layers) == self._count and len({_kind(each.parts) for each in layers}) == 1:
            return stack_of((each.source() for each in layers), self._count)
        return [_read(each, 2) if isinstance(each, Tensor) else each.pack() for each in singles]

    def take_biases(self, absent: set[str]) -> dict[str, torch.Tensor]:
        """Those of the module's `absent` parameters that the single biases make up. Any others
        must be zeros, as AutoGPTQ writes for a layer without a bias."""
        stacked = {part: self._stacked(part) for part in self._biases}
        if stacked.keys() >= {"gate", "up"}:
            stacked["gate_up"] = join(self._module, stacked.pop("gate"), stacked.pop("up"), 1)
        named = {f"{part}_proj_bias": bias for part, bias in stacked.items()}
        for name in named.keys() - absent:
            if named.pop(name).any():
                raise ValueError(f"the model has no place for its experts' biases, as {name}")
        for name, bias in named.items():
            if bias.shape != (shape := self._module.get_parameter(name).shape):
                raise ValueError(f"{name} has shape {tuple(shape)}, its file {tuple(bias.shape)}")
        return named

    def _stacked(self, part: str) -> torch.Tensor:
        """A layer without a bias adds nothing."""
        biases = {expert: _read(each, 1).float() for expert, each in self._biases[part].items()}
        if len({bias.shape for bias in biases.values()}) > 1:
            raise ValueError(f"its experts' biases for {part} differ in shape")
        zeros = torch.zeros_like(next(iter(biases.values())))
        return torch.stack([biases.get(expert, zeros) for expert in range(self._count)])


def _kind(parts: Parts) -> frozenset[tuple[Any, ...]]:
    return frozenset((name, tensor.type, tensor.shape) for name, tensor in parts.items())


def _read(tensor: Tensor, axes: int) -> torch.Tensor:
    return to_tensor(Parts({tensor.name: tensor}).need(tensor.name, FLOATS, axes).read())

"""Finds the place in a model for each layer that its files hold quantized.

transformers loads the rest. It is kept from these layers, whose tensors it could not use.
"""

import re
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import core_model_loading as loading

from .._readers.checkpoint.layer import CheckpointLayer
from .._readers.checkpoint.mxfp4 import Mxfp4Stack
from .._readers.checkpoint.own_format import SavedLayer, SavedStack
from .._readers.checkpoint.tensors import Tensor
from .._readers.contents import blaming
from .._weights import Weights
from ..torch._experts import STACKS, Stack, is_fused_experts
from ..torch._linear import is_linear, matrix_of
from ._heap import trim_heap
from ._modules import Matrices
from ._origin import StoredLayer
from ._renaming import Renaming
from ._singles import Seat, Single, SingleExperts, seat_by_name

_MOST_THREADS = 8  # each holds a layer twice


def stacks_single_experts(conversion: Any) -> bool:
    """Whether it only stacks each expert's matrix, or its gate's rows and then its up's."""
    steps = [(type(op), getattr(op, "dim", None)) for op in getattr(conversion, "operations", ())]
    expected = [(loading.MergeModulelist, 0), (loading.Concatenate, 1)]
    return (
        bool(steps)
        and len(conversion.source_patterns) == len(steps)
        and steps == expected[: len(steps)]
    )


class Placing:
    def __init__(
        self,
        model: Any,
        layers: Mapping[str, StoredLayer],
        tensors: Mapping[str, Tensor],
        conversions: Any,
    ) -> None:
        """`tensors` are all of those in the files."""
        self._model, self._rename = model, Renaming(model, conversions)
        self._parameters = self._rename.parameters
        for name, module in model.named_modules():
            if is_fused_experts(module):  # a saved stack is named like a layer within it
                parts = ("gate", *STACKS.values())
                self._parameters |= {f"{name}.{part}.weight": True for part in parts}
        self._packers: dict[str, Callable[[], Matrices]] = {}
        self._singles: dict[str, SingleExperts] = {}
        self._shared: dict[str, str] = {}
        self.modes: dict[str, str | None] = {}

        taken: list[str] = []
        for name, layer in layers.items():
            with blaming(f"layer {name!r}", ValueError):
                taken += self._place(name, layer, tensors.get(f"{name}.bias"))
        rest = set(tensors).difference(taken)
        floats = self._place_float_experts(tensors, rest)
        self._refuse_leftovers(tensors, rest, floats)
        self._biases = self._gather_biases(rest.difference(floats))
        self._untie(tensors)
        for place in *self._packers, *self._shared:
            self._withhold(place)
        self._ignore(taken + floats)

    def pack(self) -> dict[str, Matrices]:
        def pack(place: str) -> Matrices:
            with blaming(f"layer {place!r}", ValueError, TypeError):
                return self._packers[place]()

        with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)) as pool:
            packed = dict(zip(self._packers, pool.map(pack, self._packers), strict=True))
        for name, bias in self._biases.items():
            self._model.get_parameter(name).data.copy_(bias)
        trim_heap()
        return packed | {target: packed[source] for target, source in self._shared.items()}

    def _place(self, name: str, layer: StoredLayer, bias: Tensor | None) -> list[str]:
        """The keys that it takes: none for a layer that this model lacks, such as a head.
        transformers reports those."""
        keys = list(getattr(layer, "keys", ()))
        if isinstance(layer, CheckpointLayer | SavedLayer) and (seat := self._seat_of(name)):
            self._seat(seat, layer, bias)
            return [*keys, bias.name] if bias else keys
        name = name.removesuffix("_proj") if isinstance(layer, Mxfp4Stack) else name
        parameter, converter, _ = self._rename(f"{name}.weight")
        if parameter not in self._parameters:
            return []
        if converter:
            steps = " and ".join(type(operation).__name__ for operation in converter.operations)
            raise ValueError(
                f"transformers makes {parameter} of it by {steps}, which lowgemm lacks"
            )
        place = parameter.removesuffix(".weight")
        self._packers[place] = partial(_pack, layer)
        self.modes[place] = getattr(layer, "compute", None)
        if bias:
            _expect_bias(self._model.get_submodule(place))
        return keys

    def _seat_of(self, name: str) -> Seat | None:
        """By transformers' rule for single experts where it has one, or else by the name."""
        parameter, converter, index = self._rename(f"{name}.weight")
        if parameter in self._parameters and stacks_single_experts(converter):
            owner, _, attribute = parameter.rpartition(".")
            if not is_fused_experts(self._model.get_submodule(owner)):
                return None
            apart = len(converter.source_patterns) == 2
            part = ("gate", "up")[index] if apart else STACKS[attribute]
            return Seat(owner, part, int(re.findall(r"\.(\d+)\.", name)[-1]))
        if parameter in self._parameters or not (seat := seat_by_name(name)):
            return None
        stack = self._rename(f"{seat.owner}.{seat.part}.weight")[0]
        owner = stack.removesuffix(f".{seat.part}.weight")
        fits = stack in self._parameters and is_fused_experts(self._model.get_submodule(owner))
        return seat._replace(owner=owner) if fits else None

    def _seat(self, seat: Seat, matrix: Single, bias: Tensor | None) -> None:
        if seat.owner not in self._singles:
            self._singles[seat.owner] = SingleExperts(self._model.get_submodule(seat.owner))
        experts, place = self._singles[seat.owner], f"{seat.owner}.{seat.part}"
        experts.add(seat, matrix, bias)
        self._packers[place] = partial(experts.pack, seat.part)
        self.modes[place] = self.modes.get(place) or getattr(matrix, "compute", None)

    def _place_float_experts(self, tensors: Mapping[str, Tensor], keys: set[str]) -> list[str]:
        """Those beside quantized ones. Returns their keys."""
        taken, owners = [], {place.rpartition(".")[0] for place in self._packers}
        for name in sorted(key.removesuffix(".weight") for key in keys if key.endswith(".weight")):
            if (seat := self._seat_of(name)) and seat.owner in owners:
                matrix, bias = tensors[f"{name}.weight"], tensors.get(f"{name}.bias")
                with blaming(f"layer {name!r}", ValueError):
                    self._seat(seat, matrix, bias)
                taken += [each.name for each in (matrix, bias) if each]
        return taken

    def _gather_biases(self, keys: set[str]) -> dict[str, torch.Tensor]:
        """By parameter. transformers makes those up, and `pack` writes over them."""
        loaded = {self._rename(key)[0] for key in keys} if self._singles else set()
        biases: dict[str, torch.Tensor] = {}
        for owner, experts in self._singles.items():
            names = self._model.get_submodule(owner)._parameters
            with blaming(f"layer {owner!r}", ValueError):
                found = experts.take_biases({n for n in names if f"{owner}.{n}" not in loaded})
            biases |= {f"{owner}.{name}": bias for name, bias in found.items()}
        expected = self._model._keys_to_ignore_on_load_missing or ()
        self._model._keys_to_ignore_on_load_missing = {*expected, *map(re.escape, biases)}
        return biases

    def _refuse_leftovers(
        self, tensors: Mapping[str, Tensor], keys: set[str], float_experts: Collection[str]
    ) -> None:
        """transformers would pass over a float layer's scale, and take its codes for weights."""
        placed = {key for key in keys if self._rename(key)[0] in self._parameters}
        placed.update(float_experts)
        matrices = {key for key in placed if len(tensors[key].shape) > 1}
        for key in sorted(matrices):
            if key.endswith(".weight") and tensors[key].type[0] in "IU":
                raise ValueError(f"{key} is {tensors[key].type}, and no part of a quantized layer")
        for key in sorted(keys - placed):
            cuts = re.finditer(r"[._]", key)  # as in up.weight_scale, or in up_proj_scale
            owners = (key[: cut.start()] + ".weight" * (cut[0] == ".") for cut in cuts)
            if matrix := next(filter(matrices.__contains__, owners), None):
                raise ValueError(f"cannot apply {key} to {matrix}, which is {tensors[matrix].type}")
            if key.endswith(".scales") and f"{key.removesuffix('scales')}qweight" not in tensors:
                raise ValueError(
                    f"{key} has no qweight beside it: a shard is missing, or the model has AWQ's "
                    "scaled activations, which are not supported"
                )

    def _untie(self, keys: Collection[str]) -> None:
        """transformers can tie only parameters. A layer that is not in the files shares instead."""
        ties = self._model.all_tied_weights_keys
        for target, source in list(ties.items()):
            copy_, original = target.removesuffix(".weight"), source.removesuffix(".weight")
            if original in self._packers and copy_ not in self._packers and target not in keys:
                self._shared[copy_] = original
            if {copy_, original} & self._packers.keys():
                del ties[target]

    def _withhold(self, place: str) -> None:
        """As a plain attribute, a parameter still tells its shape, but is not looked for."""
        module = self._model.get_submodule(place.rpartition(".")[0])
        if not is_fused_experts(module):
            module = self._model.get_submodule(place)
        for name in module._parameters.keys() & {"weight", *STACKS}:
            vars(module)[name] = module._parameters.pop(name).detach()
            vars(module)[name]._is_hf_initialized = True

    def _ignore(self, keys: Collection[str]) -> None:
        """One pattern for the keys that differ only in their numbers, or there would be 100,000."""
        samples = {re.sub(r"\.\d+\.", ".0.", key): key for key in keys}
        renamed = (re.escape(self._rename.as_reported(key)) for key in samples.values())
        patterns = {"^" + re.sub(r"\d+", r"\\d+", key) + "$" for key in renamed}
        patterns.update(self._model._keys_to_ignore_on_load_unexpected or ())
        self._model._keys_to_ignore_on_load_unexpected = patterns


def _expect_bias(module: Any) -> None:
    """Some quantizers give a bias to a layer that had none."""
    if is_linear(module) and module.bias is None:
        module.bias = nn.Parameter(matrix_of(module).new_empty(len(matrix_of(module))))


def _pack(layer: StoredLayer) -> Weights | Stack:
    if isinstance(layer, SavedStack):
        experts, order = layer.pack_with_order()
        return Stack(experts, None if order is None else torch.from_numpy(order))
    packed = layer.pack()
    return packed if isinstance(packed, Weights) else Stack(packed)

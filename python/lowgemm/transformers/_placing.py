"""Finds the place in a model for each layer that its files hold quantized.

transformers loads the rest. It is kept from these layers, whose tensors it could not use.
"""

import copy
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import core_model_loading as loading

from .._readers.checkpoint.layer import CheckpointLayer
from .._readers.checkpoint.own_format import SavedStack
from .._readers.checkpoint.tensors import Tensor
from .._readers.contents import blaming
from .._weights import Weights
from ..torch._experts import STACKS, Stack, is_fused_experts
from ..torch._linear import is_linear, matrix_of
from ._heap import trim_heap
from ._origin import StoredLayer
from ._stacking import stack_of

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
        self._model, conversions = model, copy.deepcopy(conversions)
        self._renamings = [c for c in conversions if isinstance(c, loading.WeightRenaming)]
        self._converters = [c for c in conversions if isinstance(c, loading.WeightConverter)]
        self._parameters = dict.fromkeys(model.state_dict(), True)
        for name, module in model.named_modules():
            if is_fused_experts(module):  # a saved stack is named like a layer within it
                parts = ("gate", *STACKS.values())
                self._parameters |= {f"{name}.{part}.weight": True for part in parts}
        self._packers: dict[str, Callable[[], Weights | Stack]] = {}
        self._single_experts: dict[str, dict[int, CheckpointLayer]] = defaultdict(dict)
        self._shared: dict[str, str] = {}
        self.modes: dict[str, str | None] = {}

        taken: list[str] = []
        for name, layer in layers.items():
            with blaming(f"layer {name!r}", ValueError):
                if self._place(name, layer, has_bias=f"{name}.bias" in tensors):
                    taken += getattr(layer, "keys", ())
        for place, experts in self._single_experts.items():
            self._packers[place] = partial(_pack_single_experts, experts)
        self._refuse_leftovers(tensors, set(tensors).difference(taken))
        self._untie(tensors)
        for place in *self._packers, *self._shared:
            self._withhold(place)
        self._ignore(taken)

    def pack(self) -> dict[str, Weights | Stack]:
        def pack(place: str) -> Weights | Stack:
            with blaming(f"layer {place!r}", ValueError, TypeError):
                return self._packers[place]()

        with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)) as pool:
            packed = dict(zip(self._packers, pool.map(pack, self._packers), strict=True))
        trim_heap()
        return packed | {target: packed[source] for target, source in self._shared.items()}

    def _rename(self, key: str) -> tuple[str, Any, int]:
        """As transformers does. Also the conversion that would apply, and which of its inputs."""
        model = self._model.base_model_prefix, self._parameters
        renamed, pattern = loading.rename_source_key(key, self._renamings, self._converters, *model)
        if renamed not in self._parameters and key in self._parameters:
            return key, None, 0
        if pattern is None:
            return renamed, None, 0
        converter = next(c for c in self._converters if pattern in c.source_patterns)
        return renamed, converter, converter.source_patterns.index(pattern)

    def _place(self, name: str, layer: StoredLayer, has_bias: bool) -> bool:
        """False for a layer that this model lacks, such as a head. transformers reports those."""
        parameter, converter, index = self._rename(f"{name}.weight")
        if parameter not in self._parameters:
            return False
        place, _, attribute = parameter.rpartition(".")
        if converter is None:
            self._packers[place] = partial(_pack, layer)
            self.modes[place] = getattr(layer, "compute", None)
            if has_bias:
                _expect_bias(self._model.get_submodule(place))
        elif (
            isinstance(layer, CheckpointLayer)
            and stacks_single_experts(converter)
            and is_fused_experts(self._model.get_submodule(place))
            and not has_bias
        ):
            apart = len(converter.source_patterns) == 2
            part = ("gate", "up")[index] if apart else STACKS[attribute]
            expert = int(re.findall(r"\.(\d+)\.", name)[-1])
            self._single_experts[f"{place}.{part}"][expert] = layer
        else:
            steps = " and ".join(type(operation).__name__ for operation in converter.operations)
            raise ValueError(
                f"transformers makes {parameter} of it by {steps}, which lowgemm lacks"
            )
        return True

    def _refuse_leftovers(self, tensors: Mapping[str, Tensor], keys: set[str]) -> None:
        """transformers would pass over a float layer's scale, and take its codes for weights."""
        placed = {key for key in keys if self._rename(key)[0] in self._parameters}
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
        rules = self._renamings, self._converters
        renamed = (re.escape(loading.rename_source_key(key, *rules)[0]) for key in samples.values())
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


def _pack_single_experts(experts: Mapping[int, CheckpointLayer]) -> Stack:
    if missing := set(range(max(experts))) - experts.keys():
        raise ValueError(f"expert {min(missing)} is missing or float, and others are quantized")
    return stack_of((experts[index].source() for index in sorted(experts)), len(experts))

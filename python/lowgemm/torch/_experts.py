"""Stands in for the modules in which transformers keeps a layer's experts as 3-D parameters."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from .._arguments import Array
from .._experts import Experts
from .._matmul import matmul, mode_code
from .._route import ACTIVATIONS, FUSIONS
from .._source_tensors import rebuild_stack
from . import _operators
from ._packed import PackedModule
from ._route import Gating, RoutedProduct, WithGradientOf, route
from ._stand_in import StandIn, refuse_hooks
from ._tensors import quantize, unpack

# The float parameters, and the stacks that take their places. A stack has another name, or the
# rules that save fused experts one by one would cut it up.
STACKS = {"gate_up_proj": "gate_up", "up_proj": "up", "down_proj": "down"}

_ACTIVATIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "ReLU": "relu",
}


def is_fused_experts(module: nn.Module) -> bool:
    """Whether it follows the contract of transformers' ExpertsInterface."""
    return "is_concatenated" in vars(module) and hasattr(module, "down_proj")


def matrices_of(module: nn.Module, parameter: Tensor) -> Tensor:
    """One of its parameters as [count, N, K]."""
    return parameter.mT if module.is_transposed else parameter


def join(module: nn.Module, gate: Tensor, up: Tensor, axis: int) -> Tensor:
    """In the order in which its `gate_up_proj` has them."""
    if module.is_concatenated:
        return torch.cat([gate, up], axis)
    return torch.stack([gate, up], axis + 1).flatten(axis, axis + 1)


def quantize_stack(matrices: Tensor, bits: int, block_size: int, symmetric: bool) -> Experts:
    return Experts(quantize(matrices.flatten(0, 1), bits, block_size, symmetric), len(matrices))


class Stack(PackedModule[Experts]):
    """One matrix of every expert."""

    # Where each expert has its inputs in an order of its own, as with GPTQ's desc_act: [count, K].
    order: Tensor | None

    def __init__(self, experts: Experts, order: Tensor | None = None) -> None:
        super().__init__()
        self.count, self.n, self.k = experts.shape
        self._adopt(experts)
        self.register_buffer("order", order)

    def _rebuild(self, arrays: Mapping[str, Array]) -> Experts:
        return rebuild_stack(self._form, arrays, self.count)

    def forward(self, x: Tensor, ids: Tensor, mode: int) -> Tensor:
        """x is [rows, K], or [rows, used, K] with a row for each choice. Gives [rows, used, N]."""
        if self.order is not None:
            x = _row_for_each(x, ids).gather(2, self.order[ids].long())
        choices = ids if x.ndim == 2 else ids.reshape(-1, 1)
        y: Tensor = RoutedProduct.apply(
            x.reshape(-1, self.k), choices, self._key_for_graph(), self.n, self.k, mode
        )
        return y.view(*ids.shape, self.n)

    def dequantize(self) -> Tensor:
        values = torch.from_numpy(self._weights.dequantize())
        if self.order is None:
            return values
        return values.gather(2, self.order.argsort()[:, None].expand_as(values))

    def extra_repr(self) -> str:
        return f"{self.count} x {self.n} x {self.k}, {super().extra_repr()}"


class Singles(nn.ModuleList):
    """Takes a stack's place where its experts differ in kind. Each is a layer of its own."""

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        super().__init__(layers)
        self.count, self.n, self.k = len(layers), layers[0].out_features, layers[0].in_features

    def forward(self, x: Tensor, ids: Tensor, mode: int) -> Tensor:
        """As `Stack.forward`, but each layer has its own mode."""
        rows, y = _row_for_each(x, ids), x.new_zeros(*ids.shape, self.n)
        for expert in torch.unique(ids).tolist():
            chosen = ids == expert
            y[chosen] = self[expert](rows[chosen]).to(y.dtype)
        return y

    def dequantize(self) -> Tensor:
        layers: list[Any] = list(self)
        return torch.stack(
            [
                unpack(each._weights, torch.float32)
                if isinstance(each, PackedModule)
                else each.weight.detach().float()
                for each in layers
            ]
        )


def _row_for_each(x: Tensor, ids: Tensor) -> Tensor:
    return x if x.ndim == 3 else x[:, None].expand(*ids.shape, -1)


class FusedExperts(StandIn):
    """Has the stacks `down`, and `gate_up`, `up`, or `gate` and `up`."""

    _PACKED_STATE = "_float", "_gating", "compute"

    _float: Any  # the module that it replaced, without its matrices: it knows the activation

    def __init__(
        self, module: nn.Module, stacks: Mapping[str, Stack | Singles], compute: str
    ) -> None:
        super().__init__()
        self.compute = compute
        for stack in stacks.values():  # a mode that cannot serve them is refused now
            if isinstance(stack, Stack):
                matmul(torch.empty(0, stack.k).numpy(), stack._weights._weights, compute=compute)
        self._parameters.update(
            {name: each for name, each in module._parameters.items() if name not in STACKS}
        )
        self._modules.update({**module._modules, **stacks})
        self._buffers.update(module._buffers)
        self._non_persistent_buffers_set |= module._non_persistent_buffers_set
        rest = copy.copy(module)
        for name in STACKS:
            vars(rest).pop(name, None)
        vars(rest).update(
            _parameters=self._parameters, _modules=self._modules, _buffers=self._buffers
        )
        vars(self)["_float"] = rest  # not a child
        self._gating = _find_gating(module, stacks)
        replaced: Any = module.down_proj
        self._leave_placeholders(replaced.dtype, replaced.requires_grad)
        self.train(module.training)

    def __getstate__(self) -> dict[str, Any]:
        state, rest = super().__getstate__(), copy.copy(self._float)
        rest._parameters = state["_parameters"]
        return state | {"_float": rest}

    @classmethod
    def quantize(
        cls, module: nn.Module, bits: int, block_size: int, compute: str, *, symmetric: bool
    ) -> Self:
        refuse_hooks(module)
        stacks = {
            STACKS[name]: Stack(
                quantize_stack(matrices_of(module, each), bits, block_size, symmetric)
            )
            for name, each in module.named_parameters(recurse=False)
            if name in STACKS
        }
        return cls(module, stacks, compute)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        x, ids, mix, mode = hidden_states, top_k_index, top_k_weights, mode_code(self.compute)
        _operators.refuse_tangents(x, mix)
        if self._gating is None:
            return self._in_steps(x, ids, mix, mode)
        stacks: list[Any] = [self._up(), self._modules.get("gate"), self.down]
        keys = [None if stack is None else stack._key_for_graph() for stack in stacks]
        up_bias, down_bias = self._biases()
        shape = stacks[2].n, stacks[0].k
        with torch.no_grad():
            y: Tensor = route(
                x, ids, mix, keys, [up_bias, None, down_bias], *shape, mode, *self._gating
            )
        inputs = x, mix, up_bias, down_bias
        if torch.is_grad_enabled() and any(
            each is not None and each.requires_grad for each in inputs
        ):
            y = WithGradientOf.apply(y, self._in_steps(x, ids, mix, mode))
        return y

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, nn.Parameter]]:
        """PEFT asks each module for its own parameters, and would pass over these experts in
        silence. Told of empty ones, it fetches those that it is to adapt, and that fails."""
        yield from super().named_parameters(prefix, recurse, remove_duplicate)
        if not recurse and not prefix:
            for name in self._float_shapes():
                yield name, nn.Parameter(torch.empty(0), False)

    def __getattr__(self, name: str) -> Any:
        if name in STACKS:
            raise AttributeError(
                f"lowgemm has packed these experts, so their {name} cannot be read or adapted: "
                "give an adapter other targets, or quantize with experts=False"
            )
        return super().__getattr__(name)

    def _float_shapes(self) -> dict[str, tuple[int, ...]]:
        rest, up, down = self._float, self._up(), self._modules["down"]
        rows = 2 * up.n if "gate" in self._modules else up.n
        shapes = {"gate_up_proj" if rest.has_gate else "up_proj": (rows, up.k)}
        shapes["down_proj"] = up.k, down.k  # type: ignore[union-attr]
        step = -1 if rest.is_transposed else 1
        return {name: (up.count, *shape[::step]) for name, shape in shapes.items()}

    def _up(self) -> Any:
        return self._modules["gate_up" if "gate_up" in self._modules else "up"]

    def _biases(self) -> tuple[Tensor | None, Tensor | None]:
        up = "gate_up_proj_bias" if self._float.has_gate else "up_proj_bias"
        return self._parameters.get(up), self._parameters.get("down_proj_bias")

    def _in_steps(self, x: Tensor, ids: Tensor, mix: Tensor, mode: int) -> Tensor:
        """The products are the library's, and all between them is the model's own code."""
        rest, (up_bias, down_bias) = self._float, self._biases()
        hidden = self._up()(x, ids, mode)
        if (gate := self._modules.get("gate")) is not None:
            hidden = join(rest, gate(x, ids, mode), hidden, 2)
        if up_bias is not None:
            hidden = hidden + up_bias[ids]
        hidden = hidden.flatten(0, 1)
        hidden = rest._apply_gate(hidden) if rest.has_gate else rest.act_fn(hidden)
        y: Tensor = rest.down(hidden.unflatten(0, ids.shape), ids, mode)
        if down_bias is not None:
            y = y + down_bias[ids]
        if getattr(rest, "has_post_expert_norm", False):
            y = rest._apply_post_expert_norm(y.flatten(0, 1), ids.flatten()).view_as(y)
        return (y * mix[..., None]).sum(1).to(x.dtype)

    def _dequantized(self, dtype: torch.dtype) -> nn.Module:
        module: nn.Module = copy.copy(self._float)
        values = {
            name: each.dequantize()
            for name, each in self._modules.items()
            if isinstance(each, Stack | Singles)
        }
        others = {name: each for name, each in self._modules.items() if name not in values}
        vars(module).update(_parameters=dict(self._parameters), _modules=others)
        if "gate" in values:
            values["gate_up"] = join(module, values.pop("gate"), values.pop("up"), 1)
        for name, stack in STACKS.items():
            if stack in values:
                matrices = matrices_of(module, values[stack]).to(dtype).contiguous()
                module.register_parameter(name, nn.Parameter(matrices, False))
        return module.train(self.training)

    def extra_repr(self) -> str:
        return f"compute={self.compute!r}"


def _find_gating(module: Any, stacks: Mapping[str, Stack | Singles]) -> tuple[Any, ...] | None:
    """None where the library's one call would not do what the module does."""
    apart = "gate" in stacks
    if getattr(module, "has_post_expert_norm", False) or (apart and module.has_bias):
        return None
    if any(isinstance(stack, Singles) or stack.order is not None for stack in stacks.values()):
        return None
    fusion = FUSIONS["halves" if module.is_concatenated else "interleaved"]
    fusion = fusion if "gate_up" in stacks else 0
    gate = type(module)._apply_gate.__qualname__
    if gate == "GptOssExperts._apply_gate":
        return tuple(Gating(fusion, ACTIVATIONS["silu"], module.alpha, 1.0, module.limit))
    activation = _ACTIVATIONS.get(type(getattr(module, "act_fn", None)).__name__)
    if gate == "_default_apply_gate" and activation and module.is_concatenated:
        return tuple(Gating(fusion, ACTIVATIONS[activation]))
    return None

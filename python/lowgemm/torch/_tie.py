"""Keeps a packed layer in step with a float parameter that it is tied to, such as an embedding."""

import functools
import weakref

import torch
from torch import Tensor, nn
from torch.autograd.graph import increment_version
from torch.optim.optimizer import register_optimizer_step_post_hook

from .._source_tensors import form_of, tensors_of
from .._weights import Weights
from ._tensors import quantize


class Watched(nn.Parameter):
    """PyTorch counts the writes to a tensor, but not those through `data`. This one does."""

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        old = self.detach()
        Tensor.data.__set__(self, values)  # type: ignore[attr-defined]
        if not (old.is_cpu and values.is_cpu):
            return
        if not values.is_set_to(old) and not torch.equal(values, old.to(values.dtype)):
            increment_version(self)  # another type alone is no edit


@functools.cache
def _count_optimizers_writes() -> None:
    """A fused optimizer's are not counted either."""

    def count(optimizer: torch.optim.Optimizer, *_: object) -> None:
        parameters = (each for group in optimizer.param_groups for each in group["params"])
        for parameter in parameters:
            if type(parameter) is Watched and parameter.grad is not None:
                increment_version(parameter)

    register_optimizer_step_post_hook(count)


def rounded_like(weights: Weights, matrix: Tensor) -> Weights:
    form = form_of(weights)
    if form.type:
        raise TypeError(f"weight: lowgemm cannot quantize to {form.type}; replace the layer")
    if matrix.shape != weights.shape:
        raise ValueError(f"weight: expected shape {weights.shape}, got {tuple(matrix.shape)}")
    symmetric = "zero_points" not in tensors_of(weights)
    return quantize(matrix, form.bits, form.block_size, symmetric)


class Tie:
    """It lasts for as long as something else holds the parameter."""

    def __init__(self, source: nn.Parameter) -> None:
        if source.is_inference():  # it would count no writes
            with torch.inference_mode(False):
                counting = nn.Parameter(source.detach().clone(), source.requires_grad)
            vars(counting).update(vars(source))
            torch.utils.swap_tensors(source, counting)  # type: ignore[no-untyped-call]
        if type(source) is nn.Parameter:
            source.__class__ = Watched
        _count_optimizers_writes()
        self.source = weakref.ref(source)
        self._version = source._version

    def follow(self, weights: Weights) -> Weights:
        """`weights` again, unless the parameter has changed."""
        source = self.source()
        if source is not None and source._version != self._version:
            weights, self._version = rounded_like(weights, source), source._version
        return weights

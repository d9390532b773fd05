"""The wrappers that `_hosts.py` lists. Each gets the function that it wraps, then its arguments."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from .._hosts import save_transformers_model
from .._source_tensors import TENSORS
from ._linear import mend_adapters
from ._stand_in import StandIn, unpack_all

_Call = Callable[..., Any]


def _packed_layers(model: Any) -> dict[str, StandIn]:
    modules = model.named_modules() if isinstance(model, nn.Module) else ()
    return {name: module for name, module in modules if isinstance(module, StandIn)}


# ---- Saving ----


def _is_ours(config: object) -> bool:
    return getattr(config, "quant_method", None) == "lowgemm"


def _refuse(model: Any, layer: str) -> None:
    raise ValueError(
        f"{type(model).__name__} could not load its lowgemm layer {layer!r} again, so nothing was "
        "saved: leave that layer float with filter=, or save the model's state_dict"
    )


def refuse_saving(save: _Call, model: Any, *arguments: Any, **options: Any) -> Any:
    for name in _packed_layers(model):
        _refuse(model, name)
    return save(model, *arguments, **options)


def save_parts(save: _Call, model: Any, *arguments: Any, **options: Any) -> Any:
    """A SentenceTransformer has each part save itself, which only transformers' models can."""
    from transformers import PreTrainedModel

    able = (each for each in model.modules() if isinstance(each, PreTrainedModel))
    kept = {layer for each in able for layer in each.modules()}
    for name, layer in _packed_layers(model).items():
        if layer not in kept:
            _refuse(model, name)
    return save(model, *arguments, **options)


def save_pretrained(save: _Call, model: Any, *arguments: Any, **options: Any) -> Any:
    is_marked = _is_ours(getattr(model.config, "quantization_config", None))
    if not is_marked and not _packed_layers(model):
        return save(model, *arguments, **options)
    return save_transformers_model(save, model, *arguments, **options)


def save_tokenizer(save: _Call, tokenizer: Any, *arguments: Any, **options: Any) -> Any:
    """A pipeline gives the model's arguments to its tokenizer too, which writes them as JSON."""
    if _is_ours(tokenizer.init_kwargs.get("quantization_config")):
        del tokenizer.init_kwargs["quantization_config"]
    return save(tokenizer, *arguments, **options)


# ---- Loading and training ----


def load_float_weights(load: _Call, model: Any, *arguments: Any, **options: Any) -> Any:
    """transformers passes over a weight that the state_dict lacks, such as an adapter's head."""
    result = load(model, *arguments, **options)
    layers = _packed_layers(model)
    passed_over = getattr(result[0], "unexpected_keys", ()) if layers else ()
    owners = {key.rpartition(".")[0] for key in passed_over if key.endswith(("weight", "_proj"))}
    for name in owners & layers.keys():
        layers[name]._unpack_because("is given float weights", learns=False)
    return load(model, *arguments, **options) if owners & layers.keys() else result


def refuse_training(train: _Call, trainer: Any, *arguments: Any, **options: Any) -> Any:
    for name, layer in _packed_layers(trainer.model).items():
        if layer._was_learning():
            raise ValueError(
                f"lowgemm has packed {name!r}, which Trainer would leave as it is. Add an adapter "
                "with PEFT; or call requires_grad_(True) on the packed layers that are to train as "
                "floats, and requires_grad_(False) on the others"
            )
    return train(trainer, *arguments, **options)


def unpack_copy(
    update: _Call, wrapper: Any, adapter_name: str, *others: Any, **options: Any
) -> Any:
    """PEFT copies each of an adapter's `modules_to_save`, to train or to load it."""
    is_own = adapter_name not in wrapper.modules_to_save and options.get("tied_module") is None
    if is_own and _packed_layers(wrapper.original_module):
        unpack_all(twin := copy.deepcopy(wrapper.original_module))
        wrapper.modules_to_save[adapter_name] = twin
    return update(wrapper, adapter_name, *others, **options)


def load_packed_copies(
    load: _Call, model: Any, state: dict[str, Tensor], *arguments: Any, **options: Any
) -> Any:
    """An adapter from an earlier lowgemm has those copies packed."""
    state = dict(state)
    for name, layer in _packed_layers(model).items():
        stored = name.replace(".original_module", "")
        if stored != name and f"{stored}.qweight" in state:
            parts = {
                part: state.pop(key) for part in TENSORS if (key := f"{stored}.{part}") in state
            }
            (twin := copy.deepcopy(layer)).load_state_dict(parts, strict=False)
            unpack_all(twin)
            state[f"{stored}.weight"] = twin.get_parameter("weight").detach()
    return load(model, state, *arguments, **options)


def prepare_merging(check: _Call, tuner: Any) -> Any:
    mend_adapters(tuner)
    return check(tuner)

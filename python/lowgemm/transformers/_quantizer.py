"""The steps that transformers asks of a quantization back end."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from packaging.version import Version
from torch import Tensor, nn
from transformers.quantizers.auto import register_quantizer
from transformers.quantizers.base import HfQuantizer

from .._readers.checkpoint.model import read_layers
from .._readers.checkpoint.own_format import read as read_own_layers
from .._readers.checkpoint.tensors import open_file
from ..torch._linear import head_mode
from ..torch._packed import has_packed
from ..torch._swap import warn_of_float_weights
from ._attention import keep_attention, replace_eager_attention, restore_eager_attention
from ._calibration import Floats, calibrate, find_floats
from ._config import METHOD, LowgemmConfig
from ._head import quantize_head
from ._modules import Packed, declare_footprint, follow_embeddings, swap_in, swap_out
from ._placing import Placing
from ._recurrent import mark_recurrent_layers, unmark_recurrent_layers
from ._rounding import Rounding, stack_while_reading
from ._saving import describe_layers, tensors_to_save

_OLDEST_TRANSFORMERS = "5.27"


@register_quantizer(METHOD)
class LowgemmQuantizer(HfQuantizer):
    quantization_config: LowgemmConfig

    def __init__(self, quantization_config: LowgemmConfig, **kwargs: Any) -> None:
        super().__init__(quantization_config, **kwargs)
        # These last only while the model loads.
        self._files: list[str] = []
        self._floats: Floats = {}
        self._rounding: Rounding | None = None
        self._placing: Placing | None = None
        self._names_attention = False

    def validate_environment(self, *_: Any, device_map: Any = None, **__: Any) -> None:
        _check_version()
        devices = device_map.values() if isinstance(device_map, dict) else ()
        if others := {str(device) for device in devices} - {"cpu"}:
            raise ValueError(f"device_map: lowgemm runs on the CPU alone, got {min(others)}")

    def update_device_map(self, device_map: Any) -> None:
        """No map means the CPU. "auto" would count packed layers as float, or choose a GPU."""

    def update_attn_implementation(self, config: Any) -> Any:
        """Later, the user's choice would look like the default."""
        self._names_attention = config._attn_implementation is not None
        return config

    def _process_model_before_weight_loading(self, model: Any, **kwargs: Any) -> None:
        self._files = kwargs.get("checkpoint_files") or []
        if not self.pre_quantized:
            self._rounding = Rounding(model, self.quantization_config)

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        return self._rounding is not None and self._rounding.wants(param_name)

    def get_quantize_ops(self) -> Rounding | None:
        return self._rounding

    def update_weight_conversions(self, weight_conversions: list[Any], model: Any) -> list[Any]:
        """Only here does a quantizer learn how the files' names become the model's."""
        if self._rounding:
            if self.quantization_config._calibration:
                self._floats = find_floats(model, self._files, weight_conversions)
            stack_while_reading(weight_conversions)
            return weight_conversions
        config, origin = self.quantization_config, self.quantization_config._origin
        tensors = {key: each for file in self._files for key, each in open_file(Path(file)).items()}
        if origin:
            layers = read_layers(origin.config, tensors) if origin.config else origin.layers
        elif not tensors:
            raise ValueError("state_dict: a lowgemm model loads only from its folder")
        elif not (layers := read_own_layers(config.to_dict(), tensors)):
            # As after saving a float model that shared its config with a quantized one.
            warnings.warn("the config says lowgemm, but the files hold a float model", stacklevel=1)
        self._placing = Placing(model, layers, tensors, weight_conversions)
        return weight_conversions

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        config, rounding, placing = self.quantization_config, self._rounding, self._placing
        floats = self._floats
        self._files, self._floats, self._rounding, self._placing = [], {}, None, None
        (keep_attention if self._names_attention else replace_eager_attention)(model)
        if rounding:
            swap_in(model, rounding.packed)
            mark_recurrent_layers(model)
            rounding.packed.clear()  # or calibrating would keep each layer twice
            if config._calibration:
                calibrate(model, config, floats)
            quantize_head(model, config, config.compute)
            warn_of_float_weights(model, rounding.spared, stacklevel=1)
        elif placing:
            layers = self._with_modes(model, placing)
            swap_in(model, layers)
            mark_recurrent_layers(model)
            follow_embeddings(model)
            if config._origin:
                quantize_head(model, config, config._origin.compute or config.compute)
            float_in_files = [each for name, each in model.named_modules() if name not in layers]
            warn_of_float_weights(model, float_in_files, stacklevel=1)
        model._weight_conversions = []  # some are ours, and no pickle may hold those
        self.quantization_config = config._with_layers(describe_layers(model))
        model.config.quantization_config = self.quantization_config
        _equip(model, self)

    def _with_modes(self, model: Any, placing: Placing) -> dict[str, Packed]:
        """A layer's mode is the one that the user chose, or else the one that was saved."""
        config, head = self.quantization_config, model.get_output_embeddings()
        chosen = config._origin.compute if config._origin else None
        usual = chosen or config.compute
        modes = {name: head_mode(usual) for name, module in model.named_modules() if module is head}
        if not chosen:
            # A head that shares the embedding has no tensors, and only the config names it.
            listed = {name: entry["compute"] for entry in config._layers for name in entry["names"]}
            modes |= {name: mode for name, mode in (listed | placing.modes).items() if mode}
        return {name: Packed(each, modes.get(name, usual)) for name, each in placing.pack().items()}

    def dequantize(self, model: Any, dtype: torch.dtype | None = None) -> Any:
        if dtype is not None:
            for parameter in model.parameters():
                if parameter.is_floating_point():
                    parameter.data = parameter.data.to(dtype)
        swap_out(model, dtype or model.dtype)
        restore_eager_attention(model)
        unmark_recurrent_layers(model)
        for module in model.modules():
            if isinstance(vars(module).get("hf_quantizer"), LowgemmQuantizer):
                self.remove_quantization_config(module)  # type: ignore[no-untyped-call]
        return model

    def is_serializable(self, *_: Any, **__: Any) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        """Adapters are."""
        return True

    @property
    def is_compileable(self) -> bool:
        return True


def _check_version() -> None:
    if Version(transformers.__version__) < Version(_OLDEST_TRANSFORMERS):
        needs = f"transformers {_OLDEST_TRANSFORMERS} or later"
        raise ImportError(f"lowgemm needs {needs}, found {transformers.__version__}")


def _equip(model: nn.Module, quantizer: LowgemmQuantizer) -> None:
    """Any model within may be dequantized alone."""
    declare_footprint(model)
    for module in model.modules():
        if isinstance(module, transformers.PreTrainedModel) and has_packed(module):
            vars(module).setdefault("hf_quantizer", quantizer)
            module.config._is_quantized = True  # some models then take another path


def attach(model: nn.Module, *settings: Any, **options: Any) -> None:
    """For a model that `quantize_` has changed."""
    replace_eager_attention(model)
    mark_recurrent_layers(model)
    _equip(model, LowgemmQuantizer(LowgemmConfig(*settings, **options)))


def save_model(
    save: Callable[..., Any],
    model: Any,
    save_directory: Any,
    is_main_process: bool = True,
    state_dict: dict[str, Tensor] | None = None,
    *arguments: Any,
    **options: Any,
) -> Any:
    """`save_pretrained`, with a config that names the layers that are packed just now, however
    they got there. Other models may share the config, so it is put back."""
    if getattr(model, "_hf_peft_config_loaded", False):  # only the adapter is saved
        return save(model, save_directory, is_main_process, state_dict, *arguments, **options)
    _check_version()
    quantizer = getattr(model, "hf_quantizer", None) or LowgemmQuantizer(LowgemmConfig())
    if not isinstance(quantizer, LowgemmQuantizer):
        raise ValueError(
            f"this model has the layers of both lowgemm and {type(quantizer).__name__}, so "
            "from_pretrained could not load it, and nothing was saved: save its state_dict"
        )
    layers = describe_layers(model)
    config = quantizer.quantization_config._with_layers(layers) if layers else None
    with (
        _setting(model.config, quantization_config=config),
        # transformers would let a quantizer drop the state_dict, and a conversion cut it up.
        _setting(model, hf_quantizer=None, _weight_conversions=[] if layers else None),
    ):
        tensors = tensors_to_save(model, state_dict)
        return save(model, save_directory, is_main_process, tensors, *arguments, **options)


@contextmanager
def _setting(owner: object, **values: object) -> Iterator[None]:
    """None takes the attribute away."""

    def put(attributes: dict[str, object]) -> None:
        for name in values:
            vars(owner).pop(name, None)
        vars(owner).update(attributes)

    before = {name: vars(owner)[name] for name in values if name in vars(owner)}
    put({name: value for name, value in values.items() if value is not None})
    try:
        yield
    finally:
        put(before)

"""The `quantization_config` of a model on lowgemm."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, Literal, Self

import numpy as np
from transformers.quantizers.auto import register_quantization_config
from transformers.utils.quantization_config import QuantizationConfigMixin

from .._arguments import brief
from .._matmul import matmul
from .._pack import quantize
from .._readers.checkpoint.own_format import FORMAT_VERSION, check_version
from ._origin import Origin

METHOD = "lowgemm"
Head = Literal["auto", "float", 2, 4, 8]


@register_quantization_config(METHOD)
class LowgemmConfig(QuantizationConfigMixin):
    """How to quantize a float model while `from_pretrained` loads it.

    Args:
        bits, block_size: as for `lowgemm.quantize`.
        compute: as for `lowgemm.matmul`.
        symmetric: False gives each block a zero point, which is the default below 8 bits.
        head: the output head's width, or "float". "auto" is 8 bits if a short trial shows that
            the model's predictions stay the same, and otherwise float.
        calibration: texts, on which the model runs to see which inputs matter most to each layer.
            True takes random tokens, and is the default below 8 bits. False skips that.
        experts: False leaves fused experts float.
        modules_to_not_convert: names of further modules to leave float, as transformers matches
            them: a name's ending, or a regular expression for its start.
    """

    __module__ = "lowgemm.transformers"

    def __init__(
        self,
        bits: int = 4,
        block_size: int = 32,
        compute: str = "int8",
        *,
        symmetric: bool | None = None,
        head: Head = "auto",
        calibration: Iterable[str] | bool | None = None,
        experts: bool = True,
        modules_to_not_convert: Iterable[str] | None = None,
    ) -> None:
        symmetric = bits == 8 if symmetric is None else symmetric
        # What the library would refuse is refused now, not after a download.
        row = np.ones((1, 256), np.float32)
        matmul(row, quantize(row, bits, block_size, symmetric), compute=compute, threads=1)
        if head not in ("auto", "float", 2, 4, 8):
            raise ValueError(f'head: expected "auto", "float", 2, 4 or 8, got {brief(head)}')
        if experts not in (True, False):
            raise TypeError(f"experts: expected True or False, got {brief(experts)}")

        self.quant_method = METHOD  # type: ignore[assignment]
        self.format_version = FORMAT_VERSION
        self.bits, self.block_size, self.compute = int(bits), int(block_size), compute
        self.symmetric, self.head, self.experts = bool(symmetric), head, bool(experts)
        self.modules_to_not_convert = _names(modules_to_not_convert)
        self._calibration = _texts(calibration, self.bits)  # private, so that no text is saved
        self._layers: list[dict[str, Any]] = []  # see own_format.py
        self._origin: Origin | None = None

    @classmethod
    def from_dict(
        cls, config_dict: dict[str, Any], return_unused_kwargs: bool = False, **kwargs: Any
    ) -> Any:
        check_version(config_dict)
        stored = ("quant_method", "format_version", "layers")
        config = cls(**{key: value for key, value in config_dict.items() if key not in stored})
        config._layers = copy.deepcopy(config_dict.get("layers", []))
        unused = config.update(**kwargs)  # type: ignore[no-untyped-call]
        return (config, unused) if return_unused_kwargs else config

    def to_dict(self) -> dict[str, Any]:
        options = {key: value for key, value in vars(self).items() if not key.startswith("_")}
        return copy.deepcopy(options | ({"layers": self._layers} if self._layers else {}))

    def get(self, key: str, default: Any = None) -> Any:
        """transformers takes the `quantization_config` within a model's config for a dict."""
        return self.to_dict().get(key, default)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.to_dict().items())

    def _with_layers(self, layers: list[dict[str, Any]]) -> Self:
        config = copy.copy(self)
        config._layers, config._origin, config._calibration = layers, None, False
        return config


def _texts(given: Iterable[str] | bool | None, bits: int) -> list[str] | bool:
    if given is None or isinstance(given, bool):
        return bits < 8 if given is None else given
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f"calibration: expected texts, True or False, got {brief(given)}")
    if not any(texts):
        raise ValueError("calibration: expected some text; False skips it")
    return texts


def _names(given: Iterable[str] | None) -> list[str] | None:
    if given is None:
        return None
    names = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"modules_to_not_convert: expected names, got {brief(given)}")
    return names

"""Wraps the few calls by which other libraries would lose a packed layer in silence.

They save, load or train a model by its parameters, and a module cannot tell from within who asks.
Each wrapper leaves a model without packed layers alone. This table is all that knows of both
adapters, and it imports a wrapper's module only once a host calls for it.
"""

import functools
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# By module: the path of a function within it, and its wrapper in torch/_guards.py.
_GUARDS = {
    "diffusers.models.modeling_utils": {"ModelMixin.save_pretrained": "refuse_saving"},
    "huggingface_hub.hub_mixin": {"ModelHubMixin.save_pretrained": "refuse_saving"},
    "peft.peft_model": {"set_peft_model_state_dict": "load_packed_copies"},
    "peft.tuners.tuners_utils": {"BaseTuner._check_merge_allowed": "prepare_merging"},
    "peft.utils.other": {"ModulesToSaveWrapper.update": "unpack_copy"},
    "sentence_transformers.SentenceTransformer": {"SentenceTransformer.save": "save_parts"},
    "sentence_transformers.base.model": {"BaseModel.save": "save_parts"},
    "transformers.modeling_utils": {
        "PreTrainedModel.save_pretrained": "save_pretrained",
        "PreTrainedModel._load_pretrained_model": "load_float_weights",
    },
    "transformers.tokenization_utils_base": {
        "PreTrainedTokenizerBase.save_pretrained": "save_tokenizer"
    },
    "transformers.trainer": {"Trainer.train": "refuse_training"},
}


def _find(guard: str) -> Any:
    module, _, name = guard.rpartition(".")
    return getattr(importlib.import_module(f".{module}", __package__), name)


def _wrapped(original: Callable[..., Any], guard: str) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        return _find(f"torch._guards.{guard}")(original, *arguments, **options)

    return wrapper


def tell_hosts(model: Any, *settings: Any, **options: Any) -> None:
    """That `quantize_` has changed a model, which may be theirs."""
    modeling = sys.modules.get("transformers.modeling_utils")
    if modeling and any(isinstance(each, modeling.PreTrainedModel) for each in model.modules()):
        _find("transformers._quantizer.attach")(model, *settings, **options)


def save_transformers_model(*arguments: Any, **options: Any) -> Any:
    return _find("transformers._quantizer.save_model")(*arguments, **options)


def _guard(module: ModuleType) -> None:
    for path, guard in _GUARDS[module.__name__].items():
        class_name, _, name = path.rpartition(".")
        owner = vars(module).get(class_name) if class_name else module
        original = vars(owner).get(name) if owner else None  # other versions lack some
        if isinstance(original, staticmethod):
            setattr(owner, name, staticmethod(_wrapped(original.__func__, guard)))
        elif original:
            setattr(owner, name, _wrapped(original, guard))


class _AfterImport:
    """A finder that lets the others find the module, and guards it once it has run."""

    def __init__(self, awaited: set[str]) -> None:
        self._awaited = awaited

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._awaited:
            return None
        self._awaited.remove(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._awaited.add(name)
        if spec is not None:
            spec.loader = _Guarding(spec.loader)  # type: ignore[assignment]
        return spec


class _Guarding:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _guard(module)


@functools.cache
def guard_hosts() -> None:
    """Those that are imported already, and those that will be."""
    for name in _GUARDS.keys() & sys.modules.keys():
        _guard(sys.modules[name])
    sys.meta_path.insert(0, _AfterImport(_GUARDS.keys() - sys.modules.keys()))

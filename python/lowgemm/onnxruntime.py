"""Runs the quantized products of an unchanged ONNX model on lowgemm.

>>> session = lowgemm.onnxruntime.session("model.onnx")
>>> outputs = session.run(None, inputs)
"""

import functools
import os
import shutil
import tempfile
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from ._matmul import mode_code

__all__ = ["PROVIDER", "genai_model", "library_path", "register", "session"]

PROVIDER = "LowgemmExecutionProvider"

_VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
_lock = threading.Lock()
# A session entry, so that it stays with every copy of the options.
_REGISTERED = "lowgemm.registered"
# What libraries name when their user has chosen nothing. Azure comes first in the CPU wheel's list,
# and runs no node.
_DEFAULT_PROVIDERS = {"CPUExecutionProvider", "AzureExecutionProvider"}


def library_path() -> str:
    """The plug-in's file, which C and C++ hosts can load too."""
    for path in Path(__file__).parent.glob("*lowgemm_onnxruntime.*"):
        return str(path)
    raise RuntimeError(
        "lowgemm was built without its ONNX Runtime plug-in, for want of the runtime's headers. "
        "Install conda-forge's onnxruntime-cpp (1.24 or later) or unpack a release archive of ONNX "
        "Runtime, set ONNXRUNTIME_ROOT to its folder, and reinstall lowgemm with --no-cache-dir."
    )


def session(
    path: str | bytes | os.PathLike[str],
    options: onnxruntime.SessionOptions | None = None,
    compute: str | None = None,
) -> onnxruntime.InferenceSession:
    """An ordinary session in which lowgemm takes the nodes it can run, and the CPU the rest.

    Args:
        path: the model's file, or its bytes.
        options: left unchanged from onnxruntime 1.25 on; 1.24 adds the provider to them.
        compute: a mode of `lowgemm.matmul`, for every node that it can serve. By default,
            accuracy level 4 means "int8" and the other levels "fp32".
    """
    options = onnxruntime.SessionOptions() if options is None else options
    _check_options(options)
    if not _is_registered(options):
        providers = _providers(options, _provider_options(options, compute))
    elif compute is None:
        providers = None
    else:
        raise ValueError("compute: these options are registered, so give it to register()")
    with warnings.catch_warnings():
        # The runtime finds plug-ins by name, yet warns about any name that is not built in.
        warnings.filterwarnings("ignore", f"Specified provider '{PROVIDER}'")
        result = onnxruntime.InferenceSession(path, options, providers, enable_fallback=False)
    if PROVIDER not in result.get_providers():
        raise RuntimeError(f"{PROVIDER} is not active: the session has {result.get_providers()}")
    return result


def register(
    options: onnxruntime.SessionOptions, compute: str | None = None
) -> onnxruntime.SessionOptions:
    """Adds lowgemm to `options`, for sessions that another library creates, and returns them.

    The runtime forgets the options' providers if a session is also given a list of them, and
    libraries pass one. So this wraps the creation of sessions: with these options alone, a list of
    default providers is ignored, and a session that ends up without lowgemm gives a warning.

    Args:
        options: ones that have no provider yet. They may serve any number of sessions.
        compute: as for `session`.
    """
    _check_options(options)
    if options.has_providers():
        raise ValueError("options: expected ones that have no provider yet")
    chosen = _compute_option(compute) | _saving_option(options)
    with _lock:
        _wrap_session_creation()
    options.add_provider_for_devices([_device()], chosen)
    # Unless the CPU is named too, the runtime warns of every model that has other nodes.
    options.add_provider_for_devices([_find_device("CPUExecutionProvider")], {})
    options.add_session_config_entry(_REGISTERED, "1")
    return options


def genai_model(config: Any, compute: str | None = None) -> Any:
    """An ordinary `onnxruntime_genai.Model` in which lowgemm takes the nodes it can run.

    Args:
        config: the model's folder; or an `onnxruntime_genai.Config`, whose providers are replaced.
        compute: as for `session`.
    """
    import onnxruntime_genai as genai

    # genai's logger shows only errors, and the plug-in's warnings must be seen.
    chosen = _compute_option(compute) | {"log_severity_level": "2"}
    if not isinstance(config, genai.Config):
        config = genai.Config(os.fspath(config))
    with _lock:
        _register_with_genai()
    config.clear_providers()
    config.append_provider(PROVIDER)
    for name, value in chosen.items():
        config.set_provider_option(PROVIDER, name, value)
    return genai.Model(config)


def _check_options(options: object) -> None:
    if _VERSION < (1, 24):
        raise RuntimeError(f"expected onnxruntime 1.24 or later, got {onnxruntime.__version__}")
    if not isinstance(options, onnxruntime.SessionOptions):
        raise TypeError(f"options: expected onnxruntime.SessionOptions, got {options!r}")


def _compute_option(compute: str | None) -> dict[str, str]:
    if compute is None:
        return {}
    mode_code(compute)
    return {"compute": compute}


def _saving_option(options: onnxruntime.SessionOptions) -> dict[str, str]:
    """An ORT-format file cannot hold 4-bit tensors, so the runtime must fuse QDQ products first."""
    path = options.optimized_model_filepath.lower()
    form = _entry(options, "session.save_model_format") or path.rpartition(".")[2].upper()
    return {"take_qdq": "0"} if path and form == "ORT" else {}


def _provider_options(options: onnxruntime.SessionOptions, compute: str | None) -> dict[str, str]:
    chosen = _compute_option(compute) | _saving_option(options)
    if options.log_severity_level >= 0:
        # A provider that is chosen by name gets the default logger, not the session's.
        chosen["log_severity_level"] = str(options.log_severity_level)
    return chosen


def _providers(options: onnxruntime.SessionOptions, chosen: dict[str, str]) -> list[object] | None:
    """Names the plug-in where the runtime allows: that leaves `options` alone."""
    device = _device()
    if _VERSION >= (1, 25):
        return [(PROVIDER, chosen), "CPUExecutionProvider"]
    if options.has_providers():
        raise ValueError("options: with onnxruntime 1.24, pass new ones that have no provider yet")
    options.add_provider_for_devices([device], chosen)
    return None


def _device() -> object:
    """Loads the plug-in if need be."""
    with _lock:
        if _find_device(PROVIDER) is None:
            onnxruntime.register_execution_provider_library(PROVIDER, library_path())
        return _find_device(PROVIDER)


def _find_device(provider: str) -> object:
    return next((d for d in onnxruntime.get_ep_devices() if d.ep_name == provider), None)


def _is_registered(options: onnxruntime.SessionOptions | None) -> bool:
    return options is not None and _entry(options, _REGISTERED) == "1"


def _entry(options: onnxruntime.SessionOptions, key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return None


@functools.cache
def _wrap_session_creation() -> None:
    """Both the constructor and `set_providers` go through this one method."""
    create = getattr(onnxruntime.InferenceSession, "_create_inference_session", None)
    if create is None:
        raise RuntimeError(
            f"register() does not know onnxruntime {onnxruntime.__version__}; use session()"
        )

    @functools.wraps(create)
    def create_with_lowgemm(
        self: Any, providers: Sequence[Any] | None, provider_options: Any, *rest: Any, **named: Any
    ) -> None:
        registered = _is_registered(getattr(self, "_sess_options", None))
        if registered and isinstance(providers, list | tuple):
            names = {entry[0] if isinstance(entry, tuple) else entry for entry in providers}
            if names <= _DEFAULT_PROVIDERS | {PROVIDER}:
                providers = provider_options = None
        create(self, providers, provider_options, *rest, **named)
        if registered and PROVIDER not in self.get_providers():
            message = f"{PROVIDER} is not active, since the session was given {providers}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    onnxruntime.InferenceSession._create_inference_session = create_with_lowgemm


@functools.cache
def _register_with_genai() -> None:
    """genai loads a second runtime, and one loaded plug-in serves only one. So it gets a copy."""
    import onnxruntime_genai as genai

    with tempfile.TemporaryDirectory() as folder:
        genai.register_execution_provider_library(PROVIDER, shutil.copy(library_path(), folder))

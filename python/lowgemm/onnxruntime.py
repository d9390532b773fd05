"""Runs the MatMulNBits nodes of an unchanged ONNX model on lowgemm.

>>> session = lowgemm.onnxruntime.session("model.onnx")
>>> outputs = session.run(None, inputs)
"""

import os
import threading
import warnings
from pathlib import Path

import onnxruntime

from ._matmul import mode_code

__all__ = ["PROVIDER", "library_path", "session"]

PROVIDER = "LowgemmExecutionProvider"

_VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
_lock = threading.Lock()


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
    if _VERSION < (1, 24):
        raise RuntimeError(f"expected onnxruntime 1.24 or later, got {onnxruntime.__version__}")
    options = onnxruntime.SessionOptions() if options is None else options
    if not isinstance(options, onnxruntime.SessionOptions):
        raise TypeError(f"options: expected onnxruntime.SessionOptions, got {options!r}")
    providers = _providers(options, _provider_options(options, compute))
    with warnings.catch_warnings():
        # The runtime finds plug-ins by name, yet warns about any name that is not built in.
        warnings.filterwarnings("ignore", f"Specified provider '{PROVIDER}'")
        result = onnxruntime.InferenceSession(path, options, providers, enable_fallback=False)
    if PROVIDER not in result.get_providers():
        raise RuntimeError(f"{PROVIDER} is not active: the session has {result.get_providers()}")
    return result


def _provider_options(options: onnxruntime.SessionOptions, compute: str | None) -> dict[str, str]:
    chosen = {}
    if compute is not None:
        mode_code(compute)
        chosen["compute"] = compute
    if options.log_severity_level >= 0:
        # A provider that is chosen by name gets the default logger, not the session's.
        chosen["log_severity_level"] = str(options.log_severity_level)
    return chosen


def _providers(options: onnxruntime.SessionOptions, chosen: dict[str, str]) -> list[object] | None:
    """Registers the plug-in, and names it where the runtime allows: that leaves `options` alone."""
    with _lock:
        if not _devices():
            onnxruntime.register_execution_provider_library(PROVIDER, library_path())
    if _VERSION >= (1, 25):
        return [(PROVIDER, chosen), "CPUExecutionProvider"]
    if options.has_providers():
        raise ValueError("options: with onnxruntime 1.24, pass new ones that have no provider yet")
    options.add_provider_for_devices(_devices()[:1], chosen)
    return None


def _devices() -> list[object]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]

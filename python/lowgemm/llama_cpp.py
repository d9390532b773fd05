"""Runs the products and attention of llama-cpp-python, or any other binding of ggml, on lowgemm.

>>> lowgemm.llama_cpp.enable()
>>> model = llama_cpp.Llama("model.gguf", flash_attn=True)
"""

import ctypes
import gc
import importlib.util
import sys
import warnings
from pathlib import Path

__all__ = ["enable", "library_path"]

# The classes of the bindings whose earlier models we can point out.
_MODELS = {"llama_cpp": "Llama", "pywhispercpp.model": "Model"}


def library_path() -> str:
    """The plug-in's file, for LD_PRELOAD or GGML_BACKEND_PATH."""
    path = Path(__file__).with_name("libggml-lowgemm.so")
    if not path.exists():
        raise RuntimeError(
            "lowgemm was built without its llama.cpp plug-in, which needs 64-bit Linux"
        )
    return str(path)


def enable() -> bool:
    """Turns the plug-in on for every model that this process loads from now on.

    Call it after importing the binding. If none is imported, it imports llama-cpp-python.

    Returns whether it is on. If not, a RuntimeWarning gives the reason, and the binding runs as it
    does without lowgemm. One also tells of models that were loaded too early to gain.
    """
    plugin = ctypes.CDLL(library_path())
    plugin.lowgemm_join_ggml.restype = ctypes.c_char_p
    is_first = ctypes.c_bool()
    reason = plugin.lowgemm_join_ggml(ctypes.byref(is_first))
    if reason and reason.startswith(b"no ggml") and _start_llama_cpp():
        reason = plugin.lowgemm_join_ggml(ctypes.byref(is_first))
    if reason:
        message = f"lowgemm steps aside: {reason.decode(errors='replace')}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    elif is_first and _has_models():
        message = "lowgemm does not run the models that were loaded before enable()"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return not reason


def _start_llama_cpp() -> bool:
    if "llama_cpp" not in sys.modules and not importlib.util.find_spec("llama_cpp"):
        return False
    import llama_cpp

    llama_cpp.llama_backend_init()  # some builds load their CPU backend only now
    return True


def _has_models() -> bool:
    known = [getattr(sys.modules.get(module), name, None) for module, name in _MODELS.items()]
    classes = tuple(found for found in known if isinstance(found, type))
    return bool(classes) and any(issubclass(type(found), classes) for found in gc.get_objects())

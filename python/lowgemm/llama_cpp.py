"""Runs the products and attention of llama-cpp-python on lowgemm.

>>> lowgemm.llama_cpp.enable()
>>> model = llama_cpp.Llama("model.gguf", flash_attn=True)
"""

import ctypes
import gc
import warnings
from pathlib import Path

__all__ = ["enable", "library_path"]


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

    Returns whether it is on. If not, a RuntimeWarning gives the reason, and llama.cpp runs as it
    does without lowgemm. One also tells of models that were loaded too early to gain.
    """
    import llama_cpp

    llama_cpp.llama_backend_init()  # some builds load their CPU backend only now
    plugin = ctypes.CDLL(library_path())
    plugin.lowgemm_join_ggml.restype = ctypes.c_char_p
    is_first = ctypes.c_bool()
    if reason := plugin.lowgemm_join_ggml(ctypes.byref(is_first)):
        message = f"lowgemm steps aside: {reason.decode(errors='replace')}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    elif is_first and any(issubclass(type(found), llama_cpp.Llama) for found in gc.get_objects()):
        message = "lowgemm does not run the models that were loaded before enable()"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return not reason

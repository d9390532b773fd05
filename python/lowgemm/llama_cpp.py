"""Runs the products and attention of llama-cpp-python on lowgemm.

>>> lowgemm.llama_cpp.enable()
>>> model = llama_cpp.Llama("model.gguf", flash_attn=True)
"""

import ctypes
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
    """Turns the plug-in on for every model that this process loads. Call it before the first.

    Returns whether it is on. If not, a RuntimeWarning gives the reason, and llama.cpp runs as it
    does without lowgemm.
    """
    import llama_cpp

    llama_cpp.llama_backend_init()  # some builds load their CPU backend only now
    join = ctypes.CDLL(library_path()).lowgemm_join_ggml
    join.restype = ctypes.c_char_p
    if reason := join():
        message = f"lowgemm steps aside: {reason.decode(errors='replace')}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return not reason

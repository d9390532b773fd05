"""Float activations times 1- to 8-bit quantized weights, fast, on CPUs.

>>> w = lowgemm.quantize(matrix, bits=4)  # or load, from_nbits, from_ggml, from_xnnpack
>>> y = lowgemm.matmul(x, w)  # x @ matrix.T
>>> y = lowgemm.route(x, ids, lowgemm.Experts.quantize(matrices))  # each row by its own matrices
>>> out = lowgemm.attention(q, k, v, causal=True)
>>> out, state = lowgemm.gated_delta_rule(q, k, v, g, beta, output_final_state=True)
"""

import os as _os
import threading as _threading

from . import _core, _source_tensors  # noqa: F401
from ._attention import attention
from ._experts import Experts
from ._matmul import isa, matmul
from ._pack import from_ggml, from_nbits, from_xnnpack, quantize
from ._readers.load import load
from ._recurrent import causal_conv1d, gated_delta_rule, mamba2_scan
from ._route import route
from ._weights import Weights

__all__ = [
    "Experts",
    "Weights",
    "attention",
    "causal_conv1d",
    "from_ggml",
    "from_nbits",
    "from_xnnpack",
    "gated_delta_rule",
    "isa",
    "load",
    "mamba2_scan",
    "matmul",
    "quantize",
    "route",
]
__version__: str = _core.version()

# Long calls pause for Ctrl-C on that thread alone.
_core.set_main_thread(_threading.main_thread().ident)
if hasattr(_os, "register_at_fork"):
    _os.register_at_fork(after_in_child=lambda: _core.set_main_thread(_threading.get_ident()))

"""Float activations times 1- to 8-bit quantized weights, fast, on CPUs.

>>> w = lowgemm.quantize(matrix, bits=4)  # or load, from_nbits, from_ggml, from_xnnpack
>>> y = lowgemm.matmul(x, w)  # x @ matrix.T
>>> y = lowgemm.route(x, ids, lowgemm.Experts.quantize(matrices))  # each row by its own matrices
>>> out = lowgemm.attention(q, k, v, causal=True)
"""

from . import _core
from ._attention import attention
from ._experts import Experts
from ._load import load
from ._matmul import isa, matmul
from ._pack import from_ggml, from_nbits, from_xnnpack, quantize
from ._route import route
from ._weights import Weights

__all__ = [
    "Experts",
    "Weights",
    "attention",
    "from_ggml",
    "from_nbits",
    "from_xnnpack",
    "isa",
    "load",
    "matmul",
    "quantize",
    "route",
]
__version__: str = _core.version()

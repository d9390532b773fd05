"""Swaps the linear layers of a PyTorch model for quantized ones, which run on the CPU.

>>> lowgemm.torch.quantize_(model, bits=4)
"""

from ._linear import Linear
from ._swap import quantize_

__all__ = ["Linear", "quantize_"]

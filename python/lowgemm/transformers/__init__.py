"""Makes lowgemm one of transformers' quantization back ends. Importing it registers it.

>>> AutoModelForCausalLM.from_pretrained(name, quantization_config=LowgemmConfig(bits=4))
>>> lowgemm.transformers.from_pretrained("a GPTQ, AWQ, compressed-tensors or GGUF model")
"""

from . import _quantizer  # noqa: F401
from ._config import LowgemmConfig
from ._open import from_pretrained

__all__ = ["LowgemmConfig", "from_pretrained"]

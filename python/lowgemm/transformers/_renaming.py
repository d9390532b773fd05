"""How transformers turns the keys in a model's files into its parameters."""

import copy
from typing import Any

from transformers import core_model_loading as loading


class Renaming:
    def __init__(self, model: Any, conversions: Any) -> None:
        conversions = copy.deepcopy(conversions)
        self._renamings = [c for c in conversions if isinstance(c, loading.WeightRenaming)]
        self._converters = [c for c in conversions if isinstance(c, loading.WeightConverter)]
        self._prefix = model.base_model_prefix
        self.parameters = dict.fromkeys(model.state_dict(), True)

    def __call__(self, key: str) -> tuple[str, Any, int]:
        """Also the conversion that would apply, and which of its inputs the key is."""
        renamed, pattern = loading.rename_source_key(
            key, self._renamings, self._converters, self._prefix, self.parameters
        )
        if renamed not in self.parameters and key in self.parameters:
            return key, None, 0
        if pattern is None:
            return renamed, None, 0
        converter = next(c for c in self._converters if pattern in c.source_patterns)
        return renamed, converter, converter.source_patterns.index(pattern)

    def as_reported(self, key: str) -> str:
        """Where it is unexpected."""
        return loading.rename_source_key(key, self._renamings, self._converters)[0]

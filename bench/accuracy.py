"""Measures each compute mode's error for docs/accuracy.md: `make bench-accuracy`."""

import functools
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

import lowgemm

from . import report

MODES = ["int8", "int8_row", "int16", "fp32"]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = """\
The harbour town woke late on winter mornings. Fishing boats came in around seven, and by eight the
market was loud with gulls and bargaining. A crate of mackerel that had cost 14 euros in October now
went for 23, and the cooks from the two hotels argued over each. Nobody could say why the shoals
had moved north, although the schoolteacher, who kept a thermometer on a string at the end of the
pier, had filled three notebooks with readings and had a theory.

To find the median of a list, sort it and take the middle element:

def median(values):
    ordered = sorted(values)
    half = len(ordered) // 2
    return ordered[half] if len(ordered) % 2 else (ordered[half - 1] + ordered[half]) / 2

Question: A train leaves at 9:40 and covers 210 km at 84 km/h. When does it arrive?
Answer: The trip takes 210 / 84 = 2.5 hours, so it arrives at 12:10.

Bread rises because yeast turns sugar into carbon dioxide, which the gluten traps in small bubbles.
A cold dough rises slowly and tastes of more, so many bakers shape their loaves in the evening and
leave them in the refrigerator until the oven is hot the next day.
"""

Array = NDArray[Any]


def percent(error: float) -> str:
    """With two significant digits."""
    return f"{Decimal(f'{100 * error:.1e}'):f}%"


def row_error(y: Array, exact: Array) -> float:
    """Every row counts the same: in one norm over all rows, a huge token would hide the rest."""
    errors = np.square(y - exact).sum(axis=1) / np.square(exact).sum(axis=1)
    return float(np.sqrt(errors.mean()))


def product(x: Array, matrix: Array) -> Array:
    return x.astype(np.float64) @ matrix.astype(np.float64).T


def mode_errors(x: Array, matrix: Array, bits: int, block_size: int) -> dict[str, float]:
    """Against float64 on the same quantized weights. "weights" is the error of quantizing them."""
    weights = lowgemm.quantize(matrix, bits, block_size)
    exact = product(x, weights.dequantize())
    errors = {mode: row_error(lowgemm.matmul(x, weights, compute=mode), exact) for mode in MODES}
    return errors | {"weights": row_error(exact, product(x, matrix))}


class Model:
    """A language model whose linear layers, all but the output head, can be watched or replaced."""

    def __init__(self) -> None:
        self._model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL)
        self.tokens = torch.tensor([tokenizer.encode(TEXT)])
        self._layers = {
            name: module
            for name, module in self._model.named_modules()
            if isinstance(module, torch.nn.Linear) and name != "lm_head"
        }
        self.matrices = {name: m.weight.detach().numpy() for name, m in self._layers.items()}

    def log_probabilities(self, multiply: Callable[[str, Array], Array]) -> torch.Tensor:
        def forward(name: str, x: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(multiply(name, x[0].numpy()))[None]

        for name, layer in self._layers.items():
            vars(layer)["forward"] = functools.partial(forward, name)
        with torch.inference_mode():
            return torch.log_softmax(self._model(self.tokens).logits[0].double(), dim=-1)


def layer_errors(model: Model, inputs: dict[str, Array], bits: int) -> dict[str, list[str]]:
    """Each mode's, in the median layer and in the worst."""
    layers = [mode_errors(x, model.matrices[name], bits, 32) for name, x in inputs.items()]
    each = {key: [errors[key] for errors in layers] for key in layers[0]}
    return {key: [percent(float(np.median(v))), percent(max(v))] for key, v in each.items()}


def divergences(model: Model, reference: torch.Tensor, bits: int) -> dict[str, str]:
    weights = {name: lowgemm.quantize(matrix, bits) for name, matrix in model.matrices.items()}

    def divergence(mode: str) -> str:
        ours = model.log_probabilities(lambda name, x: lowgemm.matmul(x, weights[name], None, mode))
        return f"{(reference.exp() * (reference - ours)).sum(dim=-1).mean():.4f}"

    return {mode: divergence(mode) for mode in MODES}


def main() -> None:
    model, inputs = Model(), dict[str, Array]()

    def record(name: str, x: Array) -> Array:
        inputs[name] = x.copy()
        return product(x, model.matrices[name]).astype(np.float32)

    reference = model.log_probabilities(record)
    errors = layer_errors(model, inputs, 4)
    four, eight = (divergences(model, reference, bits) for bits in (4, 8))
    rows = [[f"`{mode}`", *errors[mode], four[mode], eight[mode]] for mode in MODES]
    rows.append(["Rounding the weights to 4 bits", *errors["weights"], "", ""])
    header = ["", "Median layer", "Worst layer", "Divergence, 4 bits", "Divergence, 8 bits"]
    caption = (
        f"`make bench-accuracy` on {report.hardware()}; {MODEL}, on {model.tokens.shape[1]} tokens "
        "of prose, code and arithmetic."
    )
    report.publish(report.ACCURACY, "modes", f"{caption}\n\n{report.table(header, rows)}")


if __name__ == "__main__":
    main()

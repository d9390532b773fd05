"""The sweep's heat map."""

import math

from . import plan
from .results import Case, Results
from .svg import Drawing

# The colour of the ratios from each bound up.
SHADES = {0: "#e8836f", 1: "#f6e8c3", 1.2: "#dcebf7", 1.5: "#b3d4ee", 2: "#80b7e2", 3: "#559dd6"}


def draw(results: Results) -> Drawing:
    layers = list(dict.fromkeys((case.format, case.n, case.k) for case in results.compared()))
    left, top, width, height = 190, 92, 32, 20
    panel = width * len(plan.SWEEP_ROWS) + 14
    size = left + panel * len(plan.THREADS), top + height * len(layers) + 10
    drawing = Drawing(*size, "Speed over the fastest peer's, by format, N x K and M")
    labels = (f"from {bound}x" if bound else "slower" for bound in SHADES)
    drawing.legend(12, 44, dict(zip(labels, SHADES.values(), strict=True)))
    for row, (name, n, k) in enumerate(layers):
        drawing.text(12, top + height * row + 14, name, font_size=11)
        drawing.text(left - 6, top + height * row + 14, f"{n}x{k}", text_anchor="end", font_size=11)
    for index, threads in enumerate(plan.THREADS):
        title = f"M, on {threads} thread{'s' * (threads > 1)}"
        drawing.text(left + panel * index, top - 24, title, font_weight="bold")
        for column, m in enumerate(plan.SWEEP_ROWS):
            x = left + panel * index + width * column
            drawing.text(x + width / 2, top - 6, str(m), text_anchor="middle", font_size=11)
            for row, layer in enumerate(layers):
                y, ratio = top + height * row, results.speedup(Case(*layer, m, threads))
                if not math.isnan(ratio):
                    fill = SHADES[max(bound for bound in SHADES if bound <= ratio)]
                    drawing.add("rect", x=x, y=y, width=width - 1, height=height - 1, fill=fill)
                    label = f"{math.floor(10 * ratio) / 10}" if ratio < 10 else f"{int(ratio)}"
                    drawing.text(x + width // 2, y + 14, label, text_anchor="middle")
    return drawing

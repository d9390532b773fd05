"""The layout of a model that was saved with lowgemm's layers in it.

Each layer has the tensors of its `state_dict`. The config's `layers` tell what those do not: each
entry has the fields of a `Form`, the `count` of a stack's experts, the `compute` mode, and the
`names` of the layers that it describes. Later versions must read all that this one writes.
"""

from dataclasses import dataclass, fields

from ..._arguments import Array
from ..._experts import Experts
from ..._source_tensors import TENSORS, TRIPWIRES, Form, rebuild, rebuild_stack
from ..._weights import Weights
from ..gguf.layer import GgufLayer
from ..nbits import NBits
from .layer import Parts, group_parts
from .scheme import Config
from .tensors import Tensor

FORMAT_VERSION = 1


@dataclass(frozen=True)
class _Saved:
    parts: Parts
    form: Form
    compute: str | None
    count: int | None

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(tensor.name for tensor in self.parts.values())

    def source(self) -> GgufLayer | NBits:
        arrays, form = self._arrays("order"), self.form
        if form.type:
            return GgufLayer(form.type, arrays["qweight"], form.k)
        optional = arrays.get("zero_points"), arrays.get("g_idx")
        tensors = arrays["qweight"], arrays["scales"], *optional
        return NBits(*tensors, form.k, form.bits, form.block_size)

    def _arrays(self, *others: str) -> dict[str, Array]:
        if unknown := set(self.parts) - {*TENSORS, *TRIPWIRES, *others}:
            raise ValueError(f"cannot apply its tensor {min(unknown)}")
        return {name: self.parts[name].read() for name in TENSORS if name in self.parts}


class SavedLayer(_Saved):
    def pack(self) -> Weights:
        return rebuild(self.form, self._arrays())


class SavedStack(_Saved):
    def pack(self) -> Experts:
        if "order" in self.parts:
            raise ValueError(
                "each of these experts has its inputs in an order of its own, which only "
                "lowgemm.transformers applies"
            )
        return self.pack_with_order()[0]

    def pack_with_order(self) -> tuple[Experts, Array | None]:
        order = self.parts.need("order", ["I32"]).read() if "order" in self.parts else None
        return rebuild_stack(self.form, self._arrays("order"), self.count or 1), order


def check_version(config: Config) -> None:
    version = config.get("format_version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise ValueError(
            f"this model has lowgemm's format_version {version!r}, and this lowgemm reads "
            f"{FORMAT_VERSION}: upgrade lowgemm"
        )


def read(config: Config, tensors: dict[str, Tensor]) -> dict[str, SavedLayer | SavedStack]:
    check_version(config)
    layers: dict[str, SavedLayer | SavedStack] = {}
    entries = [each | {"names": set(each["names"])} for each in config.get("layers") or []]
    for name, parts in group_parts(tensors, marks=["qweight"]).items():
        entry = _find_entry(name, parts, entries)
        kind = SavedStack if entry["count"] else SavedLayer
        layers[name] = kind(parts, _form(entry), entry["compute"], entry["count"])
    return layers


def _form(entry: Config) -> Form:
    return Form(**{field.name: entry[field.name] for field in fields(Form)})


def _find_entry(name: str, parts: Parts, entries: list[Config]) -> Config:
    """By shape first: if only a part of the model was quantized, `names` are from within it."""
    fitting = [entry for entry in entries if _fits(parts["qweight"].shape, _form(entry))]
    if len(fitting) > 1:
        matches = [_longest_ending(name, entry["names"]) for entry in fitting]
        fitting = [e for e, match in zip(fitting, matches, strict=True) if match == max(matches)]
    if len(fitting) != 1:
        fit = "fit several" if fitting else "fit none"
        raise ValueError(f"{name}: {parts} {fit} of the config's `layers`")
    return fitting[0]


def _fits(shape: tuple[int, ...], form: Form) -> bool:
    if form.type:
        return len(shape) == 2 and shape[0] == form.n
    return shape == (form.n, -(-form.k // form.block_size), -(-form.block_size * form.bits // 8))


def _longest_ending(name: str, endings: set[str]) -> int:
    while name and name not in endings:
        name = name.partition(".")[2]
    return len(name)

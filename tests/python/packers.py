"""Packs one layer with its format's own package. `make packers` installs those."""

import importlib.util
import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

# Their __init__ would import every model and kernel, and all that those depend on.
HOLLOW_PACKAGES = ["gptqmodel", "gptqmodel.models", "awq", "awq.models"]
HOLLOW_PACKAGES += [
    f"auto_round{part}" for part in ("", ".utils", ".export", ".export.export_to_awq")
]
imported = {"packers": {}, "packers-old": {}}


@contextmanager
def importable(folder="packers"):
    """Afterwards transformers cannot see the packages, as on the machine of a user without them."""
    path = Path(os.environ["LOWGEMM_PACKERS"], folder)
    own = {entry.name.partition(".")[0] for entry in path.iterdir()}
    sys.path.insert(0, str(path))
    sys.modules.update(imported[folder])
    try:
        for name in HOLLOW_PACKAGES:
            if name.partition(".")[0] in own and name not in sys.modules:
                sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))
                sys.modules[name].DEBUG_ON = False  # GPTQModel's modules import this one name
                sys.modules[name].get_packing_device = torch.device  # and AutoRound's this
        yield
    finally:
        sys.path.remove(str(path))
        names = [name for name in sys.modules if name.partition(".")[0] in own]
        imported[folder] = {name: sys.modules.pop(name) for name in names}


@dataclass
class Rounded:
    """A matrix rounded to nearest. Packers take these values, and work out their codes again."""

    values: torch.Tensor  # float32 [n, k]
    scales: torch.Tensor  # [n, groups]
    zeros: torch.Tensor  # float32 [n, groups], from 0 up
    g_idx: torch.Tensor

    @classmethod
    def of(cls, weight, options):
        (n, k), top = weight.shape, 2**options.bits - 1
        g_idx = torch.arange(k) // (k if options.group_size == -1 else options.group_size)
        if options.desc_act:
            g_idx = g_idx[torch.randperm(k, generator=torch.Generator().manual_seed(k))]
        weight, start = weight.float(), torch.zeros(n, int(g_idx.max()) + 1)
        low = start.scatter_reduce(1, g_idx.expand(n, k), weight, "amin")
        high = start.scatter_reduce(1, g_idx.expand(n, k), weight, "amax")
        if options.per_tensor:
            low, high = low.min().reshape(1, 1), high.max().reshape(1, 1)
        span = 2 * torch.maximum(high, -low) if options.sym else high - low
        scales = (span / top).clamp(min=2**-24).to(options.scale_type)
        zeros = (-low / scales).round().clamp(0, top)
        if options.sym:
            zeros.fill_((top + 1) / 2)
        step, zero = scales.double()[:, g_idx], zeros[:, g_idx]
        codes = ((weight / step).round() + zero).clamp(0, top)
        return cls(((codes - zero) * step).float(), scales, zeros, g_idx.int())

    def linear(self):
        linear = torch.nn.Linear(*self.values.shape[::-1], bias=False, device="meta")
        linear.weight = torch.nn.Parameter(self.values.clone(), requires_grad=False)
        return linear


def assert_reads_back(values, rounded):
    assert torch.equal(values, rounded.values), "the format's own package reads other values"


class Gptq:
    folder = "packers"

    def config(self, options, overrides):
        from gptqmodel.quantization import QuantizeConfig

        def settings(options):
            return {key: getattr(options, key) for key in ("bits", "group_size", "sym", "desc_act")}

        return QuantizeConfig(
            meta={"quantizer": [f"gptqmodel:{options.gptqmodel or '7.7.0'}"]},
            **settings(options),
            format=options.format or "gptq",
            pack_dtype=options.pack_dtype,
            lm_head=options.lm_head,
            dynamic={f"+:{pattern}": settings(each) for pattern, each in overrides.items()} or None,
            offload_to_disk=False,
        ).to_dict()

    def pack(self, rounded, options):
        from gptqmodel.nn_modules.qlinear.torch import TorchLinear
        from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

        n, k = rounded.values.shape
        # The group size only sizes buffers that packing replaces, and few are allowed.
        layer = TorchLinear(options.bits, -1, options.sym, False, k, n, False, options.pack_dtype)
        layer.pack_original(rounded.linear(), rounded.scales.float(), rounded.zeros, rounded.g_idx)
        layer.scales = rounded.scales.T.float()
        assert_reads_back(layer.dequantize_weight().T, rounded)
        layer.scales = rounded.scales.T
        if options.format != "gptq_v2":
            if options.gptqmodel:
                # The converter still has its old arithmetic for 3 bits, for other word sizes.
                layer.bits, layer.pack_dtype = options.gptqmodel_bits or options.bits, None
            convert_gptq_v2_to_v1_format_module(layer, options)
        return {part: getattr(layer, part) for part in ("qweight", "qzeros", "scales", "g_idx")}


class Awq:
    folder = "packers"

    def config(self, options, overrides):
        from awq.models._config import AwqConfig

        assert not overrides, "AutoAWQ has none"
        return AwqConfig(
            zero_point=not options.sym,
            q_group_size=options.group_size,
            w_bit=options.bits,
            version=options.format or "gemm",
        ).to_transformers_dict()

    def pack(self, rounded, options):
        from awq.modules.linear import WQLinear_GEMM, WQLinear_GEMV
        from awq.utils.packing_utils import dequantize_gemm

        scales, zeros = rounded.scales.float(), rounded.zeros
        group_size = rounded.values.shape[1] // scales.shape[1]
        arguments = rounded.linear(), options.bits, group_size, False
        if options.format == "gemv":
            return WQLinear_GEMV.from_linear(*arguments, scales, zeros).state_dict()
        layer = WQLinear_GEMM.from_linear(*arguments, scales.T, zeros.T)
        stored = layer.qweight, layer.qzeros, layer.scales.float()
        assert_reads_back(dequantize_gemm(*stored, options.bits, group_size).T, rounded)
        return layer.state_dict()


class AutoRound:
    folder = "packers"

    def config(self, options, overrides):
        def settings(options):
            return {key: getattr(options, key) for key in ("bits", "group_size", "sym")}

        extras = {pattern: settings(each) for pattern, each in overrides.items()}
        return settings(options) | {
            "quant_method": "auto-round",
            "data_type": "int",
            "packing_format": options.format or "auto_round:auto_gptq",
            "extra_config": extras | {"lm_head": {"bits": 16, "data_type": "float"}},
        }

    def pack(self, rounded, options):
        from auto_round.export.export_to_awq.utils import WQLinear_GEMM
        from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp

        if options.format == "auto_round:auto_awq":
            numbers = {"scales": rounded.scales.float().T, "zeros": rounded.zeros.T}
            layer = rounded.linear(), options.bits, options.group_size
            return WQLinear_GEMM.from_linear(*layer, **numbers, device="cpu").state_dict()
        n, k = rounded.values.shape
        maker = qlinear_torch if options.format else qlinear_torch_zp
        layer = maker.QuantLinear(options.bits, options.group_size, k, n, False)
        layer.device = "cpu"
        layer.pack(rounded.linear(), rounded.scales.float(), rounded.zeros.clone(), device="cpu")
        state = {part: tensor.clone() for part, tensor in layer.state_dict().items()}
        # It cannot store every zero point less one, so the values are those that it reads back.
        layer.scales = layer.scales.float()
        rounded.values = layer(torch.eye(k)).T
        return state


class CompressedTensors:
    folder = "packers"

    def scheme(self, options, target="Linear"):
        from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

        weights = QuantizationArgs(
            num_bits=options.bits,
            symmetric=options.sym,
            group_size=None if options.per_tensor else options.group_size,
            actorder="group" if options.desc_act else None,
        )
        return QuantizationScheme(targets=[target], weights=weights)

    def config(self, options, overrides):
        from compressed_tensors.quantization import QuantizationConfig

        schemes = [self.scheme(options)]
        schemes += [self.scheme(each, f"re:{pattern}") for pattern, each in overrides.items()]
        return QuantizationConfig(
            config_groups={f"group_{i}": scheme for i, scheme in enumerate(schemes)},
            format=options.format or "pack-quantized",
            quantization_status="compressed",
            ignore=[] if options.lm_head else ["lm_head"],
        ).model_dump(mode="json")

    def compressor(self, options):
        from compressed_tensors.compressors import BaseCompressor

        return BaseCompressor.get_value_from_registry(options.format or "pack-quantized")

    def state(self, rounded, options):
        shape = (1,) if options.per_tensor else rounded.scales.shape
        zeros = rounded.zeros - 2 ** (options.bits - 1)
        return {
            "weight": rounded.values,
            "weight_scale": rounded.scales.float().reshape(shape),
            "weight_zero_point": zeros.to(torch.int8).reshape(shape),
        }

    def pack(self, rounded, options):
        compressor, scheme = self.compressor(options), self.scheme(options)
        parts = compressor.compress(self.state(rounded, options), scheme)
        assert_reads_back(compressor.decompress(parts, scheme)["weight"], rounded)
        return parts | {"weight_scale": parts["weight_scale"].to(options.scale_type)}


class OldCompressedTensors(CompressedTensors):
    folder = "packers-old"

    def pack(self, rounded, options):
        state = self.state(rounded, options)
        if options.desc_act:
            state["weight_g_idx"] = rounded.g_idx
        compressor, weights = self.compressor(options)(), self.scheme(options).weights
        named = {f"layer.{part}": tensor for part, tensor in state.items()}
        packed = compressor.compress(named, {"layer": weights})
        parts = {key.removeprefix("layer."): tensor for key, tensor in packed.items()}
        assert_reads_back(compressor.decompress_weight(parts, weights), rounded)
        return parts | {"weight_scale": parts["weight_scale"].to(options.scale_type)}


PACKERS = {
    "gptq": Gptq(),
    "awq": Awq(),
    "auto-round": AutoRound(),
    "compressed-tensors": CompressedTensors(),
    "old-compressed-tensors": OldCompressedTensors(),
}

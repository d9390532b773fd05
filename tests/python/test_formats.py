"""Packing loses nothing: dequantize() and to_nbits() give back what the references hold."""

import gguf
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lowgemm
from kit.peers import ggml, ort
from references import unpack
from samples import (
    BITS,
    BLOCKS,
    CODEBOOKS,
    EVERY_KIND,
    GGML,
    NBITS,
    REORDERED,
    XNNPACK,
    ZERO_KINDS,
    NBits,
    Xnnpack,
    modes_of,
    same_bits,
)

STYLES = ["random", "extreme", "any"]


@pytest.mark.parametrize("form", NBITS + REORDERED + GGML + XNNPACK, ids=str)
def test_dequantize_gives_the_references_values(form, rng):
    for style in STYLES:
        for n, k in [(1, 1), (17, 300), (50, 777)]:
            k += -k % form.k_step
            sample = form.make(rng, n, k, style)
            assert sample.weights.shape == (n, k)
            assert_array_equal(sample.weights.dequantize(), sample.values, style, strict=True)


@pytest.mark.parametrize("form", GGML, ids=str)
@pytest.mark.parametrize("style", ["random", "extreme"])
def test_gguf_types_match_the_gguf_package(form, style, rng):
    if not hasattr(gguf.quants, form.name):
        pytest.skip(f"the gguf package cannot decode {form.name}; ggml is its reference")
    sample = form.make(rng, 33, 768, style)
    expected = gguf.dequantize(sample.source, gguf.GGMLQuantizationType[form.name])
    assert_array_equal(sample.weights.dequantize(), expected)


@pytest.mark.parametrize("form", CODEBOOKS, ids=str)
def test_every_codebook_entry_matches_the_gguf_package(form, rng):
    sample = form.make(rng, 256, 2048)
    expected = gguf.dequantize(sample.source, gguf.GGMLQuantizationType[form.name])
    assert_array_equal(sample.weights.dequantize(), expected)
    # The kernels look entries up in their own ways, and a row of the identity shows each weight.
    columns = lowgemm.matmul(np.eye(2048, dtype=np.float32), sample.weights, compute="fp32")
    assert_array_equal(columns.T, expected)

    # With a codebook of its own indexes, the package shows which entries the sample reaches.
    reference = getattr(gguf.quants, form.name)
    entries, weights = reference.grid_shape
    scales = abs(dequantize_with(np.ones((entries, weights)), reference, sample.source))
    marks = np.repeat(1024.0 * np.arange(1, entries + 1), weights)
    marked = abs(dequantize_with(marks, reference, sample.source))
    zeros = abs(dequantize_with(0 * marks, reference, sample.source))
    # IQ1's offset of an eighth gives the scale by itself.
    scales = 8 * zeros if zeros.any() else scales
    assert set(np.rint(marked / scales / 1024).ravel()) == set(range(1, entries + 1))


def dequantize_with(codebook, reference, data):
    with pytest.MonkeyPatch.context() as patch:
        grid = codebook.astype(np.float32).reshape(1, 1, *reference.grid_shape)
        patch.setattr(reference, "grid", grid)
        return reference.dequantize(data)


def test_every_supported_gguf_type_is_tested_and_named_in_a_refusal():
    with pytest.raises(ValueError, match="Q8_K") as refusal:
        lowgemm.from_ggml(bytes(292), "Q8_K", n=1, k=256)
    named = set(str(refusal.value).replace(",", " ").split()) - {"Q8_K"}
    known = {*gguf.GGMLQuantizationType.__members__, *ggml.TYPES}
    assert named & known == {form.name for form in GGML}


@pytest.mark.parametrize("bits", BITS)
@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("zeros", ["none", "packed"])
def test_nbits_match_onnx_runtime(bits, block, zeros, rng):
    sample = NBits(bits, block, zeros).make(rng, 19, 300)
    # Some of its kernels compute code * scale - zero * scale, which rounds twice.
    slack = 2.0**-24 * sample.span
    assert (np.abs(sample.weights.dequantize() - ort.dequantize(sample.source)) <= slack).all()


@pytest.mark.parametrize("form", EVERY_KIND, ids=str)
def test_packed_size_is_near_that_of_the_source(form, rng):
    sample = form.make(rng, 64, 4608)
    source = sample.source
    if isinstance(source, ort.NBits):
        order = sample.block_of.astype(np.int32) if form.g_idx else None
        source = (source.codes, source.scales, source.zero_points, order)
    size = sum(part.nbytes for part in source if part is not None)
    growth = 1.1 if form in CODEBOOKS else 1.05
    allowed = growth * size * (66 / 54 if str(form) == "TQ1_0" else 1)  # widened to 2 bits
    assert 0.9 * size <= sample.weights.nbytes <= allowed


@pytest.mark.parametrize("form", NBITS, ids=str)
def test_export_returns_the_tensors_that_came_in(form, rng):
    for k in (8 * form.block, 2 * form.block + 5):
        source = (sample := form.make(rng, 19, k)).source
        b, scales, zeros = sample.weights.to_nbits()
        assert (b.shape, sample.weights.bits) == (source.codes.shape, form.bits)
        assert_array_equal(unpack(b, form.bits)[:, :k], unpack(source.codes, form.bits)[:, :k])
        assert same_bits(scales, source.scales)
        if form.zeros == "none":
            assert zeros is None
        elif form.zeros == "float":
            assert same_bits(zeros, source.zero_points)
        else:
            blocks = scales.shape[1]
            got, given = (unpack(z, form.bits)[:, :blocks] for z in (zeros, source.zero_points))
            assert_array_equal(got, given)


@pytest.mark.parametrize("form", REORDERED + GGML + XNNPACK, ids=str)
def test_other_weights_export_exactly_or_are_refused(form, rng):
    sample = form.make(rng, 19, 768)
    try:
        b, scales, zeros = sample.weights.to_nbits()
    except ValueError as refusal:
        assert ("g_idx" if form in REORDERED else "MatMulNBits") in str(refusal)
        assert str(form) not in ("Q4_0", "Q8_0")
        return
    block = 768 // b.shape[1]
    again = lowgemm.from_nbits(
        b, scales, zeros, k=768, bits=b.shape[2] * 8 // block, block_size=block
    )
    assert_array_equal(again.dequantize(), sample.values)


@pytest.mark.parametrize("bits", BITS)
@pytest.mark.parametrize("zeros", ZERO_KINDS)
def test_g_idx_in_order_changes_nothing(bits, zeros, rng):
    form = NBits(bits, 32, zeros)
    sample, x = form.make(rng, 20, 128), rng.standard_normal((3, 128), np.float32)
    tensors = (sample.source.codes, sample.source.scales, sample.source.zero_points)
    ordered = lowgemm.from_nbits(*tensors, np.arange(128) // 32, k=128, bits=bits)
    for mode in modes_of(form):
        expected = lowgemm.matmul(x, sample.weights, compute=mode)
        assert same_bits(lowgemm.matmul(x, ordered, compute=mode), expected)


@pytest.mark.parametrize(
    "g_idx",
    [[0] * 33 + [1] * 31, [0] * 32 + [2] * 32, [-1] * 32 + [0] * 32, [0] * 32 + [2**32 + 1] * 32],
    ids=["uneven", "too high", "negative", "wraps to 1"],
)
def test_other_g_idx_are_refused(g_idx):
    with pytest.raises(ValueError, match="g_idx"):
        lowgemm.from_nbits(np.zeros((1, 2, 16), np.uint8), [[1, 1]], g_idx=g_idx, k=64)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("k", [32, 96, 256, 288, 1024])
def test_an_xnnpack_block_of_k_equals_per_channel_weights(bits, k, rng):
    form = Xnnpack(bits, None, signed=True)
    sample, x = form.make(rng, 20, k), rng.standard_normal((3, k), np.float32)
    one_block = lowgemm.from_xnnpack(*sample.source, k=k, block_size=k, zero_point=0)
    for mode in modes_of(form):
        expected = lowgemm.matmul(x, sample.weights, compute=mode)
        assert same_bits(lowgemm.matmul(x, one_block, compute=mode), expected)

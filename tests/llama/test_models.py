"""Whole models in llama.cpp, with and without the plug-in."""

import functools
import itertools
import re
from dataclasses import replace

import gguf
import numpy as np
import pytest
from models import DENSE, NUMA, ODD_SYSTEM, SHAPES, environment, evaluate
from rwkv import write_rwkv

import lowgemm
from kit.hosts import llama_programs
from kit.models.llama_models import LLAMA_1B, random_model, save, write_model


def matrices(model):
    return {t.name: t for t in gguf.GGUFReader(model).tensors if len(t.shape) > 1}


def assert_as_accurate_as_the_host(model, shape, **options):
    """The truth is the host's result for the same weights as floats, which rounds no activation."""
    floats = model.with_name("floats.gguf")
    values = [(n, gguf.dequantize(t.data, t.tensor_type), None) for n, t in matrices(model).items()]
    write_model(floats, shape, values)
    truth = evaluate(floats, plugin=None, **options).logits
    ours, hosts = evaluate(model, **options), evaluate(model, plugin=None, **options)

    def errors(result):
        return np.linalg.norm(result.logits - truth, axis=1) / np.linalg.norm(truth, axis=1)

    # Rounding can tip a token to another expert, in the host as well, and later ones attend to it.
    [tipped] = np.nonzero(errors(ours) > 0.05)
    assert len(tipped) <= (3 if shape.experts else 0) and np.median(errors(ours)) < 0.03
    spans = [slice(None), *map(slice, tipped[:1])]
    assert any(np.median(errors(ours)[s]) < 1.1 * np.median(errors(hosts)[s]) for s in spans)
    assert not np.array_equal(ours.logits, hosts.logits)
    return ours


# ggml takes seconds to make each model of an IQ type.
@pytest.mark.parametrize(
    ("kind", "file_type"),
    [
        *itertools.product(SHAPES, ["Q4_0", "Q8_0", "Q4_K_M"]),
        ("untied", "IQ2_M"),
        ("experts", "IQ3_XXS"),
    ],
)
def test_logits(make_model, kind, file_type):
    model = make_model(kind, file_type)
    ours = assert_as_accurate_as_the_host(model, SHAPES[kind])

    # Every matrix was taken, but for an embedding that is only looked up.
    taken = matrices(model)
    head = taken["token_embd.weight" if SHAPES[kind].tied else "output.weight"]
    if not SHAPES[kind].tied:
        del taken["token_embd.weight"]
    size = sum(t.n_bytes for t in taken.values())
    assert ours.lines() == [
        f"{lowgemm.isa()} kernels took {len(taken)} tensors, {size / 2**20:.2f} MiB "
        "(100% of the weights) and 100% of attention"
    ]

    # Only our kernels give exactly these bits.
    weights = lowgemm.from_ggml(head.data, head.tensor_type.name, n=DENSE.vocabulary, k=DENSE.width)
    np.testing.assert_array_equal(ours.logits, lowgemm.matmul(ours.hidden, weights))


@pytest.mark.sanitized
@pytest.mark.parametrize("kind", ["tied", "experts"])
@pytest.mark.parametrize(
    "options",
    [{"load_mode": "none"}, {"threads": 1}, {"threads": 5}, {"contexts": 3}, NUMA | {"threads": 3}],
    ids=["no mmap", "one thread", "five threads", "three contexts at once", "numa"],
)
def test_settings_change_no_bit(make_model, kind, options):
    usual, other = evaluate(make_model(kind)), evaluate(make_model(kind), **options)
    assert other.lines() == usual.lines()
    for logits in other.logits.reshape(-1, *usual.logits.shape):
        np.testing.assert_array_equal(logits, usual.logits)


@pytest.mark.parametrize("load_mode", ["mmap", "none"])
def test_a_kernel_that_remaps_otherwise_changes_no_bit(make_model, load_mode):
    odd = evaluate(
        make_model("untied"), load_mode=load_mode, LD_PRELOAD=ODD_SYSTEM, FRESH_PAGES="1"
    )
    np.testing.assert_array_equal(odd.logits, evaluate(make_model("untied")).logits)


@pytest.mark.parametrize(
    ("cache", "mode"), [("F16", "fp32"), ("F16", "int16"), ("Q8_0", "int16"), ("Q5_1", "fp32")]
)
def test_tokens_one_by_one_have_the_bits_of_one_batch(make_model, cache, mode):
    """There are enough of them for two threads to share one query's keys."""
    model, length = make_model("tied"), "600"
    usual = {"ALL_TOKENS": length, "CACHE": str(gguf.GGMLQuantizationType[cache].value)}
    usual["LOWGEMM_ATTENTION"] = mode
    batch = evaluate(model, threads=1, PROMPT_TOKENS=length, **usual).logits
    assert len(batch) == 600 and np.isfinite(batch).all()
    for threads, prompt, unified in [
        (2, length, "1"),
        (1, "1", "0"),
        (2, "1", "0"),
        (2, "77", "1"),
    ]:
        other = evaluate(model, threads=threads, PROMPT_TOKENS=prompt, UNIFIED=unified, **usual)
        assert other.lines()[0].endswith(" and 100% of attention")
        np.testing.assert_array_equal(other.logits, batch)


@pytest.mark.parametrize("kind", ["untied", "experts"])
def test_lora(make_model, kind, tmp_path):
    lora, rng, rank = tmp_path / "lora.gguf", np.random.default_rng(1), 8
    writer = gguf.GGUFWriter(lora, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", rank)
    factors = [
        (f"{name}.lora_{side}", 0.05 * rng.standard_normal((*experts, *shape), np.float32), None)
        for name, (*experts, n, k) in SHAPES[kind].matrices().items()
        if re.search("attn_v|ffn_up|ffn_down", name)
        for side, shape in {"a": (rank, k), "b": (n, rank)}.items()
    ]
    save(writer, factors)

    adapted = assert_as_accurate_as_the_host(make_model(kind), SHAPES[kind], lora=lora).logits
    plain = evaluate(make_model(kind)).logits
    assert np.linalg.norm(adapted - plain) > 0.2 * np.linalg.norm(plain)


def test_a_control_vector(make_model):
    steered = assert_as_accurate_as_the_host(make_model("tied"), DENSE, STEER="1").logits
    plain = evaluate(make_model("tied")).logits
    assert np.linalg.norm(steered - plain) > 0.2 * np.linalg.norm(plain)


@pytest.mark.parametrize("file_type", ["Q4_0", "Q4_K_M", "Q8_0"])
def test_a_real_model_answers(file_type):
    model = environment("GGUF_MODELS") / f"smollm2-{file_type}.gguf"
    options = "-p 'What is the capital of France?' --single-turn -c 256 -n 10 --temp 0 --no-warmup"
    assert "Paris" in llama_programs.run("llama-completion", model, options, plugin=True).stdout


def test_a_prompt_of_several_batches_needs_no_second_copy(make_model):
    """Only its last batch wants logits, so in the others the head multiplies no rows."""
    result = llama_programs.run(
        "llama-bench", make_model("tied"), "-p 32 -ub 8 -n 0 -r 1", plugin=True
    )
    assert "unpacked copy" not in result.stderr


def test_memory_stays_near_the_file_size(tmp_path):
    model = tmp_path / "model.gguf"
    random_model(model, replace(LLAMA_1B, layers=6, vocabulary=32000), "Q4_K_M")
    assert 0.95 < llama_programs.loading_memory(model) < 1.15


@pytest.mark.parametrize("load_mode", ["mmap", "none"])
def test_a_tied_embedding_is_held_once(make_model, load_mode):
    log = evaluate(make_model("tied"), load_mode=load_mode).log
    held = sum(map(float, re.findall(r"CPU(?:_LOWGEMM)? model buffer size = *([\d.]+)", log)))
    assert held == pytest.approx(make_model("tied").stat().st_size / 2**20, abs=0.03)


@pytest.mark.parametrize("load_mode", ["mlock", "mmap+mlock"])
def test_mlock_covers_the_packed_weights(make_model, load_mode):
    model = make_model("experts")
    size = model.stat().st_size
    ours = evaluate(model, load_mode=load_mode)
    if "failed to mlock" in ours.log or "could not lock" in ours.log:
        pytest.skip("this user may lock too little memory")
    least = {"mlock": 0.95, "mmap+mlock": 1.05}[load_mode]  # the host also locks its mapping
    assert ours.memory("VmLck") > least * size
    assert evaluate(model).memory("VmLck") == 0


def test_forty_thousand_experts_take_few_mappings_and_addresses(tmp_path):
    shape = replace(DENSE, layers=27, hidden=256, experts=500, tied=False)
    block = np.frombuffer(np.float16(0.002).tobytes() + bytes(range(7, 247, 15)), np.uint8)

    @functools.cache
    def rows(*dimensions):
        return np.tile(block, (*dimensions[:-1], dimensions[-1] // 32))

    model, q4_0 = tmp_path / "model.gguf", gguf.GGMLQuantizationType.Q4_0
    write_model(model, shape, ((name, rows(*nk), q4_0) for name, nk in shape.matrices().items()))
    try:
        size, ours = model.stat().st_size, evaluate(model)
    finally:
        model.unlink()
    assert f"took {27 * 8 + 1} tensors" in ours.log
    assert np.isfinite(ours.logits).all()
    assert ours.mappings() < 1000
    assert ours.memory("VmSize") - size < 1.2 * size + 2**28  # the rest is the host's own
    assert ours.memory("RssAnon") < 1.1 * size


@pytest.mark.sanitized
@pytest.mark.parametrize("load_mode", ["mmap", "none"])
def test_an_architecture_that_reshapes_a_weight(tmp_path, load_mode):
    sizes = DENSE.width, DENSE.vocabulary
    truth = evaluate(write_rwkv(tmp_path / "floats.gguf", *sizes, None), plugin=None).logits
    model = write_rwkv(tmp_path / "model.gguf", *sizes, gguf.GGMLQuantizationType.Q8_0)
    ours = evaluate(model, load_mode=load_mode)
    assert "packing a view of blk.0.time_mix_w2" in ours.log
    assert np.linalg.norm(ours.logits - truth) < 0.02 * np.linalg.norm(truth)

"""`Experts` and `route` with input as users have it, and with mistakes."""

import copy
import threading
import time

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lowgemm
from expert_layers import make_layer, make_rows
from layouts import LAYOUTS
from samples import same_bits

ARRAYS = ["x", "ids", "mix", "up_bias", "gate_bias", "down_bias"]


@pytest.fixture
def call(rng):
    layer = make_layer(rng, "separate")
    return layer | dict(zip(["x", "ids", "mix"], make_rows(rng, layer, (2, 4)), strict=True))


def stack(*shape):
    return lowgemm.Experts.quantize(np.ones(shape))


@pytest.mark.parametrize("options", [(), (2, 16, False), (8, 64, True)], ids=str)
def test_a_stack_is_its_matrices_quantized(options, rng):
    matrices = rng.standard_normal((70, 7, 3)).T
    experts = lowgemm.Experts.quantize(matrices, *options)
    each = [lowgemm.quantize(matrix, *options) for matrix in matrices]
    assert same_bits(experts.dequantize(), np.stack([w.dequantize() for w in each]))
    assert (experts.shape, experts.bits) == ((3, 7, 70), each[0].bits)

    block_size = options[1] if options else 32
    weights = lowgemm.from_nbits(
        *experts.to_nbits(), k=70, bits=experts.bits, block_size=block_size
    )
    assert same_bits(lowgemm.Experts(weights, 3).dequantize(), experts.dequantize())
    assert experts.nbytes == weights.nbytes and "shape=(3, 7, 70)" in repr(experts)


def test_a_stack_is_immutable():
    experts = stack(2, 3, 4)
    assert copy.copy(experts) is experts and copy.deepcopy(experts) is experts
    with pytest.raises(AttributeError):
        experts.shape = (1, 6, 4)


def test_what_is_no_stack_is_refused():
    values = np.ones((3, 4, 32))
    weights = lowgemm.quantize(values[0])
    with pytest.raises(ValueError, match="count: expected a divisor of the weights' 4 rows"):
        lowgemm.Experts(weights, 3)
    with pytest.raises(ValueError, match="count: expected at least 1"):
        lowgemm.Experts(weights, 0)
    with pytest.raises(TypeError, match=r"Experts\.quantize takes floats"):
        lowgemm.Experts(values, 3)
    with pytest.raises(ValueError, match=r"Experts\.quantize takes a stack"):
        lowgemm.quantize(values)
    with pytest.raises(ValueError, match=r"matrices: expected shape \(count, N, K\)"):
        lowgemm.Experts.quantize(values[0])
    values[2, 1, 5] = np.inf
    with pytest.raises(ValueError, match=r"matrices\[2\]\[1\]\[5\]"):
        lowgemm.Experts.quantize(values)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays_in_any_layout(layout, call):
    expected, arrange = lowgemm.route(**call), LAYOUTS[layout]
    moved = call | {name: arrange(call[name]) for name in ARRAYS}
    assert same_bits(lowgemm.route(**moved), expected)
    if layout != "read-only":
        out = arrange(np.zeros_like(expected))
        assert lowgemm.route(**call, out=out) is out and (out == expected).all()


def test_numbers_of_any_type(call):
    floats = [name for name in ARRAYS if name != "ids"]
    call |= {name: (np.rint(call[name] * 16) / 16) for name in floats}  # exact in every type
    expected = lowgemm.route(**call)
    variants = [{"ids": call["ids"].astype(dtype)} for dtype in "bBhiIQ"]
    variants += [{name: call[name].tolist() for name in ARRAYS}]
    variants += [{name: call[name].astype(np.float64) for name in floats}]
    variants += [{name: call[name].astype(t) for name in floats[1:]} for t in ("e", bfloat16)]
    variants += [{"activation": "SiLU", "compute": "INT8", "alpha": np.float16(1), "beta": 0}]
    for variant in variants:
        assert same_bits(lowgemm.route(**call | variant), expected), list(variant)


@pytest.mark.parametrize("lead", [(), (0,), (3, 0), (1, 2, 3)], ids=str)
def test_leading_axes(lead, rng):
    layer = make_layer(rng, "halves")
    x, ids, mix = make_rows(rng, layer, lead)
    flat = lowgemm.route(x.reshape(-1, 70), ids.reshape(-1, 3), **layer)
    assert same_bits(lowgemm.route(x, ids, **layer), flat.reshape(*lead, 3, 21))
    assert lowgemm.route(x, ids, mix=mix, **layer).shape == (*lead, 21)


@pytest.mark.parametrize(
    "index", [5, -1, 2**31, 2**32, 2**32 + 1, -(2**32), -(2**63), np.uint64(2**64 - 2**32)]
)
def test_an_index_out_of_range_writes_nothing(index, rng):
    rows, up = 140_000, stack(5, 1, 1)  # several batches
    ids, out = np.zeros((rows, 1), np.asarray(index).dtype), np.zeros((rows, 1, 1), np.float32)
    ids[-1] = index
    with pytest.raises(ValueError, match=rf"ids\[139999, 0\]: expected 0 to 4, got {index}$"):
        lowgemm.route(np.ones((rows, 1)), ids, up, out=out)
    assert not out.any()


NO_GATE = {"gate": None, "gate_bias": None}
MISTAKES = [
    ({"activation": None}, TypeError, "activation: expected one of silu, .*identity, got None"),
    ({"activation": "swiglu"}, ValueError, "activation: expected one of"),
    ({"up": lowgemm.quantize([[1]])}, TypeError, "up: expected lowgemm.Experts, got Weights"),
    ({"down": np.ones((5, 21, 37))}, TypeError, "down: expected lowgemm.Experts"),
    ({"down": stack(15, 7, 37)}, ValueError, "down: expected up's 5 experts, got 15"),
    ({"down": stack(5, 21, 36)}, ValueError, "up: expected 36 rows an expert"),
    ({"gate": stack(5, 37, 71)}, ValueError, "gate: expected up's shape"),
    ({"gate": None}, ValueError, "gate_bias: expected None without gate"),
    ({"down": None, "down_bias": None, "out": None}, ValueError, "down: .* needs one"),
    ({"fusion": "halves"}, ValueError, "gate: expected none"),
    ({"fusion": 1}, TypeError, "fusion: expected one of interleaved, halves"),
    (NO_GATE | {"fusion": "halves"}, ValueError, "up: expected 74 rows"),
    (NO_GATE | {"up": stack(5, 74, 70), "up_bias": None}, ValueError, "fusion: expected one of"),
    (NO_GATE | {"beta": 1}, ValueError, "beta: expected None without a gate"),
    (NO_GATE | {"limit": 7}, ValueError, "limit: expected None without a gate"),
    ({"activation": "gelu", "alpha": 2}, ValueError, "alpha: expected None unless"),
    ({"alpha": 0}, ValueError, "alpha: expected a number other than 0"),
    ({"alpha": 1e-60}, ValueError, "alpha: expected a finite number"),
    ({"beta": "1"}, TypeError, "beta: expected a number"),
    ({"limit": 0}, ValueError, "limit: expected a number above 0"),
    ({"limit": np.nan}, ValueError, "limit: expected a finite number"),
    ({"x": np.ones((2, 4, 69))}, ValueError, r"x: expected shape \(\.\.\., 70\)"),
    ({"x": 1.0}, ValueError, "x: expected shape"),
    ({"ids": np.zeros((2, 4, 3))}, TypeError, "ids: expected integers, got float64"),
    ({"ids": np.zeros((2, 4, 5), bool)}, TypeError, "ids: expected integers, got bool"),
    ({"ids": np.zeros((2, 4), int)}, ValueError, r"ids: expected shape \(2, 4, used\)"),
    ({"ids": np.zeros((4, 2, 3), int)}, ValueError, "ids: expected shape"),
    ({"ids": np.zeros((2, 4, 0), int)}, ValueError, "ids: expected shape"),
    ({"mix": np.ones((2, 4, 5))}, ValueError, r"mix: expected shape \(2, 4, 3\)"),
    ({"mix": None}, ValueError, r"out: expected shape \(2, 4, 3, 21\)"),
    ({"up_bias": np.ones((37, 5))}, ValueError, r"up_bias: expected shape \(5, 37\)"),
    ({"compute": "lut"}, ValueError, "compute: "),
    ({"threads": 0}, ValueError, "threads: expected at least 1"),
    ({"out": np.zeros((2, 4, 21))}, TypeError, "out: expected float32"),
]


@pytest.mark.parametrize(("change", "kind", "message"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_a_mistake_is_named_and_writes_nothing(change, kind, message, call):
    out = np.zeros((2, 4, 21), np.float32)
    with pytest.raises(kind, match=f"^{message}"):
        lowgemm.route(**call | {"out": out} | change)
    assert not out.any()


@pytest.mark.parametrize("name", ARRAYS)
def test_out_may_overlap_no_input(name, call):
    memory, value = np.zeros(8192, np.uint8), call[name]
    shared = memory[: value.nbytes].view(value.dtype).reshape(value.shape)
    out = memory.view(np.float32)[: 2 * 4 * 21].reshape(2, 4, 21)
    with pytest.raises(ValueError, match=f"out: overlaps {name}"):
        lowgemm.route(**call | {name: shared}, out=out)


def test_the_extension_checks_every_length():
    handle = stack(2, 3, 8)._weights._handle
    sizes = {"x": 32, "y": 12, "ids": 8, "mix": 8, "scales": 2, "bias": 6}
    sizes |= {"rows": 4, "used": 2, "count": 2}

    def run(rows, used, count, **lengths):
        x, y, ids, mix, scales, bias = (np.zeros(n, np.float32) for n in lengths.values())
        stacks = (handle, scales, bias), None, None
        lowgemm._core.route(x, y, ids, mix, rows, used, 0, count, *stacks, 0, 0, 0, 0, 0, 0, 1)

    run(**sizes)
    changes = [{name: size + step} for name, size in sizes.items() for step in (-1, 1)]
    changes += [{name: n} for name in ("rows", "used", "count") for n in (0, sizes[name] + 2**62)]
    for change in changes:
        with pytest.raises(ValueError, match="do not fit"):
            run(**sizes | change)


def test_other_threads_run_meanwhile():
    up, x = stack(2, 1024, 1024), np.ones((2048, 1024), np.float32)
    ids, out = np.zeros((2048, 1), int), np.zeros((2048, 1, 1024), np.float32)
    options = {"compute": "fp32", "threads": 1, "out": out}
    seen_midway = False
    for _ in range(20):  # a busy machine may not run this thread during one call
        out[...] = 0
        worker = threading.Thread(target=lowgemm.route, args=(x, ids, up), kwargs=options)
        worker.start()
        while worker.is_alive():
            seen_midway |= bool(out[0, 0, 0]) and not out[-1, 0, -1]
            time.sleep(0.001)
        if seen_midway:
            break
    assert seen_midway

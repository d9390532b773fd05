"""lowgemm.torch on small modules."""

import copy
import gc
import io
import os
import pickle
import subprocess
import sys
import weakref
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from nbits_graphs import built_in, error, model
from onnx.helper import make_node
from torch import nn

import lowgemm
from lowgemm.torch import Linear, quantize_

DTYPES = {torch.float32: np.float32, torch.float16: np.float16, torch.bfloat16: ml_dtypes.bfloat16}


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(100, 64), nn.ReLU(), nn.Linear(64, 37, bias=False))


def inputs(*batch, dtype=torch.float32):
    return torch.randn(*batch, 100, generator=torch.Generator().manual_seed(1)).to(dtype)


def python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("bits", "block_size", "compute"),
    [(2, 32, "lut"), (4, 16, "int8"), (4, 128, "fp32"), (8, 64, "int16"), (8, 256, "int8_row")],
)
def test_gives_the_librarys_bits(bits, block_size, compute, dtype):
    source, x = network()[0].to(dtype), inputs(2, 5, dtype=dtype)
    y = Linear(source, bits, block_size, compute)(x)
    matrix, bias, rows = (t.detach().float().numpy() for t in (source.weight, source.bias, x))
    weights = lowgemm.quantize(matrix, bits, block_size)
    expected = lowgemm.matmul(rows.astype(DTYPES[dtype]), weights, bias, compute)
    assert y.dtype == dtype
    np.testing.assert_array_equal(y.float().numpy(), expected.astype(np.float32))


def test_takes_any_layout():
    swapped, x = quantize_(network()), inputs(6)
    expected = swapped(x)
    wide = torch.cat([x, x], dim=1)
    assert torch.equal(swapped(x.T.contiguous().T), expected)
    assert torch.equal(swapped(wide[::2, 100:]), expected[::2])
    assert torch.equal(swapped(x[1].expand(3, 100)), expected[1].expand(3, 37))
    assert torch.equal(swapped(x[5]), expected[5])
    assert swapped(inputs(2, 0)).shape == (2, 0, 37)
    assert x.resize_(1000, 100).shape == (1000, 100)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_copies_no_tensor_and_follows_torchs_threads(dtype, monkeypatch, request):
    layer, x, calls = Linear(network()[0]), inputs(3, dtype=dtype), []
    monkeypatch.setattr(lowgemm._core, "linear", lambda *arguments: calls.append(arguments))
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    for threads in 1, 3:
        torch.set_num_threads(threads)
        y = layer(x)
        assert (*calls[-1][1:3], calls[-1][-1]) == (x.data_ptr(), y.data_ptr(), threads)


@pytest.mark.parametrize("first", ["lowgemm", "torch"])
def test_shares_torchs_openmp_runtime_and_workers(first):
    code = f"""
import {first}, os, torch, lowgemm.torch
torch.set_num_threads(2)
layer, x = lowgemm.torch.Linear(torch.nn.Linear(1024, 1024)), torch.ones(256, 1024).exp()
before = len(os.listdir("/proc/self/task"))
layer(x)
print(len(os.listdir("/proc/self/task")) - before)
print(*{{line.split()[-1] for line in open("/proc/self/maps") if "omp" in line.split("/")[-1][:7]}})
"""
    new_threads, *runtimes = python(code)
    assert int(new_threads) <= 0
    assert len(runtimes) == 1


def test_keeps_torchs_workers_even_if_they_outnumber_the_cpus():
    """As in a container with a quota. A smaller team would have them restarted at every layer."""
    code = """
import os, torch, lowgemm.torch
torch.set_num_threads(os.cpu_count() + 2)
layer, x = lowgemm.torch.Linear(torch.nn.Linear(1024, 1024)), torch.ones(256, 1024).exp()
before = set(os.listdir("/proc/self/task"))
layer(x).exp()
print(set(os.listdir("/proc/self/task")) <= before)
"""
    assert python(code) == ["True"]


def test_ctrl_c_comes_out_of_the_operator_as_itself():
    """Left alone, this product would touch all 2 GiB of its output."""
    code = """
import resource, signal, torch, lowgemm.torch
layer = lowgemm.torch.Linear(torch.nn.Linear(1024, 16384), compute="fp32")
x = torch.ones(65536, 1024, dtype=torch.float16)
layer(x[:1])
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    layer(x)
except KeyboardInterrupt:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**20, layer(x[:1]).numel())
"""
    assert python(code) == ["True", "16384"]


def test_torch_stays_optional():
    assert python("import lowgemm, sys; print('torch' in sys.modules)") == ["False"]


# ---- Which layers ----


def test_filter_and_shared_layers():
    shared = nn.Linear(32, 32)
    source = nn.ModuleDict({"a": shared, "b": nn.Sequential(shared), "head": nn.Linear(32, 8)})
    assert quantize_(source, filter=lambda layer, name: name != "head") is source
    assert type(source.a) is Linear
    assert source.b[0] is source.a
    assert type(source.head) is nn.Linear


def test_the_float_weights_are_released_and_so_are_the_packed_ones():
    source = network()
    original = weakref.ref(source[0].weight)
    packed = weakref.ref(quantize_(source)[0]._weights)
    gc.collect()
    assert original() is None
    del source
    assert packed() is None


def test_a_subclass_keeps_its_own_forward():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    assert type(quantize_(nn.Sequential(Doubled(32, 32), nn.Linear(32, 8)))[0]) is Doubled


def test_a_call_that_swaps_nothing_warns():
    swapped = quantize_(network(), bits=8)
    with pytest.warns(UserWarning, match="no float nn.Linear"):
        quantize_(swapped, bits=4)
    assert "bits=8" in repr(swapped[0])


@torch.no_grad()
def test_models_that_look_at_their_layers_weights():
    torch.manual_seed(0)
    x, ids = torch.randn(2, 5, 64), torch.arange(10)[None]
    block = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    t5 = transformers.T5Config(vocab_size=50, d_model=64, d_ff=96, num_layers=1)
    gpt2 = transformers.GPT2Config(vocab_size=50, n_embd=64, n_layer=1, n_head=4)
    for source, given in (
        (nn.TransformerEncoder(block, 2), x),
        (transformers.T5EncoderModel(t5), ids),
        (transformers.GPT2Model(gpt2), ids),
    ):
        exact = source.eval()(given)[0]
        assert 1e-5 < error(quantize_(source, bits=8)(given)[0].numpy(), exact.numpy()) < 0.03


def test_weight_can_be_read_and_not_written():
    layer = Linear(network()[0]).half()
    assert (layer.weight.shape, layer.weight.dtype) == ((64, 100), torch.float16)
    values = lowgemm.quantize(network()[0].weight.detach().numpy()).dequantize()
    values, x = torch.from_numpy(values).half(), inputs(1).half()
    assert torch.equal(layer.weight.T[3:5], values.T[3:5])
    with pytest.warns(UserWarning, match="unpacks it at every call"):
        assert torch.equal(nn.functional.linear(x, layer.weight), x @ values.T)
    for write in (
        lambda weight: weight.zero_(),
        lambda weight: weight.data[0].add_(1),
        lambda weight: setattr(weight, "data", values),
        lambda weight: torch.neg(values, out=weight),
    ):
        with pytest.raises(TypeError, match="cannot be changed"):
            write(layer.weight)


@pytest.mark.parametrize(
    ("spoil", "arguments", "message"),
    [
        (lambda layer: layer.weight.data.fill_(np.nan), {}, "layer '2'"),
        (lambda layer: layer.to("meta"), {}, "layer '2'.*CPU"),
        (lambda layer: layer.register_forward_hook(print), {}, "layer '2'.*hooks"),
        (lambda layer: layer.register_full_backward_hook(print), {}, "layer '2'.*hooks"),
        (lambda layer: layer.register_full_backward_pre_hook(print), {}, "layer '2'.*hooks"),
        (lambda layer: layer.register_load_state_dict_post_hook(print), {}, "layer '2'.*hooks"),
        (id, {"bits": 3}, "bits"),
        (id, {"block_size": 48}, "block_size"),
        (id, {"compute": "int4"}, "compute"),
        (id, {"compute": "lut"}, "lut"),
    ],
)
def test_an_error_leaves_the_model_as_it_was(spoil, arguments, message):
    source = network()
    spoil(source[2])
    with pytest.raises(ValueError, match=message):
        quantize_(source, **arguments)
    assert type(source[0]) is nn.Linear


def test_bad_input_is_named():
    layer = Linear(network()[0])
    with pytest.raises(TypeError, match="lone layer"):
        quantize_(network()[0])
    with pytest.raises(TypeError, match=r"model: expected .*, got OrderedDict"):
        quantize_(network().state_dict())
    with pytest.raises(TypeError, match=r"filter: expected .*, got 'lm_head'"):
        quantize_(network(), filter="lm_head")
    with pytest.raises(TypeError, match=r"layer: expected .*, got Parameter"):
        Linear(network()[0].weight)
    with pytest.raises(TypeError, match="float64"):
        layer(inputs(2, dtype=torch.float64))
    with pytest.raises(ValueError, match=r"\(\.\.\., 100\), got \(100, 2\)"):
        layer(inputs(2).T)


def test_a_layer_on_the_meta_device_takes_only_meta_input():
    layer = Linear(network()[0]).to("meta")
    assert layer(inputs(2).to("meta")).shape == (2, 64)
    with pytest.raises(ValueError, match=r"bias: .*cpu, got meta"):
        layer(inputs(2))


# ---- Compiling and gradients ----


def test_the_operator_passes_torchs_own_checks():
    layer = Linear(network()[0])
    arguments = inputs(3), layer._key, layer.bias, 64, 100, 0
    results = torch.library.opcheck(torch.ops.lowgemm.linear.default, arguments)
    assert set(results.values()) == {"SUCCESS"}


def test_compiles_into_one_graph_that_follows_new_weights():
    swapped, other = quantize_(network()), quantize_(network(seed=1))
    compiled = torch.compile(swapped, fullgraph=True, dynamic=True)
    for x in inputs(2, 5), inputs(3, 7):
        assert torch.equal(compiled(x), swapped(x))
    swapped.load_state_dict(other.state_dict())
    assert torch.equal(compiled(x), other(x))


@pytest.mark.parametrize("compiled", [False, True])
def test_gradients_reach_the_input_and_the_bias(compiled):
    def gradients(layer):
        x = inputs(2, 4).requires_grad_()
        return torch.autograd.grad(layer(x).square().sum(), [x, layer.bias])

    layer = Linear(network()[0], bits=8)
    layer.bias.requires_grad_()
    if compiled:
        layer.compile(fullgraph=True, backend="aot_eager")
    for ours, theirs in zip(gradients(layer), gradients(network()[0]), strict=True):
        assert error(ours.numpy(), theirs.numpy()) < 0.02


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("between", ["release", "load"])
def test_a_graph_keeps_the_weights_that_it_ran_on(between, compiled):
    layer, x = Linear(network()[0], bits=8), inputs(2).requires_grad_()
    expected = layer.weight.sum(0).expand(2, -1)
    y = (torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer)(x)
    if between == "load":
        layer.load_state_dict(Linear(network(seed=1)[0], bits=8).state_dict())
    del layer
    gc.collect()
    y.sum().backward()
    torch.testing.assert_close(x.grad, expected)


def test_forward_mode_derivatives_are_refused_not_zero():
    layer, x = Linear(network()[0]), inputs(2)

    def of_bias(bias):
        return torch.func.functional_call(layer, {"bias": bias}, x)

    for function, point in (layer, x), (of_bias, torch.ones(64)):
        with pytest.raises(NotImplementedError, match="forward-mode"):
            torch.func.jvp(function, (point,), (point,))


# ---- Becoming float again ----

UNFREEZING = {
    "model": lambda model: model.requires_grad_(),
    "layers": lambda model: [layer.requires_grad_(True) for layer in model],
    "parameters": lambda model: [setattr(p, "requires_grad", True) for p in model.parameters()],
}


@pytest.mark.parametrize("way", UNFREEZING)
def test_a_layer_that_is_asked_to_train_does(way):
    """In an optimizer and with a hook that it had before."""
    swapped, exact, calls = copy.deepcopy(quantize_(network())), network(), []
    for index in 0, 2:
        exact[index].weight.data = swapped[index].weight.dequantize()
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (swapped, exact)]
    swapped[2].register_forward_hook(lambda *_: calls.append(way))
    with pytest.warns(UserWarning, match="asked to train becomes a float layer"):
        UNFREEZING[way](swapped)
    for each, optimizer in zip((swapped, exact), optimizers, strict=True):
        each(inputs(4)).square().sum().backward()
        optimizer.step()
    assert (repr(swapped), calls) == (repr(exact), [way])
    torch.testing.assert_close(swapped.state_dict(), exact.state_dict(), rtol=0, atol=0)


def test_its_weight_alone_cannot_be_asked_to():
    weight = Linear(network()[0]).weight
    for unfreeze in weight.requires_grad_, lambda: setattr(weight, "requires_grad", True):
        with pytest.raises(TypeError, match=r"requires_grad_\(\) on the layer"):
            unfreeze()


@pytest.mark.parametrize("strict", [True, False])
def test_a_layer_that_is_given_float_weights_keeps_them(strict):
    saved = quantize_(network(seed=1), filter=lambda _, name: name == "0")
    swapped = quantize_(network())
    with pytest.warns(UserWarning, match="given float weights becomes a float layer"):
        assert not any(swapped.load_state_dict(saved.state_dict(), strict))
    assert torch.equal(swapped(inputs(3)), saved(inputs(3)))


# ---- Saving and copying ----


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_onnx_runtime_reads_the_state_dict(bits, symmetric):
    layer, x = Linear(network()[0], bits, compute="fp32", symmetric=symmetric), inputs(3)
    tensors = {name: tensor.numpy() for name, tensor in layer.state_dict().items()}
    names = ["x", "qweight", "scales", "" if symmetric else "zero_points", "", "bias"]
    assert set(tensors) == set(names) - {"x", ""}
    shape = {"N": 64, "K": 100, "bits": bits, "block_size": 32}
    node = make_node("MatMulNBits", names, ["y"], domain="com.microsoft", **shape)
    assert error(layer(x).numpy(), built_in(model([node], tensors), x=x.numpy())[0]) < 1e-5


def through_state_dict(swapped):
    fresh = quantize_(network(seed=1).to(torch.bfloat16))
    fresh.load_state_dict(safetensors.torch.load(safetensors.torch.save(swapped.state_dict())))
    return fresh


def through_torch_save(swapped):
    file = io.BytesIO()
    torch.save(swapped, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(
    "travel",
    [
        through_state_dict,
        through_torch_save,
        copy.deepcopy,
        lambda m: pickle.loads(pickle.dumps(m)),
    ],
)
def test_copies_give_the_same_bits(travel, symmetric):
    swapped = quantize_(network().to(torch.bfloat16), symmetric=symmetric)
    expected, twin = swapped(inputs(5)), travel(swapped)
    del swapped
    assert torch.equal(twin(inputs(5)), expected)


def test_opens_the_pickle_and_the_state_dict_of_the_first_format():
    """For a layer whose code for [n, k] is n + k."""
    codes = (torch.arange(3)[:, None] + torch.arange(16)) % 16
    packed = (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8)[:, None]
    tensors = {"qweight": packed, "scales": torch.full((3, 1), 0.5)}
    state = vars(nn.Module()) | {"in_features": 16, "out_features": 3, "compute": "fp32"}
    state |= {"_bits": 4, "_block_size": 16, "_weights": tensors, "_key": None}
    state |= {"_parameters": {"bias": None}, "_buffers": {"_typed": torch.empty(0)}}
    state |= {"_non_persistent_buffers_set": {"_typed"}}
    unpickled = Linear.__new__(pickle.loads(b"clowgemm.torch\nLinear\n."))
    unpickled.__setstate__(state)
    loaded = Linear(nn.Linear(16, 3, bias=False), block_size=16, compute="fp32")
    loaded.load_state_dict(tensors)
    for layer in unpickled, copy.deepcopy(unpickled), loaded:
        assert torch.equal(layer(torch.eye(16)).T, (codes - 8) * 0.5)
        assert layer.state_dict().keys() == tensors.keys()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_modules_travel_to_workers(method):
    swapped, x = quantize_(network()), inputs(500)
    expected = swapped(x)
    with torch.multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply(os.getpid) != os.getpid()
        assert torch.equal(pool.apply_async(swapped, [x]).get(timeout=300), expected)


def exit_unless_it_gives(module, expected):
    sys.exit(not torch.equal(module(inputs(5)), expected))


def test_a_module_is_an_argument_of_a_new_process():
    swapped = quantize_(network())
    arguments = swapped, swapped(inputs(5))
    process = torch.multiprocessing.get_context("spawn").Process(
        None, exit_unless_it_gives, None, arguments
    )
    process.start()
    process.join()
    assert process.exitcode == 0


def test_saved_graphs_run_in_another_process():
    swapped, x = quantize_(network().to(torch.bfloat16), symmetric=False), inputs(3)
    for strict in False, True:
        torch.export.save(torch.export.export(swapped, (x,), strict=strict), f"{strict}.pt2")
    torch.save((x, swapped(x)), "expected.pt")
    code = """
import torch, lowgemm.torch
x, y = torch.load("expected.pt")
graphs = [torch.export.load(f"{strict}.pt2").module() for strict in (False, True)]
print(*(torch.equal(graph(x), y) for graph in graphs))
"""
    assert python(code) == ["True"] * 2


@pytest.mark.parametrize("library", ["hub", "sentence_transformers"])
def test_a_library_that_could_not_load_the_layers_saves_nothing(library, tmp_path):
    """It is imported after the layers are made."""
    code = f"""
import torch, lowgemm.torch
layer = lowgemm.torch.Linear(torch.nn.Linear(32, 8))
if {library == "hub"}:
    from huggingface_hub import PyTorchModelHubMixin
    model = type("Model", (torch.nn.Sequential, PyTorchModelHubMixin), {{}})()
    part = model
else:
    from sentence_transformers import SentenceTransformer, models
    model = SentenceTransformer(modules=[part := models.Dense(32, 8)])
model.save_pretrained("float")
part.linear = layer
try:
    model.save_pretrained("packed")
except ValueError as error:
    print(error)
"""
    assert "linear' again, so nothing was saved" in " ".join(python(code))
    assert [each.name for each in tmp_path.iterdir()] == ["float"]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (lambda: quantize_(network(1), bits=8).state_dict(), "0.qweight and its scales do not fit"),
        (lambda: quantize_(network(1), block_size=64).state_dict(), "expected shape"),
        (lambda: {"2.qweight": torch.zeros(37, 2, 16, dtype=torch.uint8)}, "2.scales: missing"),
        (lambda: {"2.weight": torch.zeros(64, 37)}, r"2.weight: expected shape \(37, 64\)"),
        (lambda: quantize_(network(1))[2].state_dict(prefix="2.") | {"2.weight": 0}, "only one"),
    ],
)
def test_a_state_dict_that_does_not_fit_changes_nothing(state, message):
    swapped = quantize_(network())
    expected = swapped(inputs(2))
    with pytest.raises(RuntimeError, match=message):
        swapped.load_state_dict(state())
    assert torch.equal(swapped(inputs(2)), expected)

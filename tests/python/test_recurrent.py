"""The delta rule, Mamba-2's scan and the causal convolution."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

import lowgemm


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def exact_rule(q, k, v, g, beta, state, corrects):
    """The state is [batch, heads, d, dv]. It returns the outputs and the last state."""
    q, k = (np.repeat(x, v.shape[2] // x.shape[2], 2).astype(np.float64) for x in (q, k))
    state, out = state.astype(np.float64), np.empty(v.shape)
    decays = np.exp((g if g.ndim == 4 else g[..., None]).astype(np.float64))
    for t in range(v.shape[1]):
        state = state * decays[:, t, :, :, None]
        recall = (k[:, t, :, None] @ state)[:, :, 0] if corrects else 0
        state += k[:, t, :, :, None] * (beta[:, t, :, None] * (v[:, t] - recall))[:, :, None]
        out[:, t] = (q[:, t, :, None] @ state)[:, :, 0]
    return out, state


@dataclass
class Layer:
    """Its sequences' arrays all have tokens as their second axis, and heads as their third."""

    kind: str
    sequences: list
    state: np.ndarray

    def run(self, tokens=slice(None), state=None, out=None, threads=None):
        given = [array[:, tokens] for array in self.sequences]
        state = self.state if state is None else state
        if "delta" in self.kind:
            options = {"initial_state": state, "output_final_state": True, "final_state_out": out}
            return lowgemm.gated_delta_rule(*given, **options, threads=threads)
        options = {"initial_states": state, "return_final_states": True, "final_states_out": out}
        if self.kind == "scan":
            c, b, x, dt = given
            options |= dict(zip(["D", "dt_bias"], normal(2, x.shape[2]), strict=True))
            rates = -np.arange(1, x.shape[2] + 1) / 50
            return lowgemm.mamba2_scan(
                x, dt, rates, b, c, dt_softplus=True, **options, threads=threads
            )
        x = given[0].swapaxes(1, 2)
        weights = normal(x.shape[1], 4), normal(x.shape[1])
        y, last = lowgemm.causal_conv1d(x, *weights, activation="SiLU", **options, threads=threads)
        return y.swapaxes(1, 2), last

    def exact(self):
        if "delta" in self.kind:
            out, state = exact_rule(*self.sequences, self.state, True)
            return out / np.sqrt(self.sequences[0].shape[3]), state
        if self.kind == "scan":
            c, b, x, dt = self.sequences
            skips, bias = normal(2, x.shape[2]).astype(np.float64)
            dt = np.logaddexp(0, dt + bias)
            g = -np.arange(1, x.shape[2] + 1) / 50 * dt
            out, state = exact_rule(c, b, x, g, dt, self.state.swapaxes(2, 3), False)
            return out + skips[:, None] * x, state.swapaxes(2, 3)
        x = np.concatenate([self.state, self.sequences[0].swapaxes(1, 2)], 2).astype(np.float64)
        windows = np.lib.stride_tricks.sliding_window_view(x, 4, 2)
        sums = np.einsum("bctw,cw->btc", windows, normal(x.shape[1], 4)) + normal(x.shape[1])
        return sums / (1 + np.exp(-sums)), x[..., -3:]


def make(kind, tokens, d=32, dv=48, batch=2, heads=4):
    if kind == "convolution":
        return Layer(kind, [normal(batch, tokens, 12 * dv)], normal(batch, 12 * dv, 3))
    q, k = unit(normal(2, batch, tokens, heads // 2, d))
    v, each_head = normal(batch, tokens, heads, dv, seed=1), normal(batch, tokens, heads)
    if kind == "scan":
        return Layer(kind, [q, k, v, 2 * each_head - 2], normal(batch, heads, dv, d))
    g = -(normal(batch, tokens, heads, *[d] * (kind == "channel delta"), seed=2) ** 2) / 20
    return Layer(kind, [q, k, v, g, 1 / (1 + np.exp(each_head))], normal(batch, heads, d, dv))


KINDS = ["delta", "channel delta", "scan", "convolution"]
each_kind = pytest.mark.parametrize("kind", KINDS)


def assert_near(results, expected):
    for ours, exact in zip(results, expected, strict=True):
        assert ours.dtype == np.float32 and ours.shape == exact.shape
        assert np.abs(ours - exact).max() <= 1e-5 * np.abs(exact).max()


def assert_same(results, expected):
    for ours, other in zip(results, expected, strict=True):
        np.testing.assert_array_equal(ours, other)


@each_kind
@pytest.mark.parametrize("same_sign", [False, True])
def test_4096_tokens_are_near_float64(kind, same_sign):
    layer = make(kind, 4096, batch=1, heads=2)
    if same_sign:
        layer.sequences[:3] = [np.abs(array) for array in layer.sequences[:3]]
    assert_near(layer.run(), layer.exact())


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize(("d", "dv"), [(16, 16), (256, 256), (80, 24), (3, 130), (1024, 64)])
def test_head_sizes(kind, d, dv):
    layer = make(kind, 19, d, dv)
    assert_near(layer.run(), layer.exact())


@each_kind
def test_pieces_threads_and_batches_change_no_bit(kind):
    layer = make(kind, 70, 64, 128)
    whole = layer.run(threads=1)
    assert_same(layer.run(threads=2), whole)
    for cuts in range(71), [0, 0, 17, 18, 70]:
        state, outs = layer.state.copy(), []
        for first, end in itertools.pairwise(cuts):
            out, final = layer.run(slice(first, end), state, out=state)
            assert final is state
            outs.append(out)
        assert_same([np.concatenate(outs, 1), state], whole)
    second = Layer(kind, [array[1:] for array in layer.sequences], layer.state[1:])
    assert_same(second.run(), [each[1:] for each in whole])


@each_kind
def test_a_snapshot_is_the_state_of_a_shorter_prompt(kind):
    layer = make(kind, 20)
    snapshots = np.stack([layer.state] * 3)
    layer.run(state=snapshots[1], out=snapshots)
    assert_same(snapshots, [layer.run(slice(20 - back))[1] for back in range(3)])


@each_kind
def test_nan_stays_in_its_head_and_sequence(kind):
    layer = make(kind, 20)
    clean, _ = layer.run()
    layer.sequences[0 if kind == "convolution" else 2][1, 5, 3] = np.nan
    out, _ = layer.run()
    assert np.isnan(out[1, 5:9, 3]).all()
    out[1, 5:, 3] = clean[1, 5:, 3]
    np.testing.assert_array_equal(out, clean)


@pytest.mark.parametrize("place", [0, 1, 3, 4])
def test_nan_in_a_key_or_a_gate_is_not_flushed(place):
    layer = make("delta", 3)
    layer.sequences[place][0, 1, 0] = np.nan
    assert np.isnan(layer.run()[0][0, 1, 0]).all()


@pytest.mark.parametrize("log_decay", [-0.5, -20, -100, -np.inf])
def test_a_state_that_only_decays_is_never_subnormal(log_decay):
    layer = make("delta", 200)
    layer.sequences[2][...], layer.sequences[3][...] = 0, log_decay
    snapshots = np.empty((200, *layer.state.shape), np.float32)
    layer.run(out=snapshots)
    assert not snapshots[0].any()
    assert not (np.abs(snapshots[snapshots != 0]) < 2.0**-90).any()


@each_kind
def test_any_layout_and_type_gives_the_same(kind):
    layer = make(kind, 9)
    layer.sequences = [array.astype(np.float16).astype(np.float32) for array in layer.sequences]
    expected = layer.run()
    for change in (
        np.asfortranarray,
        lambda a: a[:, ::-1].copy()[:, ::-1],
        np.float64,
        np.ndarray.tolist,
    ):
        state = change(layer.state)
        arrays = [np.asarray(change(array)) for array in layer.sequences]
        out = np.empty(layer.state.shape, np.float32, order="F")
        assert_same(Layer(kind, arrays, state).run(out=out), expected)
    halves = Layer(kind, [array.astype(np.float16) for array in layer.sequences], layer.state).run()
    assert halves[0].dtype == np.float16
    assert_same(halves, [expected[0].astype(np.float16), expected[1]])


def test_defaults_and_options():
    q, k, v, g, beta = make("delta", 9).sequences
    zeros = np.zeros((2, 4, 32, 48))
    out, state = lowgemm.gated_delta_rule(
        3 * q, 5 * k, v, g, beta, scale=2, use_qk_l2norm_in_kernel=True
    )
    assert state is None
    assert_near([out], [2 * exact_rule(q, k, v, g, beta, zeros, True)[0]])
    assert not lowgemm.gated_delta_rule(q, k, v, g, beta, scale=0)[0].any()
    rates = -np.ones(4)
    assert_near(
        [lowgemm.mamba2_scan(v, beta, rates, k, q)],
        exact_rule(q, k, v, -beta, beta, zeros, False)[:1],
    )
    assert lowgemm.causal_conv1d([[[1, 2, 3]]], [[[10, 1]]]).tolist() == [[[1, 12, 23]]]
    assert lowgemm.causal_conv1d([[[1, 2]]], [[3]], return_final_states=True)[1].shape == (1, 1, 0)
    assert lowgemm.gated_delta_rule(q[:0], k[:0], v[:0], g[:0], beta[:0])[0].shape == (0, 9, 4, 48)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"v": np.ones((2, 9, 4))}, r"v: expected shape \(batch, tokens, heads, dv\), got"),
        ({"k": np.ones((2, 2, 9, 32))}, r"k: expected shape \(batch=2, tokens=9, key_heads, d\)"),
        ({"k": np.ones((2, 9, 3, 32))}, "k: expected heads that divide the values' 4, got 3"),
        ({"q": np.ones((2, 9, 2, 31))}, "q: expected shape .*d=32"),
        ({"g": np.ones((2, 9, 4, 48))}, r"g: expected shape .*heads=4\) or .*d=32\)"),
        ({"initial_state": np.ones((2, 4, 48, 32))}, "initial_state: expected shape .*d=32, dv=48"),
        (
            {"q": np.ones((2, 9, 2, 1025)), "k": np.ones((2, 9, 2, 1025)), "final_state_out": None},
            "1 to 1024",
        ),
        ({"final_state_out": np.zeros((10, 2, 4, 32, 48), "f")}, "1 to 9 snapshots, got 10"),
        ({"final_state_out": np.zeros((2, 4, 32, 48))}, "final_state_out: expected float32"),
        ({"scale": np.inf}, "scale: expected a finite"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(changes, message):
    arguments = dict(zip(["q", "k", "v", "g", "beta"], make("delta", 9).sequences, strict=True))
    final = np.zeros((2, 4, 32, 48), np.float32)
    with pytest.raises((ValueError, TypeError), match=message):
        lowgemm.gated_delta_rule(**arguments | {"final_state_out": final} | changes)
    assert not final.any()


def test_a_convolution_refuses_other_widths_and_activations():
    with pytest.raises(ValueError, match="a width of 1 to 16, got 17"):
        lowgemm.causal_conv1d(np.ones((1, 2, 3)), np.ones((2, 17)))
    with pytest.raises(ValueError, match="activation: expected one of silu, swish"):
        lowgemm.causal_conv1d(np.ones((1, 2, 3)), np.ones((2, 4)), activation="tanh")

"""The recurrent layers agree with transformers' own code, given the same arguments."""

import numpy as np
import torch
from transformers.models.kimi_linear import modeling_kimi_linear
from transformers.models.mamba2 import modeling_mamba2
from transformers.models.qwen3_5 import modeling_qwen3_5

import lowgemm

B, T, H, D = 2, 70, 4, 32


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_agree(ours, theirs):
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, other, atol=1e-5 * float(other.abs().max()))


def test_the_delta_rule_with_grouped_heads():
    given = (
        *normal(2, B, T, 2, D),
        normal(B, T, H, 48),
        -(normal(B, T, H) ** 2),
        normal(B, T, H).sigmoid(),
    )
    options = {
        "initial_state": normal(B, H, D, 48),
        "output_final_state": True,
        "use_qk_l2norm_in_kernel": True,
    }
    theirs = modeling_qwen3_5.torch_recurrent_gated_delta_rule(*given, **options)
    assert_agree(lowgemm.gated_delta_rule(*given, **options), theirs)


def test_the_delta_rule_with_a_decay_for_each_channel():
    q, k, v, g = normal(4, B, T, H, D)
    given = q, k, v, -(g**2), normal(B, T, H).sigmoid()
    options = {
        "initial_state": normal(B, H, D, D),
        "output_final_state": True,
        "use_qk_l2norm_in_kernel": True,
    }
    theirs = modeling_kimi_linear.recurrent_kimi_delta_attention(*given, **options)
    assert_agree(lowgemm.gated_delta_rule(*given, **options), theirs)


def test_the_scan():
    given = normal(B, T, H, 16), normal(B, T, H), -(normal(H) ** 2), *normal(2, B, T, 2, D)
    options = dict(zip(["D", "dt_bias"], normal(2, H), strict=True))
    options |= {
        "initial_states": normal(B, H, 16, D),
        "dt_softplus": True,
        "return_final_states": True,
    }
    theirs = modeling_mamba2.mamba2_chunk_scan(*given, chunk_size=16, **options)
    assert_agree(lowgemm.mamba2_scan(*given, **options), theirs)


def test_the_convolution():
    x, weight, bias, state = normal(B, 50, T), normal(50, 4), normal(50), normal(B, 50, 3)
    ours = lowgemm.causal_conv1d(
        x, weight, bias, activation="silu", initial_states=state, return_final_states=True
    )
    assert_agree(
        ours, [modeling_qwen3_5.causal_conv1d_update(x, state, weight, bias, "silu"), state]
    )

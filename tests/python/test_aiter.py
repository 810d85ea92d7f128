"""fp4jit.aiter against the reference, and against bytes that aiter itself produced."""

import os
from pathlib import Path

import numpy as np
import pytest
from reference import aiter_codes, aiter_scales, assert_product, decode, quantize_mxfp4, random_fp4
from torch_support import host, on, torch

from fp4jit import aiter

M, N, K = 6, 48, 192


def layer(x, codes, scales, **options):
    a, a_scales = aiter.per_1x32_f4_quant_hip(x, shuffle=True)
    return aiter.gemm_a4w4(a.view(2, 3, -1), codes, a_scales, scales, **options)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("shuffled", [False, True])
def test_an_engines_layer(random, device, shuffled, compiled):
    x, b = torch.randn(M, K, dtype=torch.bfloat16, device=device), random_fp4(random, (N, K))
    codes, scales = on(device, *b)
    codes, bias = codes.view(torch.float4_e2m1fn_x2), torch.randn(1, N, device=device)
    call = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer
    weights = aiter.shuffle_weight(codes, layout=(16, 16)) if shuffled else codes
    got = call(x, weights, aiter.e8m0_shuffle(scales), bias=bias, alpha=0.5, bpreshuffle=shuffled)
    assert got.dtype == torch.bfloat16
    rounded = decode(*quantize_mxfp4(host(x), "rceil")).reshape(2, 3, K)
    assert_product(host(got), rounded, decode(*b), alpha=0.5, bias=host(bias), mantissa_bits=7)


def test_dtypes_strides_and_bytes(device):
    x = torch.randn(N, K, dtype=torch.bfloat16, device=device)
    want_codes, want_scales = quantize_mxfp4(host(x))
    codes, scales = aiter.dynamic_mxfp4_quant(x)
    assert (codes.dtype, scales.dtype, scales.stride()) == (torch.uint8, torch.uint8, (1, N))
    assert np.array_equal(host(aiter.shuffle_weight(codes)), aiter_codes(want_codes))
    assert np.array_equal(host(aiter.e8m0_shuffle(scales)), aiter_scales(want_scales))
    codes, scales = aiter.per_1x32_f4_quant_hip(x)
    assert (codes.dtype, scales.dtype) == (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)
    assert np.array_equal(host(scales), quantize_mxfp4(host(x), "rceil")[1])
    with pytest.raises(ValueError, match=r"scales has shape \[48, 6\]; expected \[256, 8\]"):
        aiter.gemm_a4w4(codes, codes, scales, scales)


def default_layer(x, codes, stored_scales, y):
    """As vLLM calls it: the weight's scales are kept as [K/32, N]."""
    a, a_scales = aiter.dynamic_mxfp4_quant(x)
    return aiter.gemm_afp4wfp4(a, codes, a_scales, stored_scales.T, torch.bfloat16, y, None)


@pytest.mark.parametrize("output", ["none", "dense", "strided", "compiled"])
def test_the_engines_default_call(random, device, output):
    x, b = torch.randn(M, K, dtype=torch.bfloat16, device=device), random_fp4(random, (N, K))
    codes, scales = on(device, *b)
    y = None if output == "none" else torch.full((M, N), torch.nan, dtype=torch.float16, device=device)
    y = y.T.contiguous().T if output == "strided" else y
    call = torch.compile(default_layer, fullgraph=True, backend="aot_eager") if output == "compiled" else default_layer
    got = call(x, codes, scales.T.contiguous(), y)
    assert got.dtype == torch.bfloat16 if y is None else got is y
    assert_product(host(got), decode(*quantize_mxfp4(host(x))), decode(*b), mantissa_bits=7 if y is None else 10)


@pytest.mark.parametrize("rows", [31, 32])
def test_joined_rows_of_shuffled_operands(random, device, rows):
    x, b = torch.randn(rows, 256, dtype=torch.bfloat16, device=device), random_fp4(random, (64, 256))
    codes, scales = on(device, aiter_codes(b[0]), aiter_scales(b[1])[:64])
    a, a_scales = aiter.per_1x32_f4_quant_hip(x, shuffle=rows >= 32)
    a_scales = a_scales.view(torch.uint8).view(-1, 8 * 32) if rows >= 32 else a_scales
    y = torch.full((rows, 64), torch.nan, dtype=torch.bfloat16, device=device)
    aiter.gemm_afp4wfp4_preshuffle(a, codes.view(4, -1), a_scales, scales.view(2, -1), torch.bfloat16, y, None, True)
    assert_product(host(y), decode(*quantize_mxfp4(host(x), "rceil")), decode(*b), mantissa_bits=7)


def test_pre_quant_quantises_and_adds_to_y(random, device):
    x, b = torch.randn(M, K, dtype=torch.bfloat16, device=device), random_fp4(random, (N, K))
    got = aiter.gemm_afp4wfp4_pre_quant(x, *on(device, *b), torch.float32)
    assert_product(host(got), decode(*quantize_mxfp4(host(x))), decode(*b))
    y = torch.ones(M, N, device=device)
    assert aiter.gemm_afp4wfp4_pre_quant(x, *on(device, *b), y.dtype, y) is y
    assert torch.equal(y, got + 1)


def test_options_that_change_the_bytes(random, device):
    x = torch.randn(N, K, dtype=torch.bfloat16, device=device)
    want_codes, want_scales = quantize_mxfp4(host(x))
    codes, scales = aiter.dynamic_mxfp4_quant(x, shuffle=True)
    assert np.array_equal(host(codes), want_codes) and np.array_equal(host(scales), aiter_scales(want_scales))
    padded = aiter.shuffle_weight(codes, pad_k_to=128)
    assert np.array_equal(host(padded), aiter_codes(np.pad(want_codes, ((0, 0), (0, 32)))))
    assert (padded.aiter_original_k, padded.aiter_padded_k) == (96, 128)

    halves = random_fp4(random, (64, 128))[0]
    in_turn = halves[np.r_[0:16, 32:48, 16:32, 48:64]]
    got = aiter.shuffle_weight(on(device, halves[None])[0], is_guinterleave=True, gate_up=True)
    assert np.array_equal(host(got)[0], aiter_codes(in_turn))


@pytest.mark.parametrize(
    "function, name, value",
    [
        ("gemm_a4w4", "apreshuffle", True),
        ("gemm_a4w4", "global_A_scale", torch.ones(1)),
        ("gemm_a4w4", "global_B_scale", torch.ones(1)),
        ("gemm_afp4wfp4", "config", {"NUM_KSPLIT": 1}),
        ("gemm_afp4wfp4", "backend", "gluon"),
        ("gemm_afp4wfp4", "y", torch.ones(1, 32)),
        ("gemm_afp4wfp4", "dtype", torch.int8),
        ("gemm_afp4wfp4_preshuffle", "config", {}),
        ("gemm_afp4wfp4_pre_quant", "config", {}),
        ("per_1x32_f4_quant_hip", "hadamard_rotate", True),
        ("shuffle_weight", "pad_k_to", -1),
    ],
)
def test_what_would_not_be_followed_is_refused(function, name, value):
    codes, scales = torch.zeros(32, 32, dtype=torch.uint8), torch.zeros(32, 2, dtype=torch.uint8)
    operands = [codes, codes, scales, scales][: 3 if "pre_quant" in function else 4 if "gemm" in function else 1]
    with pytest.raises(TypeError if name == "dtype" else ValueError, match=f"^{name} .*; expected"):
        getattr(aiter, function)(*operands, **{name: value})


@pytest.mark.skipif("FP4JIT_GOLDEN_DIR" not in os.environ, reason="FP4JIT_GOLDEN_DIR is not set")
def test_aiters_own_results(device):
    folder = Path(os.environ["FP4JIT_GOLDEN_DIR"], "a4w4_m17_n48_k192")
    case = {path.stem: on(device, np.load(path))[0] for path in folder.glob("*.npy")}
    codes, scales = aiter.dynamic_mxfp4_quant(case["a"].view(torch.bfloat16))
    assert torch.equal(codes, case["a_q"]) and torch.equal(scales, case["a_s"])
    assert torch.equal(aiter.shuffle_weight(case["b_q"]), case["b_q_shuffled"])
    got = aiter.gemm_a4w4(codes, case["b_q_shuffled"], aiter.e8m0_shuffle(scales), case["b_s_shuffled"])
    torch.testing.assert_close(got, case["c"].view(torch.bfloat16), rtol=1e-2, atol=1e-2)

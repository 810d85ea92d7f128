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


@pytest.mark.skipif("FP4JIT_GOLDEN_DIR" not in os.environ, reason="FP4JIT_GOLDEN_DIR is not set")
def test_aiters_own_results(device):
    folder = Path(os.environ["FP4JIT_GOLDEN_DIR"], "a4w4_m17_n48_k192")
    case = {path.stem: on(device, np.load(path))[0] for path in folder.glob("*.npy")}
    codes, scales = aiter.dynamic_mxfp4_quant(case["a"].view(torch.bfloat16))
    assert torch.equal(codes, case["a_q"]) and torch.equal(scales, case["a_s"])
    assert torch.equal(aiter.shuffle_weight(case["b_q"]), case["b_q_shuffled"])
    got = aiter.gemm_a4w4(codes, case["b_q_shuffled"], aiter.e8m0_shuffle(scales), case["b_s_shuffled"])
    torch.testing.assert_close(got, case["c"].view(torch.bfloat16), rtol=1e-2, atol=1e-2)

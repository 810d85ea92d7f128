"""fp4jit.grouped_gemm, over an output of NaN in which rows without an expert must stay so."""

import numpy as np
import pytest
from moe_reference import activate, assert_close, small_fp4
from reference import aiter_codes, aiter_scales, decode, quantize_mxfp4, random_fp4
from torch_support import host, on, poisoned, torch

import fp4jit
from fp4jit import Fp4Tensor

E, M, N, K = 5, 40, 96, 128
W4A16 = "mxfp4-w4a16"
COUNTS = [[0, 1, 0, 33, 0], [8, 8, 8, 8, 8], [0, 0, 0, 0, 0]]


def assert_rows(got, want):
    written = ~np.isnan(want)
    assert np.array_equal(~np.isnan(got), written)
    assert_close(got[written], want[written], 1e-4)


def by_offsets(results, counts):
    """Of every expert's results for every row, those that the offsets choose."""
    want, experts = np.full(results.shape[1:], np.nan), np.repeat(range(E), counts)
    want[: len(experts)] = results[experts, range(len(experts))]
    return want


def by_counts(results, counts):
    return np.where(np.arange(M)[:, None] < np.array(counts)[:, None, None], results, np.nan)


def grouping(device, masked, counts):
    """The keyword for the call, the leading axes of a, and what picks the reference's rows."""
    groups = on(device, np.array(counts if masked else np.cumsum(counts), np.int32))[0]
    return ({"counts": groups}, (E, M), by_counts) if masked else ({"offsets": groups}, (M,), by_offsets)


both_forms = pytest.mark.parametrize("masked", [False, True], ids=["offsets", "masked"])


@both_forms
@pytest.mark.parametrize("counts", COUNTS, ids=str)
@pytest.mark.parametrize("alpha_shape", [(), (E,), (E, N)], ids=str)
def test_bias_alpha_and_gaps_between_rows(random, device, masked, counts, alpha_shape):
    groups, leading, pick = grouping(device, masked, counts)
    a, b = torch.randn(*leading, K + 8, dtype=torch.bfloat16, device=device)[..., :K], small_fp4(random, (E, N, K))
    alpha, bias = torch.rand(alpha_shape, device=device) + 0.5, torch.randn(E, N, device=device).half()
    whole = poisoned(*leading, N + 4, device=device)
    fp4jit.grouped_gemm(a, Fp4Tensor(*on(device, *b)), op=W4A16, alpha=alpha, bias=bias, out=whole[..., :N], **groups)
    factors = host(alpha).reshape(E, 1, -1) if alpha_shape else host(alpha)
    assert_rows(host(whole[..., :N]), pick(host(a) @ decode(*b).swapaxes(1, 2) * factors + host(bias)[:, None], counts))
    assert whole[..., N:].isnan().all()


@both_forms
def test_a_gated_product_of_quantised_rows_and_stacked_weights(random, device, masked):
    groups, leading, pick = grouping(device, masked, COUNTS[0])
    a, (codes, scales) = torch.randn(*leading, K, dtype=torch.bfloat16, device=device), small_fp4(random, (E, N, K))
    shuffled = np.stack([aiter_codes(matrix) for matrix in codes]), aiter_scales(scales.reshape(E * N, -1), 255)
    b = Fp4Tensor(*on(device, *shuffled), layout="aiter", scale_layout="aiter-stacked")
    alpha, out = torch.rand(E, 2, device=device) + 0.5, poisoned(*leading, N // 2, device=device)
    fp4jit.grouped_gemm(a, b, rule="rceil", activation="silu", limit=2, alpha=alpha, out=out, **groups)
    results = decode(*quantize_mxfp4(host(a), "rceil")) @ decode(codes, scales).swapaxes(1, 2)
    want = activate(results * host(alpha).repeat(N // 2, 1)[:, None], "silu", limit=2)
    assert_rows(host(out), pick(want, COUNTS[0]))


@both_forms
def test_fp4_rows_and_repacked_weights(random, device, masked):
    groups, leading, pick = grouping(device, masked, COUNTS[0])
    a, b = random_fp4(random, (*leading, K), "nvfp4"), random_fp4(random, (E, N, K), "nvfp4")
    rows = Fp4Tensor(*on(device, *a), format="nvfp4", global_scale=0.5)
    weights = fp4jit.repack(Fp4Tensor(*on(device, *b), format="nvfp4", global_scale=0.25))
    got = fp4jit.grouped_gemm(rows, weights, alpha=3, out=poisoned(*leading, N, device=device), **groups)
    assert_rows(host(got), pick(0.375 * decode(*a, "nvfp4") @ decode(*b, "nvfp4").swapaxes(1, 2), COUNTS[0]))


@both_forms
def test_no_rows(random, device, masked):
    groups, leading, _ = grouping(device, masked, COUNTS[2])
    a = torch.empty(*leading[:-1], 0, K, dtype=torch.float16, device=device)
    got = fp4jit.grouped_gemm(a, Fp4Tensor(*on(device, *random_fp4(random, (E, N, K)))), activation="gelu", **groups)
    assert (got.shape, got.dtype) == ((*leading[:-1], 0, N // 2), torch.float16)

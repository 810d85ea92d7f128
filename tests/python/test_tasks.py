"""The GPU MODE tasks' tuples, with their dtypes and strides, on data that uses every code."""

import numpy as np
import pytest
from moe_reference import activate, small_fp4
from reference import aiter_codes, aiter_scales, assert_product, decode, quantize_mxfp4, random_fp4
from torch_support import host, on, poisoned, torch

from fp4jit import tasks


def test_mxfp4_mm(device):
    a, b = (torch.randn(rows, 192, dtype=torch.bfloat16, device=device) for rows in (4, 48))
    codes, scales = quantize_mxfp4(host(b))
    b_q, b_shuffle, b_scale = on(device, codes, aiter_codes(codes), aiter_scales(scales, 255))
    fp4 = torch.float4_e2m1fn_x2
    got = tasks.mxfp4_mm((a, b, b_q.view(fp4), b_shuffle.view(fp4), b_scale.view(torch.float8_e8m0fnu)))
    assert got.dtype == torch.bfloat16
    assert_product(host(got), decode(*quantize_mxfp4(host(a))), decode(codes, scales), mantissa_bits=7)


def task_tensors(device, codes, scales):
    batches, rows, columns = scales.shape
    memory = np.full((batches, -(-rows // 128), columns // 4, 32, 4, 4), 0x7F, np.uint8)
    batch, r, c = np.indices(scales.shape)
    memory[batch, r // 128, c // 4, r % 32, r // 32 % 4, c % 4] = scales
    packed, blocked = on(device, codes, memory)
    return (
        packed.permute(1, 2, 0).view(torch.float4_e2m1fn_x2),
        torch.from_numpy(scales).view(torch.float8_e4m3fn).permute(1, 2, 0),
        blocked.view(torch.float8_e4m3fn).permute(3, 4, 1, 5, 2, 0),
    )


@pytest.mark.parametrize("task, n", [(tasks.nvfp4_gemm, 128), (tasks.nvfp4_gemv, 1)])
def test_nvfp4(random, device, task, n):
    a, b = random_fp4(random, (2, 130, 256), "nvfp4"), random_fp4(random, (2, 128, 256), "nvfp4")
    c = poisoned(2, 130, n, device=device, dtype=torch.float16).permute(1, 2, 0)
    pairs = zip(task_tensors(device, *a), task_tensors(device, *b), strict=True)
    assert task((*(tensor for pair in pairs for tensor in pair), c)) is c
    assert_product(host(c.permute(2, 0, 1)), decode(*a, "nvfp4"), decode(*b, "nvfp4")[:, :n], mantissa_bits=10)


def test_nvfp4_dual_gemm(random, device):
    a, b1, b2 = (small_fp4(random, (2, rows, 256), "nvfp4") for rows in (20, 128, 128))
    c = poisoned(2, 20, 128, device=device, dtype=torch.float16).permute(1, 2, 0)
    triples = zip(*(task_tensors(device, *operand) for operand in (a, b1, b2)), strict=True)
    assert tasks.nvfp4_dual_gemm((*(tensor for triple in triples for tensor in triple), c)) is c
    results = np.concatenate([decode(*a, "nvfp4") @ decode(*b, "nvfp4").swapaxes(1, 2) for b in (b1, b2)], -1)
    np.testing.assert_allclose(host(c.permute(2, 0, 1)), activate(results, "silu"), rtol=1e-3, atol=1e-5)

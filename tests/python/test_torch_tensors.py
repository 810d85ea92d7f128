"""PyTorch's tensors, streams and graphs under the plain calls."""

import numpy as np
import pytest
from reference import aiter_codes, aiter_scales, assert_product, decode, quantize_mxfp4, random_fp4
from torch_support import host, needs_gpu, on, poisoned, torch

import fp4jit
from fp4jit import Fp4Tensor

N, K = 48, 192
W4A16 = "mxfp4-w4a16"


class OlderTensor(torch.Tensor):
    """Takes the path of a PyTorch before DLPack's table of C functions."""

    __dlpack_c_exchange_api__ = None


both_paths = pytest.mark.parametrize("kind", [torch.Tensor, OlderTensor])


@both_paths
def test_fp4_dtypes_strides_and_column_major_scales(random, device, kind):
    a = torch.randn(2, 3, 2 * K, dtype=torch.bfloat16, device=device, requires_grad=True)[..., K:]
    b = random_fp4(random, (N, K))
    codes, scales = on(device, *b)
    weights = Fp4Tensor(
        codes.view(torch.float4_e2m1fn_x2).as_subclass(kind),
        scales.t().contiguous().t().view(torch.float8_e8m0fnu).as_subclass(kind),
    )
    whole, bias = poisoned(2, 3, N + 3, device=device), torch.randn(N, device=device)
    fp4jit.gemm(a.as_subclass(kind), weights, op=W4A16, out=whole[..., 3:].as_subclass(kind), bias=bias)
    assert_product(host(whole[..., 3:]), host(a), decode(*b), bias=host(bias))
    assert whole[..., :3].isnan().all()


def test_conversions_stay_on_the_device(device):
    x = torch.randn(N, 2 * K, dtype=torch.bfloat16, device=device)[:, :K]
    codes, scales = quantize_mxfp4(host(x))
    packed = fp4jit.repack(fp4jit.quantize(x), layout="aiter", scale_layout="aiter")
    assert packed.codes.device == x.device
    assert np.array_equal(host(packed.codes), aiter_codes(codes))
    assert np.array_equal(host(packed.scales), aiter_scales(scales))
    assert np.array_equal(host(fp4jit.dequantize(packed, dtype=torch.bfloat16)), decode(codes, scales))


def test_refusals(random, device):
    a = torch.ones(4, K, dtype=torch.bfloat16, device=device)
    codes, scales = on(device, *random_fp4(random, (N, K)))
    with pytest.raises(TypeError, match="b.scales has dtype torch.float8_e4m3fn; expected uint8 or float8_e8m0fnu"):
        fp4jit.gemm(a, Fp4Tensor(codes, scales.view(torch.float8_e4m3fn)))
    with pytest.raises(ValueError, match="a has no memory to share; expected"):
        fp4jit.gemm(a.to("meta"), Fp4Tensor(codes, scales))


@needs_gpu
def test_a_tensor_on_another_device_is_named(random, device):
    a = torch.ones(4, K, dtype=torch.bfloat16, device=device)
    b = random_fp4(random, (N, K))
    with pytest.raises(ValueError, match="b.codes is on cpu; expected (cuda|hip):0, the device of a"):
        fp4jit.gemm(a, Fp4Tensor(*b))
    with pytest.raises(ValueError, match="out is on cpu; expected (cuda|hip):0"):
        fp4jit.gemm(a, Fp4Tensor(*on(device, *b)), out=torch.empty(4, N))


@needs_gpu
@both_paths
def test_calls_follow_the_current_stream(random, device, kind):
    b = random_fp4(random, (N, K))
    weights, values = Fp4Tensor(*on(device, *b)), torch.randn(4, K, dtype=torch.bfloat16, device=device)
    a, out = torch.zeros_like(values).as_subclass(kind), poisoned(4, N, device=device)
    fp4jit.gemm(fp4jit.quantize(a), weights, out_dtype="fp32")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # In any other stream, the calls would overtake this and read zeros.
        torch.cuda._sleep(200_000_000)
        a.copy_(values)
        fp4jit.gemm(fp4jit.quantize(a), weights, out=out)
    torch.cuda.synchronize()
    assert_product(host(out), decode(*quantize_mxfp4(host(values))), decode(*b))


@needs_gpu
def test_a_cold_call_is_captured_and_replayed(random, device):
    b = random_fp4(random, (64, 8192))
    weights, a = Fp4Tensor(*on(device, *b)), torch.zeros(16, 8192, dtype=torch.bfloat16, device=device)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = fp4jit.gemm(a, weights, out_dtype="fp32")
        with pytest.raises(ValueError, match="being captured"):
            fp4jit.tune(a, weights)
    for _ in range(3):
        a.normal_()
        out.fill_(torch.nan)
        graph.replay()
        assert_product(host(out), decode(*quantize_mxfp4(host(a))), decode(*b))


@needs_gpu
def test_tuning_on_a_gpu_measures(random, device, tmp_path):
    b = random_fp4(random, (1024, 2048))
    weights, a = Fp4Tensor(*on(device, *b)), torch.randn(3, 2048, dtype=torch.float16, device=device)
    try:
        tuned = fp4jit.tune(a, weights, op=W4A16, db=tmp_path / "mine.json", seconds=1)
        plan = fp4jit.prepare(a, weights, op=W4A16)
    finally:
        fp4jit.configure(databases=[])
    assert (tuned.source, plan.explanation.origin, plan.explanation.config) == ("measured", "exact", tuned.config)
    assert_product(host(plan(a, weights)), host(a), decode(*b), mantissa_bits=10)


@needs_gpu
def test_cupy_arrays_in_a_stream_of_their_own(random):
    cupy = pytest.importorskip("cupy", reason="needs CuPy")
    a, b = random.standard_normal((4, K)).astype(np.float16), random_fp4(random, (N, K))
    with cupy.cuda.Stream(non_blocking=True):
        got = fp4jit.gemm(cupy.asarray(a), Fp4Tensor(*map(cupy.asarray, b)), op=W4A16, out_dtype="fp32").get()
    assert_product(got, a, decode(*b))


def test_conversions_of_scales_that_are_stacked_over_experts(device):
    x = torch.randn(3, N, K, dtype=torch.bfloat16, device=device)
    codes, scales = quantize_mxfp4(host(x))
    stacked = aiter_scales(scales.reshape(3 * N, -1))
    packed = fp4jit.quantize(x, scale_layout="aiter-stacked")
    assert np.array_equal(host(packed.scales), stacked)
    assert np.array_equal(host(fp4jit.repack(fp4jit.quantize(x), scale_layout="aiter-stacked").scales), stacked)
    unpadded = Fp4Tensor(packed.codes, packed.scales[:160].flatten(), scale_layout="aiter-stacked")
    assert np.array_equal(host(fp4jit.dequantize(unpadded)), decode(codes, scales))
    assert np.array_equal(host(fp4jit.repack(unpadded, layout="plain", scale_layout="plain").scales), scales)
    with pytest.raises(ValueError, match=r"out.scales has shape \[1280\]; expected \[256, 8\] for all the rows"):
        fp4jit.quantize(x, out=unpadded)

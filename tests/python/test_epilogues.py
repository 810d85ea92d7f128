"""What `gemm` does after its sums: activations, and factors that kernels read from tensors."""

import numpy as np
import pytest
from moe_reference import activate, assert_close, small_fp4
from reference import decode
from torch_support import host, on, poisoned, torch

import fp4jit
import fp4jit.torch
from fp4jit import Fp4Tensor

M, N, K = 5, 96, 128
W4A16 = "mxfp4-w4a16"
TOLERANCE = 1e-4


@pytest.fixture
def a(device):
    return torch.randn(M, K, dtype=torch.bfloat16, device=device)


@pytest.mark.parametrize(
    "activation, gate_layout, limit",
    [("silu", None, None), ("gpt-oss", "interleaved", 1.5), ("gelu", "interleaved16", 1), ("relu2", None, 2.0)],
)
def test_an_activation_follows_alpha_and_the_bias(random, device, a, activation, gate_layout, limit):
    b, alpha, bias = small_fp4(random, (N, K)), torch.rand(N, device=device) + 0.5, torch.randn(N, device=device)
    want = activate(host(a) @ decode(*b).T * host(alpha) + host(bias), activation, gate_layout or "halves", limit)
    weights, out = Fp4Tensor(*on(device, *b)), poisoned(*want.shape, device=device)
    how = {"op": W4A16, "out_dtype": "fp32", "activation": activation, "gate_layout": gate_layout}
    fp4jit.warm_up(a[:1], weights, **how)
    assert_close(host(fp4jit.gemm(a, weights, out=out, alpha=alpha, bias=bias, limit=limit, **how)), want, TOLERANCE)
    plan = fp4jit.prepare(a, weights, **how)
    assert plan.explanation == fp4jit.explain(a, weights, **how)
    assert torch.equal(plan(a, weights, alpha=alpha, bias=bias, limit=limit), out)


def test_an_activated_product_is_tuned_under_an_op_of_its_own(random, device, a, tmp_path):
    weights, how = Fp4Tensor(*on(device, *small_fp4(random, (N, K)))), {"op": W4A16, "out_dtype": "fp32"}
    try:
        fp4jit.tune(a, weights, activation="silu", db=tmp_path / "mine.json", seconds=0.1, **how)
        assert fp4jit.explain(a, weights, activation="silu", **how).origin == "exact"
        assert fp4jit.explain(a, weights, **how).origin != "exact"
    finally:
        fp4jit.configure(databases=[])


@pytest.mark.parametrize("two", [np.array(2, np.float32), np.array(2, np.longdouble)], ids=lambda two: two.dtype.name)
def test_numpy_scalars_are_numbers_beside_tensors(random, device, a, two):
    weights = Fp4Tensor(*on(device, *small_fp4(random, (N, K), "nvfp4")), format="nvfp4")
    want = fp4jit.gemm(a, weights, alpha=2.0, a_global_scale=2.0)
    tensor = torch.tensor(2.0, device=device)
    assert torch.equal(fp4jit.gemm(a, weights, alpha=two, a_global_scale=tensor), want)
    assert torch.equal(fp4jit.gemm(a, weights, alpha=tensor, a_global_scale=two), want)


@pytest.mark.parametrize("scale_shape", [None, (), (1,)], ids=str)
@pytest.mark.parametrize("alpha_shape", [None, (), (1, 1), (N,), (1, N)], ids=str)
def test_alpha_and_the_global_scale_of_a_as_numbers_and_tensors(random, device, a, alpha_shape, scale_shape):
    b, global_scale = small_fp4(random, (N, K), "nvfp4"), 2.0**-8
    alpha = 1.5 if alpha_shape is None else torch.rand(alpha_shape, device=device) + 2
    scale = global_scale if scale_shape is None else torch.full(scale_shape, global_scale, device=device)
    weights = Fp4Tensor(*on(device, *b), format="nvfp4", global_scale=0.25)
    got = fp4jit.gemm(a, weights, alpha=alpha, a_global_scale=scale, out=poisoned(M, N, device=device))
    rounded = fp4jit.quantize(a.cpu(), format="nvfp4", rule="vllm", global_scale=global_scale)
    inputs = decode(host(rounded.codes), host(rounded.scales), "nvfp4") * global_scale
    assert_close(host(got), inputs @ decode(*b, "nvfp4").T * 0.25 * host(torch.as_tensor(alpha)), TOLERANCE)


def test_one_value_that_kernels_cannot_read_is_a_number(random, device, a):
    weights = Fp4Tensor(*on(device, *small_fp4(random, (N, K))))
    want = fp4jit.gemm(a, weights, op=W4A16, alpha=0.5)
    for alpha in (torch.tensor(0.5), torch.tensor([0.5], dtype=torch.float64, device=device), np.float32(0.5)):
        assert torch.equal(fp4jit.gemm(a, weights, op=W4A16, alpha=alpha), want)


def test_the_operator_is_traced_with_half_the_columns(random, device, a):
    b, alpha = small_fp4(random, (N, K)), torch.rand(N, device=device) + 0.5
    arguments = (a, *on(device, *b), W4A16)
    options = {"out_dtype": torch.float32, "activation": "silu", "limit": 2.0, "alpha_tensor": alpha}
    assert set(torch.library.opcheck(torch.ops.fp4jit.gemm, arguments, options).values()) == {"SUCCESS"}
    want = activate(host(a) @ decode(*b).T * host(alpha), "silu", limit=2.0)
    assert_close(host(torch.ops.fp4jit.gemm(*arguments, **options)), want, TOLERANCE)
    with pytest.raises(ValueError, match="alpha is 2.0; expected 1, since alpha_tensor"):
        torch.ops.fp4jit.gemm(*arguments, alpha=2.0, **options)


def test_the_operator_takes_the_global_scale_of_a_as_a_tensor(random, device, a):
    arguments = (a, *on(device, *small_fp4(random, (N, K), "nvfp4")), "nvfp4")
    scale = torch.tensor(2.0**-8, device=device)
    want = torch.ops.fp4jit.gemm(*arguments, out_dtype=torch.float32, a_global_scale=2.0**-8)
    got = torch.ops.fp4jit.gemm(*arguments, out_dtype=torch.float32, a_global_scale_tensor=scale)
    assert want.any() and torch.equal(got, want)

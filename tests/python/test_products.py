"""Products of NumPy arrays, on the simulator. A test that compiles no kernel belongs in another file."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference import (
    aiter_codes,
    aiter_scales,
    assert_product,
    bf16_bits,
    decode,
    from_bf16_bits,
    quantize_mxfp4,
    random_fp4,
)

import fp4jit
from fp4jit import Fp4Tensor

pytestmark = pytest.mark.usefixtures("simulator_compiler")

N, K = 48, 192
W4A16 = "mxfp4-w4a16"


def poisoned(*shape):
    return np.full(shape, np.nan, np.float32)


def normal(random, *shape):
    return random.standard_normal(shape).astype(np.float16)


@pytest.mark.parametrize("rule", [None, "rceil"])
def test_bf16_bits_are_quantised_in_the_call(random, rule):
    a, b = bf16_bits(random.standard_normal((5, K))), random_fp4(random, (N, K))
    got = fp4jit.gemm(a, Fp4Tensor(*b), rule=rule)
    assert got.dtype == np.uint16
    rounded = decode(*quantize_mxfp4(from_bf16_bits(a), rule or "even"))
    assert_product(from_bf16_bits(got), rounded, decode(*b), mantissa_bits=7)


def test_out_bias_alpha_and_row_strides_are_honoured(random):
    a, (codes, scales) = normal(random, 2, 3, 2 * K)[..., :K], random_fp4(random, (N, K))
    wide_codes, bias, whole = np.hstack([codes, ~codes]), normal(random, N), poisoned(2, 3, N + 5)
    out = whole[..., 2:-3]
    assert fp4jit.gemm(a, Fp4Tensor(wide_codes[:, : K // 2], scales), op=W4A16, out=out, bias=bias, alpha=-0.5) is out
    assert_product(out, a, decode(codes, scales), alpha=-0.5, bias=bias)
    assert np.isnan(whole[..., :2]).all() and np.isnan(whole[..., -3:]).all()


def test_the_output_may_lie_between_the_rows_of_a(random):
    both, b = normal(random, 6, K + 2 * N), random_fp4(random, (N, K))
    a, out = both[:, :K], both[:, K:].view(np.float32)
    out[:] = np.nan
    assert_product(fp4jit.gemm(a, Fp4Tensor(*b), op=W4A16, out=out), a, decode(*b))


@pytest.mark.parametrize("shape", [(K,), (2, 1, 1, K)])
def test_any_leading_axes(random, shape):
    a, b = normal(random, *shape), random_fp4(random, (N, K))
    got = fp4jit.gemm(a, Fp4Tensor(*b), op=W4A16, out_dtype=np.float32)
    assert got.shape == (*shape[:-1], N)
    assert_product(got.reshape(-1, N), a.reshape(-1, K), decode(*b))


def test_column_major_scales(random):
    a, b = random_fp4(random, (5, K)), random_fp4(random, (N, K))
    operands = [Fp4Tensor(codes, np.asfortranarray(scales)) for codes, scales in (a, b)]
    assert_product(fp4jit.gemm(*operands, out=poisoned(5, N)), decode(*a), decode(*b))


def test_scales_that_an_engine_shuffled_without_the_padding_rows(random):
    a, (codes, scales) = normal(random, 4, K), random_fp4(random, (N, K))
    b = Fp4Tensor(
        aiter_codes(codes), aiter_scales(scales, 255)[:64].reshape(2, -1), layout="aiter", scale_layout="aiter"
    )
    assert_product(fp4jit.gemm(a, b, op=W4A16, out=poisoned(4, N)), a, decode(codes, scales))


def test_batches_with_global_scales_and_an_interleaved_output(random):
    a, b = random_fp4(random, (2, 3, K), "nvfp4"), random_fp4(random, (2, N, K), "nvfp4")
    weights = fp4jit.repack(Fp4Tensor(*b, format="nvfp4", global_scale=0.25), scale_layout="blocked")
    out = poisoned(3, 2, N).swapaxes(0, 1)
    fp4jit.gemm(Fp4Tensor(*a, format="nvfp4", global_scale=8.0), weights, out=out)
    assert_product(out, decode(*a, "nvfp4"), decode(*b, "nvfp4"), alpha=2.0)


def test_batches_of_shuffled_activations_share_one_weight(random):
    a, b = random_fp4(random, (2, 3, K)), random_fp4(random, (N, K))
    shuffled = Fp4Tensor(a[0], np.stack([aiter_scales(scales, 255) for scales in a[1]]), scale_layout="aiter")
    assert_product(fp4jit.gemm(shuffled, Fp4Tensor(*b), out=poisoned(2, 3, N)), decode(*a), decode(*b))


def test_batches_without_padding_may_share_one_matrix_of_scales(random):
    a, b = random_fp4(random, (2, 32, K)), random_fp4(random, (N, K))
    shuffled = Fp4Tensor(a[0], aiter_scales(a[1].reshape(64, -1), 255)[:64], scale_layout="aiter")
    assert_product(fp4jit.gemm(shuffled, Fp4Tensor(*b), out=poisoned(2, 32, N)), decode(*a), decode(*b))


def test_nvfp4_quantises_under_the_given_global_scale(random):
    a, b = normal(random, 3, K), random_fp4(random, (N, K), "nvfp4")
    rounded = fp4jit.quantize(a, format="nvfp4", rule="vllm", global_scale=2.0**-8)
    got = fp4jit.gemm(a, Fp4Tensor(*b, format="nvfp4"), a_global_scale=2.0**-8, out=poisoned(3, N))
    assert_product(got, decode(rounded.codes, rounded.scales, "nvfp4"), decode(*b, "nvfp4"), alpha=2.0**-8)


def test_a_plan_runs_fewer_rows_and_other_weights(random):
    a, b = normal(random, 6, K), random_fp4(random, (N, K))
    config = fp4jit.explain(a, Fp4Tensor(*b), op=W4A16, out_dtype="fp32").config
    plan = fp4jit.prepare(a, Fp4Tensor(*random_fp4(random, (N, K))), op=W4A16, out_dtype="fp32", config=config)
    assert (plan.explanation.config, plan.explanation.origin) == (config, "forced")
    workspace = np.full(plan.workspace_bytes, 255, np.uint8)
    assert_product(plan(a[:4], Fp4Tensor(*b), out=poisoned(4, N), workspace=workspace), a[:4], decode(*b))
    with pytest.raises(ValueError, match="workspace overlaps a; expected"):
        plan(a, Fp4Tensor(*b), workspace=a[-1])
    with pytest.raises(ValueError, match="a has 7 rows; expected at most 6"):
        plan(normal(random, 7, K), Fp4Tensor(*b))
    with pytest.raises(ValueError, match="b.layout is aiter; expected plain"):
        plan(a, fp4jit.repack(Fp4Tensor(*b), layout="aiter", scale_layout="plain"))
    with pytest.raises(ValueError, match="the N of b is 16; expected 48"):
        plan(a, Fp4Tensor(b[0][:16], b[1][:16]))


def test_threads_after_a_warm_up(random):
    a, b = normal(random, 6, K), random_fp4(random, (N, K))
    fp4jit.warm_up(a, Fp4Tensor(*b), op=W4A16, out_dtype="fp32")
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda m: fp4jit.gemm(a[:m], Fp4Tensor(*b), op=W4A16, out=poisoned(m, N)), range(1, 7))
    for got in results:
        assert_product(got, a[: len(got)], decode(*b))


def test_a_tuned_shape_is_dispatched_from_its_database(random, tmp_path):
    a, b = normal(random, 3, 128), random_fp4(random, (32, 128))
    how = {"op": W4A16, "out_dtype": "fp32"}
    assert fp4jit.explain(a, Fp4Tensor(*b), **how).origin != "exact"
    try:
        tuned = fp4jit.tune(a, Fp4Tensor(*b), db=tmp_path / "mine.json", seconds=0.1, **how)
        choice = fp4jit.explain(a, Fp4Tensor(*b), **how)
        assert_product(fp4jit.gemm(a, Fp4Tensor(*b), out=poisoned(3, 32), **how), a, decode(*b))
    finally:
        fp4jit.configure(databases=[])
    (entry,) = json.loads((tmp_path / "mine.json").read_text())["entries"]
    assert (choice.origin, choice.config, tuned.source) == ("exact", entry["config"], "estimated")
    assert tuned.db in choice.reason


def test_the_example(tmp_path):
    example = os.path.join(os.path.dirname(__file__), "../../docs/examples/example.py")
    output = subprocess.check_output([sys.executable, example, tmp_path / "tuned.json"], text=True)
    assert "exact" in output


def test_the_example_of_a_layer():
    example = os.path.join(os.path.dirname(__file__), "../../docs/examples/experts.py")
    assert "the layer is right" in subprocess.check_output([sys.executable, example], text=True)

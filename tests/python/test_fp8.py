"""FP8 activations and fast sums: the quantiser, products and layers against references in NumPy."""

import numpy as np
import pytest
from moe_reference import activate, assert_close, random_layer, random_routing
from reference import assert_product, decode, decode_fp8, quantize_fp8, quantize_mxfp4, random_fp4, through_fp8
from torch_support import host, needs_gpu, on, placer, poisoned, torch

import fp4jit
from fp4jit import Fp4Tensor, Fp8Tensor

W4A8 = "mxfp4-w4a8"
M, N, K = 6, 96, 192
T, E, TOPK, H, INNER = 6, 4, 2, 128, 64
# The static scale clips the largest inputs.
SCALES = {"token": None, "static": 0.0051, "rceil": None, "floor": None}
each_rule = pytest.mark.parametrize("rule", SCALES)


@pytest.fixture
def weights(random, device):
    b = random_fp4(random, (N, K))
    return fp4jit.repack(Fp4Tensor(*on(device, *b))), decode(*b)


@pytest.fixture
def x(device):
    return torch.randn(M, K, dtype=torch.bfloat16, device=device)


def assert_fp8_product(got, a, b, **how):
    """Only a GPU's FP8 tensor cores need the looser bound."""
    assert_product(host(got), a, b, fp8_cores=got.is_cuda, **how)


@pytest.mark.parametrize(
    "rule, dtype", [*((rule, torch.bfloat16) for rule in SCALES), ("token", torch.float16), ("rceil", torch.float32)]
)
def test_the_quantiser_gives_the_references_bytes(device, rule, dtype):
    magnitudes = 2.0 ** torch.randint(-20, 12, (2, 5, 1)) * 2.0 ** torch.randint(-3, 3, (2, 5, K + 8))
    x = (torch.randn(2, 5, K + 8) * magnitudes).to(device, dtype)[..., :K]
    x[1, 2] = 0
    codes, scales = quantize_fp8(host(x), rule, SCALES[rule])
    for given in (x, x.float().cpu().numpy()):
        got = fp4jit.quantize_fp8(given, rule, SCALES[rule])
        assert (got.rule, got.shape) == (rule, x.shape)
        assert np.array_equal(torch.as_tensor(got.codes).cpu(), codes)
        assert np.array_equal(torch.as_tensor(got.scales).cpu(), np.float32(scales))


def test_the_quantiser_fills_out_and_takes_a_scale_in_a_tensor(x, device):
    out = Fp8Tensor(torch.full((M, K), torch.nan, device=device).to(torch.float8_e4m3fn), poisoned(M, device=device))
    assert fp4jit.quantize_fp8(x, out=out) is out
    codes, scales = quantize_fp8(host(x))
    assert np.array_equal(host(out.codes), codes) and np.array_equal(host(out.scales), scales[:, 0])
    got = fp4jit.quantize_fp8(x, rule="static", scale=torch.tensor(0.01, device=device))
    assert np.array_equal(host(got.codes), quantize_fp8(host(x), "static", 0.01)[0])
    assert fp4jit.quantize_fp8(x[:0]).scales.shape == (0, 1)


@each_rule
def test_quantising_in_the_call_and_before_it_give_one_product(x, weights, device, rule):
    (b, values), scale = weights, SCALES[rule]
    x[2] = 0
    inside, before = poisoned(M, N, device=device), poisoned(M, N, device=device)
    fp4jit.gemm(x, b, op=W4A8, rule=rule, a_global_scale=scale, alpha=0.5, out=inside)
    fp4jit.gemm(fp4jit.quantize_fp8(x, rule, scale), b, alpha=0.5, out=before)
    for got in (inside, before):
        assert_fp8_product(got, through_fp8(host(x), rule, scale), values, alpha=0.5)
        assert not got[2].any()


@each_rule
@pytest.mark.parametrize("separately", [False, True])
def test_the_call_quantises_to_the_quantisers_bytes(x, device, rule, separately):
    """With the identity for weights, each output is one code times its scale, so no sum rounds."""
    parts = [fp4jit.repack(fp4jit.quantize(rows)) for rows in torch.eye(K, device=device).split(N)]
    scale = 2.0**-7 if rule == "static" else None
    a, how = (fp4jit.quantize_fp8(x, rule, scale), {}) if separately else (x, {"a_global_scale": scale})
    got = torch.cat([fp4jit.gemm(a, part, op=W4A8, rule=rule, out_dtype=torch.float32, **how) for part in parts], 1)
    np.testing.assert_allclose(host(got), through_fp8(host(x), rule, scale), rtol=2.0**-22)


@each_rule
def test_nan_and_infinity_stay_in_their_rows(x, weights, rule):
    b, scale = weights[0], SCALES[rule]
    spoilt = x.clone()
    spoilt[1, 70], spoilt[4, 0] = torch.nan, -torch.inf
    for product in (
        lambda a: fp4jit.gemm(a, b, op=W4A8, rule=rule, a_global_scale=scale, out_dtype=torch.float32, alpha=0.5),
        lambda a: fp4jit.gemm(fp4jit.quantize_fp8(a, rule, scale), b, out_dtype=torch.float32, alpha=0.5),
    ):
        got = product(spoilt)
        assert not got[[1, 4]].isfinite().any()
        assert torch.equal(got[[0, 2, 3, 5]], product(x)[[0, 2, 3, 5]])


@pytest.mark.parametrize("rule", ["token", "static", "floor"])
def test_the_callers_own_fp8_values_with_gaps_and_batches(random, device, rule):
    b = random_fp4(random, (2, N, K))
    codes = (40 * torch.randn(2, M + 1, K + 16, device=device)).to(torch.float8_e4m3fn)[:, :M, :K]
    scales = {
        "token": torch.rand(2, M, device=device) + 0.1,
        "static": torch.tensor([0.3], device=device),
        "floor": torch.randint(120, 130, (2, M, K // 32), dtype=torch.uint8, device=device).view(torch.float8_e8m0fnu),
    }[rule]
    got = fp4jit.gemm(
        Fp8Tensor(codes, scales, rule=rule), Fp4Tensor(*on(device, *b)), alpha=torch.tensor(2.0).to(device)
    )
    assert got.dtype == torch.bfloat16
    a = decode_fp8(host(codes), host(scales)[..., None] if rule == "token" else host(scales))
    assert_fp8_product(got, a, decode(*b), alpha=2.0, mantissa_bits=7)


def test_numpy_arrays_and_leading_axes(random, simulator_compiler):
    b, x = random_fp4(random, (N, K)), random.standard_normal((2, 3, K)).astype(np.float16)
    got = fp4jit.gemm(fp4jit.quantize_fp8(x), Fp4Tensor(*b), out_dtype=np.float32)
    assert_product(got, through_fp8(x), decode(*b))


def test_a_gated_product_with_a_bias_and_a_scale_in_a_tensor(x, weights, device):
    (b, values), bias = weights, torch.randn(N, device=device)
    options = {"rule": "static", "a_global_scale": torch.tensor(0.01, device=device), "alpha": 0.02, "bias": bias}
    got = fp4jit.gemm(x, b, op=W4A8, activation="silu", **options)
    assert_close(host(got), activate(0.02 * through_fp8(host(x), "static", 0.01) @ values.T + host(bias), "silu"))


@pytest.mark.parametrize(
    "grouping, rule, separately", [("offsets", "token", False), ("counts", "token", True), ("offsets", "rceil", True)]
)
def test_grouped_products(random, x, device, grouping, rule, separately):
    b = random_fp4(random, (2, N, K))
    groups, given = ([2, 5], x) if grouping == "offsets" else ([2, 3], x.view(2, 3, K))
    a = fp4jit.quantize_fp8(given, rule, SCALES[rule]) if separately else given
    out = poisoned(M, N, device=device)
    options = {grouping: torch.tensor(groups, dtype=torch.int32, device=device), "out": out.view(*given.shape[:-1], N)}
    fp4jit.grouped_gemm(a, Fp4Tensor(*on(device, *b)), op=W4A8, **options)
    second, unwritten = (slice(2, 5), 5) if grouping == "offsets" else (slice(3, 6), 2)
    for expert, rows in enumerate((slice(0, 2), second)):
        assert_fp8_product(out[rows], through_fp8(host(x), rule, SCALES[rule])[rows], decode(*b)[expert])
    assert out[unwritten].isnan().all()


def test_a_plan_keeps_to_its_rule(x, weights, device):
    (b, values), out = weights, poisoned(2, N, device=device)
    plan = fp4jit.prepare(fp4jit.quantize_fp8(x), b, out_dtype=torch.float32)
    assert_fp8_product(plan(fp4jit.quantize_fp8(x[:2]), b, out=out), through_fp8(host(x[:2])), values)
    with pytest.raises(ValueError, match="rule is rceil; expected token"):
        plan(fp4jit.quantize_fp8(x, "rceil"), b)
    plan = fp4jit.prepare(x, b, op=W4A8, out_dtype=torch.float32)
    assert_fp8_product(plan(x, b), through_fp8(host(x)), values)


def test_fast_sums_keep_their_bound(x, weights):
    b, values = weights
    fp4jit.warm_up(x[:1], b, accumulate="fast", out_dtype=torch.float32)
    for a in (x, fp4jit.quantize(x)):
        got = fp4jit.gemm(a, b, accumulate="fast", out_dtype=torch.float32)
        assert_fp8_product(got, decode(*quantize_mxfp4(host(x))), values)


@needs_gpu
@pytest.mark.parametrize("options", [{"op": W4A8}, {"accumulate": "fast"}], ids=["w4a8", "fast"])
def test_a_large_product_is_far_within_its_bound(random, options):
    b, x = random_fp4(random, (1024, 2048)), torch.randn(512, 2048, dtype=torch.bfloat16, device="cuda")
    got = fp4jit.gemm(x, fp4jit.repack(Fp4Tensor(*on("cuda", *b))), out_dtype=torch.float32, **options)
    a = through_fp8(host(x)) if "op" in options else decode(*quantize_mxfp4(host(x)))
    assert_close(host(got), a @ decode(*b).T, 1e-3)


@pytest.fixture
def layer_inputs(random, device):
    return torch.randn(T, H, dtype=torch.bfloat16, device=device), *on(device, *random_routing(random, T, E, TOPK))


@pytest.mark.parametrize("rule", ["token", "static"])
def test_a_layer(random, device, layer_inputs, rule):
    layer, (x, ids, weights) = random_layer(random, E, H, INNER, activation="gpt-oss", limit=7.0), layer_inputs
    if rule == "static":
        # Both clip, so that neither could be passed over.
        layer = layer.having(x_global=np.float32([0.003]), mid_global=np.float32([0.005]))
    x[1, 5] = torch.inf
    experts, options = fp4jit.repack(layer.experts(placer(device))), {"op": W4A8, "rule": rule}
    room = torch.full(
        (fp4jit.moe_workspace_bytes(x, experts, TOPK, **options),), 0xFF, dtype=torch.uint8, device=device
    )
    got = host(fp4jit.moe(x, experts, ids, weights, out=torch.full_like(x, torch.nan), workspace=room, **options))
    assert not np.isfinite(got[1]).any()
    kept = np.arange(T) != 1
    # Correct kernels round the intermediate differently, which moves some of its codes. No quantising is 0.04 off.
    assert_close(got[kept], layer(host(x)[kept], host(ids).astype(int)[kept], host(weights)[kept], **options), 0.02)


def test_tuning_for_fast_sums_serves_them_alone(random, x, weights, device, layer_inputs, tmp_path):
    experts = fp4jit.repack(random_layer(random, E, H, INNER).experts(placer(device)))
    saving = {"db": tmp_path / "db.json", "seconds": 0.001}
    for tune, explain, operands in (
        (fp4jit.tune, fp4jit.explain, (x, weights[0])),
        (fp4jit.tune_moe, fp4jit.explain_moe, (layer_inputs[0], experts, TOPK)),
    ):
        tune(*operands, accumulate="fast", **saving)
        assert explain(*operands, accumulate="fast").origin == "exact"
        assert explain(*operands).origin != "exact"
    fp4jit.configure(databases=[])


X, B = np.ones((2, 64), np.float16), Fp4Tensor(np.zeros((16, 32), np.uint8), np.zeros((16, 2), np.uint8))
CODES, ROWS = np.zeros((2, 64), np.uint8), np.ones(2, np.float32)


def moe(scales=(), **options):
    layer = random_layer(np.random.default_rng(1), 2, 64, 32, **dict.fromkeys(scales, ROWS[:1]))
    return fp4jit.moe(X, layer.experts(), np.zeros((2, 1), np.int32), ROWS[:, None], **options)


REFUSED = {
    "rule is even; expected token": lambda: fp4jit.gemm(X, B, op=W4A8, rule="even"),
    "rule is ceil; expected token": lambda: fp4jit.explain(X, B, op=W4A8, rule="ceil"),
    "the rule token is for FP8": lambda: fp4jit.gemm(X, B, rule="token"),
    "rule is static; expected None or token": lambda: fp4jit.gemm(Fp8Tensor(CODES, ROWS), B, rule="static"),
    "accumulate = fast is for the op mxfp4": lambda: fp4jit.gemm(X, B, op=W4A8, accumulate="fast"),
    "accumulate: .*'quick'": lambda: fp4jit.gemm(X, B, accumulate="quick"),
    "a_global_scale is given.*rule token": lambda: fp4jit.gemm(X, B, op=W4A8, a_global_scale=1.0),
    "a_global_scale is given.*Fp8Tensor": lambda: fp4jit.gemm(Fp8Tensor(CODES, ROWS), B, a_global_scale=2.0),
    "a_global_scale is None.*448": lambda: fp4jit.gemm(X, B, op=W4A8, rule="static"),
    "a_global_scale = 0": lambda: fp4jit.gemm(X, B, op=W4A8, rule="static", a_global_scale=0.0),
    "use the op mxfp4-w4a8": lambda: fp4jit.gemm(Fp8Tensor(CODES, ROWS), B, op="mxfp4"),
    "not fp4; use the op mxfp4": lambda: fp4jit.gemm(fp4jit.quantize(X), B, op=W4A8),
    "FP8 in an Fp8Tensor": lambda: fp4jit.gemm(CODES, B, op=W4A8),
    "a.rule is even": lambda: fp4jit.gemm(Fp8Tensor(CODES, ROWS, rule="even"), B),
    "a.codes has dtype float16": lambda: fp4jit.gemm(Fp8Tensor(X, ROWS), B),
    r"a.codes has shape \[2, 32\]; expected \[2, 64\]": lambda: fp4jit.gemm(Fp8Tensor(CODES[:, :32], ROWS), B),
    r"a.scales has shape \[1\]; expected \[2, 1\]": lambda: fp4jit.gemm(Fp8Tensor(CODES, ROWS[:1]), B),
    r"a.scales has shape \[2, 64\]; expected \[2, 2\]": lambda: fp4jit.gemm(Fp8Tensor(CODES, CODES, rule="rceil"), B),
    r"a.scales has shape \[2\]; expected \[1\]": lambda: fp4jit.gemm(Fp8Tensor(CODES, ROWS, rule="static"), B),
    "a.scales has dtype uint8; expected float32": lambda: fp4jit.gemm(Fp8Tensor(CODES, CODES[:, :2]), B),
    "a.scales has .*strides": lambda: fp4jit.gemm(Fp8Tensor(CODES, np.ones(4, np.float32)[::2]), B),
    "a.scales is -1": lambda: fp4jit.gemm(Fp8Tensor(CODES, -1.0, rule="static"), B),
    "rule is 'even'; expected 'token'": lambda: fp4jit.quantize_fp8(X, "even"),
    "scale is given.*rule token": lambda: fp4jit.quantize_fp8(X, scale=1.0),
    "scale is None.*448": lambda: fp4jit.quantize_fp8(X, "static"),
    "global.scale.*nan": lambda: fp4jit.quantize_fp8(X, "static", float("nan")),
    r"x has shape \[2, 48\].*multiple of 32": lambda: fp4jit.quantize_fp8(X[:, :48]),
    r"out.codes has shape \[1, 64\]": lambda: fp4jit.quantize_fp8(X, out=Fp8Tensor(CODES[:1], ROWS[:1])),
    "out.rule is 'token'; expected 'floor'": lambda: fp4jit.quantize_fp8(X, "floor", out=Fp8Tensor(CODES, ROWS)),
    "rule is even; expected token, static": lambda: moe(op=W4A8, rule="even"),
    "x_global is given": lambda: moe(["x_global", "mid_global"], op=W4A8),
    "mid_global is None.*rule static": lambda: moe(["x_global"], op=W4A8, rule="static"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_would_not_be_followed_is_refused_by_name(message):
    with pytest.raises((TypeError, ValueError), match=message):
        REFUSED[message]()

"""fp4jit.moe against known answers and the reference. Most tests share one problem, and so its kernels."""

import json
from dataclasses import replace

import numpy as np
import pytest
from moe_reference import Layer, assert_close, random_layer, random_routing
from reference import BLOCK, aiter_codes, aiter_scales
from torch_support import host, on, placer, poisoned, torch

import fp4jit
from fp4jit import Fp4Tensor

T, E, TOPK, H, INNER = 6, 4, 2, 128, 64
W4A16 = "mxfp4-w4a16"


@pytest.fixture
def x(device):
    return torch.randn(T, H, dtype=torch.bfloat16, device=device)


@pytest.fixture
def layer(random):
    return random_layer(random, E, H, INNER)


@pytest.fixture
def routing(random):
    return random_routing(random, T, E, TOPK)


def run(x, experts, routing, op=W4A16, **options):
    out = poisoned(*x.shape, device=x.device, dtype=x.dtype)
    assert fp4jit.moe(x, experts, *on(x.device, *routing), op=op, out=out, **options) is out
    return host(out)


def diagonals(codes, format="mxfp4", size=32):
    """For each expert, square matrices above each other that have one of its codes on their diagonal."""
    nibbles = np.array([np.vstack([code * np.eye(size, dtype=np.uint8) for code in row]) for row in codes])
    scales = np.full((*nibbles.shape[:2], size // BLOCK[format]), 127 if format == "mxfp4" else 0x38, np.uint8)
    return nibbles[..., 0::2] | nibbles[..., 1::2] << 4, scales


ONE, TWO, MINUS_FOUR = 2, 4, 14


@pytest.mark.parametrize("op, unit", [("mxfp4", 1), ("nvfp4", 3)])
def test_a_known_answer_that_quantising_keeps_exact(device, op, unit):
    options = {"activation": "relu2"} | {
        name: np.ones(1, np.float32) for name in ("x_global", "mid_global") if op == "nvfp4"
    }
    layer = Layer(diagonals([[ONE]] * 2, op), diagonals([[TWO], [MINUS_FOUR]], op), op, options)
    x = unit * torch.tensor([-2, 1, 2, 0], dtype=torch.float16, device=device).repeat(4, 8)
    ids, weights = np.array([[0, 1], [1, 1], [-1, 0], [2, -7]]), np.array([[0.5, 1]] * 4, np.float32)
    got = run(x, layer.experts(placer(device)), (ids, weights), op=None)
    assert np.array_equal(got, unit**2 * np.outer([-3, -6, 2, 0], [0, 1, 4, 0] * 8))


@pytest.mark.parametrize("activation, answer", [("silu", 1.46212), ("gpt-oss", 2.53739), ("gelu", 1.68269)])
def test_a_known_answer_for_a_gate_of_1_and_an_up_of_2(device, activation, answer):
    layer = Layer(diagonals([[ONE, TWO]]), diagonals([[ONE]]), options={"activation": activation})
    x, routing = torch.ones(1, 32, dtype=torch.float16, device=device), (np.zeros((1, 1), int), np.ones((1, 1), "f"))
    np.testing.assert_allclose(run(x, layer.experts(placer(device)), routing), answer, rtol=4e-3)


@pytest.mark.parametrize("id_type, weight_type", [("int32", "float32"), ("int64", "bfloat16"), ("int64", "float16")])
def test_the_types_of_routing_and_leading_axes(device, x, layer, routing, id_type, weight_type):
    ids, weights = on(device, *routing)
    ids, weights = ids.to(getattr(torch, id_type)), weights.to(getattr(torch, weight_type))
    experts = layer.experts(placer(device))
    got = fp4jit.moe(x.view(2, 3, H), experts, ids.view(2, 3, TOPK), weights, op=W4A16, accumulate="exact")
    assert (got.shape, got.dtype) == ((2, 3, H), torch.bfloat16)
    assert_close(host(got).reshape(T, H), layer(host(x), routing[0], host(weights)))


@pytest.mark.parametrize("limit", [1, 7.0])
@pytest.mark.parametrize("weight_on_input", [False, True])
def test_limits_and_weights_on_the_input(device, x, layer, routing, limit, weight_on_input):
    layer = layer.having(limit=limit)
    got = run(8 * x, layer.experts(placer(device)), routing, weight_on_input=weight_on_input)
    assert_close(got, layer(8 * host(x), *routing, weight_on_input=weight_on_input))


def test_strides_and_a_workspace_that_holds_anything(device, x, layer, routing):
    experts = layer.experts(placer(device))

    def with_gaps(weight):
        count, rows, columns = weight.codes.shape
        codes = weight.codes.new_full((count, rows + 3, columns + 16), 255)[:, :rows, :columns].copy_(weight.codes)
        scales = weight.scales.new_full((count, 2, *weight.scales.shape[1:]), 255)[:, 0].copy_(weight.scales)
        return Fp4Tensor(codes, scales)

    experts = replace(experts, w13=with_gaps(experts.w13), w2=with_gaps(experts.w2), w2_bias=experts.w2_bias.half())
    both = poisoned(T, 2 * H + 8, device=device, dtype=x.dtype)
    size = fp4jit.moe_workspace_bytes(x, experts, TOPK, op=W4A16)
    workspace = torch.full([size], 255, dtype=torch.uint8, device=device)
    arguments = (both[:, :H].copy_(x), experts, *on(device, *routing))
    fp4jit.moe(*arguments, op=W4A16, out=both[:, H:-8], workspace=workspace)
    assert_close(host(both[:, H:-8]), layer(host(x), *routing))
    assert both[:, -8:].isnan().all()
    with pytest.raises(ValueError, match=f"the workspace has {size - 1} bytes, and the call needs {size}"):
        fp4jit.moe(*arguments, op=W4A16, workspace=workspace[:-1])


def test_column_major_scales(device, x, layer, routing):
    experts = layer.experts(placer(device))
    experts = replace(experts, w13=replace(experts.w13, scales=experts.w13.scales.mT.contiguous().mT))
    assert_close(run(x, experts, routing), layer(host(x), *routing))


@pytest.mark.parametrize("shape", [(-1, 8), (E, -1, 8), (E, -1), (-1, 256), (-1,)], ids=str)
def test_stacked_scales_in_the_shapes_that_engines_give(device, x, layer, routing, shape):
    def shuffled(codes, scales):
        stacked = aiter_scales(scales.reshape(-1, scales.shape[-1]), 255).reshape(shape)
        tiles = np.stack([aiter_codes(matrix) for matrix in codes])
        return Fp4Tensor(*on(device, tiles, stacked), layout="aiter", scale_layout="aiter-stacked")

    experts = replace(layer.experts(placer(device)), w13=shuffled(*layer.w13), w2=shuffled(*layer.w2))
    assert_close(run(x, experts, routing), layer(host(x), *routing))


@pytest.mark.parametrize("gate_layout", ["halves", "interleaved", "interleaved16"])
def test_repacking_interleaves_the_rows_and_their_bias(device, x, layer, routing, gate_layout):
    layer = layer.having(gate_layout=gate_layout)
    experts = fp4jit.repack(layer.experts(placer(device)))
    assert experts.gate_layout == "interleaved"
    assert {experts.w13.layout, experts.w2.layout, experts.w13.scale_layout} <= {"aiter", "sm90-v1"}
    assert_close(run(x, experts, routing), layer(host(x), *routing))


@pytest.mark.parametrize("activation", ["silu", "relu2"])
def test_every_global_scale_of_nvfp4(random, device, x, routing, activation):
    layer = random_layer(random, E, H, 48, "nvfp4", activation=activation)
    w13_global = random.random((E, 2) if activation == "silu" else E, np.float32) + 0.5
    layer = layer.having(w13_global=w13_global, w2_global=random.random(E, np.float32) + 0.5)
    # The op nvfp4-w4a16 has no use for the last two.
    given = layer.having(w13_global=w13_global * 4, w2_global=layer.options["w2_global"] / 2)
    experts = given.having(x_global=np.full(1, 9, "f"), mid_global=np.full((), 9, "f")).experts(placer(device))
    experts = replace(experts, w13=replace(experts.w13, global_scale=0.25), w2=replace(experts.w2, global_scale=2.0))
    assert_close(run(x, fp4jit.repack(experts), routing, op="nvfp4-w4a16"), layer(host(x), *routing))


def test_16_experts_on_4_ranks(random, device, x):
    layer = random_layer(random, 16, H, INNER)
    ids = np.array([[0, 5], [15, -1], [16, 7], [3, 3], [-1, 16], [10, 12]], np.int32)
    routing = ids, random_routing(random, T, 16, TOPK)[1]
    total = np.zeros((T, H))
    for first in range(0, 16, E):

        def own(array, first=first):
            """Between experts of NaN, where an index of -1 or 4 would land."""
            padded = np.full((E + 2, *array.shape[1:]), 255 if array.dtype == np.uint8 else np.nan, array.dtype)
            padded[1:-1] = array[first : first + E]
            return on(device, padded)[0][1:-1]

        entries = np.zeros(18, np.int32)
        entries[1:-1] = -1
        entries[1 + first : 1 + first + E] = range(E)
        share = run(x, layer.experts(own), routing, expert_map=on(device, entries)[0][1:-1])
        assert np.array_equal(share.any(1), ((ids >= first) & (ids < first + E)).any(1))
        total += share
    assert_close(total, layer(host(x), *routing))
    assert_close(total, run(x, layer.experts(placer(device)), routing))


def test_nan_reaches_no_other_token(device, x, layer):
    routing = np.array([[0, 1]] * (T - 1) + [[1, 3]], np.int32), np.ones((T, TOPK), np.float32)
    clean = run(x, layer.experts(placer(device)), routing)
    x[2, 5] = torch.nan
    layer.w13[1][2:] = 255
    got = run(x, layer.experts(placer(device)), routing)
    assert np.isnan(got[[2, 5]]).all() and np.array_equal(got[[0, 1, 3, 4]], clean[[0, 1, 3, 4]])


@pytest.mark.parametrize("leading", [(0,), (3, 0)])
def test_zero_tokens(device, x, layer, leading):
    ids = torch.empty(*leading, TOPK, dtype=torch.int64, device=device)
    got = fp4jit.moe(x.new_empty(*leading, H), layer.experts(placer(device)), ids, ids.float())
    assert (got.shape, got.dtype) == ((*leading, H), x.dtype)


def test_a_warm_layer_compiles_nothing(device, x, layer, routing, tmp_path):
    layer = layer.having(activation="gelu")
    experts = layer.experts(placer(device))
    try:
        fp4jit.configure(cache_dir=tmp_path)
        fp4jit.warm_up_moe(x[:3], experts, TOPK, op=W4A16)
        fp4jit.configure(no_compile=True)
        for tokens in (1, 2, 3):
            fewer = [array[:tokens] for array in routing]
            assert_close(run(x[:tokens], experts, fewer), layer(host(x[:tokens]), *fewer))
    finally:
        fp4jit.configure(no_compile=False, cache_dir="")


def test_a_tuned_layer_is_dispatched_from_its_database(device, x, layer, routing, tmp_path):
    experts = layer.experts(placer(device))
    assert fp4jit.explain_moe(x, experts, TOPK, op=W4A16).origin != "exact"
    try:
        tuned = fp4jit.tune_moe(x, experts, TOPK, op=W4A16, db=tmp_path / "mine.json", seconds=0.1)
        choice = fp4jit.explain_moe(x, experts, TOPK, op=W4A16)
        assert_close(run(x, experts, routing), layer(host(x), *routing))
    finally:
        fp4jit.configure(databases=[])
    entries = json.loads((tmp_path / "mine.json").read_text())["entries"]
    assert {entry["op"] for entry in entries} == {f"{W4A16}/moe-up", f"{W4A16}/moe-down"}
    assert (choice.origin, choice.config) == ("exact", tuned.config) and tuned.us > 0
